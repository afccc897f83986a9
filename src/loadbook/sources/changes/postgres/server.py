"""Sessions on the source, and what it says of itself, its log, our slot and our publication."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Position
from loadbook.sources.sql.pool import interruptible
from loadbook.sources.sql.postgres_session import PostgresSession
from loadbook.sources.sql.source import SqlSource
from loadbook.sources.sql.values import quoted_text

_LONGEST_PAUSE_SECONDS = 0.5

# Whole rows go as JSON, since their columns differ from one version to the next. Slots' names are
# shared by all the databases of a server, so there is a second one for when the first is taken.
_STATE = """
SELECT json_build_object(
    'version', current_setting('server_version_num')::integer,
    'wal_level', current_setting('wal_level'),
    'encoding', current_setting('server_encoding'),
    'standby', pg_is_in_recovery(),
    'log', concat_ws('-', (SELECT system_identifier FROM pg_control_system()), d.oid,
        CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END),
    'flushed', CASE WHEN pg_is_in_recovery() THEN 0 ELSE pg_current_wal_flush_lsn() - '0/0' END,
    'written', CASE WHEN pg_is_in_recovery() THEN 0 ELSE pg_current_wal_insert_lsn() - '0/0' END,
    'restarted', (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
    'user', quote_ident(current_user),
    'database', quote_ident(d.datname),
    'replicates', (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
        OR EXISTS (SELECT FROM pg_roles
                   WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
    'creates', has_database_privilege(d.oid, 'CREATE'),
    'flushes', (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
                WHERE proname = 'pg_logical_emit_message'),
    'most_slots', current_setting('max_replication_slots')::integer,
    'used_slots', (SELECT count(*) FROM pg_replication_slots),
    'most_held', current_setting('max_slot_wal_keep_size', true),
    'slot_name', n.name,
    'slot', (SELECT to_json(s) FROM pg_replication_slots s WHERE slot_name = n.name),
    'publication', (SELECT to_jsonb(p) || jsonb_build_object(
                        'made', p.oid || '.' || p.xmin, 'ours', pg_has_role(pubowner, 'USAGE'))
                    FROM pg_publication p WHERE pubname = {name}))::text
FROM pg_database d, LATERAL (SELECT left({name}, 52) || '_' || d.oid) o (other), LATERAL (
    SELECT CASE WHEN EXISTS (
        SELECT FROM pg_replication_slots WHERE slot_name = o.other
        OR slot_name = {name} AND database IS DISTINCT FROM d.datname)
    THEN o.other ELSE {name} END) n (name)
WHERE d.datname = current_database()"""


@dataclass(frozen=True)
class State:
    version: int
    wal_level: str
    encoding: str
    standby: bool
    log: str  # cluster, database and timeline: a promotion or a recovery begins another log
    flushed: int
    written: int
    restarted: int  # in microseconds since 1970
    user: str  # quoted, as is the database
    database: str
    replicates: bool
    creates: bool
    flushes: bool
    most_slots: int
    used_slots: int
    most_held: str | None
    slot_name: str
    slot: dict[str, Any] | None
    publication: dict[str, Any] | None

    def position(self, at: int, facts: Any = None) -> Position:
        return Position(self.log, at, lsn_text(at), facts)

    @property
    def end(self) -> Position:
        return self.position(self.flushed)

    @property
    def confirmed(self) -> int | None:
        """From where the slot can be read. None while it is being made."""
        given = self.slot and self.slot["confirmed_flush_lsn"]
        return lsn_number(given) if given else None

    @property
    def invalidated(self) -> bool:
        slot = self.slot or {}
        return slot.get("wal_status") == "lost" or bool(slot.get("invalidation_reason"))

    @property
    def lost(self) -> str | None:
        """Why the slot is of no use, as a clause."""
        if self.invalidated:
            return (
                f"the server gave up the slot {self.slot_name!r}, which held more log than "
                "max_slot_wal_keep_size allows or lay idle too long"
            )
        if self.confirmed is None:
            return f"the slot {self.slot_name!r} no longer exists"
        return None if self.publication else "the publication no longer exists"


class Server:
    def __init__(self, source: SqlSource, connection: str, name: str) -> None:
        self.dialect = source.dialect
        self.connection = connection
        self.name = name  # of the publication
        self._pool = source.pool

    @contextmanager
    def session(self, doing: str, cancel: Cancel) -> Iterator[PostgresSession]:
        with (
            self._pool.session() as session,
            interruptible(session, cancel),
            self._pool.explained(doing),
        ):
            yield cast(PostgresSession, session)

    def state(self, session: PostgresSession) -> State:
        ((facts,),) = session.rows(_STATE.format(name=quoted_text(self.name)))
        return State(**json.loads(facts))

    def visible(self, session: PostgresSession) -> str:
        """Which transactions the session's queries see."""
        return str(session.rows("SELECT txid_current_snapshot()::text")[0][0])

    def flushed_state(self, session: PostgresSession) -> State:
        """Only flushed log can be read, and under synchronous_commit = off that lags behind what
        queries see. Committing an empty message flushes it."""
        state = self.state(session)
        if state.flushed >= state.written or not state.flushes or state.wal_level != "logical":
            return state
        session.rows(
            "SELECT set_config('synchronous_commit', 'local', true),"
            " pg_logical_emit_message(true, 'loadbook', '')::text"
        )
        return self.state(session)


def tries(seconds: float, cancel: Cancel) -> Iterator[None]:
    """Yields at once, then after growing pauses until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.005
    yield
    while time.monotonic() < deadline:
        cancel.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        yield


def sqlstate(error: Exception) -> str | None:
    return getattr(error, "sqlstate", None)


def lsn_text(at: int) -> str:
    return f"{at >> 32:X}/{at & 0xFFFFFFFF:X}"


def lsn_number(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)
