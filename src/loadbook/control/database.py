"""Transactions on the control database, and all that differs between SQLite and PostgreSQL."""

import errno
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine, exc, literal_column, select

from loadbook.control.column_types import Moment
from loadbook.control.schema import POSTGRES_SCHEMA
from loadbook.errors import LoadbookError, PassingError, import_extra
from loadbook.model.access import Access, Secrets
from loadbook.spec import connections

LOCK_WAIT_SECONDS = 30
_LEAST_ROOM = 1 << 20  # bytes; what a failed write had taken is free again by the time we look
_NO_ROOM = "Its disk is full. Free some space, then run again."

# Writers take turns, as in SQLite. The server ends one that freezes while it has the turn.
_POSTGRES_TURN = (
    "SELECT set_config('idle_in_transaction_session_timeout', '15s', true), "
    f"pg_advisory_xact_lock({int.from_bytes(b'loadbook')})"
)
_CLOCKS = {"sqlite": "strftime('%Y-%m-%d %H:%M:%f', 'now')", "postgresql": "clock_timestamp()"}


class ControlUnavailable(PassingError):
    """The control database cannot be reached, or is locked, for now."""


class Database:
    """Any thread may use it. Write transactions run one at a time, across processes too."""

    def __init__(self, engine: Engine, where: str, secrets: Secrets) -> None:
        self.engine = engine
        self.where = where
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._secrets = secrets
        self._lone_queries = (
            engine if self.is_sqlite else engine.execution_options(isolation_level="AUTOCOMMIT")
        )
        self._turn = threading.Lock()  # spares threads SQLite's sleeping between tries
        self._clock = select(literal_column(_CLOCKS[engine.dialect.name], Moment))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Every query in the block sees the same moment."""
        with self._explained(), self.engine.connect() as db:
            db.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            yield db
            db.commit()  # a rollback would make psycopg forget its prepared statements

    @contextmanager
    def glance(self) -> Iterator[Connection]:
        """For one query: it needs no transaction, which spares three round trips."""
        with self._explained(), self._lone_queries.connect() as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._turn, self._explained(), self.engine.begin() as db:
            db.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _POSTGRES_TURN)
            yield db

    @contextmanager
    def restructure(self) -> Iterator[Connection]:
        """A write that may create and rebuild tables."""
        if not self.is_sqlite:
            with self.write() as db:
                yield db
            return
        with self._turn, self._explained(), self.engine.begin() as db:
            db.detach()  # its settings must not return to the pool
            _use_write_ahead_log(db)
            db.exec_driver_sql("PRAGMA foreign_keys = OFF")  # SQLite rebuilds by copy and drop
            db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db

    def now(self, db: Connection) -> datetime:
        """The database's clock, which all hosts share."""
        moment: datetime = db.execute(self._clock).scalar_one()
        return moment

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except exc.DBAPIError as error:
            cause = self._secrets.redact(" ".join(str(error.orig).split()))
            kind, fix = self._diagnose(error)
            raise kind(f"The control database ({self.where}) failed: {cause}. {fix}") from None

    def _diagnose(self, error: exc.DBAPIError) -> tuple[type[LoadbookError], str]:
        code = _code(error)
        if code.startswith("SQLITE_BUSY"):
            return ControlUnavailable, "End the program that holds a transaction open on it."
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            return LoadbookError, (
                "Check `control:` in loadbook.yaml. If that is the right file, restore it or move "
                "it away: starting anew loses history, but no data and no position."
            )
        if code.startswith("SQLITE_READONLY"):
            return LoadbookError, "This command needs a user who may write to it and its folder."
        # SQLite says only this much if there is no room for its log, or the log's index.
        is_vague = code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
        if code in ("SQLITE_FULL", "53100") or (is_vague and _is_full(Path(self.where).parent)):
            return LoadbookError, _NO_ROOM
        if code == "42501":
            return LoadbookError, (
                "This user lacks a grant. Only the owner can create or upgrade the database, or "
                "publish specs: run `loadbook apply` as the owner."
            )
        if code.startswith("SQLITE_IOERR"):
            return LoadbookError, "Check its disk: the free space, any quota, and the mount."
        if not self.is_sqlite and (
            error.connection_invalidated or isinstance(error, exc.OperationalError)
        ):
            return ControlUnavailable, "Check the server, and `control:` in loadbook.yaml."
        return LoadbookError, "Check `control:` in loadbook.yaml, and that it can be written to."


