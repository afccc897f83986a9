"""A SQL Server connection through mssql-python, which fills Arrow batches itself."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import mssql_python

from loadbook.model.access import Access
from loadbook.model.source import Chunk
from loadbook.sources.sql import servers
from loadbook.sources.sql.dialect import Fault, Query
from loadbook.sources.sql.fitting import fitted_batch
from loadbook.sources.sql.rows import CHUNK_BYTES
from loadbook.spec.connections import SqlServerConnection

SNAPSHOT_ISOLATION = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT"
PLAIN_ISOLATION = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT 1"

_FIRST_ROWS = 16
_MOST_ROWS = 65_536
_GROWTH = 8
_SIGN_INS = {
    "service_principal": ("Authentication", "ActiveDirectoryServicePrincipal"),
    "managed_identity": ("Authentication", "ActiveDirectoryMSI"),
    "entra_default": ("Authentication", "ActiveDirectoryDefault"),
    "windows": ("Trusted_Connection", "yes"),
}
_OPTIONS = dict.fromkeys(
    (
        *("Encrypt", "TrustServerCertificate", "HostnameInCertificate", "ServerCertificate"),
        *("ServerSPN", "ApplicationIntent", "MultiSubnetFailover", "IpAddressPreference"),
        *("ConnectRetryCount", "ConnectRetryInterval", "KeepAlive", "KeepAliveInterval"),
        "PacketSize",
    ),
    lambda text: {"true": "yes", "false": "no"}.get(text.lower(), text),
)


def connection_string(connection: SqlServerConnection, access: Access) -> str:
    auth = connection.auth
    given = {
        "UID": auth.client_id if auth else connection.user,
        "PWD": auth.client_secret if auth else connection.password,
    }
    parts = {
        "Server": connection.host + (f",{connection.port}" if connection.port else ""),
        "Database": connection.database,
        **{key: access.secrets.reveal(value) for key, value in given.items() if value},
        **dict([_SIGN_INS[auth.type]] if auth else []),
        **servers.typed_options(connection, access, _OPTIONS),
    }
    return ";".join(f"{key}={{{str(value).replace('}', '}}')}}}" for key, value in parts.items())


class SqlServerSession:
    def __init__(self, connection_string: str) -> None:
        self._running: Any = None
        self._isolated = False
        self._lock = threading.Lock()
        self._connection = mssql_python.connect(
            connection_string, autocommit=True, timeout=servers.CONNECT_SECONDS
        )

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        self._isolated |= sql.startswith(SNAPSHOT_ISOLATION)
        with self._executed(sql) as cursor:
            return [tuple(row) for row in cursor.fetchall()]

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        size = _FIRST_ROWS  # one row may hold megabytes
        with self._executed(query.sql) as cursor:
            while len(batch := cursor.arrow_batch(size)):
                fitting = len(batch) * CHUNK_BYTES // (batch.nbytes + 1)
                size = max(1, min(_MOST_ROWS, size * _GROWTH, fitting))
                yield Chunk(fitted_batch(batch, query))

    def interrupt(self) -> None:
        with self._lock:
            if self._running:
                self._running.hstmt._cancel()  # SQLCancel, for which the driver has no public name

    def close(self) -> None:
        if self._isolated:  # the driver keeps a closed connection for reuse, as it is
            with suppress(mssql_python.Error):
                self.rows(f"IF @@TRANCOUNT > 0 ROLLBACK; {PLAIN_ISOLATION}")
        self._connection.close()

    @contextmanager
    def _executed(self, sql: str) -> Iterator[Any]:
        cursor = self._running = self._connection.cursor()
        try:
            cursor.execute(sql, use_prepare=False)
            yield cursor
        finally:
            with self._lock:
                self._running = None
            cursor.close()


_ADVICE: list[tuple[str, servers.Advice]] = [
    (
        "load the driver|libltdl|libkrb5|libgssapi",
        ("Install what its driver needs; on Debian: libltdl7 libkrb5-3 libgssapi-krb5-2.", False),
    ),
    (
        "certificate",
        ("Trust the server's certificate, or name it with ServerCertificate under options.", False),
    ),
    ("not currently available|currently busy|not enough resources|limit for the", servers.CROWDED),
    ("cannot open database", ("Check the connection's database, and this user's rights.", False)),
    ("login failed|authenticat|credential", ("Check user and password, or `auth`.", False)),
    ("permission", servers.FORBIDDEN),
    ("invalid (object|column) name|modified by a DDL statement", servers.CHANGED),
    ("establish connection|login timeout|rejected the connection", servers.UNREACHABLE),
    ("link failure|connection (failure|not open)|timeout|deadlock|kill state", servers.AGAIN),
]


def explain(error: Exception) -> Fault | None:
    if isinstance(error, mssql_python.Error):
        return servers.fault_by_words(f"{error.driver_error}: {error.ddbc_error}", _ADVICE)
    if type(error) is RuntimeError:  # from its native part, and from signing in to Entra
        return servers.fault_by_words(str(error), _ADVICE)
    return None
