"""Jobs' latest attempts, read through the index so that a long history costs nothing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, TextClause, bindparam, func, select

from loadbook.control import calls
from loadbook.control.schema import FAILED, attempts, job_states
from loadbook.control.store import Control
from loadbook.insight.liveness import attempt_status, job_status
from loadbook.insight.log import LogEntry, entries_by_serial

Condition = ColumnElement[bool] | TextClause


@dataclass(frozen=True)
class AttemptSummary:
    run: int
    status: str
    started_at: datetime
    seconds: float | None
    rows_read: int
    rows_written: int


def latest_attempts(
    control: Control, jobs: Iterable[str], most: int
) -> dict[str, list[AttemptSummary]]:
    """Each job's latest attempts in runs, oldest first."""
    lost = calls.lost(control.database, control.scope)
    figures = ("started_at", "seconds", "rows_read", "rows_written")
    query = (
        select(*(attempts.c[name] for name in (*figures, "run", "status", "kind", "call", "error")))
        .where(
            control.scope.owns(attempts),
            attempts.c.job == bindparam("job"),
            attempts.c.kind.in_(["load", "task"]),
        )
        .order_by(attempts.c.serial.desc())
        .limit(most)
    )
    with control.read() as db:
        return {
            job: [
                AttemptSummary(row.run, attempt_status(row, lost)[0], *row[: len(figures)])
                for row in db.execute(query, {"job": job}).all()[::-1]
            ]
            for job in jobs
        }


def statuses(control: Control, jobs: Collection[str]) -> dict[str, str]:
    """Of a few jobs, as `status` has them. One that has no status is left out."""
    lost = calls.lost(control.database, control.scope)
    state = job_states.c
    query = (
        select(*state["job", "pause", "blocked_in_run"])
        .add_columns(*attempts.c["status", "kind", "call", "error"])
        .outerjoin_from(job_states, attempts, attempts.c.serial == state.last_attempt)
        .where(control.scope.owns(job_states), state.job.in_(jobs))
    )
    with control.read() as db:
        return {row.job: status for row in db.execute(query) if (status := job_status(row, lost))}


def time_of_nth_latest(control: Control, most: int) -> datetime | None:
    """How far back the latest so many attempts go. None if there are no more than that."""
    newest = select(attempts.c.started_at).where(control.scope.owns(attempts))
    newest = newest.order_by(attempts.c.started_at.desc())
    with control.read() as db:
        edge: datetime | None = db.scalar(newest.offset(most).limit(1))
    return edge


def attempts_of(
    control: Control, job: str, *, run: int | None = None, failed: bool = False
) -> Sequence[Condition]:
    """Conditions for `count_attempts` and `page_of_attempts`."""
    wanted: list[Condition] = [control.scope.owns(attempts), attempts.c.job == job]
    if run is not None:
        wanted.append(attempts.c.run == run)
    if failed:
        wanted.append(FAILED)
    return wanted


def count_attempts(control: Control, wanted: Sequence[Condition]) -> int:
    with control.read() as db:
        return db.scalar(select(func.count()).where(*wanted)) or 0


def page_of_attempts(
    control: Control, wanted: Sequence[Condition], skipped: int, size: int
) -> list[LogEntry]:
    """Newest first."""
    lost = calls.lost(control.database, control.scope)
    newest = select(attempts.c.serial).where(*wanted).order_by(attempts.c.serial.desc())
    with control.read() as db:
        serials = db.scalars(newest.offset(skipped).limit(size)).all()
        return list(entries_by_serial(control, db, serials, lost).values())[::-1]
