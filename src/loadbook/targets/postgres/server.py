"""Transactions on a PostgreSQL server, through ADBC, with its errors put into words."""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from loadbook.errors import LoadbookError, PassingError, import_extra
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.spec.connections import PostgresConnection
from loadbook.targets.relational import TableName, literal

LOCK_WAIT = "90s"  # longer than a frozen worker can keep a commit open
IDLE_CONNECTIONS = 4
_BATCH_BYTES = 4 << 20

# A lost connection, a rollback, too many clients, a lock not got, a restart, an idle transaction.
_PASSING = ("08", "40", "53300", "55P03", "57P0", "25P03")
_REFUSED_AT_THE_DOOR = re.compile(
    r"authentication failed|does not exist|no password supplied|pg_hba\.conf|permission denied"
    r"|not permitted to log in|invalid .*(option|value)|certificate|does not support SSL"
)
_FIXES = {
    "42501": "The user needs USAGE and CREATE on the schema, and must own the table.",
    "53100": "Free some space on the server, then run again.",
    "55P03": "Another session holds the table. See pg_stat_activity for which.",
    "25006": "This server is read-only. Point the connection at the primary.",
    "54011": "Load fewer columns, with `columns` or `drop`.",
    "54000": "Load fewer columns, or drop an index that cannot hold these values.",
    "22P05": "Use a database whose encoding is UTF8.",
    "22008": "PostgreSQL cannot hold this date. Cast the column to string.",
    "23": "Mend the rows in the source, or drop the constraint.",
}


