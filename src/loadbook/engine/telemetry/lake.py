"""Copy run history to Delta tables, for Power BI. Only what is new or has changed is written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from sqlalchemy import Boolean, Column, Double, Integer, select

from loadbook.control.column_types import Moment
from loadbook.control.schema import attempts, catalog_jobs, runs
from loadbook.control.store import Control
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError, suggest
from loadbook.spec.connections import DeltaConnection
from loadbook.storage.folders import table_folder
from loadbook.targets.delta.storage import Lake, locate

ROWS_PER_COMMIT = 25_000
MOST_FILES = 50
_LEFT_OUT = {"spec", "parameters", "output", "call", "abandoned", "failed_calls", "version"}
_SETTLED = "succeeded"  # an attempt of any other status may yet be found to have committed
_NO_RETRIES = CommitProperties(max_commit_retries=0)  # a retry would double a rival's rows
_INSTANT = pa.timestamp("us", "UTC")  # Fabric hides timestamps that have no zone


@dataclass(frozen=True)
class CopiedTable:
    table: str
    rows: int  # added, changed or removed


def publish_history(here: Workspace, connection: str, prefix: str) -> list[CopiedTable]:
    with here.control_if_any() as control:
        if not (control and (published := control.catalog.current())):
            raise LoadbookError("Nothing has run yet, so there is no history to publish.")
        specs, names = published.specs, [prefix + name for name in ("jobs", "runs", "attempts")]
        lakes = {n: one for n, one in specs.connections.items() if isinstance(one, DeltaConnection)}
        if connection not in lakes:
            hint = suggest(connection, lakes)
            raise LoadbookError(f"There is no Delta connection {connection!r}. {hint}")
        for load in specs.loads.values():
            if load.target == connection and load.lands_in in names:
                raise LoadbookError(f"{load.name} loads {load.lands_in!r}. Give another --prefix.")
        lake = locate(lakes[connection], here.access(connection))
        try:
            jobs, its_runs, its_attempts = (
                _Copy(control, lake, name, table)
                for name, table in zip(names, (catalog_jobs, runs, attempts), strict=True)
            )
            return [
                jobs.mirror("job"),
                its_runs.gather("run", "started_at"),  # numbers start anew with a new database
                its_attempts.follow(),
            ]
        except CommitFailedError:
            raise LoadbookError("Another process is publishing there. Try again.") from None
        except (DeltaError, OSError) as error:
            unknown = f"The lake failed: {error}. Check the connection {connection!r}."
            raise lake.explain(error) or LoadbookError(here.secrets.redact(unknown)) from None


class _Copy:
    """One project and environment's rows, in a table that others may share."""

    def __init__(self, control: Control, lake: Lake, name: str, origin: Any) -> None:
        self._control = control
        self._name = name
        self._uri, self._options = lake.uri(table_folder(name)), lake.options()
        columns = [column for column in origin.c if column.name not in _LEFT_OUT]
        self._schema = pa.schema((column.name, _arrow_type(column)) for column in columns)
        self._query = select(*columns).where(control.scope.owns(origin))
        self._ours = " AND ".join(f"{k} = {_quoted(v)}" for k, v in control.scope.values.items())
        self._table = self._open()

    def mirror(self, key: str) -> CopiedTable:
        """Rows that the control database no longer has are removed."""
        now, held = self._read(self._query), self._held()
        names = {row[key] for row in now}
        gone = [row for row in held if row[key] not in names]
        changed = _unlike(now, held)
        self._write(changed, (key,), is_new=not held)
        if gone:
            self._merge(gone, (key,)).when_matched_delete().execute()
        return self._done(len(changed) + len(gone))

    def gather(self, *keys: str) -> CopiedTable:
        held = self._held()
        changed = _unlike(self._read(self._query), held)
        known = {tuple(row[key] for key in keys) for row in held}
        is_new = known.isdisjoint(tuple(row[key] for key in keys) for row in changed)
        self._write(changed, keys, is_new=is_new)
        return self._done(len(changed))

    def follow(self) -> CopiedTable:
        """For attempts, which are too many to compare: the unsettled ones, then the new ones."""
        unsettled = self._held("id, status, ended_at", f"AND status <> '{_SETTLED}'")
        was = {row["id"]: (row["status"], row["ended_at"]) for row in unsettled}
        changed = [
            row
            for some in _pieces(sorted(was), 5000)
            for row in self._read(self._query.where(attempts.c.id.in_(some)))
            if (row["status"], row["ended_at"]) != was[row["id"]]
        ]
        self._write(changed, ("id",), is_new=False)
        written, after = len(changed), self._reached()
        held = {row["id"] for row in self._held("id", f"AND serial > {after}")}
        while rows := self._next_attempts(after):
            new = [row for row in rows if row["id"] not in held]
            self._write(new, ("id",), is_new=True)
            written, after = written + len(new), rows[-1]["serial"]
        return self._done(written)

    def _reached(self) -> int:
        """A serial up to which all is copied. 0 if the lake's latest attempt is unknown here,
        as after the control database was restored or started anew."""
        for row in self._held("id", "ORDER BY started_at DESC LIMIT 1"):
            for found in self._read(self._query.where(attempts.c.id == row["id"])):
                return int(found["serial"])
        return 0

    def _next_attempts(self, after: int) -> list[dict[str, Any]]:
        # By serial alone: given the scope too, SQLite would take its index and sort all it has.
        scope, serial = self._control.scope, attempts.c.serial
        ours = (
            attempts.c.project + "" == scope.project,
            attempts.c.environment == scope.environment,
        )
        query = select(*self._query.selected_columns).where(serial > after, *ours)
        return self._read(query.order_by(serial).limit(ROWS_PER_COMMIT))

    def _open(self) -> DeltaTable | None:
        try:
            table = DeltaTable(self._uri, storage_options=self._options)
        except TableNotFoundError:
            return None
        if not set(self._schema.names) <= {field.name for field in table.schema().fields}:
            raise LoadbookError(
                f"The table {self._name!r} holds something else. Give another --prefix, or drop it."
            )
        return table

    def _read(self, query: Any) -> list[dict[str, Any]]:
        with self._control.database.glance() as db:
            return [dict(zip(self._schema.names, row, strict=True)) for row in db.execute(query)]

    def _held(self, columns: str = "", more: str = "") -> list[dict[str, Any]]:
        if self._table is None:
            return []
        columns = columns or ", ".join(f'"{name}"' for name in self._schema.names)
        query = f"SELECT {columns} FROM held WHERE {self._ours} {more}"
        found = QueryBuilder().register("held", self._table).execute(query).read_all()
        rows: list[dict[str, Any]] = pa.table(found).to_pylist()
        return rows

    def _write(self, rows: list[dict[str, Any]], keys: Sequence[str], *, is_new: bool) -> None:
        data = pa.Table.from_pylist(rows, self._schema)
        if self._table is None:
            options = self._options
            write_deltalake(self._uri, data, storage_options=options, commit_properties=_NO_RETRIES)
            self._table = self._open()
        elif rows and is_new:
            write_deltalake(self._table, data, mode="append", commit_properties=_NO_RETRIES)
        elif rows:
            merge = self._merge(rows, keys)
            merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def _merge(self, rows: list[dict[str, Any]], keys: Sequence[str]) -> Any:
        assert self._table is not None
        return self._table.merge(
            pa.Table.from_pylist(rows, self._schema),
            " AND ".join(f"old.{key} = new.{key}" for key in ("project", "environment", *keys)),
            source_alias="new",
            target_alias="old",
            commit_properties=_NO_RETRIES,
        )

    def _done(self, rows: int) -> CopiedTable:
        if rows and self._table is not None:
            if len(self._table.file_uris()) > MOST_FILES:
                self._table.optimize.compact()
            if self._table.version() % MOST_FILES == MOST_FILES - 1:
                self._table.vacuum(dry_run=False)
        return CopiedTable(self._name, rows)


def _arrow_type(column: Column[Any]) -> pa.DataType:
    kinds = {Moment: _INSTANT, Boolean: pa.bool_(), Integer: pa.int64(), Double: pa.float64()}
    return next((to for kind, to in kinds.items() if isinstance(column.type, kind)), pa.string())


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _unlike(rows: list[dict[str, Any]], held: list[dict[str, Any]]) -> list[dict[str, Any]]:
    known = {tuple(row.values()) for row in held}
    return [row for row in rows if tuple(row.values()) not in known]


def _pieces(values: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (values[start : start + size] for start in range(0, len(values), size))
