"""A MySQL server's time, and the start of its oldest open transaction."""

import threading
import time
import uuid
from datetime import UTC, datetime, timedelta

import pymysql
from pymysql.constants import ER

from loadbook.sources.sql.dialect import Now, Session
from loadbook.sources.sql.servers import hidden_transactions, zone_of

# InnoDB renews its list of transactions only when nobody has read it for 0.1 s.
_LIST_RESTS_SECONDS = 0.11
_TRIES = 10
_CLOCK = (
    "SELECT UTC_TIMESTAMP(6), @@global.time_zone, TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(),"
    " CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', @@global.time_zone))"
)
# A statement that waits for a table's lock has fixed its NOW(), but has no transaction yet.
_WAITING = (
    "SELECT MAX(time) FROM information_schema.processlist WHERE command IN ('Query', 'Execute')"
    " AND id <> CONNECTION_ID() AND info NOT LIKE 'SELECT%'"
)
# The list is new if it shows this very statement.
_TRANSACTIONS = (
    "SELECT MAX(trx_query LIKE '%{mark}%'), MIN(IF(trx_is_read_only OR trx_mysql_thread_id ="
    " CONNECTION_ID(), NULL, CONVERT_TZ(trx_started, 'SYSTEM', '+00:00')))"
    " FROM information_schema.innodb_trx"
)
_ROUNDING = timedelta(seconds=1)


class MysqlClock:
    def __init__(self, connection: str) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._asked = -_LIST_RESTS_SECONDS
        self._earliest: datetime | None = None  # nothing open now, or ever again, began before it

    def now(self, session: Session) -> Now:
        ((utc, zone, offset),) = session.rows(_CLOCK)
        instant, warning = _instant(utc), None
        with self._lock:
            try:
                self._look(session, instant)
            except pymysql.OperationalError as error:
                if error.args[0] != ER.SPECIFIC_ACCESS_DENIED_ERROR:
                    raise
                warning = hidden_transactions(self._connection, "PROCESS")
            if self._earliest is None and not warning:
                warning = (
                    f"Connection {self._connection!r} got no fresh list of open transactions, so a "
                    "row that is committed long after it was stamped can be missed. Set `lookback`."
                )
            return Now(instant, zone_of(zone, int(offset or 0)), self._earliest, warning)

    def _look(self, session: Session, instant: datetime) -> None:
        """An earlier answer stays true, and only makes the next load read a little more."""
        if self._earliest and time.monotonic() - self._asked < _LIST_RESTS_SECONDS:
            return
        ((waited,),) = session.rows(_WAITING)
        starts = [instant - timedelta(seconds=int(waited)) - _ROUNDING if waited else instant]
        for _ in range(_TRIES):
            fresh, began = _transactions(session)
            self._asked = time.monotonic()
            if fresh == "1":
                self._earliest = min([*starts, _instant(began) - _ROUNDING] if began else starts)
            if self._earliest:
                return
            time.sleep(_LIST_RESTS_SECONDS)


def _transactions(session: Session) -> tuple[str | None, ...]:
    session.rows("SET time_zone = 'SYSTEM'")  # versions differ in which zone they list
    session.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    try:
        return session.rows(_TRANSACTIONS.format(mark=uuid.uuid4().hex))[0]
    finally:
        session.rows("COMMIT")
        session.rows("SET time_zone = '+00:00'")


def _instant(utc: str) -> datetime:
    return datetime.fromisoformat(utc).replace(tzinfo=UTC)
