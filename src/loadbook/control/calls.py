"""Calls: the processes at work now, their heartbeats, and clearing up after one that is gone."""

import json
import uuid
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, select

from loadbook.control import identity
from loadbook.control.database import Database
from loadbook.control.identity import Process
from loadbook.control.schema import attempts, calls, job_states, leases, remote_runs, runs
from loadbook.control.scope import Scope
from loadbook.errors import LeaseLost

GIVEN_UP = (
    "This process was silent for longer than lease_timeout, and another has taken over its work. "
    "It writes nothing more. See `loadbook status`."
)
NOT_KNOWN_YET = "Run again: the next attempt finds out from the target whether this one committed."
TASK_NOT_KNOWN = "Run again: the next attempt re-attaches to a remote run, or starts the task anew."
LIVE = ("running", "stopping")  # of a run's statuses
HELD = "held"  # as `pid_space`, marks a hold (see holds.py); `host` then says whose it is

_OPEN = select(calls.c.stop_because).where(calls.c.id == bindparam("which"))


@dataclass(frozen=True)
class Call:
    """One `run`, or operation such as `reset`, from its start to its end."""

    scope: Scope
    catalog_version: int
    trigger: str
    lease_timeout: timedelta
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    process: Process = field(default_factory=Process.this)
    user: str = field(default_factory=identity.user)

    @property
    def signature(self) -> dict[str, object]:
        """What each of its attempts records of it."""
        return {
            "catalog_version": self.catalog_version,
            "call": self.id,
            "trigger": self.trigger,
            "started_by": self.user,
            "host": self.process.host,
            **self.scope.values,
        }


def begin(
    database: Database, db: Connection, call: Call, run: int | None, batch: str | None
) -> None:
    db.execute(
        calls.insert().values(
            id=call.id,
            run=run,
            batch=batch,
            started_at=datetime.now(UTC),
            expires_at=database.now(db) + call.lease_timeout,
            **call.scope.values,
            **asdict(call.process),
        )
    )


def renew(database: Database, db: Connection, call_id: str, lasting: timedelta) -> bool:
    """False if another process has given this call up for dead."""
    renewal = calls.update().where(calls.c.id == call_id)
    until = database.now(db) + lasting
    return db.execute(renewal.values(expires_at=until)).rowcount == 1


def is_open(db: Connection, call_id: str) -> bool:
    return db.execute(_OPEN, {"which": call_id}).first() is not None


def asked_to_stop(db: Connection, call_id: str) -> str | None:
    """Why, if it has been. Raises LeaseLost if the call has been given up for dead."""
    row = db.execute(_OPEN, {"which": call_id}).first()
    if row is None:
        raise LeaseLost(GIVEN_UP)
    reason: str | None = row.stop_because
    return reason


def interrupted(kind: str, reason: str) -> str:
    """The error of an attempt whose process could not record its end."""
    return f"Interrupted: {reason}. {TASK_NOT_KNOWN if kind == 'task' else NOT_KNOWN_YET}"


def describe(row: Row[Any]) -> str:
    return str(row.host) if row.pid_space == HELD else f"process {row.pid} on {row.host}"


def why_gone(row: Row[Any], now: datetime | None) -> str | None:
    """Why a row of `calls` no longer counts as live. Without `now`, silence is no reason."""
    if Process(row.host, row.pid_space, row.pid, row.process_started).is_seen_dead():
        return f"{describe(row)} died"
    if now is not None and row.expires_at < now:
        if row.pid_space == HELD:
            return f"{describe(row)} never finished it"
        return f"{describe(row)} sent no heartbeat within lease_timeout"
    return None


def still_live(db: Connection, rows: Iterable[Row[Any]], now: datetime | None) -> list[Row[Any]]:
    """Those of these calls that are live. The others are closed."""
    live = []
    for row in rows:
        if reason := why_gone(row, now):
            close(db, row.id, reason)
            end_if_deserted(db, row)
        else:
            live.append(row)
    return live


def holder(database: Database, db: Connection, call_id: str) -> Row[Any] | None:
    """The call that something is waiting for, unless it is gone: it is then closed."""
    rows = db.execute(select(calls).where(calls.c.id == call_id)).all()
    return next(iter(still_live(db, rows, database.now(db))), None)


def close(db: Connection, call_id: str, reason: str = "its process did not wait for it") -> bool:
    """End a call, and whatever it left open. False if it had been closed already.

    An open attempt may or may not have committed, and may yet: so it is `unknown`, and whoever
    takes its table next is told to fence it."""
    unended = (attempts.c.call == call_id) & attempts.c.ended_at.is_(None)
    query = select(attempts).where(unended)
    for attempt in db.execute(query).all():
        ending: dict[str, object] = {"ended_at": datetime.now(UTC)}
        if attempt.status == "running":
            ending |= {"status": "unknown", "error": interrupted(attempt.kind, reason)}
            if _began_nothing(db, attempt):
                said = f"Interrupted: {reason}. It had started no remote run. Run again."
                ending |= {"status": "failed", "error": said}
            state = Scope(attempt.project, attempt.environment).owns(job_states)
            its = job_states.update().where(state, job_states.c.last_attempt == attempt.serial)
            db.execute(its.values(last_failure=attempt.serial))
        db.execute(attempts.update().where(attempts.c.serial == attempt.serial).values(ending))
        held = leases.update().where(leases.c.attempt == attempt.id)
        db.execute(held.values(unfenced=attempt.id))
    db.execute(leases.update().where(leases.c.call == call_id).values(call=None, attempt=None))
    return db.execute(calls.delete().where(calls.c.id == call_id)).rowcount == 1


def _began_nothing(db: Connection, attempt: Row[Any]) -> bool:
    """A remote task records its start before it sends it, and cannot once its call is closed."""
    spec = json.loads(attempt.spec) if attempt.kind == "task" else {}
    is_remote = spec.get("connection") and any(map(spec.get, ("pipeline", "job", "notebook")))
    asked = select(remote_runs.c.token).where(remote_runs.c.attempt_serial == attempt.serial)
    return bool(is_remote) and db.execute(asked).first() is None


def end_if_deserted(db: Connection, row: Row[Any], status: str = "failed") -> None:
    """End the run of a call that has been closed, unless another is still in it."""
    scope = Scope(row.project, row.environment)
    others = exists().where(scope.owns(calls), calls.c.run == row.run)
    deserted = runs.update().where(
        scope.owns(runs), runs.c.run == row.run, runs.c.status.in_(LIVE), ~others
    )
    ended = deserted.values(
        status=status, failed_calls=runs.c.failed_calls + int(status == "failed")
    )
    db.execute(ended.values(ended_at=datetime.now(UTC)))


def any_at_work(db: Connection) -> bool:
    """In any project or environment."""
    return db.execute(select(calls.c.id).limit(1)).first() is not None


def runs_at_work(db: Connection, scope: Scope, gone: Collection[str]) -> set[int | None]:
    return {
        row.run for row in db.execute(select(calls).where(scope.owns(calls))) if row.id not in gone
    }


def lost(database: Database, scope: Scope) -> dict[str, str]:
    """By call id, why each call that is still on the books is gone. Writes nothing, so `status`
    can tell a dead run from a live one before the next run clears it up."""
    with database.read() as db:
        now = database.now(db)
        rows = db.execute(select(calls).where(scope.owns(calls))).all()
    return {row.id: reason for row in rows if (reason := why_gone(row, now))}
