"""The questions that following a log puts to its server, with their faults explained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pymysql

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Gap
from loadbook.model.receipt import Position
from loadbook.sources.changes.mysql.events import Dump
from loadbook.sources.changes.mysql.places import Place, place_of
from loadbook.sources.changes.mysql.server import Server, is_denied, log_files
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.mysql import Mysql
from loadbook.sources.sql.pool import Pool, interruptible
from loadbook.spec.connections import MysqlConnection

_CANNOT_SEND = 1236
_MOST_VALUES = 500
_MOST_BYTES = 1 << 20


class Client:
    def __init__(self, connection: MysqlConnection, access: Access) -> None:
        self.dialect = Mysql(connection, access)
        self._pool = Pool(self.dialect, access)

    @contextmanager
    def session(self, cancel: Cancel) -> Iterator[Session]:
        with (
            self._pool.session() as session,
            interruptible(session, cancel),
            self._pool.explained("follow the binary log of"),
        ):
            yield session

    @contextmanager
    def dump(self, server: Server, cancel: Cancel) -> Iterator[Dump]:
        """Its block may also ask where the log ends, which takes a right of its own."""
        with self._pool.explained("read the binary log of"):
            try:
                yield Dump(self.dialect.connect, cancel)
            except pymysql.MySQLError as error:
                if is_denied(error):
                    raise LoadbookError(server.grant()) from None
                if error.args[0] == _CANNOT_SEND:  # such as a file that was purged just now
                    raise PassingError(
                        f"The server could not send its binary log: {error.args[-1]}. Run again; "
                        "if it stays, `loadbook reset` these loads."
                    ) from None
                raise

    def lost(self, position: Position, cancel: Cancel) -> str | None:
        """Why the log that the server has now does not go on from this position."""
        with self.session(cancel) as session:
            server = Server.ask(session)
            with self.dump(server, cancel) as dump:
                return why_lost(position, server, log_files(session), dump)

    def evaluate(
        self, expression: str, values: Sequence[bytes], cancel: Cancel
    ) -> list[bytes | None]:
        found: list[bytes | None] = []
        with self.session(cancel) as session:
            ((longest,),) = session.rows("SELECT @@max_allowed_packet")
            for parts in _statements(expression, values):
                if sum(map(len, parts)) + 100 > int(longest):
                    raise Gap("a value is too long to be converted (raise max_allowed_packet)")
                try:
                    found += session.rows(f"SELECT {', '.join(parts)}")[0]
                except pymysql.MySQLError as error:
                    fault = self.dialect.explain(error)
                    if fault and fault.passing:
                        raise
                    # Its own words may quote the value.
                    raise Gap(f"the server refused a value (error {error.args[0]})") from None
        return found

    def close(self) -> None:
        self._pool.close()


def why_lost(position: Position, server: Server, files: dict[str, int], dump: Dump) -> str | None:
    place = place_of(position, server.log)
    if place is None:
        return f"another server now answers at this address ({server.log}, not {position.log})"
    if place.file not in files and place.at < Place(next(iter(files)), 0).at:
        return f"the binary log was purged past {place} (raise binlog_expire_logs_seconds)"
    if place.offset > files.get(place.file, 0) or dump.stamped(place) != place:
        return f"the binary log that held {place} was reset, or is another server's"
    return None


def _statements(expression: str, values: Sequence[bytes]) -> Iterator[list[str]]:
    parts: list[str] = []
    size = 0
    for value in values:
        text = expression.format(f"X'{value.hex()}'")
        part = f"CAST(CONVERT({text} USING utf8mb4) AS BINARY) AS v"
        if parts and (len(parts) == _MOST_VALUES or size + len(part) > _MOST_BYTES):
            yield parts
            parts, size = [], 0
        parts.append(part)
        size += len(part)
    if parts:
        yield parts
