"""Keep a run open between calls, while an orchestrator makes one call for each of its jobs.

A hold is a row of `calls` with no process behind it. So the run stays `running`, other callers
find its batch busy, and alerts wait, all as they do for any live call."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, select

from loadbook.control import calls, schema
from loadbook.control.calls import HELD, Call
from loadbook.control.database import Database
from loadbook.control.scope import Scope

LAPSE = timedelta(hours=6)  # with no call for this long, the orchestrator has given the run up


def id_of(scope: Scope, batch: str, holder: str) -> str:
    named = "\n".join((scope.project, scope.environment, batch, holder))
    return hashlib.sha256(named.encode()).hexdigest()[:32]


def renew(database: Database, db: Connection, hold: str) -> bool:
    return calls.renew(database, db, hold, LAPSE)


def take(database: Database, db: Connection, call: Call, run: int, batch: str) -> None:
    """In the name of the call's trigger."""
    hold = id_of(call.scope, batch, call.trigger)
    if not renew(database, db, hold):
        nobody = {"host": call.trigger, "pid_space": HELD, "pid": 0, "process_started": 0.0}
        times = {"started_at": datetime.now(UTC), "expires_at": database.now(db) + LAPSE}
        row = {"id": hold, "run": run, "batch": batch, **nobody, **times, **call.scope.values}
        db.execute(schema.calls.insert().values(row))


def break_off(database: Database, hold: Row[Any]) -> None:
    """Its orchestrator will not come back to it."""
    with database.write() as db:
        calls.close(db, hold.id)
        calls.end_if_deserted(db, hold)


def last_attempt(database: Database, scope: Scope, run: int, job: str) -> Row[Any] | None:
    attempts = schema.attempts
    its = scope.owns(attempts) & (attempts.c.run == run) & (attempts.c.job == job)
    newest = select(attempts).where(its, ~attempts.c.abandoned).order_by(attempts.c.attempt.desc())
    with database.glance() as db:
        return db.execute(newest.limit(1)).first()


def date_opened_by(database: Database, scope: Scope, batch: str, trigger: str) -> str | None:
    runs = schema.runs
    its = scope.owns(runs) & (runs.c.batch == batch) & (runs.c.trigger == trigger)
    with database.glance() as db:
        date: str | None = db.scalar(select(runs.c.business_date).where(its).limit(1))
    return date
