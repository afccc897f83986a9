"""The change log of MySQL and MariaDB: their binary log, in row format."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import pymysql

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Backlog, Finding, Snapshot
from loadbook.model.nameless import NamelessFile
from loadbook.model.receipt import Position
from loadbook.model.source import Description, Request
from loadbook.sources.changes.columns import check_described
from loadbook.sources.changes.mysql import joining
from loadbook.sources.changes.mysql.client import Client, why_lost
from loadbook.sources.changes.mysql.earlier import Earlier
from loadbook.sources.changes.mysql.places import FIRST_OFFSET, Place, place_of
from loadbook.sources.changes.mysql.server import Head, Server, is_denied, log_files
from loadbook.sources.changes.mysql.sorting import Sorter
from loadbook.sources.changes.mysql.statements import Name
from loadbook.sources.changes.mysql.stretch import BinlogStretch, Followed, facts_of
from loadbook.sources.changes.mysql.tables import Cascade, Definition, Definitions, stored_columns
from loadbook.sources.changes.whole import whole_table
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.names import readings, resolve
from loadbook.sources.sql.pool import interruptible
from loadbook.sources.sql.source import SqlSource
from loadbook.spec.connections import MysqlConnection
from loadbook.spec.jobs import Load

_FILTERED = (
    "The binary log is filtered by database, so it lacks a TRUNCATE or ALTER that is run from a "
    "database that it leaves out. Remove `binlog_do_db` and `binlog_ignore_db` from the server's "
    "option file, and restart it."
)


class MysqlLog:
    """It makes nothing on the server, so it needs no name there and has nothing to release."""

    def __init__(
        self, connection: MysqlConnection, access: Access, source: SqlSource, name: str
    ) -> None:
        self._database = connection.database
        self._connection = access.name
        self._source = source
        self._client = Client(connection, access)
        self._dialect = self._client.dialect

    def inspect(self, loads: Sequence[Load]) -> list[Finding]:
        cancel = Cancel()
        with self._client.session(cancel) as session:
            server, head = Server.ask(session), None
            found = list(server.findings(session))
            if server.variables["log_bin"] == "ON":
                try:
                    with self._client.dump(server, cancel) as dump:
                        head = Head.ask(session, server)
                        dump.stamped(head.end)
                except LoadbookError as error:
                    found.append(Finding(str(error)))
            if head and (head.only or head.never):
                found.append(Finding(_FILTERED, blocks=False))
            definitions = Definitions(session, self._dialect.quote)
            for load in loads:
                table = resolve(
                    self._dialect, session, self._connection, load.source_schema, load.reads
                )
                if isinstance(table, Description):  # else the check of its source says so
                    found += self._table_findings(load, table, server, head, definitions)
        return found

    @contextmanager
    def snapshot(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> Iterator[Snapshot]:
        name, token = self._name(table), uuid.uuid4().hex
        with self._client.session(cancel) as session:
            server = self._ready(session)
            definition = Definitions(session, self._dialect.quote).of(name)
            with self._client.dump(server, cancel):
                head = Head.ask(session, server)
        if why := _refusal(table.is_view, server.folded(name), definition, head):
            raise LoadbookError(why)
        with self._source.holding(token) as session:
            with interruptible(session, cancel), self._client.dump(server, cancel) as dump:
                # Without transactions a row changes before it is logged, so the earlier place
                # misses nothing.
                exact = definition.transactional
                place = dump.stamped(
                    self._begin(session, server, name, cancel) if exact else head.end
                )
                check_described(table, stored_columns(session, name))
            warnings = () if exact else (_inexact(name, definition),)
            reading = whole_table(self._dialect, table, request, token, warnings)
            yield Snapshot(reading, place.position(server.log, facts_of(table)))

    def read(
        self, loads: Sequence[Load], since: Position, file: NamelessFile, cancel: Cancel
    ) -> BinlogStretch:
        with self._client.session(cancel) as session:
            server = self._ready(session)
            names = self._names(session, loads)
            definitions = Definitions(session, self._dialect.quote)
            cascades = {name: _cascades(server, definitions, name) for name in names.values()}
            watched = {*cascades, *(c.parent for found in cascades.values() for c in found)}
            undoes = {server.folded(name): definitions.of(name).transactional for name in watched}
            own = {name: definitions.of(name) for name in cascades}
            with self._client.dump(server, cancel):
                head, files = Head.ask(session, server), log_files(session)
        with self._client.dump(server, cancel) as dump:
            start = None if why_lost(since, server, files, dump) else place_of(since, server.log)
            start = start or Place(next(iter(files)), FIRST_OFFSET)
            layouts: dict[bytes, int] = {}
            new_sorter = partial(Sorter, undoes, file, server.fold, layouts=layouts)
            sorter = new_sorter(look_back=Earlier(dump, files, start, new_sorter).prepared)
            with closing(dump.events(start, head.end)) as events:
                sorter.sort(events)
            end = dump.stamped(head.end)

        def followed(name: Name) -> Followed | str:
            parents = [(c, sorter.spools[server.folded(c.parent)]) for c in cascades[name]]
            why = _refusal(False, server.folded(name), own[name], head)
            return why or Followed(name, sorter.spools[server.folded(name)], parents)

        return BinlogStretch(
            end.position(server.log),
            min(start.at, since.at),
            {typed: followed(name) for typed, name in names.items()},
            list(layouts),
            {name: begun for name, begun in dump.begun.items() if name in files},
            self._client,
        )

    def acknowledge(self, position: Position) -> None:
        """The server expires its log by age, whoever has read it."""

    def backlog(self, since: Position | None) -> Backlog:
        cancel = Cancel()
        with self._client.session(cancel) as session:
            server = self._ready(session)
            with self._client.dump(server, cancel) as dump:
                end, files = dump.stamped(Head.ask(session, server).end), log_files(session)
                lost = why_lost(since, server, files, dump) if since else None
        return Backlog(end.position(server.log), sum(files.values()), lost)

    def release(self, tables: Sequence[str] | None = None) -> list[str]:
        return []

    def close(self) -> None:
        self._client.close()

    def _ready(self, session: Session) -> Server:
        server = Server.ask(session)
        if faults := [found.message for found in server.findings(session) if found.blocks]:
            raise LoadbookError(
                f"The binary log of {self._connection!r} cannot be followed. {' '.join(faults)}"
            )
        return server

    def _name(self, table: Description) -> Name:
        return table.schema or self._database, table.table

    def _names(self, session: Session, loads: Sequence[Load]) -> dict[tuple[str | None, str], Name]:
        """One query for all. A table that is missing keeps its likeliest name, so that its DROP
        is seen."""
        own = self._database
        known = {(schema or own, table) for schema, table in self._dialect.names(session)}
        found = {}
        for typed in {(load.source_schema, load.reads) for load in loads}:
            meant = [(schema or own, table) for schema, table in readings(*typed)]
            if name := next((name for name in meant if name in known), None):
                found[typed] = name
            else:
                table = resolve(self._dialect, session, self._connection, *typed)
                found[typed] = self._name(table) if isinstance(table, Description) else meant[0]
        return found

    def _begin(self, session: Session, server: Server, name: Name, cancel: Cancel) -> Place:
        if server.mariadb and (place := joining.begin_at_own_place(session)):
            return place
        table = ".".join(map(self._dialect.quote, name))
        try:
            return joining.begin_between_writes(
                session, self._dialect.connect, server, table, cancel
            )
        except pymysql.MySQLError as error:
            if is_denied(error):
                raise LoadbookError(self._cannot_lock(server, name)) from None
            raise

    def _cannot_lock(self, server: Server, name: Name) -> str:
        return (
            f"This user may not lock {name[1]!r} for the instant in which a snapshot starts. Run: "
            f"GRANT LOCK TABLES ON {self._dialect.quote(name[0])}.* TO {server.account};"
        )

    def _may_lock(self, database: str) -> bool:
        """Rights are checked before the table is looked for, so nothing is locked."""
        with closing(self._dialect.connect()) as session:
            try:
                session.rows(
                    f"LOCK TABLES {self._dialect.quote(database)}.t{uuid.uuid4().hex} READ"
                )
            except pymysql.MySQLError as error:
                return not is_denied(error)
        return True

    def _table_findings(
        self,
        load: Load,
        table: Description,
        server: Server,
        head: Head | None,
        definitions: Definitions,
    ) -> Iterator[Finding]:
        name = self._name(table)
        definition = definitions.of(name)
        if why := _refusal(table.is_view, server.folded(name), definition, head):
            yield Finding(why, load.name)
        elif not definition.transactional:
            yield Finding(_inexact(name, definition), load.name, blocks=False)
        elif not server.mariadb and not self._may_lock(name[0]):
            yield Finding(self._cannot_lock(server, name), load.name)
        for cascade in _cascades(server, definitions, name):
            parent = cascade.parent[1]
            unseen = (
                ""
                if definitions.of(cascade.parent).seen
                else f" Cascades into {parent!r} go unnoticed until this user may select from it."
            )
            yield Finding(
                f"InnoDB does not log what the foreign key {cascade.key!r} cascades, so a delete "
                f"or a change of key in {parent!r} will cost a new snapshot of {name[1]!r}."
                + unseen,
                load.name,
                blocks=False,
            )


def _cascades(server: Server, definitions: Definitions, name: Name) -> list[Cascade]:
    return [] if server.logs_cascades else definitions.cascades(name)


def _refusal(is_view: bool, name: Name, definition: Definition, head: Head | None) -> str | None:
    if is_view:
        return f"{name[1]!r} is a view, which has no log. Follow its tables or use snapshot_merge."
    if definition.versioned:
        return (
            f"{name[1]!r} is system-versioned, and its log mixes history with current rows. Use "
            "snapshot_merge or a watermark."
        )
    if not definition.logged:
        return (
            f"{name[1]!r} is a {definition.engine} table, whose rows can change without the log "
            "saying so. Follow the tables that hold them, or use snapshot_merge."
        )
    if not definition.seen:
        return f"{name[1]!r} is gone, or this user may select only some columns. Grant it SELECT."
    return head.left_out(name[0]) if head else None


def _inexact(name: Name, definition: Definition) -> str:
    return (
        f"{name[1]!r} is a {definition.engine} table, which has no snapshots: writers wait while "
        "it is read, and a change made just then may be applied twice, to the same end. "
        "ALTER TABLE ... ENGINE = InnoDB avoids both."
    )
