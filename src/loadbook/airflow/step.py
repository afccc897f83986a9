"""The loadbook call behind one Airflow task."""

import sys
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Row

from loadbook.airflow.line import Line, Order, Outcome, Verdict
from loadbook.airflow.ticks import date_of
from loadbook.cli import words
from loadbook.cli.progress import Progress
from loadbook.cli.screen import Screen
from loadbook.cli.show.runs import troubles, with_link
from loadbook.control import holds
from loadbook.control.attempt_rows import count_columns
from loadbook.control.calls import HELD, describe
from loadbook.control.runs import BatchBusy
from loadbook.control.store import Control
from loadbook.engine import events, policy
from loadbook.engine.alerts.after_call import after_call
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.dates import business_date
from loadbook.engine.events import JobResult, RunResult
from loadbook.engine.orchestrated import Part
from loadbook.engine.planning.publish import ProjectEvent, catalog_to_run
from loadbook.engine.planning.workspace import Workspace
from loadbook.engine.run import RunRequest, run_in
from loadbook.engine.signals import StopRequests
from loadbook.insight.status import Trouble, status
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts

_ASK_AGAIN_SECONDS = 2.0
_TO_REDO = "To redo it, use `loadbook run --again`, or trigger the DAG with `date` and `again`."


class Step:
    def __init__(
        self, order: Order, here: Workspace, control: Control, line: Line, cancel: Cancel
    ) -> None:
        self._order = order
        self._here = here
        self._control = control
        self._line = line
        self._cancel = cancel
        self._screen = Screen(sys.stdout, sys.stdout)
        self._progress = Progress(self._screen)
        self._may_pass = False
        self._catalog = catalog_to_run(here, control, self._hear)
        self._batch = policy.choose_batch(self._catalog.specs, order.batch)
        self._date = self._business_date()
        self._context = CallContext(
            control,
            here.folder,
            here.secrets,
            StopRequests(cancel),
            Teller(self._hear),
            retries_elsewhere=order.kind == "job",
        )

    def take(self) -> Verdict:
        order, specs, told = self._order, self._catalog.specs, None
        if order.kind == "job" and order.jobs[0] not in self._jobs():
            return Verdict(
                "skipped",
                f"In catalog version {self._catalog.version}, batch {order.batch!r} does not run "
                f"{order.jobs[0]!r}. `loadbook plan` shows how the spec files differ from it.",
            )
        if order.kind == "job" and (verdict := self._settled(order.jobs[0])):
            return verdict
        while not (stopped := self._why_stopped()):
            if not (obstacle := self._obstacle()):
                try:
                    return self._verdict(self._run())
                except BatchBusy as busy:
                    obstacle = str(busy).partition(" UTC.")[0] + " UTC."  # the rest counts down
            if obstacle != told:
                self._screen.line(f"Waiting. {obstacle}")
            told = obstacle
            self._cancel.sleep(_ASK_AGAIN_SECONDS)
        here = self._here
        after_call(self._control, specs, here.folder, here.secrets, None, self._context.tell.warn)
        return Verdict("failed", f"{stopped} To resume, clear this task once the DAG run is over.")

    def _last_attempt(self, job: str) -> Row[Any] | None:
        control = self._control
        run = control.runs.find(self._order.batch, self._date)
        return run and holds.last_attempt(control.database, control.scope, run.run, job)

    def _settled(self, job: str) -> Verdict | None:
        """By this DAG run: in the task that it shares with others, or before it was cleared."""
        order, last = self._order, self._last_attempt(job)
        if not last or last.trigger != order.trigger:
            return None
        is_news = order.is_first_try and last.started_at >= datetime.fromisoformat(order.since)
        if last.status == "failed" and is_news:  # and not of a deleted DAG run with the same id
            return Verdict("failed", last.error or "")
        if last.status != "succeeded" or not order.holds:  # then it must end the run
            return None
        counts = {name: getattr(last, name) for name in count_columns(Counts())}
        self._screen.line(
            f"It has succeeded in this DAG run, with {words.number(last.rows_written)} rows "
            f"written. {_TO_REDO}"
        )
        return Verdict("succeeded", facts={"run": last.run, "business_date": self._date, **counts})

    def _is_owed(self, job: str) -> bool:
        """`again` redoes a job once, however many tasks and tries ask for it."""
        last = self._last_attempt(job) if self._order.again else None
        return not last or (last.trigger, last.status) != (self._order.trigger, "succeeded")

    def _business_date(self) -> str:
        order, control = self._order, self._control
        moment = datetime.fromisoformat(order.moment)
        if order.date:
            return business_date(self._batch, order.date, moment)
        # A task that is cleared after the schedule has changed still finds its run.
        known = holds.date_opened_by(control.database, control.scope, order.batch, order.trigger)
        return known or date_of(self._batch, moment, is_tick=order.is_tick)

    def _jobs(self) -> set[str]:
        return policy.jobs_of(self._catalog.specs, self._batch)

    def _why_stopped(self) -> str | None:
        """`loadbook stop` holds for every later task of the DAG run."""
        run = self._control.runs.find(self._order.batch, self._date)
        if run is None or not run.stopped_because:
            return None
        since = datetime.fromisoformat(self._order.since)
        made = self._control.interventions.every()
        stops = [one for one in made if (one.kind, one.run) == ("stop", run.run)]
        return str(stops[-1]) if stops and stops[-1].made_at >= since else None

    def _obstacle(self) -> str | None:
        order, control = self._order, self._control
        for call in control.interventions.live_calls():
            if (call.batch, call.pid_space) == (order.batch, HELD) and call.host != order.trigger:
                if self._line.ask("is_running", call.host):
                    return f"The batch is held by {call.host}, which Airflow says is running."
                holds.break_off(control.database, call)
            elif call.batch == order.batch and call.pid_space != HELD and order.kind == "finish":
                return f"The batch is still at work in {describe(call)}."
        return None

    def _run(self) -> RunResult:
        order, here = self._order, self._here
        jobs = self._taskless_jobs() if order.kind == "finish" else set(order.jobs)
        kind = "job" if order.kind == "changes" else order.kind
        request = RunRequest(
            batch=order.batch,
            date=self._date,
            again=order.again,
            trigger=order.trigger,
            part=Part(kind, frozenset(filter(self._is_owed, jobs)), order.holds),
        )
        republish = partial(catalog_to_run, here, self._control, self._hear)
        return run_in(
            self._context, self._catalog, request, None if here.site.protected else republish
        )

    def _taskless_jobs(self) -> set[str]:
        """Published since the DAG was made, as by a precursor. The run is owed them too."""
        jobs = self._jobs()
        if not (new := jobs - set(self._order.jobs)):
            return new
        run = self._control.runs.find(self._order.batch, self._date)
        standings = self._control.runs.standings(run.run) if run else {}
        others = jobs - new - self._control.interventions.paused().keys()
        statuses = [
            "succeeded" if (was := standings.get(job)) and was.is_done else was and was.status
            for job in others
        ]
        if not policy.later_stages_start(self._batch, (one or "blocked" for one in statuses)):
            return set()
        self._context.tell.warn(
            f"The DAG has no task for {words.some(sorted(new))}, so this one runs what is missing. "
            "If the DAG is made from exported specs, export them again."
        )
        return new

    def _hear(self, event: ProjectEvent) -> None:
        if isinstance(event, events.RetryLeft):
            self._may_pass = True
        elif not isinstance(event, events.StageStarted) or event.jobs:
            self._progress(event)

    def _verdict(self, result: RunResult) -> Verdict:
        facts = {"run": result.run, "business_date": result.business_date}
        if self._order.kind == "job":
            counts = count_columns(result.jobs[0].counts) if result.jobs else {}
            return replace(self._of_job(result), facts=facts | counts)
        if self._order.kind == "changes" and result.status != "stopped":
            return Verdict("succeeded", facts=facts)  # a failure is for its job's task to show
        if result.succeeded:
            if self._order.kind == "finish":
                self._screen.line(f"Run {result.run} succeeded.")
            return Verdict("succeeded", facts=facts)
        ailing: list[JobResult | Trouble] = [
            job for job in result.jobs if job.status not in ("succeeded", "paused")
        ]
        if self._order.kind == "finish":  # the other tasks' errors, in one place
            latest = status(self._control, policy.jobs_of).runs
            ailing += [one for run in latest if run.run == result.run for one in run.troubles]
        by_job = {one.job: one for one in ailing}
        troubles(self._screen, ((job, one.status, with_link(one)) for job, one in by_job.items()))
        unfinished = [*by_job, *(job for job in result.left_to_do if job not in by_job)]
        why = result.error or f"Not done: {words.some(unfinished)}."
        outcome: Outcome = "retry" if self._was_cut_short() else "failed"
        return Verdict(outcome, f"Run {result.run} {result.status}. {why}")

    def _was_cut_short(self) -> bool:
        """By a signal or by Airflow, as when a worker is drained, and not by `loadbook stop`."""
        return bool(self._context.stop.reason) and not self._why_stopped()

    def _of_job(self, result: RunResult) -> Verdict:
        job = next(iter(result.jobs), None)
        if job and job.status == "paused":
            return Verdict("skipped", job.error or "")
        if result.succeeded:
            if job is None:
                self._screen.line(f"It has already succeeded in run {result.run}. {_TO_REDO}")
            return Verdict("succeeded")
        why = (job and with_link(job)) or "It was stopped before it began."
        if self._may_pass or self._was_cut_short():
            return Verdict("retry", why)
        # Under `continue` a failed task holds nothing back, so it may as well show as failed.
        minds = self._batch.on_failure != "continue"
        is_excused = job and minds and not policy.holds_back(job.status, self._batch)
        return Verdict("skipped" if is_excused else "failed", why)