class ServerError(LoadbookError):
    def __init__(self, message: str, sqlstate: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (str(self), self.sqlstate)


class Session:
    """One connection. Any text in a statement goes through `quote` or `literal`."""

    def __init__(self, server: "Server") -> None:
        self._server = server
        self.told = Cancel()  # of the work that has this session now
        self._adbc = import_extra("adbc_driver_manager", extra="postgres")
        driver = import_extra("adbc_driver_postgresql", extra="postgres")
        with self._explained(connecting=True), ExitStack() as opened:
            database = opened.enter_context(driver.connect(server.conninfo()))
            self._connection = opened.enter_context(self._adbc.AdbcConnection(database))
            self._opened = opened.pop_all()

    def run(self, statement: str) -> int:
        """Returns how many rows it changed."""
        with self._statement() as handle:
            handle.set_sql_query(statement)
            return int(handle.execute_update())

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._statement() as handle:
            handle.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            handle.set_sql_query(query)
            stream, _ = handle.execute_query()
            # This reader raises the driver's errors, with their SQLSTATE, in place of Arrow's.
            readers = import_extra("adbc_driver_manager._reader", extra="postgres")
            with closing(readers.AdbcRecordBatchReader._import_from_c(stream.address)) as reader:
                yield from reader

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return [
            row
            for batch in self.stream(query)
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        ]

    def copy(self, name: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        raised: list[BaseException] = []

        def until_a_fault() -> Iterator[pa.RecordBatch]:
            try:
                yield from batches
            except BaseException as error:  # on its way through the driver it would lose its type
                raised.append(error)

        with self._statement() as handle:
            handle.set_options(
                **{
                    "adbc.ingest.target_db_schema": name.schema,
                    "adbc.ingest.target_table": name.table,
                    "adbc.ingest.mode": "adbc.ingest.mode.append",
                }
            )
            handle.bind_stream(pa.RecordBatchReader.from_batches(schema, until_a_fault()))
            handle.execute_update()
        if raised:
            raise raised[0]

    def set_for_transaction(self, **settings: str) -> None:
        calls = (f"set_config('{key}', {literal(value)}, true)" for key, value in settings.items())
        self.run(f"SELECT {', '.join(calls)}")

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT attempt")
        try:
            yield
        except ServerError:
            self.run("ROLLBACK TO SAVEPOINT attempt")
            raise

    def cancel(self) -> None:
        self._connection.cancel()

    def close(self) -> None:
        with suppress(self._adbc.Error, RuntimeError):  # it may be broken already
            self._opened.close()

    @contextmanager
    def _statement(self) -> Iterator[Any]:
        self.told.check()  # the server forgets a cancel that comes between two statements
        with self._explained(), self._adbc.AdbcStatement(self._connection) as handle:
            yield handle

    @contextmanager
    def _explained(self, *, connecting: bool = False) -> Iterator[None]:
        try:
            yield
        except self._adbc.Error as error:
            raise self._server.explain(error, connecting=connecting) from None


class Server:
    """Keeps a few idle connections. A copy in another process starts with none."""

    def __init__(self, connection: PostgresConnection, access: Access) -> None:
        self._connection = connection
        self._access = access
        self._idle: list[Session] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[PostgresConnection, Access]]:
        return type(self), (self._connection, self._access)

    def conninfo(self) -> str:
        given = self._connection
        settings = {
            "connect_timeout": "10",
            "keepalives_idle": "30",
            "keepalives_interval": "10",
            "keepalives_count": "6",
            **given.options,
            "host": given.host,
            "port": str(given.port or 5432),
            "dbname": given.database,
            "user": given.user,
            "password": given.password,
            "client_encoding": "UTF8",
        }
        pairs = []
        for key, value in settings.items():
            if value is not None:
                escaped = re.sub(r"['\\]", r"\\\g<0>", self._access.secrets.reveal(value))
                pairs.append(f"{key}='{escaped}'")
        return " ".join(pairs)

    @contextmanager
    def transaction(
        self, attempt: str, cancel: Cancel, isolation: str = "READ COMMITTED"
    ) -> Iterator[Session]:
        """Commits if the block ends well. Settings last for it alone, which suits a pooler."""
        cancel.check()
        session = self._begin(f"BEGIN ISOLATION LEVEL {isolation}")
        try:
            session.told = cancel
            with cancel.ends(session.cancel):
                session.set_for_transaction(
                    application_name=session_name(attempt),
                    search_path="pg_catalog",
                    standard_conforming_strings="on",
                    TimeZone="UTC",
                    jit="off",
                    client_min_messages="error",  # the driver would print notices
                    lock_timeout=LOCK_WAIT,
                    statement_timeout="0",  # a job has its own `timeout`
                    idle_in_transaction_session_timeout="10min",
                )
                yield session
            session.run("COMMIT")
            session.told = Cancel()
        except BaseException:
            session.close()  # which rolls back, whatever state it is in
            raise
        with self._lock:
            if len(self._idle) < IDLE_CONNECTIONS:
                self._idle.append(session)
                return
        session.close()

    def _begin(self, begin: str) -> Session:
        while True:
            with self._lock:
                kept = self._idle.pop() if self._idle else None
            session = kept or Session(self)
            try:
                session.run(begin)
                return session
            except LoadbookError:
                session.close()
                if not kept:  # an idle one may have been dropped meanwhile
                    raise

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for session in idle:
            session.close()

    def explain(self, error: Exception, *, connecting: bool) -> LoadbookError:
        text = self._access.secrets.redact(str(error))
        state = getattr(error, "sqlstate", None) or ""
        found = re.search(r"(?:ERROR|FATAL): +(.*)", text)
        said = found[1] if found else re.sub(r"^.*?\[libpq\] ", "", text.partition("\n")[0])
        said = said.rstrip(". ")
        name = self._access.name
        if connecting:
            where = f"{self._connection.host}:{self._connection.port or 5432}"
            start = f"Connection '{name}' cannot reach PostgreSQL at {where}: {said}."
            if _REFUSED_AT_THE_DOOR.search(text):
                return LoadbookError(f"{start} Check `database`, `user`, `password` and `options`.")
            return PassingError(f"{start} Check `host` and `port`, and that the server is up.")
        fix = next((fix for code, fix in _FIXES.items() if state.startswith(code)), "")
        message = f"PostgreSQL (connection '{name}') said: {said}. {fix}".strip()
        # An error with no state never came from the server: the line went down.
        if state.startswith(_PASSING) or (not state and "[libpq]" in text):
            return PassingError(message)
        return ServerError(message, state)


def session_name(attempt: str) -> str:
    return f"loadbook {attempt}"
