"""How things stand: which job failed, whether the rest finished, and what is left to run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from loadbook.control import calls, schema
from loadbook.control.runs import Standing
from loadbook.control.schema import attempts, job_states, runs
from loadbook.control.store import Control
from loadbook.errors import LoadbookError
from loadbook.insight.history import newest_specs
from loadbook.insight.log import as_it_stands
from loadbook.spec import selection
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Specs

JobsOf = Callable[[Specs, Batch], Collection[str]]


@dataclass(frozen=True)
class Trouble:
    job: str
    status: str  # failed, unknown, cancelled or blocked
    attempt: int | None
    error: str | None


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


@dataclass(frozen=True)
class JobStatus:
    job: str
    stage: str
    pattern: str
    enabled: bool
    owner: str | None
    status: str | None  # of its last attempt; None if it has had none
    run: int | None
    rows_read: int | None
    rows_written: int | None
    seconds: float | None
    error: str | None
    watermark: str | None
    last_succeeded_at: datetime | None


@dataclass(frozen=True)
class Status:
    project: str
    environment: str
    catalog_version: int | None = None
    catalog_edited: bool = False
    runs: tuple[RunStatus, ...] = ()  # each batch's latest, oldest first
    jobs: tuple[JobStatus, ...] = ()  # in running order


def status(
    control: Control, jobs_of: JobsOf, chosen: Sequence[str] = (), exclude: Sequence[str] = ()
) -> Status:
    """`jobs_of` is the engine's rule for what a batch runs. A selection narrows `jobs` only."""
    scope, versions = control.scope, control.catalog.versions()
    specs = newest_specs(control) or Specs({}, (), {}, {})
    names = selection.select(specs, chosen, exclude)
    order = {stage.name: place for place, stage in enumerate(specs.stages)}
    loads = sorted((specs.jobs[name] for name in names), key=lambda j: (order[j.stage], j.name))
    lost = calls.lost(control.database, scope)
    with control.read() as db:
        asking = _Asking(control, db, lost)
        latest = asking.runs(lambda batch: _due(specs, batch, jobs_of))
        jobs = tuple(asking.job(load) for load in loads)
    return Status(
        scope.project,
        scope.environment,
        versions[-1].version if versions else None,
        control.catalog.is_edited(),
        latest,
        jobs,
    )


def _due(specs: Specs, batch: str, jobs_of: JobsOf) -> Collection[str] | None:
    """None if the batch can no longer be run."""
    try:
        return jobs_of(specs, specs.batches[batch]) if batch in specs.batches else None
    except LoadbookError:
        return None


class _Asking:
    def __init__(self, control: Control, db: Connection, lost: Mapping[str, str]) -> None:
        self._db = db
        self._owns = control.scope.owns
        self._lost = lost
        last, good, placed = (attempts.alias() for _ in range(3))
        shown = ("status", "call", "run", "rows_read", "rows_written", "seconds", "error")
        query = (
            select(
                job_states,
                *(last.c[name] for name in shown),
                good.c.ended_at.label("last_succeeded_at"),
                placed.c.watermark_to.label("watermark"),
            )
            .outerjoin_from(job_states, last, last.c.serial == job_states.c.last_attempt)
            .outerjoin(good, good.c.serial == job_states.c.last_success)
            .outerjoin(placed, placed.c.serial == job_states.c.position_from)
            .where(self._owns(job_states))
        )
        self._states = {row.job: row for row in db.execute(query)}

    def job(self, load: Load) -> JobStatus:
        facts = (load.name, load.stage, load.pattern, load.enabled, load.owner)
        state = self._states.get(load.name)
        if state is None:
            return JobStatus(*facts, None, None, None, None, None, None, None, None)
        kept = (state.watermark, state.last_succeeded_at)
        if state.blocked_in_run is not None:
            run, why = state.blocked_in_run, state.blocked_because
            return JobStatus(*facts, "blocked", run, None, None, None, why, *kept)
        word, error = as_it_stands(state, self._lost)
        figures = (state.rows_read, state.rows_written, state.seconds)
        return JobStatus(*facts, word, state.run, *figures, error, *kept)

    def runs(self, due: Callable[[str], Collection[str] | None]) -> tuple[RunStatus, ...]:
        every = self._db.execute(select(runs).where(self._owns(runs)).order_by(runs.c.run)).all()
        latest = {row.batch: row for row in every}
        at_work = self._db.execute(select(schema.calls).where(self._owns(schema.calls))).all()
        # An older run that is being resumed, or died in that, is news too.
        shown = {row.run for row in (*latest.values(), *at_work)}
        return tuple(
            self._run(
                row,
                due(row.batch) or (),
                [call.id for call in at_work if call.run == row.run],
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
        self, run: Row[Any], due: Collection[str], its_calls: Sequence[str], earlier: Sequence[str]
    ) -> RunStatus:
        deserted = run.status in ("running", "stopping") and set(its_calls) <= self._lost.keys()
        died = next((self._lost[c] for c in its_calls), "its process is gone") if deserted else None
        succeeded, running, troubles = self._attempted(run.run)
        blocked = [
            Trouble(job, "blocked", None, state.blocked_because)
            for job, state in sorted(self._states.items())
            if state.blocked_in_run == run.run and job not in succeeded
        ]
        held = {trouble.job for trouble in blocked}
        # A job that has since been removed or disabled is no longer owed.
        troubles = [t for t in troubles if t.job not in held and (t.job in due or not due)]
        seen = {*succeeded, *running, *held, *(trouble.job for trouble in troubles)}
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
        )

    def _attempted(self, run: int) -> tuple[list[str], list[str], list[Trouble]]:
        columns = ("job", "attempt", "status", "again", "call", "error")
        query = (
            select(*(attempts.c[name] for name in columns))
            .where(self._owns(attempts), attempts.c.run == run)
            .order_by(attempts.c.job, attempts.c.attempt)
        )
        standings: dict[str, Standing] = {}
        last = {}
        for row in self._db.execute(query):
            standings[row.job] = standings.get(row.job, Standing()).then(row.status, row.again)
            last[row.job] = row
        succeeded, running, troubles = [], [], []
        for job, row in last.items():
            word, error = as_it_stands(row, self._lost)
            if standings[job].is_done:
                succeeded.append(job)
            elif word == "running":
                running.append(job)
            else:
                troubles.append(Trouble(job, word, row.attempt, error))
        return succeeded, running, troubles
