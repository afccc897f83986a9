"""How things stand: which job failed, whether the rest finished, and what is left to run."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from loadbook.control import calls, interventions, schema, undoing
from loadbook.control.alert_queue import count_undelivered
from loadbook.control.backlogs import LogStatus, log_statuses
from loadbook.control.freshness import Lapse, late_jobs
from loadbook.control.interventions import Intervention
from loadbook.control.positions import Sighting
from loadbook.control.runs import Standing
from loadbook.control.schema import attempts, job_states, runs
from loadbook.control.store import Control
from loadbook.control.verifications import FailedCheck, failed_checks, last_verifications
from loadbook.errors import LoadbookError
from loadbook.insight.history import NO_SPECS, newest_specs
from loadbook.insight.liveness import attempt_status, how_run_died
from loadbook.insight.log import of_remote_run
from loadbook.spec import selection
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Specs
from loadbook.spec.tasks import Task

JobsOf = Callable[[Specs, Batch], Collection[str]]
LookAtLogs = Callable[[Specs], Mapping[str, Sighting | str]]

TROUBLED = ("failed", "unknown", "cancelled", "blocked")


@dataclass(frozen=True)
class Trouble:
    job: str
    status: str  # failed, unknown, cancelled or blocked
    attempt: int | None
    error: str | None
    remote_link: str | None = None


@dataclass(frozen=True)
class RunStatus:
    run: int
    batch: str
    business_date: str
    status: str
    died: str | None  # how, if its process went without ending the run
    started_at: datetime
    ended_at: datetime | None
    catalog_version: int
    succeeded: tuple[str, ...]
    running: tuple[str, ...]
    troubles: tuple[Trouble, ...]
    not_started: tuple[str, ...]
    earlier_unfinished: tuple[str, ...]  # the business dates of the batch's other such runs
    paused: tuple[str, ...]  # jobs that it does not wait for
    remote_open: tuple[str, ...]  # jobs whose remote run may be alive, with nobody watching it
    stopped_because: str | None  # if someone used `stop`
    failed_checks: tuple[FailedCheck, ...]  # of its batch's `verify`, after every job succeeded


@dataclass(frozen=True)
class JobStatus:
    job: str
    stage: str
    kind: str  # `load`, or a task's: python, sql, pipeline...
    pattern: str | None
    enabled: bool
    owner: str | None
    status: str | None = None  # `paused`, or that of its last attempt, if it has had one
    run: int | None = None
    rows_read: int | None = None
    rows_written: int | None = None
    seconds: float | None = None
    error: str | None = None
    watermark: str | None = None
    last_succeeded_at: datetime | None = None
    remote_run_id: str | None = None
    remote_link: str | None = None
    pause: Intervention | None = None
    rolled_back: bool = False  # its last attempt has been undone
    late: bool = False  # by its `sla`
    late_because: str | None = None
    differences: int = 0  # that its last verification found and left, and that no run would mend
    restored: bool = False  # its last attempt was undone, and `rollback --undo` brought it back

    @property
    def word(self) -> str:
        if not self.enabled:
            return "disabled"
        if self.status == "succeeded" and (self.rolled_back or self.restored):
            return "restored" if self.restored else "rolled back"
        return self.status or "never run"


@dataclass(frozen=True)
class Status:
    project: str
    environment: str
    catalog_version: int | None = None
    catalog_edited: bool = False
    runs: tuple[RunStatus, ...] = ()  # each batch's latest, and any that a job fails in; by age
    jobs: tuple[JobStatus, ...] = ()  # in running order
    undelivered_alerts: int = 0
    change_logs: tuple[LogStatus, ...] = ()
    protected: bool = False  # only `apply` publishes specs


def status(
    control: Control,
    jobs_of: JobsOf,
    chosen: Sequence[str] = (),
    exclude: Sequence[str] = (),
    look: LookAtLogs | None = None,
) -> Status:
    """`jobs_of` is the engine's rule for what a batch runs. A selection narrows `jobs` only."""
    scope, versions = control.scope, control.catalog.versions()
    specs = newest_specs(control) or NO_SPECS
    names = selection.select(specs, chosen, exclude)
    order = {stage.name: place for place, stage in enumerate(specs.stages)}
    chosen_jobs = sorted(
        (specs.jobs[name] for name in names), key=lambda j: (order[j.stage], j.name)
    )
    enabled = _enabled_jobs(specs)
    seen = look(specs) if look else None
    lost = calls.lost(control.database, scope)
    with control.read() as db:
        ledger = _Ledger(control, db, specs, lost)
        latest = ledger.runs(lambda batch: jobs_due(specs, batch, jobs_of), enabled.values())
        expected = [job for job in chosen_jobs if job.name in enabled]
        late = late_jobs(db, scope, expected, datetime.now(UTC))
        jobs = tuple(_with_lapse(ledger.job(job), late.get(job.name)) for job in chosen_jobs)
        verified = last_verifications(db, scope)
        jobs = tuple(
            replace(job, differences=verified[job.job].unrepaired) if job.job in verified else job
            for job in jobs
        )
        undelivered = count_undelivered(db, scope)
        logs = log_statuses(db, scope, specs, seen) if specs.connections else ()
    return Status(
        scope.project,
        scope.environment,
        versions[-1].version if versions else None,
        control.catalog.is_edited(),
        latest,
        jobs,
        undelivered,
        logs,
    )


