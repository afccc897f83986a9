"""Open a project's database for a task: for writing, and with the server's own settings."""

import importlib
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from loadbook.errors import LoadbookError, import_extra
from loadbook.model.access import Access
from loadbook.spec.connections import DATABASE_TYPES, Connection, SqliteConnection
from loadbook.spec.sql_text import dialect_of
from loadbook.tasks.scripts import cause_of
from loadbook.tasks.session import Session

APPLICATION = "loadbook task"
_LOCK_WAIT_SECONDS = 60


def open_session(connection: Connection, access: Access) -> Session:
    if connection.type not in DATABASE_TYPES:
        raise LoadbookError(
            f"Connection {access.name!r} is of type {connection.type}, which runs no SQL. "
            f"Name one of type {', '.join(DATABASE_TYPES)}."
        )
    try:
        return _OPENERS[connection.type](connection, access)
    except LoadbookError:
        raise
    except Exception as error:  # each driver has its own
        raise LoadbookError(
            f"Connection {access.name!r} cannot be opened: {cause_of(error)}. Check its fields, "
            "and that the database is up."
        ) from None


def _sqlite(connection: Any, access: Access) -> Session:
    import sqlite3

    raw = sqlite3.connect(access.path(connection.path), _LOCK_WAIT_SECONDS, isolation_level=None)
    return Session(raw, "sqlite", "qmark", raw.cursor, raw.interrupt, "BEGIN IMMEDIATE")


def _duckdb(connection: Any, access: Access) -> Session:
    import duckdb

    from loadbook.storage.duckdb_lock import LOCK_WAIT_SECONDS, is_busy, quieten

    path, deadline = access.path(connection.path), time.monotonic() + LOCK_WAIT_SECONDS
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            raw = duckdb.connect(path)
            break
        except duckdb.Error as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.05)
    quieten(raw)
    raw.execute("SET TimeZone = 'UTC'")
    # Its cursors are connections of their own, outside the transaction.
    return Session(raw, "duckdb", "qmark", lambda: raw, raw.interrupt, "BEGIN")


def _postgres(connection: Any, access: Access) -> Session:
    psycopg = import_extra("psycopg", extra="postgres")
    from loadbook.network.postgres import conninfo

    address = conninfo(connection, access)
    raw = psycopg.connect(address, autocommit=True, fallback_application_name=APPLICATION)
    raw.add_notice_handler(lambda notice: print(f"{notice.severity}: {notice.message_primary}"))
    with suppress(psycopg.Error):  # where the server can, it ends the query of a killed client
        raw.execute("SET client_connection_check_interval = 1000")
    cursor = psycopg.RawCursor
    return Session(raw, "postgres", "dollar", lambda: cursor(raw), raw.cancel_safe, "BEGIN")


def _mysql(connection: Any, access: Access) -> Session:
    pymysql = import_extra("pymysql", extra="mysql")
    from loadbook.sources.sql.mysql import Mysql

    arguments = Mysql(connection, access).arguments()

    def connect() -> Any:
        return pymysql.connect(**arguments, charset="utf8mb4", program_name=APPLICATION)

    raw = connect()
    return Session(raw, "mysql", "format", raw.cursor, lambda: _kill_query(raw, connect))


def _kill_query(raw: Any, connect: Callable[[], Any]) -> None:
    with closing(connect()) as other:
        other.cursor().execute(f"KILL {int(raw.thread_id())}")


def _sqlserver(connection: Any, access: Access) -> Session:
    driver = import_extra("mssql_python", extra="sqlserver")
    from loadbook.sources.sql.servers import CONNECT_SECONDS
    from loadbook.sources.sql.sqlserver_session import connection_string

    raw = driver.connect(connection_string(connection, access), timeout=CONNECT_SECONDS)
    cursor = raw.cursor()
    cursor.execute("SET XACT_ABORT ON", use_prepare=False)  # or a batch goes on after an error
    return Session(raw, "sqlserver", "qmark", lambda: cursor, lambda: cursor.hstmt._cancel())


def _oracle(connection: Any, access: Access) -> Session:
    oracledb = import_extra("oracledb", extra="oracle")
    from loadbook.sources.sql.oracle import Oracle

    raw = oracledb.connect(**Oracle(connection, access).arguments())
    return Session(raw, "oracle", "named", raw.cursor, raw.cancel)


def _sqlalchemy(connection: Any, access: Access) -> Session:
    sa = importlib.import_module("sqlalchemy")
    from loadbook.sources.sql.generic import url_of

    url = url_of(connection, access)
    if url.get_backend_name() == "sqlite":
        return _sqlite(SqliteConnection(path=url.database or ""), access)
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    raw = engine.raw_connection()

    def interrupt() -> None:
        """DB-API has no way. These are the usual ones."""
        if hasattr(raw, "thread_id"):
            _kill_query(raw, engine.raw_connection)
        elif end := getattr(raw, "cancel", None) or getattr(raw, "interrupt", None):
            end()

    dialect = dialect_of("sqlalchemy", url.drivername)
    return Session(raw, dialect, engine.dialect.loaded_dbapi.paramstyle, raw.cursor, interrupt)


_OPENERS: dict[str, Callable[[Any, Access], Session]] = {
    "sqlite": _sqlite,
    "duckdb": _duckdb,
    "postgres": _postgres,
    "mysql": _mysql,
    "sqlserver": _sqlserver,
    "oracle": _oracle,
    "sqlalchemy": _sqlalchemy,
}
