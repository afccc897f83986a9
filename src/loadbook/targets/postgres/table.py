"""Read a target table, and move staged rows into it in one transaction with their receipt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.compare.sums import Sums, Totals, totals
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Receipt
from loadbook.model.target import Change, Ends, Opening, Scope
from loadbook.spec.connections import PostgresConnection
from loadbook.targets import relational as sql
from loadbook.targets.postgres import catalog, shape
from loadbook.targets.postgres.columns import (
    CAPABILITIES,
    MAX_NAME_BYTES,
    TYPES,
    loaded_name,
    on_the_wire,
    stored_name,
)
from loadbook.targets.postgres.server import Server, session_name
from loadbook.targets.postgres.session import ServerError, Session
from loadbook.targets.postgres.staging import (
    Filling,
    PostgresStaging,
    StagedTable,
    analyze_roughly,
    drop_staged,
    whole_tables,
)
from loadbook.targets.relational import DatabaseTable, Held, Stamp, TableName, literal, quote

FROZEN_AFTER = "30s"  # of silence in mid-commit, after which the server lets the next worker in
_ANALYZE_FROM_ROWS = 10_000
_NO_SUCH_TABLE = ("42P01", "3F000")


class PostgresTarget:
    capabilities = CAPABILITIES

    def __init__(self, connection: PostgresConnection, access: Access) -> None:
        self._connection = connection
        self._server = Server(connection, access)

    def address(self, table: str) -> str:
        return f"postgres://{self._connection.place}/{_parse(table)}"

    def peek(self, table: str) -> None:
        """To read the receipt costs as much as to open the table."""

    @contextmanager
    def open(self, opening: Opening) -> Iterator["PostgresTable"]:
        table = PostgresTable(self._server, opening)
        try:
            yield table
        finally:
            with suppress(LoadbookError):  # the next attempt sweeps what this one cannot
                table.tidy()

    def close(self) -> None:
        self._server.close()


class PostgresTable(DatabaseTable):
    def __init__(self, server: Server, opening: Opening) -> None:
        self._server = server
        self._opening = opening
        self._name = _parse(opening.table)
        self._has_staged = False
        self._shared: dict[TableName, Filling] = {}
        self._keys: tuple[str, ...] = ()  # by which rows were looked for
        with self._transaction("REPEATABLE READ") as session:
            self._held = catalog.look(session, self._name)
            self._counted = catalog.count_if_called_for(session, self._name, self._held)

    @property
    def schema(self) -> pa.Schema | None:
        if self._held.columns is None:
            return None
        return TYPES.schema({loaded_name(name): kind for name, kind in self._held.columns.items()})

    @property
    def receipt(self) -> Receipt | None:
        return self._held.receipt(replaced=catalog.was_replaced(self._held), rows=self._counted)

    def count(self) -> int:
        if self._counted is not None:
            return self._counted
        with self._transaction() as session:
            return catalog.count(session, self._name)

    def foreign_types(self) -> dict[str, str]:
        """The server refuses text that is too long for a varchar(n), so that is safe to write."""
        return {
            loaded_name(column): kind
            for column, kind in (self._held.columns or {}).items()
            if TYPES.to_arrow(kind) is None
            and not (kind.startswith("character varying") and not kind.endswith("[]"))
        }

    def required(self) -> set[str]:
        with self._transaction() as session:
            found = session.rows(
                "SELECT attname::text FROM pg_attribute WHERE attnotnull "
                f"AND attrelid = {literal(self._name.sql)}::regclass"
            )
        return {loaded_name(name) for (name,) in found if name in (self._held.columns or ())}

    def scan(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        held = self.schema
        if held is None or (scope.keys is not None and not scope.keys.num_rows):
            return
        schema = pa.schema(held.field(column) for column in columns)
        listed = [
            f"held.{quote(stored_name(field.name))}::{TYPES.to_sql(on_the_wire(field.type))}"
            for field in schema
        ]
        where = " AND ".join(self._tests(scope)) or "true"
        query = f"SELECT {', '.join(listed) or 'true'} FROM {self._name.sql} held WHERE {where}"
        with self._server.scanning(self._opening.attempt, self._opening.cancel) as scanner:
            for batch in scanner.stream(query):
                self._opening.cancel.check()
                yield self._typed(batch, schema)

    def summed(self, sums: Sums) -> Totals:
        query = sums.query("postgres", self._name.sql, lambda name: quote(stored_name(name)))
        with self._transaction() as session:
            return totals(session.rows(query))

    def staging(self, schema: pa.Schema) -> PostgresStaging:
        """A new table's rows are written only once: into the table that will take its name."""
        staging = self._staging(schema)
        if self._held.columns is not None:
            return staging
        shared = Filling(staging, lasting=True)
        self._shared[shared.name] = shared
        return replace(staging, shared=shared)

    def commit(self, change: Change, receipt: Receipt, recheck: Callable[[], None]) -> None:
        name = self._name
        change = replace(change, staged=whole_tables(change.staged))
        for staged in change.staged:
            if shared := self._shared.get(staged.name):
                self._check_whole(staged, shared.sent())
                shared.finish(analyzed=shared.lasting and staged.rows >= _ANALYZE_FROM_ROWS)
        catalog.prepare_schema(self._server, name, self._opening.attempt, self._opening.cancel)
        # Sent first: within the commit, the server never waits for this process in mid-statement.
        ends = [(_stored(each), self._stage_keys(each)) for each in change.ends if each.rows]
        with self._transaction() as session:
            session.set_for_transaction(
                idle_in_transaction_session_timeout=FROZEN_AFTER, synchronous_commit="on"
            )
            self._claim(session)
            rows = self._move_rows(session, change, ends)
            after = catalog.look(session, name)
            stamp = Stamp(receipt.to_json(), after.identity, rows)
            session.run(sql.write_stamp(name, receipt.sequence, stamp))
            recheck()
        known = self._counted is not None or change.replace
        self._held, self._counted = replace(after, stamp=stamp), rows if known else None

    def sweep(self, attempt: str) -> None:
        with self._transaction() as session:
            # A frozen worker's sessions would keep its tables locked for as long as it lives.
            session.run(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                f"WHERE application_name = {literal(session_name(attempt))} "
                "AND usename = session_user AND pid <> pg_backend_pid()"
            )
            drop_staged(session, self._name, attempt)

    def tidy(self) -> None:
        """Drop this attempt's staged tables, even after it was told to stop."""
        for shared in self._shared.values():
            shared.abandon()
        if self._has_staged:
            with self._server.transaction(self._opening.attempt, Cancel()) as session:
                session.set_for_transaction(lock_timeout="5s")
                drop_staged(session, self._name, self._opening.attempt)

    def _transaction(self, isolation: str = "READ COMMITTED") -> AbstractContextManager[Session]:
        return self._server.transaction(self._opening.attempt, self._opening.cancel, isolation)

    def _staging(self, schema: pa.Schema) -> PostgresStaging:
        self._has_staged = True
        opening = self._opening
        return PostgresStaging(self._server, self._name, opening.attempt, schema, opening.cancel)

    def _typed(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        try:
            return sql.scanned(batch, schema)
        except pa.ArrowInvalid as error:
            raise LoadbookError(
                f"{self._name} holds a value that loadbook did not write ({error}). Remove it."
            ) from None

    def _tests(self, scope: Scope) -> Iterator[str]:
        # No index finds a null by equality, and a scan may return more than was asked for.
        if scope.keys is not None and (
            names := [name for name in scope.keys.column_names if not scope.keys[name].null_count]
        ):
            self._keys = tuple(map(stored_name, scope.keys.column_names))
            given = self._send(scope.keys.select(names))
            match = sql.matching(map(stored_name, names))
            yield f"EXISTS (SELECT FROM {given.relation} AS given WHERE {match})"
        if scope.since is not None:
            column, bound = scope.since
            given = self._send(pa.table({column: pa.repeat(bound, 1)}))
            held = f"held.{quote(stored_name(column))}"
            by_bytes = ' COLLATE "C"' if bound.type == pa.string() else ""  # as Arrow orders text
            yield f"({held} IS NULL OR {held}{by_bytes} >= (SELECT c0 FROM {given.relation} given))"

    def _send(self, rows: pa.Table) -> StagedTable:
        return self._staging(rows.schema).fill(rows.to_batches(), analyzed=True)

    def _stage_keys(self, ends: Ends) -> StagedTable:
        held = self.schema
        assert held is not None, "only held rows can end"
        staging = self._staging(pa.schema(held.field(key) for key in ends.keys))
        with pq.ParquetFile(ends.file) as file:
            return staging.fill(file.iter_batches(columns=list(ends.keys)), analyzed=True)

    def _claim(self, session: Session) -> None:
        """Keep other commits and DDL away, and refuse if any came since the table was opened."""
        catalog.take_turn(session, self._name)
        if self._held.columns is not None:
            try:
                session.run(f"LOCK TABLE {self._name.sql} IN ROW EXCLUSIVE MODE")
            except ServerError as error:
                if error.sqlstate in _NO_SUCH_TABLE:
                    raise sql.changed_meanwhile(self._name) from None
                raise
        now: Held = catalog.look(session, self._name)
        if catalog.without_receipts_table(now) != catalog.without_receipts_table(self._held):
            raise sql.changed_meanwhile(self._name)

    def _move_rows(
        self, session: Session, change: Change, ends: Sequence[tuple[Ends, StagedTable]]
    ) -> int:
        """Returns how many rows the table then holds."""
        name = self._name
        if self._held.columns is not None and (
            change.replace or any(not each.closing for each, _ in ends)
        ):
            catalog.refuse_cascades(session, name)
        kept = 0 if change.replace else self._rows_before(session)
        promoted = self._promote(session, change)
        if not promoted:
            self._shape(session, change)
        for keys in {self._keys, *(each.keys for each, _ in ends)}:
            if keys and not change.replace:
                shape.index_keys(session, name, keys)
        for each, given in ends:
            ended = self._end(session, each, given)
            kept -= 0 if each.closing else ended
        added = promoted or sum(self._add(session, staged) for staged in change.staged)
        if not promoted and added >= max(_ANALYZE_FROM_ROWS, kept):
            analyze_roughly(session, name)
        return kept + added

    def _promote(self, session: Session, change: Change) -> int:
        """Rename a staged table that is just what the new table should be. Returns its rows."""
        if self._held.columns is not None or len(change.staged) != 1:
            return 0
        staged: StagedTable = change.staged[0]
        shared = self._shared.get(staged.name)
        if not (shared and shared.lasting and staged.schema == change.schema):
            return 0
        session.run(f"ALTER TABLE {staged.name.sql} RENAME TO {quote(self._name.table)}")
        return staged.rows

    def _rows_before(self, session: Session) -> int:
        if self._counted is not None:
            return self._counted
        return self._held.stamp.rows if self._held.stamp else catalog.count(session, self._name)

    def _shape(self, session: Session, change: Change) -> None:
        name, held = self._name, self._held.columns
        wanted = {stored_name(new): kind for new, kind in TYPES.columns(change.schema).items()}
        if held is None:
            session.run(sql.create_table(name, wanted))
            return
        if change.replace:
            # Not TRUNCATE: that stops readers, and shows an empty table to an older snapshot.
            session.run(f"DELETE FROM {name.sql}")
        else:
            for column, kind in self.foreign_types().items() if change.staged else ():
                raise sql.foreign_column(name, column, kind)
            wanted |= held
        shape.alter_columns(session, name, held, wanted)

    def _end(self, session: Session, ends: Ends, given: StagedTable) -> int:
        anywhere_null = " OR ".join(f"c{place} IS NULL" for place in range(len(ends.keys)))
        [(sent, with_nulls)] = session.rows(
            f"SELECT count(*), count(*) FILTER (WHERE {anywhere_null}) FROM {given.relation} given"
        )
        self._check_whole(given, sent)
        ended = session.run(sql.end_rows(self._name, ends, given.relation, sql.matching(ends.keys)))
        if with_nulls:
            # Records are equal where both have a null, and unlike IS NOT DISTINCT FROM they join.
            held = ", ".join(f"held.{quote(key)}" for key in ends.keys)
            theirs = ", ".join(f"given.c{place}" for place in range(len(ends.keys)))
            keys = f"(SELECT * FROM {given.relation} AS every WHERE {anywhere_null})"
            match = f"num_nulls({held}) > 0 AND ARRAY[ROW({held})] = ARRAY[ROW({theirs})]"
            ended += session.run(sql.end_rows(self._name, ends, keys, match))
        return ended

    def _add(self, session: Session, staged: StagedTable) -> int:
        columns = ", ".join(quote(stored_name(column)) for column in staged.schema.names)
        insert = f"INSERT INTO {self._name.sql} ({columns}) SELECT * FROM {staged.relation} given"
        try:
            with session.savepoint():
                added = session.run(insert)
        except ServerError as error:
            if error.sqlstate != shape.TOO_LARGE or not shape.drop_key_indexes(session, self._name):
                raise
            added = session.run(insert)
        self._check_whole(staged, added)
        return added

    def _check_whole(self, staged: StagedTable, found: int) -> None:
        if found != staged.rows:
            raise PassingError(
                f"{found:,} of {staged.rows:,} staged rows reached {self._name}, so nothing "
                "was committed. Either the server restarted, or a trigger turns rows away."
            )


def _parse(table: str) -> TableName:
    name = TableName.parse(table, default_schema="public")
    for part in (name.schema, name.table):
        if len(part.encode()) > MAX_NAME_BYTES:
            raise LoadbookError(
                f"PostgreSQL would cut {part!r} to {MAX_NAME_BYTES} bytes. "
                "Give a shorter `target_table`."
            )
    return name


def _stored(ends: Ends) -> Ends:
    return replace(ends, keys=tuple(map(stored_name, ends.keys)))
