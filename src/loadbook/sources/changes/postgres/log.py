"""PostgreSQL's ChangeLog: one slot and one publication for all of a connection's loads."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel, holding
from loadbook.model.changes import Backlog, Finding, Snapshot
from loadbook.model.nameless import NamelessFile
from loadbook.model.receipt import Position
from loadbook.model.source import Description, Request
from loadbook.sources.changes.columns import check_described
from loadbook.sources.changes.postgres import catalog, checks, slot
from loadbook.sources.changes.postgres.catalog import Table, TableName
from loadbook.sources.changes.postgres.joining import (
    Joining,
    outlast_alterations,
    place_of,
    writing,
)
from loadbook.sources.changes.postgres.server import Server, State, lsn_number
from loadbook.sources.changes.postgres.spool import Spool
from loadbook.sources.changes.postgres.stretch import RESTORED, PostgresStretch
from loadbook.sources.sql import postgres_catalog
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.names import Name, readings, resolve
from loadbook.sources.sql.postgres_session import PostgresSession
from loadbook.sources.sql.source import SqlSource
from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load

_ACKNOWLEDGE_SECONDS = 30.0
_FOLLOW = "follow the log of"


class PostgresLog:
    def __init__(
        self, connection: Connection, access: Access, source: SqlSource, name: str
    ) -> None:
        self._source = source
        self._server = Server(source, access.name, name)
        self._lock = threading.Lock()
        self._unreadable = False  # the server could not decode what the slot holds

    def inspect(self, loads: Sequence[Load]) -> list[Finding]:
        server = self._server
        with server.session("inspect", Cancel()) as session:
            state = server.state(session)
            names = self._resolved(session, [(load.source_schema, load.reads) for load in loads])
            tables = catalog.tables(session, server.name, set(names.values()))
        findings = [Finding(fault) for fault in checks.server_faults(state, server.name)]
        if not findings:
            findings += [Finding(note, blocks=False) for note in _notes(state, server.name)]
        for load in loads:
            if table := tables.get(names.get((load.source_schema, load.reads), ("", ""))):
                findings += _findings(state, server.name, table, load)
        return findings

    @contextmanager
    def snapshot(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> Iterator[Snapshot]:
        server, name = self._server, (table.schema or "", table.table)
        with server.session(_FOLLOW, cancel) as session:
            joining = Joining(server, session, name, load.keys, cancel)
            with holding(self._lock, cancel):
                found = joining.open_slot(skip_held=self._unreadable)
                self._unreadable = False
            published = joining.publish(*found)
        positions = []

        def pin(exporter: Session) -> None:
            positions.append(place_of(server, cast(PostgresSession, exporter), name, *published))

        with self._source.plan(load, table, request, cancel, pin) as reading:
            check_described(table, positions[0].facts["columns"])
            yield Snapshot(reading, positions[0])

    def read(
        self, loads: Sequence[Load], since: Position, file: NamelessFile, cancel: Cancel
    ) -> PostgresStretch:
        server, asked = self._server, {(load.source_schema, load.reads) for load in loads}
        with server.session(_FOLLOW, cancel) as session:
            state = server.flushed_state(session)
            if faults := list(checks.server_faults(state, server.name)):
                raise LoadbookError(" ".join(faults))
            begin = since.at if since.log == state.log and since.at <= state.flushed else 0
            visible = server.visible(session)
            tables = self._tables(session, asked)
            spool = Spool(file, families := _families(tables), begin, state.flushed, visible)
            lost = state.lost or self._fill(session, state, spool, cancel)
            if spool.unseen and not lost:  # they may have made a partition or a column
                outlast_alterations(session, spool.unseen, cancel)
                tables = self._tables(session, asked)
                if _families(tables) != families:
                    spool = Spool(file, _families(tables), begin, state.flushed, visible)
                    lost = self._fill(session, state, spool, cancel)
            later = server.state(session)  # the slot may have been moved while it was waited for
        lost, start = lost or later.lost, later.confirmed or 0
        return PostgresStretch(server, state, asked, begin, start, tables, spool, lost)

    def acknowledge(self, position: Position) -> None:
        server, cancel = self._server, Cancel()
        with server.session("move the slot on", cancel) as session:
            state = server.state(session)
            ahead = (state.confirmed or 0) < position.at <= state.flushed
            if position.log == state.log and ahead and not state.lost:
                slot.advance(server, session, state, position.at, _ACKNOWLEDGE_SECONDS, cancel)

    def backlog(self, since: Position | None) -> Backlog:
        with self._server.session("ask about the log of", Cancel()) as session:
            state = self._server.state(session)
        oldest = state.slot and state.slot["restart_lsn"]
        held = max(0, state.flushed - lsn_number(oldest)) if oldest else None
        if since is None:
            return Backlog(state.end, held, state.lost if state.invalidated else None)
        lost = RESTORED if since.log != state.log or since.at > state.flushed else state.lost
        if not lost and since.at < (state.confirmed or 0):
            lost = f"the slot {state.slot_name!r} was made again, or moved past {since.text}"
        return Backlog(state.end, held, lost)

    def release(self, tables: Sequence[str] | None = None) -> list[str]:
        server, cancel = self._server, Cancel()
        with server.session("release the log of", cancel) as session:
            state = server.state(session)
            done, statements = [], {}
            if tables is not None:
                for one in self._tables(session, [(None, table) for table in tables]).values():
                    if one.listed:
                        sql = f"ALTER PUBLICATION {server.name} DROP TABLE ONLY {one.sql}"
                        statements[sql] = f"Took {one.sql} out of the publication {server.name!r}."
            else:
                if state.slot:
                    slot.drop(server, session, state, cancel)
                    done.append(f"Dropped the slot {state.slot_name!r}.")
                if state.publication:
                    sql = f"DROP PUBLICATION {server.name}"
                    statements[sql] = f"Dropped the publication {server.name!r}."
            for sql, told in statements.items():
                if state.publication and state.publication["ours"]:
                    with writing(session):
                        session.execute(sql)
                    done.append(told)
                else:
                    done.append(f"The publication is another user's. Have its owner run: {sql};")
        return done

    def close(self) -> None:
        """Its sessions are the source's."""

    def _fill(
        self, session: PostgresSession, state: State, spool: Spool, cancel: Cancel
    ) -> str | None:
        try:
            slot.peek(
                self._server, session, state, lambda b: spool.fill(b, state.restarted), cancel
            )
        except slot.Unreadable as why:
            self._unreadable = True
            return str(why)
        return None

    def _tables(self, session: PostgresSession, typed: Iterable[Name]) -> dict[TableName, Table]:
        names = set(self._resolved(session, typed).values())
        return catalog.tables(session, self._server.name, names)

    def _resolved(self, session: PostgresSession, typed: Iterable[Name]) -> dict[Name, TableName]:
        """Leaves out the tables that do not exist, which their own loads report."""
        server = self._server
        likeliest = {name: readings(*name)[0] for name in typed if "\x00" not in str(name[1])}
        wanted = list(likeliest.values())
        known = postgres_catalog.several(session, wanted) if wanted else {}
        found = {
            name: known.get(first) or resolve(server.dialect, session, server.connection, *name)
            for name, first in likeliest.items()
        }
        return {
            name: (table.schema or "", table.table)
            for name, table in found.items()
            if isinstance(table, Description)
        }


