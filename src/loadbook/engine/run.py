"""Run a batch for one business date: its stages in order, and each stage's jobs side by side."""

import datetime as dt
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loadbook.control.calls import Call
from loadbook.control.catalog import Published
from loadbook.control.runs import BatchBusy, Run
from loadbook.control.store import Control
from loadbook.engine import events, executors, policy
from loadbook.engine.connections import Connections
from loadbook.engine.dates import business_date
from loadbook.engine.dispatch import Dispatcher, Executor
from loadbook.engine.events import JobResult, RunResult, RunStatus, StageResult
from loadbook.engine.stopping import StopRequests
from loadbook.errors import LoadbookError
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Specs

__all__ = ["DEFAULT_WORKERS", "BatchBusy", "RunRequest", "RunResult", "run_batch"]

DEFAULT_WORKERS = 4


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
) -> RunResult:
    """Failed jobs are in the result. Raises BatchBusy, or LoadbookError for a bad request.

    Firing `stop` ends the run cleanly, and in the main thread so do Ctrl-C and SIGTERM."""
    began, specs = time.monotonic(), catalog.specs
    if request.workers < 1:
        raise LoadbookError(f"--workers must be 1 or more, not {request.workers}.")
    batch, date = _which_run(control, specs, request)
    whole = policy.jobs_of(specs, batch)
    chosen = policy.narrow(specs, batch, request.select, request.exclude)
    call = Call(control.scope, catalog.version, request.trigger, specs.settings.lease_timeout)
    requests = StopRequests(stop)
    with Connections(specs, folder, secrets, control.budgets) as connections, requests.listening():
        dispatcher = Dispatcher(
            control,
            call,
            specs,
            secrets,
            executor or executors.local(connections),
            workers=request.workers,
            stop=requests,
            listener=on_event,
        )
        enter = partial(
            control.runs.enter,
            call,
            specs,
            batch=batch.name,
            business_date=date,
            jobs=chosen,
            again=request.again,
            may_join=bool(request.select or request.exclude),
        )
        run = dispatcher.patiently(enter)
        stages = _Stages(control, specs, batch, run, dispatcher)
        status: RunStatus = "failed"
        try:
            with dispatcher.alive():
                done = len(chosen - run.to_run)
                dispatcher.tell(
                    events.RunStarted(
                        run.number,
                        batch.name,
                        date,
                        catalog.version,
                        run.resumed,
                        len(run.to_run),
                        done,
                    )
                )
                status = stages.run_all()
        finally:
            left = dispatcher.patiently(
                lambda: control.runs.leave(call, run, jobs=whole, status=status)
            )
    return RunResult(
        run=run.number,
        batch=batch.name,
        business_date=date,
        status=status,
        stages=tuple(stages.started),
        jobs=tuple(stages.jobs),
        catalog_version=catalog.version,
        left_to_do=tuple(left),
        seconds=round(time.monotonic() - began, 3),
    )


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
    if request.resume and not control.runs.exists(batch.name, date):
        raise LoadbookError(
            f"Batch {batch.name!r} has no run for {date} to resume. Leave out --resume to start it."
        )
    return batch, date


class _Stages:
    def __init__(
        self, control: Control, specs: Specs, batch: Batch, run: Run, dispatcher: Dispatcher
    ) -> None:
        self.started: list[StageResult] = []
        self.jobs: list[JobResult] = []
        self._control = control
        self._specs = specs
        self._batch = batch
        self._run = run
        self._dispatcher = dispatcher
        self._enabled = policy.enabled_jobs(specs)
        self._met = {job for job, was in run.standings.items() if was.is_done} - run.to_run

    def run_all(self) -> RunStatus:
        for stage in policy.stages_of(self._specs, self._batch):
            if self._dispatcher.stop_reason:
                break
            result = self._run_stage(stage)
            fine = result.succeeded == result.to_run
            if not policy.later_stages_start(self._batch.on_failure, stage_succeeded=fine):
                break
        if {job.job for job in self.jobs if job.status == "succeeded"} == self._run.to_run:
            return "succeeded"
        return "stopped" if self._dispatcher.stop_reason else "failed"

    def _run_stage(self, stage: str) -> StageResult:
        loads = [self._specs.jobs[name] for name in sorted(self._run.to_run)]
        loads = [load for load in loads if load.stage == stage]
        self._dispatcher.tell(events.StageStarted(stage, tuple(load.name for load in loads)))
        ended = self._dispatcher.run(loads, self._run, self._gate)
        self.jobs += ended
        succeeded = [job for job in ended if job.status == "succeeded"]
        by_other_calls = sum(job.attempt is None for job in succeeded)
        result = StageResult(
            name=stage,
            to_run=len(loads) - by_other_calls,
            succeeded=len(succeeded) - by_other_calls,
            failed=sum(job.status == "failed" for job in ended),
        )
        self.started.append(result)
        self._dispatcher.tell(events.StageEnded(result))
        return result

    def _gate(self, load: Load) -> policy.Awaits | policy.Blocked | None:
        statuses = {name: self._status(name) for name in load.depends_on if name in self._enabled}
        return policy.gate(load, statuses, self._batch.on_failure)

    def _status(self, name: str) -> str | None:
        if name in self._run.to_run:
            return self._dispatcher.statuses.get(name, "running")
        if name not in self._met:
            ask = self._control.runs.dependency_status
            status = self._dispatcher.patiently(lambda: ask(name, self._run.number))
            if status != "succeeded":
                return status
            self._met.add(name)
        return "succeeded"
