"""Begin a transaction, and tell the place in the log at which it sees a table."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

import pymysql
from pymysql.constants import ER

from loadbook.errors import PassingError
from loadbook.model.cancel import Cancel
from loadbook.sources.changes.mysql.places import Place
from loadbook.sources.changes.mysql.server import Head, Server
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.pool import interruptible

_BEGIN = "START TRANSACTION WITH CONSISTENT SNAPSHOT"
_POLITE_SECONDS = 2
_FIRM_SECONDS = 0.25  # the longest that the application is kept waiting
_TRIES = 10
_GAVE_UP = (ER.LOCK_WAIT_TIMEOUT, ER.QUERY_INTERRUPTED, ER.LOCK_DEADLOCK)
_status = threading.Lock()


def begin_at_own_place(session: Session) -> Place | None:
    """MariaDB tells it, with no lock. Not so while an XA transaction is being committed, which is
    in the log before it can be seen."""
    if session.rows("XA RECOVER"):
        return None
    session.rows(_BEGIN)
    with _status:  # the server works these out in a place that its sessions share
        told, again = None, session.rows("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'")
        while told != again:
            told, again = again, session.rows("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'")
    if session.rows("XA RECOVER"):
        return None
    status = {name.lower(): value for name, value in again}
    return Place(status["binlog_snapshot_file"], int(status["binlog_snapshot_position"]))


def begin_between_writes(
    session: Session, connect: Callable[[], Session], server: Server, table: str, cancel: Cancel
) -> Place:
    """While another session locks the table, every logged write to it is also visible.

    A wait for MySQL's READ lock holds no writer up, but a busy table may never grant it. A wait
    for a WRITE lock does hold them up, so it is cut short."""
    with closing(connect()) as locker, closing(connect()) as timer, interruptible(locker, cancel):
        locker.rows("SET SESSION TRANSACTION READ WRITE")
        locker.rows(f"SET lock_wait_timeout = {_POLITE_SECONDS}")
        for turn in range(_TRIES):
            firm = turn % 2 == 1 and server.variables["read_only"] == "OFF"
            lock = f"LOCK TABLES {table} {'WRITE' if firm else 'READ'}"
            if _locked(locker, lock, timer if firm or server.mariadb else None):
                session.rows(_BEGIN)
                return Head.ask(session, server).end
            cancel.sleep(_FIRM_SECONDS)
    raise PassingError(
        f"A snapshot of {table} must start while no transaction has written to it, and one stayed "
        "open. Try again when it has ended."
    )


def _locked(locker: Session, lock: str, timer: Session | None) -> bool:
    ((thread,),) = locker.rows("SELECT CONNECTION_ID()")

    def give_up() -> None:
        with suppress(pymysql.MySQLError):  # then the wait ends by lock_wait_timeout
            if timer:
                timer.rows(f"KILL QUERY {thread}")

    alarm = threading.Timer(_FIRM_SECONDS, give_up)
    alarm.start()
    try:
        locker.rows(lock)
    except pymysql.MySQLError as error:
        if error.args[0] not in _GAVE_UP:
            raise
        return False
    finally:
        alarm.cancel()
        alarm.join()
    return True
