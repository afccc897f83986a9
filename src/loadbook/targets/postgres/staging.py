"""Bulk COPY into tables that only one attempt knows of."""

import itertools
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from queue import Empty, Queue

import pyarrow as pa

from loadbook.errors import Interrupted
from loadbook.model.cancel import Cancel
from loadbook.targets.postgres import wire
from loadbook.targets.postgres.catalog import prepare_schema
from loadbook.targets.postgres.columns import TYPES, stored_name
from loadbook.targets.postgres.server import Server
from loadbook.targets.postgres.session import Session
from loadbook.targets.relational import TableName, literal, quote

_COPY_BYTES = 8 << 20  # of a batch that is encoded at once
_PARTS_AHEAD = 6
_PARTS_A_STATEMENT = 32  # so that none runs into a statement_timeout
_UNWANTED = "Its rows are not wanted."
# Decoders such as wal2json need a slot but no publication.
_FOLLOWERS = (
    "SELECT 1 FROM pg_publication UNION ALL "
    "SELECT 1 FROM pg_replication_slots WHERE database = current_database() LIMIT 1"
)


@dataclass(frozen=True)
class StagedTable:
    """Rows of a staged table: all of them, unless several writes shared it."""

    name: TableName
    schema: pa.Schema
    rows: int

    @property
    def relation(self) -> str:
        """The table's columns as c0, c1 and so on."""
        columns = (
            f"{quote(stored_name(name))} AS c{n}" for n, name in enumerate(self.schema.names)
        )
        return f"(SELECT {', '.join(columns)} FROM {self.name.sql})"


@dataclass(frozen=True)
class PostgresStaging:
    """Each write fills an unlogged table of its own, unless there is a `shared` one."""

    server: Server
    target: TableName
    attempt: str
    schema: pa.Schema
    # Neither of these reaches into another process.
    cancel: Cancel = field(default_factory=Cancel)
    shared: "Filling | None" = None

    def __reduce__(self) -> tuple[type, tuple[Server, TableName, str, pa.Schema]]:
        return type(self), (self.server, self.target, self.attempt, self.schema)

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[StagedTable]:
        filled = (batch for batch in batches if batch.num_rows)
        first = next(filled, None)
        if first is None:
            return []
        every = itertools.chain([first], filled)
        return [self.shared.add(every) if self.shared else self.fill(every)]

    def fill(self, batches: Iterable[pa.RecordBatch], *, analyzed: bool = False) -> StagedTable:
        filling = Filling(self, lasting=False)
        try:
            staged = filling.add(batches)
            filling.finish(analyzed=analyzed)
        finally:
            filling.abandon()
        return staged


class Filling:
    """A table that is made and filled by one transaction, so any snapshot sees all of it or none.

    A `lasting` one is logged, and can be renamed to be the target. Threads encode their rows side
    by side. One statement at a time sends all that is ready, so the server never waits for it."""

    def __init__(self, staging: PostgresStaging, *, lasting: bool) -> None:
        self.name = staging.target.beside(_prefix(staging.attempt) + uuid.uuid4().hex[:12])
        self.lasting = lasting
        self._rows = 0
        self._staging = staging
        self._sender = ThreadPoolExecutor(1)
        self._ready: Queue[tuple[memoryview, int]] = Queue(_PARTS_AHEAD)
        self._transaction = ExitStack()
        self._session: Session | None = None
        self._failure: BaseException | None = None

    def add(self, batches: Iterable[pa.RecordBatch]) -> StagedTable:
        """Returns before the last rows are sent, so that the next slice is read meanwhile."""
        schema, rows = self._staging.schema, 0
        for batch in batches:
            typed = batch if batch.schema == schema else batch.select(schema.names).cast(schema)
            step = max(1, len(typed) * _COPY_BYTES // max(typed.nbytes, 1))
            for start in range(0, len(typed), step):
                self._check()
                part = typed.slice(start, step)
                self._ready.put((wire.encoded(part), len(part)))
                self._sender.submit(self._send)
            rows += len(typed)
        return StagedTable(self.name, schema, rows)

    def sent(self) -> int:
        """Waits for all that was added, and counts its rows."""
        self._sender.submit(self._send).result()
        self._check()
        return self._rows

    def finish(self, *, analyzed: bool = False) -> None:
        self.sent()
        with self._transaction:
            if self._session and analyzed:
                analyze_roughly(self._session, self.name)

    def abandon(self) -> None:
        """End the sender, and roll back unless it is finished."""
        self._failure = Interrupted(_UNWANTED)  # so that nothing more is sent
        self._sender.shutdown()
        with suppress(Interrupted), self._transaction:
            raise Interrupted(_UNWANTED)

    def _check(self) -> None:
        if self._failure:  # so that every thread tells of the cause
            raise self._failure

    def _send(self) -> None:
        """Called once for each part, which an earlier call may have sent already."""
        try:
            if not self._failure and not self._ready.empty():
                session = self._session = self._session or self._begin()
                with self._staging.cancel.ends(session.cancel):
                    session.copy(self.name, self._parts())
        except BaseException as error:
            self._failure = error
        while self._failure and not self._ready.empty():  # a thread may wait for room
            self._ready.get()

    def _parts(self) -> Iterator[bytes | memoryview]:
        yield wire.START
        with suppress(Empty):
            for _ in range(_PARTS_A_STATEMENT):
                part, rows = self._ready.get_nowait()
                self._rows += rows
                yield part
        yield wire.END

    def _begin(self) -> Session:
        staging = self._staging
        server, attempt, cancel = staging.server, staging.attempt, staging.cancel
        prepare_schema(server, staging.target, attempt, cancel)
        session = self._transaction.enter_context(server.transaction(attempt, cancel))
        session.set_for_transaction(idle_in_transaction_session_timeout="0")  # a source may be slow
        # A subscriber would be sent the rows under the staged table's name.
        self.lasting = self.lasting and not session.rows(_FOLLOWERS)
        columns = ", ".join(
            f"{quote(stored_name(name))} {kind}"
            for name, kind in TYPES.columns(staging.schema).items()
        )
        session.run(
            f"CREATE TABLE {self.name.sql} ({columns})"
            if self.lasting
            else f"CREATE UNLOGGED TABLE {self.name.sql} ({columns}) "
            "WITH (autovacuum_enabled = false)"
        )
        return session


def analyze_roughly(session: Session, table: TableName) -> None:
    """For queries that come before autovacuum's full sample. Rows added by this same transaction
    still count as unanalyzed, so autovacuum does come."""
    session.set_for_transaction(default_statistics_target="10")
    session.run(f"ANALYZE {table.sql}")


def whole_tables(staged: Iterable[StagedTable]) -> list[StagedTable]:
    tables: dict[TableName, StagedTable] = {}
    for part in staged:
        before = tables[part.name].rows if part.name in tables else 0
        tables[part.name] = StagedTable(part.name, part.schema, before + part.rows)
    return list(tables.values())


def drop_staged(session: Session, target: TableName, attempt: str) -> None:
    found = session.rows(
        "SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
        f"WHERE nspname = {literal(target.schema)} AND relkind = 'r' "
        f"AND relname ~ {literal('^' + _prefix(attempt))}"
    )
    if found:
        session.run(f"DROP TABLE IF EXISTS {', '.join(name for (name,) in found)}")


def _prefix(attempt: str) -> str:
    return f"_lb_staged_{attempt[:32]}_"