def standing_of(
    control: Control,
    specs: Specs,
    jobs_of: JobsOf,
    job: Load | Task,
    batches: Collection[str],
    lost: Mapping[str, str],
) -> tuple[JobStatus, list[JobStatus], list[RunStatus]]:
    """Of one job, of those that it depends on, and of the latest runs of these batches."""
    enabled = _enabled_jobs(specs)
    with control.read() as db:
        ledger = _Ledger(control, db, specs, lost)
        latest = ledger.runs(lambda b: jobs_due(specs, b, jobs_of) if b in batches else None, [job])
        late = late_jobs(db, control.scope, [job] if job.name in enabled else [], datetime.now(UTC))
        return (
            _with_lapse(ledger.job(job), late.get(job.name)),
            [ledger.job(enabled[name]) for name in job.depends_on if name in enabled],
            [run for run in latest if run.batch in batches],
        )


def _enabled_jobs(specs: Specs) -> dict[str, Load | Task]:
    stages = {stage.name for stage in specs.stages if stage.enabled}
    return {name: job for name, job in specs.jobs.items() if job.enabled and job.stage in stages}


def _with_lapse(job: JobStatus, lapse: Lapse | None) -> JobStatus:
    return replace(job, late=True, late_because=str(lapse)) if lapse else job


def jobs_due(specs: Specs, batch: str, jobs_of: JobsOf) -> Collection[str] | None:
    """None if the batch can no longer be run."""
    try:
        return jobs_of(specs, specs.batches[batch]) if batch in specs.batches else None
    except LoadbookError:
        return None


