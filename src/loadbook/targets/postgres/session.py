"""Two kinds of connection: psycopg's for statements and COPY, and ADBC's to read rows as Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol

import pyarrow as pa

from loadbook.errors import LoadbookError, import_extra
from loadbook.model.cancel import Cancel
from loadbook.network.postgres import ADBC_OPTIONS, result_of
from loadbook.targets.relational import TableName, literal

_BATCH_BYTES = 4 << 20


class ServerError(LoadbookError):
    def __init__(self, message: str, sqlstate: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (str(self), self.sqlstate)


class Host(Protocol):
    def conninfo(self) -> str: ...

    def explain(self, text: str, state: str, *, connecting: bool, lost: bool) -> LoadbookError: ...


class Line(ABC):
    """One connection. Any text in a statement goes through `quote` or `literal`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.told = Cancel()  # of the work that has this connection now

    @abstractmethod
    def run(self, statement: str) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def cancel(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def set_for_transaction(self, **settings: str) -> None:
        calls = (f"set_config('{key}', {literal(value)}, true)" for key, value in settings.items())
        self.run(f"SELECT {', '.join(calls)}")


class Session(Line):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._psycopg = import_extra("psycopg", extra="postgres")
        with self._explained(connecting=True):
            # Nothing is prepared: behind a pooler, the next transaction has another backend.
            self._connection = self._psycopg.connect(
                host.conninfo(), autocommit=True, prepare_threshold=None
            )

    def run(self, statement: str) -> int:
        with self._cursor() as cursor:
            return int(cursor.execute(statement).rowcount)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            return list(cursor.execute(query).fetchall())

    def copy(self, name: TableName, parts: Iterable[bytes | memoryview]) -> None:
        """Into a table made by this transaction. Frozen rows need no later pass to mark them."""
        statement = f"COPY {name.sql} FROM STDIN (FORMAT binary, FREEZE)"
        with self._cursor() as cursor, cursor.copy(statement) as copy:
            for part in parts:
                copy.write(part)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT attempt")
        try:
            yield
        except ServerError:
            self.run("ROLLBACK TO SAVEPOINT attempt")
            raise

    def cancel(self) -> None:
        self._connection.cancel_safe(timeout=10)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        self.told.check()  # the server forgets a cancel that comes between two statements
        with self._explained(), self._connection.cursor() as cursor:
            yield cursor

    @contextmanager
    def _explained(self, *, connecting: bool = False) -> Iterator[None]:
        try:
            yield
        except self._psycopg.Error as error:
            state = error.sqlstate or ""
            text = (state and error.diag.message_primary) or str(error)
            lost = not state and isinstance(error, self._psycopg.OperationalError)
            raise self._host.explain(text, state, connecting=connecting, lost=lost) from None


class Scanner(Line):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._adbc = import_extra("adbc_driver_manager", extra="postgres")
        driver = import_extra("adbc_driver_postgresql", extra="postgres")
        with self._explained(connecting=True), ExitStack() as opened:
            database = opened.enter_context(driver.connect(host.conninfo(), ADBC_OPTIONS))
            self._connection = opened.enter_context(self._adbc.AdbcConnection(database))
            self._opened = opened.pop_all()

    def run(self, statement: str) -> int:
        with self._statement(statement) as handle:
            return int(handle.execute_update())

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._statement(query) as handle:
            handle.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            with result_of(handle) as reader:
                yield from reader

    def cancel(self) -> None:
        self._connection.cancel()

    def close(self) -> None:
        with suppress(self._adbc.Error, RuntimeError):  # it may be broken already
            self._opened.close()

    @contextmanager
    def _statement(self, text: str) -> Iterator[Any]:
        self.told.check()
        with self._explained(), self._adbc.AdbcStatement(self._connection) as handle:
            handle.set_sql_query(text)
            yield handle

    @contextmanager
    def _explained(self, *, connecting: bool = False) -> Iterator[None]:
        try:
            yield
        except self._adbc.Error as error:
            text, state = str(error), getattr(error, "sqlstate", None) or ""
            lost = not state and "[libpq]" in text
            raise self._host.explain(text, state, connecting=connecting, lost=lost) from None
