"""See one attempt of a task through, so that its job never has two remote runs at once."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from loadbook.control.calls import TASK_NOT_KNOWN
from loadbook.control.database import ControlUnavailable
from loadbook.control.entries import Claim, Ending
from loadbook.control.remote import Leftover
from loadbook.engine.events import JobWaiting
from loadbook.engine.supervisor import LiveAttempt, Services, fit
from loadbook.engine.tasking.leftovers import How, Leftovers, fitted, task_of
from loadbook.errors import Interrupted, LeaseLost, PassingError
from loadbook.model.attempt import Outcome
from loadbook.model.task import ActivityError, RemoteRun, TaskEnded
from loadbook.spec.tasks import Task

LONGEST_OUTPUT = 200_000
_IN_THE_WAY = (
    "Nothing was started, since an earlier remote run of this job may be alive. If you know that "
    "it is over, `loadbook reset JOB` forgets it."
)


class TaskAttempt(LiveAttempt):
    job: Task

    def __init__(
        self,
        task: Task,
        claim: Claim,
        services: Services,
        leftovers: Leftovers,
        *,
        may_retry: bool,
        may_reattach: bool,
    ) -> None:
        super().__init__(task, claim, services, may_retry=may_retry)
        self._leftovers = leftovers
        self._may_reattach = may_reattach
        self._inherited: RemoteRun | None = None
        self._kept: RemoteRun | None = None
        self._is_unsettled = False  # the job has a remote run that may be alive
        self._errors: list[ActivityError] = []

    def parameters_used(self, shown: Mapping[str, object]) -> None:
        text = json.dumps(self._redacted(dict(shown)), default=str)
        ledger = self._services.ledger
        self._services.patiently(lambda: ledger.describe_task(self.claim, parameters=text))

    def output(self, text: str) -> None:
        kept = fit(self._services.secrets, text, LONGEST_OUTPUT)
        with suppress(ControlUnavailable):
            self._services.ledger.describe_task(self.claim, output=kept)

    def open_remote_run(self) -> RemoteRun | None:
        return self._inherited

    def keep_remote_run(self, run: RemoteRun) -> None:
        self._services.patiently(lambda: self._services.ledger.keep_remote_run(self.claim, run))
        self._kept, self.link, self._is_unsettled = run, run.link, True

    def remote_run_ended(self, run: RemoteRun, errors: Sequence[ActivityError] = ()) -> None:
        if run != self._kept:
            self.keep_remote_run(run)
        self._is_unsettled = False
        self._errors += errors

    def known_remote_ids(self, place: str, since: datetime) -> frozenset[str]:
        return self._services.patiently(lambda: self._leftovers.records.known_ids(place, since))

    def _work(self) -> Outcome:
        records = self._leftovers.records
        for left in self._services.patiently(lambda: records.leftovers(self.job.name)):
            self._deal_with(left)
        return super()._work()

    def _deal_with(self, left: Leftover) -> None:
        """Take it on if it is this run's work. Anything else must be over before we start."""
        was = task_of(left)
        same = (was.connection, was.kind, was.runs) == (
            self.job.connection,
            self.job.kind,
            self.job.runs,
        )
        name = f"remote run {left.remote.id}" if left.remote.id else "a remote run"
        self._is_unsettled, self.link = True, left.remote.link
        how: How = "look"
        if left.abandoned:
            how = "cancel"
            self._await(f"Cancelling {name}, which was abandoned with run {left.run}.")
        elif left.run != self.claim.attempt.run or not same:
            how = "wait"
            self._await(f"Run {left.run} left {name} behind, and that must end first.")
        is_ours = left.call == self._services.ledger.call_id and how == "look"
        end = None if is_ours else self._leftovers.ask(left, how, self, self._cancel)
        if end is None or (how == "look" and end.status == "succeeded"):
            self._inherited = end.run if end else left.remote
            self.keep_remote_run(self._inherited)
            return
        status = self._leftovers.record(left, end)
        self.note("info", f"Run {left.run} had left {name} behind. Its end is on record: {status}.")
        self._is_unsettled, self.link = False, None
        self.started = time.monotonic()  # the `timeout` is for its own work

    def _await(self, reason: str) -> None:
        self._services.emit(JobWaiting(self.job.name, reason))

    def _failure(self, error: BaseException) -> Ending:
        ending = super()._failure(error)
        if isinstance(error, LeaseLost):
            return ending
        if self._told_to_end:
            if self._is_unsettled and self._kept:
                said = "" if isinstance(error, Interrupted) else f" {self._fit(str(error))}"
                doubt = f"{ending.error}{said} Its remote run may still be alive. {TASK_NOT_KNOWN}"
                return replace(ending, status="unknown", error=doubt)
            return ending
        if isinstance(error, TaskEnded):
            return replace(ending, status=error.status)
        if not self._is_unsettled:
            return replace(ending, will_retry=self._may_retry)
        self.is_reattaching = self._may_reattach and isinstance(error, PassingError)
        if self._kept:
            ending = replace(ending, status="unknown", error=f"{ending.error} {TASK_NOT_KNOWN}")
        else:
            ending = replace(ending, error=f"{ending.error} {_IN_THE_WAY}")
        return replace(ending, will_retry=self.is_reattaching)

    def _completed(self, ending: Ending) -> Ending:
        over = self._kept is not None and (ending.status == "succeeded" or not self._is_unsettled)
        errors = fitted(self._services.secrets, self._errors)
        return replace(ending, remote_ended=over, activity_errors=errors)

    def _redacted(self, value: object) -> object:
        """Value by value, so that it stays JSON whatever a secret looks like."""
        if isinstance(value, dict):
            return {name: self._redacted(one) for name, one in value.items()}
        if isinstance(value, list | tuple):
            return [self._redacted(one) for one in value]
        return self._fit(value) if isinstance(value, str) else value
