"""One pass over the log, and each table's share of it."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

import pyarrow as pa

from loadbook.errors import PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Gap, Tail
from loadbook.model.receipt import Position
from loadbook.model.source import Description, Request
from loadbook.sources.changes.columns import check_described
from loadbook.sources.changes.postgres import catalog, checks
from loadbook.sources.changes.postgres.catalog import Part, Table, TableName
from loadbook.sources.changes.postgres.decoding import Decoder
from loadbook.sources.changes.postgres.facts import check_unbroken, facts_of, is_same_table
from loadbook.sources.changes.postgres.generated import Formula
from loadbook.sources.changes.postgres.server import Server, State
from loadbook.sources.changes.postgres.spool import Spool
from loadbook.sources.sql.names import Name
from loadbook.spec.jobs import Load

RESTORED = "the server was restored, promoted or replaced, so its log is another one"
_LOOK = "look at the tables of"


@dataclass(frozen=True)
class PostgresStretch:
    server: Server
    state: State  # as the pass began
    asked: Set[Name]  # the loads' tables, as typed
    since: int
    start: int  # where the slot stood
    tables: Mapping[TableName, Table]  # as they were just after the end was fixed
    spool: Spool
    lost: str | None

    @property
    def end(self) -> Position:
        return self.state.end

    def covers(self, load: Load, after: Position) -> bool:
        early_enough = after.at >= self.since or after.log != self.state.log
        return early_enough and (load.source_schema, load.reads) in self.asked

    def tail(
        self, load: Load, table: Description, request: Request, after: Position, cancel: Cancel
    ) -> Tail:
        if after.log != self.state.log or not after.facts:
            raise Gap(RESTORED)
        if after.at > self.state.flushed:
            with self.server.session(_LOOK, cancel) as session:
                if after.at > self.server.state(session).flushed:
                    raise Gap(RESTORED)
            return Tail(iter(()), after, quiet=True)  # its snapshot is newer than this pass
        self._check_log(after)
        found = self._table(table, request, cancel)
        check_described(table, {one.name for one in found.columns} - set(after.facts["columns"]))
        columns = set(request.columns)
        check_unbroken(after.facts, self.state, found, columns, lambda p: self._empty(p, cancel))
        if any(checks.table_faults(self.state, self.server.name, found, load.keys)):
            raise Gap(f"{found.sql} was altered so that it cannot be followed")
        seen = after.facts["seen"]
        if seen and seen["until"] <= self.state.flushed:
            seen = None
        position = self.state.position(self.state.flushed, facts_of(self.state, found, seen))
        if not self.spool.has_changes(found.family, after.at):
            # Left unrecorded, two harmless changes to the table could later look like one rewrite.
            return Tail(iter(()), position, quiet=is_same_table(after.facts, position.facts))
        generated = (one for one in found.columns if one.generated and one.name in columns)
        formulas = [Formula.of(self.server, found, one, cancel) for one in generated]
        decoder = Decoder(found, table, request, load.keys, after, formulas)
        return Tail(decoder.changes(self._batches(found, cancel)), position)

    def _check_log(self, after: Position) -> None:
        if self.lost:
            raise Gap(self.lost)
        if after.at < max(self.start, self.since):
            raise Gap(
                f"the slot {self.state.slot_name!r} was made again, or moved past this table's "
                f"position {after.text}"
            )
        # A server started from a copy of its disk keeps its timeline, and writes old places anew.
        restarted, reached = after.facts["server"]
        first_new = self.spool.first_since_restart or self.state.written
        if restarted != self.state.restarted and first_new < reached:
            raise Gap(RESTORED)

    def _table(self, described: Description, request: Request, cancel: Cancel) -> Table:
        name = (described.schema or "", described.table)
        found = self.tables.get(name)
        if found is None:
            raise Gap(f"{described.table!r} did not exist when the log was read")
        if {column.name for column in found.columns} >= set(request.columns):
            return found
        with self.server.session(_LOOK, cancel) as session:
            now = catalog.tables(session, self.server.name, [name]).get(name)
        if now is None or not {column.name for column in now.columns} >= set(request.columns):
            raise PassingError(f"{found.sql} was altered during the load. Run again.")
        return now

    def _empty(self, part: Part, cancel: Cancel) -> bool:
        with self.server.session(_LOOK, cancel) as session:
            return session.rows(f"SELECT pg_relation_size({part.oid})") == [(0,)]

    def _batches(self, table: Table, cancel: Cancel) -> Iterator[pa.RecordBatch]:
        for batch in self.spool.batches(table.family):
            cancel.check()
            yield batch