class _Ledger:
    """Reads every job's state once, and answers for jobs and runs from it."""

    def __init__(
        self, control: Control, db: Connection, specs: Specs, lost: Mapping[str, str]
    ) -> None:
        self._db = db
        self._scope, self._owns = control.scope, control.scope.owns
        self._lost = lost
        self._precursors = {batch.precursor for batch in specs.batches.values()}
        self._paused = interventions.paused(db, control.scope)
        last, good, placed = (attempts.alias() for _ in range(3))
        shown = ("kind", "status", "call", "run", "rows_read", "rows_written", "seconds", "error")
        query = (
            select(
                job_states,
                *(last.c[name] for name in shown),
                good.c.ended_at.label("last_succeeded_at"),
                placed.c.watermark_to.label("watermark"),
                (last.c.abandoned & (placed.c.kind == "rollback")).label("rolled_back"),
                of_remote_run(last.c.serial, "remote_id"),
                of_remote_run(last.c.serial, "link"),
            )
            .outerjoin_from(job_states, last, last.c.serial == job_states.c.last_attempt)
            .outerjoin(good, good.c.serial == job_states.c.last_success)
            .outerjoin(placed, placed.c.serial == job_states.c.position_from)
            .where(self._owns(job_states))
        )
        self._states = {row.job: row for row in db.execute(query)}

    def job(self, job: Load | Task) -> JobStatus:
        kind, pattern = ("load", job.pattern) if isinstance(job, Load) else (job.kind, None)
        shown = JobStatus(job.name, job.stage, kind, pattern, job.enabled, job.owner)
        if (state := self._states.get(job.name)) is None:
            return shown
        shown = replace(shown, watermark=state.watermark, last_succeeded_at=state.last_succeeded_at)
        if state.blocked_in_run is not None:
            run, why = state.blocked_in_run, state.blocked_because
            shown = replace(shown, status="blocked", run=run, error=why)
        else:
            word, error = attempt_status(state, self._lost)
            restored = bool(state.rolled_back) and undoing.is_restored(
                self._db, self._scope, job.name, state.last_attempt
            )
            shown = replace(
                shown,
                status=word,
                run=state.run,
                rows_read=state.rows_read,
                rows_written=state.rows_written,
                seconds=state.seconds,
                error=error,
                remote_run_id=state.remote_id,
                remote_link=state.link,
                rolled_back=bool(state.rolled_back) and not restored,
                restored=restored,
            )
        pause = self._paused.get(job.name)
        return replace(shown, status="paused", pause=pause) if pause else shown

    def runs(
        self, due: Callable[[str], Collection[str] | None], jobs: Iterable[Load | Task]
    ) -> tuple[RunStatus, ...]:
        ours = select(runs).where(self._owns(runs)).order_by(runs.c.run)
        newest = select(func.max(runs.c.run)).where(self._owns(runs)).group_by(runs.c.batch)
        at_work = self._db.execute(select(schema.calls).where(self._owns(schema.calls))).all()
        # An older run that is being resumed, or died in that, is news too.
        shown = {*self._db.scalars(newest), *(call.run for call in at_work if call.run)}
        # So is one in which the last attempt of one of `jobs` went wrong.
        shown |= {one.run for one in map(self.job, jobs) if one.run and one.status in TROUBLED}
        news = runs.c.run.in_(shown) | (runs.c.status != "succeeded")
        every = self._db.execute(ours.where(news)).all()
        latest = {row.batch: row for row in every}
        return tuple(
            self._run(
                row,
                due(row.batch) or (),
                how_run_died(row, at_work, self._lost),
                [
                    other.business_date
                    for other in every
                    if other.batch == row.batch
                    and other.status != "succeeded"
                    and other.run not in shown
                    and row is latest[row.batch]
                ],
            )
            for row in every
            if row.run in shown and (due(row.batch) is not None or row is every[-1])
        )

    def _run(
        self, run: Row[Any], due: Collection[str], died: str | None, earlier: Sequence[str]
    ) -> RunStatus:
        succeeded, running, troubles, remote_open = self._attempted(run.run)
        paused = (self._paused.keys() & due) - {*succeeded, *running}
        blocked = [
            Trouble(job, "blocked", None, state.blocked_because)
            for job, state in sorted(self._states.items())
            if state.blocked_in_run == run.run and job not in succeeded and job not in paused
        ]
        held = {trouble.job for trouble in blocked} | paused
        # A job that has since been removed or disabled is no longer owed.
        owed = {*due, *self._precursors}
        troubles = [t for t in troubles if t.job not in held and (t.job in owed or not due)]
        seen = {*succeeded, *running, *held, *(trouble.job for trouble in troubles)}
        checks = []
        if run.status == "failed" and not troubles:
            checks = failed_checks(
                self._db, self._scope, {*succeeded}, run.started_at, run.ended_at
            )
        return RunStatus(
            run.run,
            run.batch,
            run.business_date,
            "failed" if died else run.status,
            died,
            run.started_at,
            run.ended_at,
            run.catalog_version,
            tuple(succeeded),
            tuple(running),
            (*troubles, *blocked),
            tuple(sorted(set(due) - seen)),
            tuple(earlier),
            tuple(sorted(paused)),
            tuple(remote_open),
            run.stopped_because,
            tuple(checks),
        )

    def _attempted(self, run: int) -> tuple[list[str], list[str], list[Trouble], list[str]]:
        """The jobs that succeeded, are running, did neither, and left a remote run open."""
        columns = ("job", "kind", "attempt", "call", "error", *Standing.COLUMNS)
        remote = (of_remote_run(attempts.c.serial, name) for name in ("link", "is_open"))
        query = (
            select(*(attempts.c[name] for name in columns), *remote)
            .where(self._owns(attempts), attempts.c.run == run)
            .order_by(attempts.c.job, attempts.c.attempt)
        )
        standings: dict[str, Standing] = {}
        last, unwatched = {}, []
        for row in self._db.execute(query):
            standings[row.job] = standings.get(row.job, Standing()).then(row)
            if not row.abandoned:
                last[row.job] = row
            if row.is_open and attempt_status(row, self._lost)[0] != "running":
                unwatched.append(row.job)
        succeeded, running, troubles = [], [], []
        for job, row in last.items():
            word, error = attempt_status(row, self._lost)
            if standings[job].is_done:
                succeeded.append(job)
            elif word == "running":
                running.append(job)
            else:
                troubles.append(Trouble(job, word, row.attempt, error, row.link))
        return succeeded, running, troubles, unwatched
