"""Lend connections, end their queries on demand, and turn a driver's errors into ours."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.sources.sql.dialect import Dialect, Session

_TRUSTED_IDLE_SECONDS = 2.0
_INTERRUPT_EVERY_SECONDS = 0.2
_MAX_CAUSE_LENGTH = 600


class Pool:
    """Opens a connection only when none is idle, so never more than were in use at once."""

    def __init__(self, dialect: Dialect, access: Access) -> None:
        self._dialect = dialect
        self._access = access
        self._lock = threading.Lock()
        self._idle: list[tuple[Session, float]] = []
        self._closed = False

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A session that meets any error, or is left in mid-read, is closed and not lent again."""
        session = self._take()
        try:
            yield session
        except BaseException as error:
            discard(session)
            if isinstance(error, PassingError):
                self._drain()  # what broke one has probably broken the others
            raise
        with self._lock:
            if self._dialect.pooled and not self._closed:
                self._idle.append((session, time.monotonic()))
                return
        discard(session)

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except LoadbookError:
            raise
        except Exception as error:
            fault = self._dialect.explain(error)
            if fault is None:
                raise
            cause = " ".join(self._access.secrets.redact(fault.cause).split())[:_MAX_CAUSE_LENGTH]
            message = f"Could not {doing} {self._access.name!r}: {cause.rstrip('.')}. {fault.fix}"
            kind = PassingError if fault.passing else LoadbookError
            raise kind(self._access.secrets.redact(message.strip())) from None

    def make_room(self) -> None:
        """Another machine is about to connect. Its connection takes an idle one's place."""
        with self._lock:
            if not self._idle:
                return
            session, _ = self._idle.pop(0)
        discard(session)

    def close(self) -> None:
        self._closed = True
        self._drain()

    def _take(self) -> Session:
        while True:
            with self._lock:
                if not self._idle:
                    break
                session, since = self._idle.pop()
            try:
                if time.monotonic() - since > _TRUSTED_IDLE_SECONDS:
                    session.rows(self._dialect.ping)
            except Exception:
                discard(session)
            else:
                return session
        try:
            with self.explained("connect to"):
                return self._dialect.connect()
        except LoadbookError as error:
            raise error.blaming(self._access.name) from None

    def _drain(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for session, _ in idle:
            discard(session)


def discard(session: Session) -> None:
    with suppress(Exception):  # it may be broken already
        session.close()


@contextmanager
def interruptible(session: Session, cancel: Cancel) -> Iterator[None]:
    """A server forgets an interrupt that comes just before a statement, so it is repeated."""
    left = threading.Event()
    started: list[threading.Thread] = []

    def insist() -> None:
        while not left.is_set():
            with suppress(Exception):
                session.interrupt()
            left.wait(_INTERRUPT_EVERY_SECONDS)

    def start() -> None:
        if not started:
            started.append(threading.Thread(target=insist, name="interrupt", daemon=True))
            started[0].start()

    try:
        with cancel.ends(start):
            yield
    finally:
        left.set()
        for thread in started:
            thread.join()  # the session must not be closed under it
    cancel.check()  # nor lent again with an interrupt on its way
