"""What each verify found. It is kept as the attempt's output: counts, and no row's values."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, select

from loadbook.control.schema import attempts, catalog_jobs, job_states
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
    unrepaired: int  # the differences that it left, and that no run would mend
    reloaded: bool = False  # a load has since read every row, and rejected none
    backfilled: bool = False  # a backfill has since written rows, which may or may not be these


@dataclass(frozen=True)
class FailedCheck:
    job: str
    error: str


_CHECKS = ("verify", "repair")
_KEPT = ("status", "missing", "extra", "changed", "pending", "unloadable", "repaired", "quick")


def record(db: Connection, attempt: str, found: Verification, unrepaired: int) -> None:
    output = json.dumps({name: getattr(found, name) for name in _KEPT} | {"unrepaired": unrepaired})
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
    return {job: _since(db, scope, one) if one.unrepaired else one for job, one in found.items()}


def _since(db: Connection, scope: Scope, last: LastVerification) -> LastVerification:
    """Allows for what was loaded after it. Only a whole read is proof that rows were mended."""
    its, spec = attempts.c, catalog_jobs.c

    def happened(*conditions: ColumnElement[bool]) -> bool:
        later = select(its.serial).where(
            scope.owns(attempts), its.job == last.job, its.started_at > last.at
        )
        return db.scalar(later.where(its.status == "succeeded", *conditions).limit(1)) is not None

    always_whole = select(spec.job).where(
        scope.owns(catalog_jobs),
        spec.job == last.job,
        (spec.pattern == "full_reload")
        | ((spec.pattern == "snapshot_merge") & spec.source_table.is_not(None)),
    )
    whole = (its.watermark_from.is_(None) & its.watermark_to.is_not(None)) | always_whole.exists()
    # A retry of rejected rows is logged as a repair, and reads as a load does.
    if happened(its.kind.in_(("load", "repair")), whole, its.rows_read > 0, its.rows_rejected == 0):
        # It need not have removed what the source no longer has.
        lasting = last.missing + last.extra + last.changed - last.pending
        last = replace(last, reloaded=True, unrepaired=min(last.unrepaired, last.extra, lasting))
    wrote = its.rows_written + its.rows_deleted > 0
    return replace(last, backfilled=happened(its.kind == "backfill", wrote))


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
