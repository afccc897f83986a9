"""The one way in which every database is read."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from loadbook.errors import LoadbookError, PassingError, suggest
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.resuming import FEWEST_SLICES, Resumption
from loadbook.model.source import Chunk, Column, Description, Reading, Request
from loadbook.sources.sql import split
from loadbook.sources.sql.ahead import Ahead
from loadbook.sources.sql.cap import Limits, Survey
from loadbook.sources.sql.dialect import Cut, Dialect, Query, Session
from loadbook.sources.sql.names import resolve, shown
from loadbook.sources.sql.pool import Pool, interruptible
from loadbook.sources.sql.window import bounded, window
from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load


@dataclass
class _Holder:
    """The session that keeps a snapshot alive. It reads slices too, one at a time."""

    session: Session
    busy: threading.Lock = field(default_factory=threading.Lock)
    unfinished: Generator[Chunk, None, None] | None = None  # a slice begun and not read through


class _Unsound(Exception):
    """Leaves a pool's block so that its session is closed."""


class SqlSource:
    def __init__(self, dialect: Dialect, connection: Connection, access: Access) -> None:
        self._dialect = dialect
        self._name = access.name
        self._zone = ZoneInfo(connection.timezone) if connection.timezone else None
        self._pool = Pool(dialect, access)
        self._ahead = Ahead(dialect, self._pool)
        self._holders: dict[str, _Holder] = {}
        self._warned: dict[str, object] = {}

    def discover(self, schema: str | None = None) -> list[Description]:
        with self._pool.session() as session, self._pool.explained("list the tables of"):
            found = self._dialect.tables(session, schema, None)
            if found or schema is None:
                return sorted(found, key=lambda table: (table.schema or "", table.table))
            schemas = {name for name, _ in self._dialect.names(session) if name}
        alike = [name for name in schemas if name.casefold() == schema.casefold()]
        if len(alike) == 1 and alike != [schema]:
            return self.discover(alike[0])
        raise LoadbookError(
            f"Connection {self._name!r} has no schema {schema!r} with tables that this user can "
            f"read. {suggest(schema, schemas - {schema})}"
        )

    def expect(self, loads: Sequence[Load]) -> None:
        """These will be described next, in this order. None of them waits for another job."""
        self._ahead.expect(loads)

    def describe(self, load: Load) -> Description:
        """Never from an earlier stage of this run, which may have altered the table."""
        with self._pool.explained(f"describe {load.table!r} in"):
            table = self._ahead.take(load) or self._resolve(load)
        if isinstance(table, LoadbookError):
            raise table
        if not table.columns:
            raise LoadbookError(
                f"{load.table!r} has no columns to load. Remove or disable its job."
            )
        if not load.cast:
            return table
        columns = tuple(
            self._dialect.recast(column, load.cast[column.name])
            if column.name in load.cast
            else column
            for column in table.columns
        )
        return replace(table, columns=columns)

    def denial(self, table: Description, columns: Sequence[str]) -> str | None:
        doing = f"check the rights to {table.table!r} in"
        with self._pool.session() as session, self._pool.explained(doing):
            return self._dialect.denial(session, table, columns)

    def blind_spot(self) -> str | None:
        with self._pool.session() as session, self._pool.explained("check the rights in"):
            return self._dialect.blind_spot(session)

    @contextmanager
    def plan(
        self,
        load: Load,
        table: Description,
        request: Request,
        cancel: Cancel,
        pinned: Callable[[Session], None] | None = None,
    ) -> Iterator[Reading]:
        """With `pinned`, even one slice gets an exported snapshot, inside which that is called."""
        dialect, name = self._dialect, shown((table.schema, table.table))
        columns, watermark = _columns(table, request.columns), _columns(table, request.watermark)
        where = window(dialect, watermark, request.since, _columns(table, request.filled))
        where = bounded(dialect, watermark, request.until, where)
        if load.partition:
            split.check_partition(dialect, table, *_columns(table, [load.partition.column]))
        cancel.check()
        with suppress(_Unsound), ExitStack() as held:
            session = held.enter_context(self._pool.session())
            with self._working(session, name, cancel):
                now = partial(self._ahead.now, load, session)
                survey = Survey(dialect, session, dialect.relation(table), self._zone, now)
                limits = survey.limits(watermark) if watermark and request.wants_cap else Limits()
                parts, cut_by = self._split(session, load, table, request.readers, where)
                is_big = len(parts) >= FEWEST_SLICES
                server = dialect.prover.server(session) if is_big and dialect.prover else None
                snapshot = dialect.export_snapshot(session, table) if parts or pinned else None
                if pinned:
                    pinned(session)
            if snapshot:
                held.enter_context(self._holding(session, snapshot))
            else:
                held.close()
            select = dialect.select_list(columns, request.as_text)
            relation = dialect.relation(table)
            cuts = [Cut(select, relation, where, part, cut_by, server) for part in parts or [""]]
            yield Reading(
                slices=[
                    Query(cut.sql(), name, columns, request.as_text, snapshot, cut) for cut in cuts
                ],
                cap=limits.cap,
                clock=limits.clock,
                one_snapshot=not parts or cut_by in table.primary_key or snapshot is not None,
                warnings=self._once(limits.warning),
            )

    def read(self, piece: Query, cancel: Cancel) -> Iterator[Chunk]:
        cancel.check()
        with self._reader(piece, cancel) as (session, chunks):
            try:
                while True:
                    with self._working(session, piece.table, cancel):
                        chunk = next(chunks, None)
                    if chunk is None:
                        return
                    yield chunk
            except BaseException:
                _give_up(session, chunks)
                raise

    def resumption(self, slices: Sequence[Query]) -> Resumption | None:
        from loadbook.sources.sql.resuming import SqlResumption

        is_cut = all(piece.cut and piece.cut.sql() == piece.sql for piece in slices)
        return SqlResumption(slices, self.read, self._dialect.prover) if is_cut else None

    @property
    def dialect(self) -> Dialect:
        return self._dialect

    @property
    def pool(self) -> Pool:
        return self._pool

    @contextmanager
    def holding(self, snapshot: str) -> Iterator[Session]:
        """A session that reads the slice of this snapshot, in a transaction begun by the caller."""
        with suppress(_Unsound), self._pool.session() as session, self._holding(session, snapshot):
            yield session

    def rows(self, sql: str, table: Description, cancel: Cancel) -> list[tuple[Any, ...]]:
        """The small result of a query about this table."""
        name = shown((table.schema, table.table))
        with self._pool.session() as session, self._working(session, name, cancel):
            return session.rows(sql)

    def close(self) -> None:
        self._pool.close()

    def _resolve(self, load: Load) -> Description | LoadbookError:
        with self._pool.session() as session:
            return resolve(self._dialect, session, self._name, load.source_schema, load.reads)

    def _split(
        self, session: Session, load: Load, table: Description, readers: int, where: str | None
    ) -> tuple[list[str], str | None]:
        """The slices' conditions, none for one slice, and the column that they follow."""
        dialect = self._dialect
        if load.partition:
            name, count = load.partition.column, load.partition.count or readers
        elif where or readers < 2:
            return [], None  # a window is usually small, and best found by its index
        elif (parts := dialect.own_split(session, table, readers)) is not None:
            return parts, None
        elif table.primary_key:
            name, count = table.primary_key[0], split.automatic_count(table.estimated_rows, readers)
        else:
            return [], None
        (column,) = _columns(table, [name])
        if not split.can_split(dialect, column):
            return [], None
        parts = split.by_column(dialect, session, dialect.relation(table), column, count, where)
        return parts, name

    @contextmanager
    def _working(self, session: Session, table: str, cancel: Cancel) -> Iterator[None]:
        with interruptible(session, cancel), self._pool.explained(f"read {table!r} from"):
            yield

    @contextmanager
    def _holding(self, session: Session, snapshot: str) -> Iterator[None]:
        holder = self._holders[snapshot] = _Holder(session)
        try:
            yield
        finally:
            del self._holders[snapshot]
            if holder.unfinished:
                _give_up(session, holder.unfinished)
        if holder.unfinished:
            raise _Unsound
        try:
            self._dialect.leave_snapshot(session)
        except Exception:
            raise _Unsound from None  # every slice has been read, so nothing is lost

    @contextmanager
    def _reader(
        self, piece: Query, cancel: Cancel
    ) -> Iterator[tuple[Session, Generator[Chunk, None, None]]]:
        holder = self._holders.get(piece.snapshot or "")
        if holder and holder.busy.acquire(blocking=False):
            try:
                if holder.unfinished:
                    raise _snapshot_ended(piece)
                holder.unfinished = holder.session.chunks(piece)
                yield holder.session, holder.unfinished
                if piece.snapshot not in self._holders:  # so its rows were cut short
                    raise _snapshot_ended(piece)
                holder.unfinished = None
            finally:
                holder.busy.release()
            return
        with self._pool.session() as session:
            if piece.snapshot:
                with self._working(session, piece.table, cancel):
                    self._dialect.join_snapshot(session, piece.snapshot)
            yield session, session.chunks(piece)
            if piece.snapshot:
                with self._working(session, piece.table, cancel):
                    self._dialect.leave_snapshot(session)

    def _once(self, warning: str | None) -> tuple[str, ...]:
        mine = object()
        return (warning,) if warning and self._warned.setdefault(warning, mine) is mine else ()


def _give_up(session: Session, chunks: Generator[Chunk, None, None]) -> None:
    """A server would notice a closed connection only when it next had rows to send."""
    with suppress(Exception):
        session.interrupt()
    with suppress(Exception):
        chunks.close()


def _snapshot_ended(piece: Query) -> PassingError:
    return PassingError(f"The snapshot of {piece.table!r} ended before it was read. Run again.")


def _columns(table: Description, names: Sequence[str]) -> tuple[Column, ...]:
    known = {column.name: column for column in table.columns}
    for name in names:
        if name not in known:
            raise LoadbookError(f"{table.table!r} has no column {name!r}. {suggest(name, known)}")
    return tuple(known[name] for name in names)
