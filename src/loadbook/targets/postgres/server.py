"""Transactions on a PostgreSQL server, with its errors put into words."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.network.postgres import conninfo
from loadbook.spec.connections import PostgresConnection
from loadbook.targets.postgres.session import Line, Scanner, ServerError, Session

Kind = TypeVar("Kind", bound=Line)

LOCK_WAIT = "90s"  # longer than a frozen worker can keep a commit open
IDLE_CONNECTIONS = 4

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


class Server:
    """Keeps a few idle connections. A copy in another process starts with none."""

    def __init__(self, connection: PostgresConnection, access: Access) -> None:
        self._connection = connection
        self._access = access
        self._idle: defaultdict[type, list[Any]] = defaultdict(list)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[PostgresConnection, Access]]:
        return type(self), (self._connection, self._access)

    def conninfo(self) -> str:
        return conninfo(self._connection, self._access)

    def transaction(
        self, attempt: str, cancel: Cancel, isolation: str = "READ COMMITTED"
    ) -> AbstractContextManager[Session]:
        return self._transaction(Session, attempt, cancel, f"ISOLATION LEVEL {isolation}")

    def scanning(self, attempt: str, cancel: Cancel) -> AbstractContextManager[Scanner]:
        return self._transaction(Scanner, attempt, cancel, "ISOLATION LEVEL READ COMMITTED")

    @contextmanager
    def _transaction(
        self, kind: type[Kind], attempt: str, cancel: Cancel, mode: str
    ) -> Iterator[Kind]:
        """Commits if the block ends well. Settings last for it alone, which suits a pooler."""
        cancel.check()
        session = self._begin(kind, f"BEGIN {mode}")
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
            if len(self._idle[kind]) < IDLE_CONNECTIONS:
                self._idle[kind].append(session)
                return
        session.close()

    def _begin(self, kind: type[Kind], begin: str) -> Kind:
        while True:
            with self._lock:
                kept = self._idle[kind].pop() if self._idle[kind] else None
            try:
                session: Kind = kept or kind(self)
            except LoadbookError as error:
                raise error.blaming(self._access.name) from None
            try:
                session.run(begin)
                return session
            except LoadbookError:
                session.close()
                if not kept:  # an idle one may have been dropped meanwhile
                    raise

    def close(self) -> None:
        with self._lock:
            idle = [session for kept in self._idle.values() for session in kept]
            self._idle.clear()
        for session in idle:
            session.close()

    def explain(self, text: str, state: str, *, connecting: bool, lost: bool) -> LoadbookError:
        """`lost`: the error never came from the server, as the line went down."""
        text = self._access.secrets.redact(text)
        found = re.search(r"(?:ERROR|FATAL): +(.*)", text)
        said = (
            found[1]
            if found
            else re.sub(r"^.*?\[libpq\] |^connection failed: ", "", text.partition("\n")[0])
        )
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
        if lost or state.startswith(_PASSING):
            return PassingError(message)
        return ServerError(message, state)


def session_name(attempt: str) -> str:
    return f"loadbook {attempt}"