def _code(error: exc.DBAPIError) -> str:
    return str(getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", ""))


def _is_full(folder: Path) -> bool:
    try:
        return shutil.disk_usage(folder).free < _LEAST_ROOM
    except OSError:
        return False


def connect(control: connections.Connection, access: Access) -> Database:
    if isinstance(control, connections.SqliteConnection):
        return _sqlite(access.path(control.path), access.secrets)
    if isinstance(control, connections.PostgresConnection):
        return _postgres(control, access.secrets)
    raise LoadbookError(
        f"A control database cannot be of type {control.type!r}. Use sqlite or postgres."
    )


def _sqlite(path: Path, secrets: Secrets) -> Database:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = _NO_ROOM if is_full else "Check `control:` in loadbook.yaml."
        raise LoadbookError(
            f"Cannot make the control database's folder {path.parent}: {error.strerror}. {fix}"
        ) from None

    path = Path(os.path.realpath(path))  # SQLite keeps its log beside the file, not beside a link
    may_write = not path.exists() or all(os.access(one, os.W_OK) for one in (path, path.parent))

    def open_file() -> sqlite3.Connection:
        raw = sqlite3.connect(
            path if may_write else _for_a_reader(path),
            uri=not may_write,
            timeout=LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        raw.text_factory = lambda stored: stored.decode(errors="replace")  # after an edit by hand
        try:
            raw.execute("PRAGMA foreign_keys = ON")
            # A power cut may lose the last commits. The receipts in the targets make that safe.
            raw.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error:
            raw.close()
            raise
        return raw

    pool: dict[str, Any] = {"max_overflow": -1} if may_write else {"poolclass": NullPool}
    engine = create_engine("sqlite:///control", creator=open_file, **pool)
    return Database(engine, str(path), secrets)


def _for_a_reader(path: Path) -> str:
    """A reader can share a writer's log but must make none: it may not, or the writer could not
    use it. With no log, the file holds everything. Each transaction chooses afresh."""
    has_log = path.with_name(f"{path.name}-wal").exists()
    return f"{path.as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"


def _use_write_ahead_log(db: Connection) -> None:
    """This switch ignores the busy timeout, so two processes creating the file need a loop."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            db.exec_driver_sql("PRAGMA journal_mode = WAL").all()
            return
        except exc.OperationalError as error:
            if not _code(error).startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgres(control: connections.PostgresConnection, secrets: Secrets) -> Database:
    import_extra("psycopg", extra="postgres")
    given = {"user": control.user, "password": control.password, **control.options}
    arguments: dict[str, Any] = {
        "host": control.host,
        "port": control.port,
        "dbname": control.database,
        "application_name": "loadbook control",
        "client_encoding": "utf8",
        "connect_timeout": 10,
        "tcp_user_timeout": LOCK_WAIT_SECONDS * 1000,
        **{name: secrets.reveal(value) for name, value in given.items() if value is not None},
    }
    engine = create_engine(
        "postgresql+psycopg://",
        connect_args=arguments,
        isolation_level="READ COMMITTED",  # a writer must see what came before its turn
        pool_pre_ping=True,
        pool_timeout=3600,
        use_native_hstore=False,
        execution_options={"schema_translate_map": {None: POSTGRES_SCHEMA}},
    )
    return Database(engine, f"{control.database} on {control.host}", secrets)
