"""A PostgreSQL connection through ADBC, which turns COPY's binary stream straight into Arrow."""

import re
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa

from loadbook.model.source import Chunk
from loadbook.network.postgres import ADBC_OPTIONS, result_of
from loadbook.sources.sql.dialect import Fault, Query
from loadbook.sources.sql.postgres_types import finish
from loadbook.sources.sql.rows import CHUNK_BYTES
from loadbook.sources.sql.servers import AGAIN, CROWDED, REFUSED, UNREACHABLE, zone_of

# lc_monetary is left alone: it decides where the point stands in a stored amount.
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    "default_transaction_read_only": "on",
    # Stricter levels take their snapshot before waiting for a lock, and then see a table that
    # was truncated and refilled meanwhile as empty.
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": "0",
    "jit": "off",
}
_OPTION = adbc_driver_postgresql.StatementOptions


class Databases:
    """Opening one costs a connection of its own, so a source's sessions share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, adbc.AdbcDatabase] = {}
        self._users = Counter[str]()

    @contextmanager
    def shared(self, conninfo: str) -> Iterator[adbc.AdbcDatabase]:
        with self._lock:
            if conninfo not in self._open:
                self._open[conninfo] = adbc_driver_postgresql.connect(conninfo, ADBC_OPTIONS)
            self._users[conninfo] += 1
        try:
            yield self._open[conninfo]
        finally:
            with self._lock:
                self._users[conninfo] -= 1
                if not self._users[conninfo]:
                    self._open.pop(conninfo).close()


class PostgresSession:
    def __init__(self, databases: Databases, conninfo: str) -> None:
        self._running: adbc.AdbcStatement | None = None
        self._lock = threading.Lock()
        with ExitStack() as opened:
            database = opened.enter_context(databases.shared(conninfo))
            self._connection = opened.enter_context(adbc.AdbcConnection(database))
            ((zone, offset, self.version),) = self.rows(
                "SELECT current_setting('TimeZone'), extract(timezone FROM now())::integer,"
                " current_setting('server_version_num')::integer"
            )
            self.zone = zone_of(zone, offset)
            settings = (f"set_config('{k}', '{v}', false)" for k, v in _SETTINGS.items())
            self.rows(f"SELECT {', '.join(settings)}")
            self._opened = opened.pop_all()

    def execute(self, sql: str) -> None:
        with self._statement(sql) as statement:
            statement.execute_update()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        columns = self.table(sql).columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def table(self, sql: str, parameters: pa.RecordBatch | None = None) -> pa.Table:
        with self._statement(sql) as statement:
            statement.set_options(**{_OPTION.USE_COPY.value: "false"})
            if parameters is not None:
                statement.bind(parameters)
            with result_of(statement) as reader:
                return reader.read_all()

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        with closing(self.batches(query.sql)) as batches:
            for batch in batches:
                yield finish(batch, query)

    def batches(self, sql: str) -> Generator[pa.RecordBatch, None, None]:
        with self._statement(sql) as statement:
            statement.set_options(**{_OPTION.BATCH_SIZE_HINT_BYTES.value: str(CHUNK_BYTES)})
            with result_of(statement) as reader:
                for batch in reader:
                    if len(batch):
                        yield batch

    def interrupt(self) -> None:
        with self._lock:
            if self._running:
                self._running.cancel()

    def close(self) -> None:
        self._opened.close()

    @contextmanager
    def _statement(self, sql: str) -> Iterator[adbc.AdbcStatement]:
        with adbc.AdbcStatement(self._connection) as statement:
            statement.set_sql_query(sql)
            self._running = statement
            try:
                yield statement
            finally:
                with self._lock:
                    self._running = None


# By the start of the SQLSTATE; the first that fits.
_BY_STATE = {
    "08": AGAIN,
    "40": AGAIN,
    "53300": CROWDED,
    "53": ("The server is short of memory or disk. Try again.", True),
    "55P03": ("Another session has locked the table. Try again.", True),
    "57014": ("Try again. If the server's statement_timeout ended it, raise that.", True),
    "57": AGAIN,
    "58": AGAIN,
    "72": AGAIN,
    "42P01": ("The table was dropped or renamed during the load. Run again.", True),
    "42703": ("The table's columns changed during the load. Run again.", True),
    "42501": ("Grant this user USAGE on the schema and SELECT on the table.", False),
    "42883": ("A watermark or partition column must be of a type that can be ordered.", False),
    "22021": ("Mend the text in the source, or leave its column out with `drop`.", False),
}
# Errors in connecting, and a broken connection, have no SQLSTATE.
_BY_WORDS = {
    "password|authentication|role .* does not exist|not permitted to log in": REFUSED,
    "database .* does not exist": ("Check the connection's database.", False),
    "pg_hba.conf|permission denied": ("Ask the server's owner to let this user in.", False),
    "invalid .*(option|value)": ("Check the connection's options, which are libpq's.", False),
    "too many|connection slots": CROWDED,
    "could not translate host name(?!.*Temporary)": ("Check the connection's host.", False),
    "certificate|not support SSL": ("Check sslmode and sslrootcert under options.", False),
}


def explain(error: Exception) -> Fault | None:
    if not isinstance(error, adbc.Error | OSError):
        return None
    cause = re.sub(r"(?s)^.*?\[libpq\] |\.? SQLSTATE: \w+$", "", str(error))
    cause = re.sub(r"(?s)^[^\n]*?ERROR: +|\s*(Query was:|\nLINE \d+:).*", "", cause)
    if state := getattr(error, "sqlstate", None):
        fits = (advice for start, advice in _BY_STATE.items() if state.startswith(start))
        fix, passing = next(fits, ("Check that this user can query it in psql.", False))
        if "snapshot" in cause and state in ("22023", "42704"):
            fix, passing = "The session that held the snapshot has ended. Run again.", True
        return Fault(cause, fix, passing)
    fits = (advice for words, advice in _BY_WORDS.items() if re.search(words, cause))
    return Fault(_cause_first(cause), *next(fits, UNREACHABLE))


def _cause_first(said: str) -> str:
    """libpq leads with the address, and repeats itself for each one that it tried."""
    tried = r'connection to server at "(.*?)".*?, port (\d+) failed: (?:FATAL: +)?(.*)'
    causes = (f"{why} (at {host}:{port})" for host, port, why in re.findall(tried, said))
    return "; ".join(dict.fromkeys(causes)) or said.removeprefix("Failed to connect: ")
