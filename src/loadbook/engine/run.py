"""Run a batch for one business date: its precursor, then its stages."""

import datetime as dt
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from loadbook.control.calls import Call
from loadbook.control.catalog import Published
from loadbook.control.ledger import Ledger
from loadbook.control.runs import BatchBusy, Run
from loadbook.control.store import Control
from loadbook.engine import events, policy
from loadbook.engine.alerts.after_call import after_call
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.dates import business_date
from loadbook.engine.dispatch import dispatching, patience
from loadbook.engine.events import JobResult, RunResult, RunStatus, StageResult
from loadbook.engine.executors import Executor
from loadbook.engine.orchestrated import Part, blocked_jobs
from loadbook.engine.signals import StopRequests
from loadbook.engine.stages import Stages
from loadbook.engine.supervisor import fit
from loadbook.errors import LoadbookError, suggest
from loadbook.importing import IMPORTING
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel
from loadbook.spec.project import Batch, Specs
from loadbook.spec.spark import ENGINES
from loadbook.spec.tasks import Task

__all__ = ["DEFAULT_WORKERS", "BatchBusy", "RunRequest", "RunResult", "run_batch", "run_in"]

DEFAULT_WORKERS = 4

Republish = Callable[[], Published]  # the catalog to go on with, after a precursor


@dataclass(frozen=True)
class RunRequest:
    batch: str | None = None  # by default `default`, or the only one
    date: str | dt.date | None = None
    resume: bool = False
    again: bool = False
    select: Sequence[str] = ()
    exclude: Sequence[str] = ()
    workers: int = DEFAULT_WORKERS
    trigger: str = "python"  # what started it, for the record
    afresh: bool = False  # abandon what the run has done so far
    engine: str | None = None  # by default, the project's
    part: Part | None = None  # in place of a selection, where an orchestrator drives the run

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise LoadbookError(f"--workers must be 1 or more, not {self.workers}.")
        if self.engine is not None and self.engine not in ENGINES:
            raise LoadbookError(
                f"There is no engine {self.engine!r}. {suggest(self.engine, ENGINES)}"
            )
        if self.afresh and self.is_narrowed:
            raise LoadbookError("--afresh redoes the whole run. To redo some jobs, use --again.")

    @property
    def is_narrowed(self) -> bool:
        return bool(self.select or self.exclude or self.part)


def run_batch(
    control: Control,
    catalog: Published,
    folder: Path,
    secrets: Secrets,
    request: RunRequest,
    *,
    on_event: events.Listener | None = None,
    stop: Cancel | None = None,
    executor: Executor | None = None,
    republish: Republish | None = None,
) -> RunResult:
    """Failed jobs are in the result. Raises BatchBusy, or LoadbookError for a bad request.

    Firing `stop` ends the run cleanly, and in the main thread so do Ctrl-C and SIGTERM."""
    context = CallContext(control, folder, secrets, StopRequests(stop), Teller(on_event), executor)
    return run_in(context, catalog, request, republish)


def run_in(
    context: CallContext, catalog: Published, request: RunRequest, republish: Republish | None
) -> RunResult:
    settings = catalog.specs.settings
    with ExitStack() as stack:
        if (request.engine or settings.engine) == "spark":
            from loadbook.engine.spark.cluster import Cluster

            cluster = stack.enter_context(Cluster(settings.spark, context.folder))
            context = replace(context, spark=cluster)
        if settings.lineage:
            with IMPORTING:
                from loadbook.engine.telemetry.lineage import emitting
            context = stack.enter_context(emitting(context, catalog.specs, settings.lineage))
        return _run_and_alert(context, catalog, request, republish)


def _run_and_alert(
    context: CallContext, catalog: Published, request: RunRequest, republish: Republish | None
) -> RunResult:
    running, result = _Running(context, catalog, request, republish), None
    try:
        with context.stop.listening():
            result = running.see_through()
    finally:
        if running.has_entered:
            where = (context.control, running.specs, context.folder, context.secrets)
            after_call(*where, result, context.tell.warn)
    return result


