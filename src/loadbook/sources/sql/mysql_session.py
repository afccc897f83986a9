"""A MySQL or MariaDB connection through PyMySQL. Arrow, not the driver, reads the rows."""

import socket
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import CR, ER
from pymysql.cursors import SSCursor

from loadbook.errors import LoadbookError
from loadbook.model.source import Chunk
from loadbook.sources.sql import servers
from loadbook.sources.sql.dialect import Fault, Query
from loadbook.sources.sql.mysql_packets import Result
from loadbook.sources.sql.mysql_types import to_array
from loadbook.sources.sql.rows import CHUNK_BYTES

_SETUP = (
    # A server's defaults may cut a result short, pad text, or drop a reader that pauses.
    "SET time_zone = '+00:00', sql_mode = 'NO_BACKSLASH_ESCAPES', sql_auto_is_null = 0,"
    " sql_select_limit = 18446744073709551615, net_write_timeout = 3600",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
)
_NO_DECODERS: dict[Any, Any] = dict(pymysql.converters.encoders)
_KILL_SECONDS = 3
_VALUE_TOO_LONG = "1301"  # a mere warning, and the value is sent as null


class MysqlSession:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self._killed = False
        with ExitStack() as opened:
            wire = opened.enter_context(_greeted(arguments))
            self._wire = opened.enter_context(wire.dup())  # TLS takes the original away
            self._connection: Any = pymysql.connect(
                **arguments,
                charset="utf8mb4",
                conv=_NO_DECODERS,
                autocommit=True,
                program_name="loadbook",
                defer_connect=True,
            )
            self._connection.connect(wire)
            opened.callback(self._connection.close)
            for statement in _SETUP:
                self.rows(statement)
            self._opened = opened.pop_all()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Numbers and times come as text."""
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        cursor = self._connection.cursor(SSCursor)
        names = [column.name for column in query.columns]
        try:
            cursor.execute(query.sql)
            # The driver has no public way to its stream, so its version is pinned.
            result = Result(self._connection._rfile.read1, len(names), CHUNK_BYTES)
            for sent in result.batches():
                arrays = [
                    to_array(values, column, column.name in query.as_text)
                    for values, column in zip(sent, query.columns, strict=True)
                ]
                yield Chunk(pa.RecordBatch.from_arrays(arrays, names))
        finally:
            _abandon(cursor)
        for _, code, message in self.rows("SHOW WARNINGS") if result.warnings else ():
            if code == _VALUE_TOO_LONG:
                raise LoadbookError(
                    f"The server sent null in place of a long value of {query.table!r}: {message}. "
                    "Raise the server's max_allowed_packet, or leave the column out with `drop`."
                )

    def command(self, code: int, request: bytes) -> Callable[[int], bytes]:
        """Send a command of the protocol, and give the way to read its answer's bytes."""
        self._connection._execute_command(code, request)
        self._connection._sock.settimeout(None)
        read: Callable[[int], bytes] = self._connection._rfile.read
        return read

    def interrupt(self) -> None:
        with suppress(OSError):
            self._wire.shutdown(socket.SHUT_RDWR)  # frees the reader even if the server is silent
        if not self._killed:
            brief = dict.fromkeys(("connect_timeout", "read_timeout"), _KILL_SECONDS)
            with closing(MysqlSession({**self._arguments, **brief})) as other:
                self._killed = True
                other.rows(f"KILL QUERY {self._connection.thread_id()}")

    def close(self) -> None:
        self._opened.close()


def _greeted(arguments: Mapping[str, Any]) -> socket.socket:
    """The driver would wait for ever at the port of a server that does not speak first."""
    address = (arguments["host"], arguments["port"])
    wire = socket.create_connection(address, arguments["connect_timeout"])
    try:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        wire.recv(1, socket.MSG_PEEK)
    except OSError:
        wire.close()
        raise
    return wire


def _abandon(cursor: Any) -> None:
    """Left alone, the driver reads a result to its end before it lets go of it."""
    if result := cursor.connection._result:
        result.unbuffered_active = False
    cursor.connection = None


_ADVICE: dict[int, servers.Advice] = {
    CR.CR_CONN_HOST_ERROR: servers.UNREACHABLE,
    CR.CR_SERVER_GONE_ERROR: servers.AGAIN,
    CR.CR_SERVER_LOST: servers.AGAIN,
    CR.CR_SSL_CONNECTION_ERROR: ("Turn TLS on at the server, or remove the ssl options.", False),
    ER.SERVER_SHUTDOWN: servers.AGAIN,
    ER.QUERY_INTERRUPTED: servers.AGAIN,
    ER.LOCK_DEADLOCK: servers.AGAIN,
    ER.LOCK_WAIT_TIMEOUT: ("Another session has locked the table. Try again.", True),
    ER.QUERY_TIMEOUT: ("Raise the server's max_execution_time for this user.", True),
    ER.STATEMENT_TIMEOUT: ("Raise the server's max_statement_time for this user.", True),
    ER.CON_COUNT_ERROR: servers.CROWDED,
    ER.TOO_MANY_USER_CONNECTIONS: servers.CROWDED,
    ER.USER_LIMIT_REACHED: servers.CROWDED,
    ER.ACCESS_DENIED_ERROR: servers.REFUSED,
    ER.DBACCESS_DENIED_ERROR: ("Check the connection's database, and this user's rights.", False),
    ER.BAD_DB_ERROR: ("Check the connection's database.", False),
    ER.TABLEACCESS_DENIED_ERROR: servers.FORBIDDEN,
    ER.COLUMNACCESS_DENIED_ERROR: servers.FORBIDDEN,
    ER.NO_SUCH_TABLE: servers.CHANGED,
    ER.BAD_FIELD_ERROR: servers.CHANGED,
    1412: servers.CHANGED,  # the table's definition has changed
    1927: servers.AGAIN,  # MariaDB: the connection was killed
    4031: servers.AGAIN,  # MySQL: the connection was idle for too long
}


def explain(error: Exception) -> Fault | None:
    if isinstance(error, pymysql.MySQLError):
        code, cause = error.args[0], str(error.args[-1]) or "the connection is closed"
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return Fault(cause, "Check ssl_ca under options.")
        broken = isinstance(error, pymysql.InterfaceError) or not isinstance(code, int)
        return Fault(cause, *_ADVICE.get(code, servers.AGAIN if broken else servers.UNKNOWN))
    if isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError):
        return Fault(str(error), "Check the files that the ssl options name.")
    if isinstance(error, OSError | UnicodeError):
        return Fault(str(error), *servers.UNREACHABLE)
    if isinstance(error, RuntimeError) and "is required for" in str(error):
        return Fault(str(error), "Install that package, which this user's sign-in method needs.")
    return None
