"""What each verify found. It is kept as the attempt's output: counts, and no row's values."""

import json
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from datetime import datetime

from sqlalchemy import Connection, select

from loadbook.control.schema import attempts, job_states
from loadbook.control.scope import Scope
from loadbook.model.verification import Verification


@dataclass(frozen=True)
class LastVerification:
    job: str
    at: datetime
    status: str  # equal, differs or skipped
    missing: int
    extra: int
    changed: int
    pending: int
    unloadable: int
    repaired: bool
    quick: bool
    reloaded: bool = False  # a load has since read every row, and rejected none

    @property
    def unmended(self) -> int:
        """The differences that it left, and that no run would mend."""
        lasting = self.missing + self.extra + self.changed - self.pending + self.unloadable
        if self.reloaded:  # which need not remove what the source no longer has
            lasting = min(lasting, self.extra)
        return 0 if self.repaired else lasting


@dataclass(frozen=True)
class FailedCheck:
    job: str
    error: str


_CHECKS = ("verify", "repair")
_KEPT = [item.name for item in fields(LastVerification)[2:-1]]


def record(db: Connection, attempt: str, found: Verification) -> None:
    output = json.dumps({name: getattr(found, name) for name in _KEPT})
    db.execute(attempts.update().where(attempts.c.id == attempt).values(output=output))


def last_verifications(
    db: Connection, scope: Scope, job: str | None = None
) -> dict[str, LastVerification]:
    """By job. Each job's operations are read newest first, and only as far as its last check."""
    its, state = attempts.alias().c, job_states.c
    newest = (
        select(its.serial)
        .where(its.project == state.project, its.environment == state.environment)
        .where(its.run.is_(None), its.job == state.job)
        .where(its.kind.in_(_CHECKS), its.output.is_not(None))
        .order_by(its.run.desc(), its.attempt.desc())  # as in the index
        .limit(1)
        .correlate(job_states)
    )
    query = (
        select(*attempts.c["job", "started_at", "output"])
        .join_from(job_states, attempts, attempts.c.serial == newest.scalar_subquery())
        .where(scope.owns(job_states), *([state.job == job] if job else []))
    )
    found = {
        row.job: LastVerification(row.job, row.started_at, **json.loads(row.output))
        for row in db.execute(query)
    }
    return {
        name: replace(one, reloaded=_is_reloaded(db, scope, one)) if one.unmended else one
        for name, one in found.items()
    }


def _is_reloaded(db: Connection, scope: Scope, last: LastVerification) -> bool:
    its = attempts.c
    since = select(its.serial).where(
        scope.owns(attempts), its.job == last.job, its.started_at > last.at
    )
    whole = since.where(its.watermark_from.is_(None), its.watermark_to.is_not(None))
    sound = whole.where(its.kind == "load", its.status == "succeeded", its.rows_rejected == 0)
    return db.scalar(sound.where(its.rows_read > 0).limit(1)) is not None


def failed_checks(
    db: Connection, scope: Scope, jobs: Collection[str], began: datetime, ended: datetime | None
) -> list[FailedCheck]:
    """Why a run failed although these jobs succeeded in it. A batch's checks are logged outside
    its run, so they are known by their time: each job's last before the run ended."""
    if ended is None:
        return []
    query = select(*attempts.c["serial", "job", "status", "error"]).where(
        scope.owns(attempts), attempts.c.started_at.between(began, ended)
    )
    rows = sorted(db.execute(query.where(attempts.c.kind.in_(_CHECKS))), key=lambda row: row.serial)
    last = {row.job: row for row in rows if row.job in jobs}
    return [
        FailedCheck(job, row.error or "")
        for job, row in sorted(last.items())
        if row.status == "failed"
    ]