def _families(tables: Mapping[TableName, Table]) -> dict[int, int]:
    return {part.oid: one.family for one in tables.values() for part in one.parts}


def _notes(state: State, name: str) -> Iterator[str]:
    if state.invalidated:
        yield f"Every table will be read again, since {state.lost}."
    if not state.slot:
        also = "" if state.publication else f"the publication {name!r} and "
        yield f"The first run creates {also}the replication slot {state.slot_name!r}."
        if state.most_held == "-1":
            yield (
                "If runs stop, the slot keeps log until the source's disk is full. Set a limit: "
                "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();"
            )


def _findings(state: State, name: str, table: Table, load: Load) -> list[Finding]:
    if not {column.name for column in table.columns}.issuperset(load.keys):
        return []  # `plan` reports that of any load
    if faults := list(checks.table_faults(state, name, table, load.keys)):
        return [Finding(fault, load.name) for fault in faults]
    if refusal := checks.cannot_publish(state, name, table):
        return [Finding(refusal, load.name)]
    notes = [] if table.published else [f"The first run does: {checks.add_table(name, table)};"]
    if not table.enforces(load.keys):
        notes.append(
            f"No unique index that is checked at once covers the keys of {table.sql}. If two rows "
            "ever share a key, the copy can lose one; `loadbook verify` finds that."
        )
    return [Finding(note, load.name, blocks=False) for note in notes]
