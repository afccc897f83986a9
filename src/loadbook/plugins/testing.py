"""Conformance checks for a plug-in's own tests. They run real loads, and raise AssertionError."""

import json
import pickle
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.feed import Feed
from loadbook.model.source import Request
from loadbook.model.target import ended_by
from loadbook.project import Project
from loadbook.secrets import open_secrets
from loadbook.sources import open_source
from loadbook.spec.connections import connection_from
from loadbook.spec.jobs import Load
from loadbook.spec.stores import SecretStore

__all__ = ["check_pattern", "check_source"]

_Row = dict[str, Any]

_TABLE = "things"
_SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "version": pa.int64(),
        "name": pa.string(),
        "price": pa.decimal128(12, 2),
        "day": pa.date32(),
        "seen": pa.timestamp("us"),
    }
)
_FULL = ("Ünï 'q' \"d\" \\ % 🎵", Decimal("-9999999999.99"), date(1900, 1, 1))
_LATE = datetime(2024, 2, 29, 23, 59, 59, 123456)
# The second day has a change, a tie on the watermark, a null watermark and a delete.
_SOURCE_DAYS: tuple[list[tuple[object, ...]], ...] = (
    [(1, 1, *_FULL, _LATE), (2, 2, "", None, None, None), (3, 3, None, None, None, None)],
    [(1, 4, *_FULL, None), (3, 3, *[None] * 4), (4, 3, *_FULL, _LATE), (5, None, *_FULL, _LATE)],
    [],
)
_SOURCE_LOADS: dict[str, dict[str, object]] = {
    "full_reload": {},
    "snapshot_merge": {"keys": ["id"]},
    "incremental_by_watermark": {"keys": ["id"], "watermark": "version", "deletes": "hard"},
    "scd2_merge": {"keys": ["id"]},
}
_PATTERN_DAYS = (
    "CREATE TABLE things (id INTEGER PRIMARY KEY, version INTEGER, name TEXT);"
    "INSERT INTO things VALUES (1, 1, 'kept'), (2, 2, 'old'), (3, 3, 'deleted')",
    "UPDATE things SET version = 4, name = 'changed' WHERE id = 2;"
    "DELETE FROM things WHERE id = 3; INSERT INTO things VALUES (4, 5, 'added')",
)
_LAKE = {"type": "delta", "path": "lake"}


def check_source(
    folder: Path, connection: Mapping[str, object], put: Callable[[str, pa.Table], object]
) -> None:
    """Load a changing table by every pattern that copies it, in a project made in `folder`.

    `connection` is as a spec gives it. `put(table, rows)` makes the source hold just those rows."""
    loads = {
        pattern: {"pattern": pattern, "target": "lake", **fields}
        for pattern, fields in _SOURCE_LOADS.items()
    }
    project = _project(folder, {"source": connection, "lake": _LAKE}, loads)
    for day, values in enumerate(_SOURCE_DAYS, 1):
        rows = [dict(zip(_SCHEMA.names, row, strict=True)) for row in values]
        put(_TABLE, pa.Table.from_pylist(rows, _SCHEMA))
        _check_protocol(folder, connection, len(rows))
        _run(project, day)
        for name in loads:
            held = _in_lake(folder, name)
            live = [row for row in held.to_pylist() if not any(map(row.get, ended_by(held.schema)))]
            found = _in_order([{key: row[key] for key in _SCHEMA.names} for row in live])
            _require(found == rows, f"On day {day}, {name} holds {found}, not {rows}.")


def check_pattern(folder: Path, pattern: str, **fields: object) -> list[_Row]:
    """Load a table of `id`, `version` and `name` on two days, into Delta and into DuckDB.

    Row 1 is 'kept', 2 goes from 'old' to 'changed', 3 is 'deleted' and 4 'added'. The targets must
    agree, and a repeated run must change nothing. Returns the rows held, with `live` set."""
    connections = {
        "source": {"type": "sqlite", "path": "source.sqlite"},
        "lake": _LAKE,
        "mart": {"type": "duckdb", "path": "mart.duckdb"},
    }
    loads = {name: {"pattern": pattern, "target": name, **fields} for name in ("lake", "mart")}
    project = _project(folder, connections, loads)
    for day, script in enumerate(_PATTERN_DAYS, 1):
        with closing(sqlite3.connect(folder / "source.sqlite")) as source:
            source.executescript(script)
        _run(project, day)
    once = _plain(_in_lake(folder, "lake"))
    _run(project, len(_PATTERN_DAYS), again=True)
    twice = _plain(_in_lake(folder, "lake"))
    _require(twice == once, f"A repeated run turned {once} into {twice}.")
    with duckdb.connect(folder / "mart.duckdb") as mart:
        other = _plain(pa.table(mart.sql("SELECT * FROM mart.main.mart")))
    _require(other == once, f"Delta holds {once}, but DuckDB holds {other}.")
    return once


def _check_protocol(folder: Path, connection: Mapping[str, object], count: int) -> None:
    access = Access("source", folder, open_secrets(SecretStore(), folder))
    load = Load(name="job", stage="1", source="source", target="lake", table=_TABLE)
    with closing(open_source(connection_from({**connection}), access)) as source:
        assert not isinstance(source, Feed), "Only a source of tables can be checked."
        table = source.describe(load)
        _require(table in source.discover(), "`discover` does not list what `describe` gives.")
        request, read = Request(("name", "id"), readers=2), 0
        with source.plan(load, table, request, Cancel()) as reading:
            for piece in reversed(pickle.loads(pickle.dumps(reading.slices))):
                for chunk in source.read(piece, Cancel()):
                    names = tuple(chunk.rows.schema.names)
                    _require(names == request.columns, f"Asked for {request.columns}, got {names}.")
                    read += chunk.rows.num_rows
        _require(read == count, f"The slices hold {read} rows, not {count}.")
        try:
            source.describe(load.model_copy(update={"table": "no_such_table"}))
        except LoadbookError:
            return
        raise AssertionError("`describe` must raise LoadbookError for a missing table.")


def _project(
    folder: Path, connections: Mapping[str, object], loads: Mapping[str, object]
) -> Project:
    defaults = {"source": "source", "table": _TABLE}
    specs = {"name": "check", "connections": connections, "defaults": defaults, "loads": loads}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "loadbook.yaml").write_text(json.dumps(specs), encoding="utf-8")
    return Project.open(folder, env="dev")


def _run(project: Project, day: int, *, again: bool = False) -> None:
    result = project.run(date=f"2026-01-{day:02}", again=again)
    errors = [f"{job.job}: {job.error}" for job in result.jobs if job.error]
    _require(result.succeeded, f"The run of day {day} failed. {' '.join(errors)}")


def _in_lake(folder: Path, name: str) -> pa.Table:
    query = QueryBuilder().register("t", DeltaTable(folder / "lake" / name))
    return pa.table(query.execute("SELECT * FROM t").read_all())


def _plain(held: pa.Table) -> list[_Row]:
    """Without what tells of the run, such as times."""
    ended, names = ended_by(held.schema), ("id", "version", "name")
    rows = held.select([*names, *ended]).to_pylist()
    return _in_order(
        [{**{key: row[key] for key in names}, "live": not any(map(row.get, ended))} for row in rows]
    )


def _in_order(rows: Sequence[_Row]) -> list[_Row]:
    return sorted(rows, key=lambda row: (row["id"], row["version"] or 0))


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)
