"""Runs as a list, and one run as a lane for each job."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, case, distinct, func, select

from loadbook.control import calls, interventions, schema
from loadbook.control.catalog import CatalogEdited, CatalogUnreadable
from loadbook.control.runs import Standing
from loadbook.control.schema import attempts, job_states, runs
from loadbook.control.store import Control
from loadbook.control.verifications import FailedCheck, failed_checks
from loadbook.insight.history import NO_SPECS
from loadbook.insight.liveness import attempt_status, how_run_died
from loadbook.insight.log import of_remote_run
from loadbook.insight.status import JobsOf, jobs_due
from loadbook.spec.project import Specs


@dataclass(frozen=True)
class RunHead:
    run: int
    batch: str
    business_date: str
    status: str  # as stored, or `died`
    died: str | None  # how
    started_at: datetime
    ended_at: datetime | None
    catalog_version: int
    trigger: str
    stopped_because: str | None

    @property
    def is_live(self) -> bool:
        return self.status in calls.LIVE

    @property
    def seconds(self) -> float | None:
        return (self.ended_at - self.started_at).total_seconds() if self.ended_at else None


@dataclass(frozen=True)
class RunTotals:
    tried: int = 0  # jobs
    succeeded: int = 0
    attempts: int = 0
    rows_written: int = 0


@dataclass(frozen=True)
class Try:
    attempt: int
    status: str
    started_at: datetime
    ended_at: datetime | None
    rows_written: int
    error: str | None
    link: str | None  # to its remote run


@dataclass(frozen=True)
class Lane:
    job: str
    stage: str  # empty if the job is no longer in the run's catalog version
    status: str  # an attempt's, or blocked, paused, waiting or `not started`
    because: str | None
    tries: Sequence[Try]


def count_runs(control: Control, batch: str | None, status: str | None) -> int:
    with control.read() as db:
        return db.scalar(select(func.count()).where(*_among(control, batch, status))) or 0


def page_of_runs(
    control: Control, batch: str | None, status: str | None, skipped: int, size: int
) -> list[tuple[RunHead, RunTotals]]:
    """Newest first."""
    heads = _heads(control, _among(control, batch, status), skipped, size)
    good = case((attempts.c.status == "succeeded", attempts.c.job))
    query = (
        select(
            attempts.c.run,
            func.count(distinct(attempts.c.job)),
            func.count(distinct(good)),
            func.count(),
            func.sum(attempts.c.rows_written),
        )
        .where(control.scope.owns(attempts), attempts.c.run.in_([head.run for head in heads]))
        .where(~attempts.c.abandoned)
        .group_by(attempts.c.run)
    )
    with control.read() as db:
        totals = {row[0]: RunTotals(*map(int, row[1:])) for row in db.execute(query)}
    return [(head, totals.get(head.run, RunTotals())) for head in heads]


def run_heads(control: Control, numbers: Collection[int]) -> dict[int, RunHead]:
    wanted = [control.scope.owns(runs), runs.c.run.in_(numbers)]
    return {head.run: head for head in _heads(control, wanted, 0, len(numbers))}


def lanes(control: Control, head: RunHead, jobs_of: JobsOf) -> list[Lane]:
    """In running order: by stage, then by first attempt."""
    specs, due = _owed(control, head, jobs_of)
    lost = calls.lost(control.database, control.scope)
    state = job_states.c
    held = select(state.job, state.blocked_because).where(
        control.scope.owns(job_states), state.blocked_in_run == head.run
    )
    with control.read() as db:
        tried = _attempts(db, control, head.run)
        blocked = {row[0]: row[1] for row in db.execute(held)}
        pauses = interventions.paused(db, control.scope)
    # A pause that began after a run had finished tells nothing about that run.
    paused = {
        job: str(pause)
        for job, pause in pauses.items()
        if head.ended_at is None or pause.made_at <= head.ended_at
    }
    found = []
    for job in [*tried, *sorted({*due, *blocked} - tried.keys())]:
        rows = tried.get(job, [])
        tries = [_try(row, lost) for row in rows]
        standing = reduce(Standing.then, rows, Standing())
        because: str | None = None
        if standing.is_done:
            status = "succeeded"
        elif standing.status and tries[-1].status == "running":
            status = "running"
        elif job in paused:
            status, because = "paused", paused[job]
        elif job in blocked:
            status, because = "blocked", blocked[job]
        elif standing.status:
            status, because = tries[-1].status, tries[-1].error
        else:
            status = "waiting" if head.is_live else "not started"
        stage = specs.jobs[job].stage if job in specs.jobs else ""
        found.append(Lane(job, stage, status, because, tries))
    order = {stage.name: place for place, stage in enumerate(specs.stages)}
    return sorted(found, key=lambda lane: order.get(lane.stage, len(order)))


def checks_failed(control: Control, head: RunHead, every: Sequence[Lane]) -> list[FailedCheck]:
    if head.status != "failed" or any(one.tries and one.status != "succeeded" for one in every):
        return []
    done = {one.job for one in every if one.status == "succeeded"}
    with control.read() as db:
        return failed_checks(db, control.scope, done, head.started_at, head.ended_at)


def _owed(control: Control, head: RunHead, jobs_of: JobsOf) -> tuple[Specs, Collection[str]]:
    try:
        specs = control.catalog.read(head.catalog_version)
    except (CatalogEdited, CatalogUnreadable):
        return NO_SPECS, ()
    return specs, jobs_due(specs, head.batch, jobs_of) or ()


def _attempts(db: Connection, control: Control, run: int) -> dict[str, list[Row[Any]]]:
    """By job, in order of starting."""
    names = ("serial", "job", "attempt", "kind", "call", "started_at", "ended_at", "error")
    query = select(
        *(attempts.c[name] for name in (*names, "rows_written", *Standing.COLUMNS)),
        of_remote_run(attempts.c.serial, "link"),
    ).where(control.scope.owns(attempts), attempts.c.run == run)
    by_job: dict[str, list[Any]] = defaultdict(list)
    for row in sorted(db.execute(query), key=lambda row: row.serial):
        by_job[row.job].append(row)
    return by_job


def _try(row: Row[Any], lost: Mapping[str, str]) -> Try:
    status, error = attempt_status(row, lost)
    return Try(row.attempt, status, row.started_at, row.ended_at, row.rows_written, error, row.link)


def _among(control: Control, batch: str | None, status: str | None) -> list[ColumnElement[bool]]:
    wanted = [control.scope.owns(runs)]
    if batch:
        wanted.append(runs.c.batch == batch)
    if status in ("running", "failed"):  # a run that died is stored as live, and is a failure
        lost = calls.lost(control.database, control.scope)
        with control.read() as db:
            is_at_work = runs.c.run.in_(calls.runs_at_work(db, control.scope, lost) - {None})
        live = runs.c.status.in_(calls.LIVE)
        failed = (runs.c.status == "failed") | (live & ~is_at_work)
        wanted.append(live & is_at_work if status == "running" else failed)
    elif status:
        wanted.append(runs.c.status == status)
    return wanted


def _heads(
    control: Control, wanted: Sequence[ColumnElement[bool]], skipped: int, size: int
) -> list[RunHead]:
    lost = calls.lost(control.database, control.scope)
    newest = select(runs).where(*wanted).order_by(runs.c.run.desc()).offset(skipped).limit(size)
    at_work = select(schema.calls).where(control.scope.owns(schema.calls))
    with control.read() as db:
        rows, every_call = db.execute(newest).all(), db.execute(at_work).all()
    heads = []
    for row in rows:
        died = how_run_died(row, every_call, lost)
        heads.append(
            RunHead(
                row.run,
                row.batch,
                row.business_date,
                "died" if died else row.status,
                died,
                row.started_at,
                row.ended_at,
                row.catalog_version,
                row.trigger,
                row.stopped_because,
            )
        )
    return heads