class _Running:
    """One call, from entering its run to leaving it."""

    def __init__(
        self,
        context: CallContext,
        catalog: Published,
        request: RunRequest,
        republish: Republish | None,
    ) -> None:
        self.specs = specs = catalog.specs
        self.has_entered = False
        self._began = time.monotonic()
        self._context = context
        self._runs = context.control.runs
        self._request = request
        self._republish = republish or (lambda: catalog)
        self._batch, self._date = _which_run(context.control, specs, request)
        self._part = part = request.part
        is_first = part is None or part.kind == "start"
        self._precursor = policy.precursor_of(specs, self._batch) if is_first else None
        timeout = specs.settings.lease_timeout
        self._call = Call(context.control.scope, catalog.version, request.trigger, timeout)
        self._patiently = patience(context, self._call)
        self._whole: set[str] = set()
        self._chosen: set[str] = set()
        self._jobs: list[JobResult] = []
        self._stages: list[StageResult] = []
        self._error: str | None = None
        self._may_succeed = False  # not before its stages, nor until its checks have passed
        try:
            self._choose_jobs()
        except policy.NothingToRun:
            if not self._precursor:  # which may yet enable some
                raise

    def see_through(self) -> RunResult:
        run = self._enter()
        status: RunStatus = "failed"
        try:
            status = (
                self._after_precursor(self._precursor, run) if self._precursor else self._go(run)
            )
        finally:
            hold = self._hold_after(status)
            leave = partial(self._runs.leave, self._call, run, jobs=self._whole, status=status)
            left = self._patiently(lambda: leave(broken=not self._may_succeed, hold=hold))
        return RunResult(
            run=run.number,
            batch=run.batch,
            business_date=run.business_date,
            status=status,
            stages=tuple(self._stages),
            jobs=tuple(self._jobs),
            catalog_version=self._call.catalog_version,
            left_to_do=tuple(left),
            seconds=round(time.monotonic() - self._began, 3),
            error=self._error,
        )

    def _choose_jobs(self) -> None:
        request = self._request
        self._whole = policy.jobs_of(self.specs, self._batch)
        if request.part:
            self._chosen = self._whole & request.part.jobs
        else:
            self._chosen = policy.narrow(self.specs, self._batch, request.select, request.exclude)

    def _hold_after(self, status: RunStatus) -> Literal["renew", "release"] | None:
        if not self._part:
            return None
        goes_on = status == "succeeded" if self._part.kind == "start" else self._part.kind == "job"
        return "renew" if goes_on and self._part.holds else "release"

    def _enter(self) -> Run:
        request = self._request
        enter = partial(
            self._runs.enter,
            self._call,
            self.specs,
            batch=self._batch.name,
            business_date=self._date,
            jobs=self._chosen,
            again=request.again,
            may_join=request.is_narrowed,
            afresh=request.afresh,
            has_precursor=self._precursor is not None,
            hold=self._part is not None and self._part.holds,
        )
        run = self._patiently(enter)
        self.has_entered = True
        started = events.RunStarted(
            run.number,
            run.batch,
            run.business_date,
            self._call.catalog_version,
            resumed=run.resumed,
            to_run=len(run.to_run - run.paused.keys()),
            already_done=len(self._chosen - run.to_run),
            afresh=request.afresh and run.resumed,
            joined=run.joined,
        )
        self._context.tell(started)
        return run

    def _after_precursor(self, precursor: Task, run: Run) -> RunStatus:
        """It may edit spec files or job tables, so what to run is decided again."""
        with dispatching(self._context, self._call, self.specs, 1) as dispatcher:
            self._jobs += dispatcher.run([precursor], run)
            if dispatcher.stop_reason:
                return "stopped"
            if self._jobs[0].status not in ("succeeded", "paused"):
                return "failed"
            try:
                catalog = self._republish()
                self.specs = catalog.specs
                self._call = replace(self._call, catalog_version=catalog.version)
                self._batch = policy.choose_batch(self.specs, run.batch)
                self._choose_jobs()
            except LoadbookError as error:
                problem = fit(self._context.secrets, str(error))
                self._error = f"After its precursor {precursor.name}, it cannot go on. {problem}"
                return "failed"
        replan = partial(self._runs.replan, self._call, run, jobs=self._chosen)
        return self._go(self._patiently(lambda: replan(again=self._request.again)))

    def _go(self, run: Run) -> RunStatus:
        self._may_succeed = True
        with dispatching(
            self._context, self._call, self.specs, self._request.workers
        ) as dispatcher:
            stages = Stages(self._runs, self.specs, self._batch, run, dispatcher)
            status = stages.run_all()
        self._jobs += stages.jobs
        self._stages += stages.started
        if self._part and self._part.kind != "finish":
            return status
        if self._part and status != "stopped" and self._falls_short(run):
            return "failed"
        if status == "succeeded" and self._batch.verify:
            return self._verify(self._batch.verify, run)
        return status

    def _falls_short(self, run: Run) -> bool:
        """Of a whole run whose jobs had calls of their own. Records which of them are blocked."""
        standings = self._patiently(lambda: self._runs.standings(run.number))
        done = {job for job, standing in standings.items() if standing.is_done}
        left = self._whole - done - run.paused.keys()
        if blocked := blocked_jobs(self.specs, self._batch, left, standings):
            ledger = Ledger(self._context.control.database, self._call)
            self._patiently(lambda: ledger.block(run.number, blocked))
        return bool(left)

    def _verify(self, how: str, run: Run) -> RunStatus:
        from loadbook.engine.verification.jobs import verify_batch

        self._may_succeed = False
        jobs = (self._whole if self._part else self._chosen) - run.paused.keys()
        workers = self._request.workers
        failed, stopped = verify_batch(self._context, self._call, self.specs, how, jobs, workers)
        differing = {one.job for one in failed}
        self._jobs = [*(one for one in self._jobs if one.job not in differing), *failed]
        self._may_succeed = not (failed or stopped)
        return "failed" if failed else "stopped" if stopped else "succeeded"


def _which_run(control: Control, specs: Specs, request: RunRequest) -> tuple[Batch, str]:
    for word in (*request.select, *request.exclude):
        if word in specs.batches and word not in specs.jobs:
            raise LoadbookError(
                f"{word!r} is a batch, not a job. Name it first: `loadbook run {word} -s ...`."
            )
    if request.resume and request.date is None:
        enabled = [name for name, batch in specs.batches.items() if batch.enabled]
        batches = [policy.choose_batch(specs, request.batch).name] if request.batch else enabled
        if found := control.runs.latest_unfinished(batches):
            return specs.batches[found[0]], found[1]
        of = f" of batch {request.batch!r}" if request.batch else ""
        raise LoadbookError(
            f"There is no unfinished run{of} to resume. Leave out --resume to start a new one."
        )
    batch = policy.choose_batch(specs, request.batch)
    date = business_date(batch, request.date, dt.datetime.now(dt.UTC))
    if request.resume and not control.runs.find(batch.name, date):
        raise LoadbookError(
            f"Batch {batch.name!r} has no run for {date} to resume. Leave out --resume to start it."
        )
    return batch, date
