"""SQL Server's Change Tracking as a change log. It keeps the keys of changed rows, table by table,
so there is no pass to share: each table is asked for its own, in one snapshot transaction."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pyarrow as pa

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Backlog, Changes, Emptied, Finding, Gap, Snapshot, Tail
from loadbook.model.nameless import NamelessFile, Span
from loadbook.model.receipt import Position
from loadbook.model.source import Chunk, Description, Request
from loadbook.sources.changes.columns import check_columns, check_described
from loadbook.sources.changes.sqlserver.tracking import VERSION, Database, Tracked
from loadbook.sources.changes.whole import whole_table
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.names import resolve
from loadbook.sources.sql.pool import interruptible
from loadbook.sources.sql.source import SqlSource
from loadbook.spec.connections import SqlServerConnection
from loadbook.spec.jobs import Load

_DOING = "read the tracked changes of"
_RESTORED = "the database was restored, or another now answers to its name"


class SqlServerLog:
    """It makes nothing on the server, so it needs no name there and has nothing to release."""

    def __init__(
        self, connection: SqlServerConnection, access: Access, source: SqlSource, name: str
    ) -> None:
        self._connection = access.name
        self._source = source
        self._dialect = source.dialect

    def inspect(self, loads: Sequence[Load]) -> list[Finding]:
        with self._session(Cancel()) as session:
            database = Database.ask(self._dialect, session)
            found = list(database.findings())
            for load in loads:
                table = resolve(
                    self._dialect, session, self._connection, load.source_schema, load.reads
                )
                if isinstance(table, Description):  # else the check of its source says so
                    found += Tracked(self._dialect, session, table).findings(load, database)
        return found

    @contextmanager
    def snapshot(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> Iterator[Snapshot]:
        token = uuid.uuid4().hex
        with self._source.holding(token) as session:
            with interruptible(session, cancel), self._source.pool.explained(_DOING):
                database, tracked = self._ready(session, load, table)
                version, _ = _begun(tracked, session)
                check_described(table, tracked.columns(session))
            reading = whole_table(self._dialect, table, request, token)
            yield Snapshot(reading, database.position(version, tracked.facts))

    def read(
        self, loads: Sequence[Load], since: Position, file: NamelessFile, cancel: Cancel
    ) -> "_Present":
        return _Present(self._end(cancel), self, file)

    def tail(
        self,
        load: Load,
        table: Description,
        request: Request,
        after: Position,
        file: NamelessFile,
        cancel: Cancel,
    ) -> Tail:
        """By way of a file: an open snapshot makes the server keep every old version of a row."""
        with self._session(cancel) as session:
            database, tracked = self._ready(session, load, table)
            version, oldest = _begun(tracked, session)
            check_described(table, tracked.columns(session))
            _check(after, database.position(version), oldest, tracked)
            # A TRUNCATE takes no version, so one just after ours leaves ours valid.
            emptied = oldest == after.at and not tracked.has_older_rows(session, after.at)
            with closing(session.chunks(tracked.changes(request, after.at))) as chunks:
                spans = [_keep(chunk.rows, file) for chunk in chunks]
            self._dialect.leave_snapshot(session)
        position = database.position(version, tracked.facts)
        return Tail(_kept(file, spans, emptied), position, quiet=not (spans or emptied))

    def acknowledge(self, position: Position) -> None:
        """The server cleans up by age, whoever has read."""

    def backlog(self, since: Position | None) -> Backlog:
        end = self._end(Cancel())
        return Backlog(end, lost=_RESTORED if since and _is_elsewhere(since, end) else None)

    def release(self, tables: Sequence[str] | None = None) -> list[str]:
        return []

    def close(self) -> None:
        """Its sessions are the source's."""

    @contextmanager
    def _session(self, cancel: Cancel) -> Iterator[Session]:
        pool = self._source.pool
        with pool.session() as session, interruptible(session, cancel), pool.explained(_DOING):
            yield session

    def _end(self, cancel: Cancel) -> Position:
        with self._session(cancel) as session:
            database = Database.ask(self._dialect, session)
            self._refuse(database.findings())
            return database.position(session.rows(VERSION)[0][0] or 0)

    def _ready(self, session: Session, load: Load, table: Description) -> tuple[Database, Tracked]:
        database = Database.ask(self._dialect, session)
        tracked = Tracked(self._dialect, session, table)
        self._refuse([*database.findings(), *tracked.findings(load, database)])
        return database, tracked

    def _refuse(self, findings: Iterable[Finding]) -> None:
        if faults := [finding.message for finding in findings if finding.blocks]:
            raise LoadbookError(
                f"The changes in {self._connection!r} cannot be followed. {' '.join(faults)}"
            )


@dataclass(frozen=True)
class _Present:
    end: Position  # a table that is read later may be brought further
    log: SqlServerLog
    file: NamelessFile

    def covers(self, load: Load, after: Position) -> bool:
        return True

    def tail(
        self, load: Load, table: Description, request: Request, after: Position, cancel: Cancel
    ) -> Tail:
        return self.log.tail(load, table, request, after, self.file, cancel)


def _begun(tracked: Tracked, session: Session) -> tuple[int, int]:
    version, oldest = tracked.begin(session)
    if version is None or oldest is None:
        raise PassingError("Change Tracking was turned off just now. Run `loadbook plan`.")
    return version, oldest


def _is_elsewhere(position: Position, end: Position) -> bool:
    return position.log != end.log or position.at > end.at


def _check(after: Position, end: Position, oldest: int, tracked: Tracked) -> None:
    if _is_elsewhere(after, end):
        raise Gap(_RESTORED)
    before = after.facts or tracked.facts
    if before["table"] != tracked.facts["table"]:
        raise Gap("it was truncated or made again, or its tracking was off for a time")
    if after.at < oldest:
        raise Gap(
            f"its changes after version {after.at} are no longer all kept: it was truncated, or "
            "they are older than CHANGE_RETENTION"
        )
    check_columns(before["columns"], tracked.facts["columns"], tracked.plain)


def _keep(rows: pa.RecordBatch, file: NamelessFile) -> Span:
    """With its schema, since any chunk may hold text in place of a column's type."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_batch(rows)
    return file.append(memoryview(sink.getvalue()))


def _kept(file: NamelessFile, spans: Iterable[Span], emptied: bool) -> Iterator[Changes | Emptied]:
    if emptied:
        yield Emptied()
    for span in spans:
        (rows,) = pa.ipc.open_stream(file.read(span))
        last = rows.num_columns - 1  # which tells the deleted rows
        yield Changes(Chunk(rows.remove_column(last)), rows.column(last).cast(pa.bool_()))
