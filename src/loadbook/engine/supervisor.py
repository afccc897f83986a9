"""See one attempt through: serve its job as Supervisor, and record how it ends."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from loadbook.control.calls import GIVEN_UP
from loadbook.control.database import ControlUnavailable
from loadbook.control.entries import Claim, Ending, Note, Status
from loadbook.control.ledger import Ledger
from loadbook.engine.events import Event, JobNoted, JobProgress
from loadbook.engine.slots import Slots
from loadbook.errors import LeaseLost, LoadbookError, PassingError
from loadbook.model.access import Secrets
from loadbook.model.attempt import Attempt, NoteKind, Outcome
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts, Traffic
from loadbook.model.receipt import Receipt
from loadbook.model.threads import started
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task
from loadbook.spec.values import format_duration

LONGEST_MESSAGE = 20_000
TIME_TO_END = timedelta(minutes=10)  # once told to: a big commit may have to finish first
_NO_THREAD = (
    "The system has no thread to spare. Lower --workers, or raise this user's or container's "
    "limit on processes."
)

# A Load comes with a Supervisor, and a Task with a TaskSupervisor.
Work = Callable[[Any, Attempt, Any, Cancel], Outcome]
T = TypeVar("T")


@dataclass(frozen=True)
class Services:
    """What the attempts of one call share."""

    ledger: Ledger
    secrets: Secrets
    slots: Slots
    work: Work
    emit: Callable[[Event], None]  # any thread may call it
    patiently: "Patience"


@dataclass(frozen=True)
class Patience:
    """Repeats a step while the control database is away, as in a failover."""

    seconds: float
    gives_up: Callable[[], bool]

    def __call__(self, step: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + self.seconds, 0.05
        while True:
            try:
                return step()
            except ControlUnavailable:
                if time.monotonic() > deadline or self.gives_up():
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 1.0)


def fit(secrets: Secrets, message: str, longest: int = LONGEST_MESSAGE) -> str:
    """Redacted before it is cut, so that no half of a secret is left."""
    text, half = secrets.redact(message), longest // 2
    return text if len(text) <= longest else f"{text[:half]} [...] {text[-half:]}"


class LiveAttempt:
    def __init__(
        self, job: Load | Task, claim: Claim, services: Services, *, may_retry: bool
    ) -> None:
        self.job = job
        self.link: str | None = None  # to its remote run
        self.is_reattaching = False  # its retry only follows the same remote run again
        self.fault: LoadbookError | None = None  # that ended it
        self.claim = claim
        self.counts = Counts()
        self.warnings: list[str] = []
        self.started = time.monotonic()
        self._services = services
        self._may_retry = may_retry
        self._cancel = Cancel()
        self._lock = threading.Lock()
        self._told_to_end: tuple[Status, str] | None = None
        self._told_at = 0.0
        self._proof: Receipt | None = None  # that the job's work in this run is done
        self._traffic = Traffic() if isinstance(job, Load) and job.endpoint else None
        self._noted = 0
        self._unsaved: list[Note] = []

    def start(self, trouble: BaseException | None, deliver: Callable[[Ending], None]) -> None:
        """The run waits for an ending, so one is delivered whatever happens."""

        def see_through(trouble: BaseException | None) -> None:
            try:
                ending = self._run(trouble)
            except BaseException as error:  # its text has not been checked for secrets
                what = f"Unexpected {type(error).__name__} as the attempt ended. Run again."
                ending = Ending("unknown", Outcome(self.counts), self._seconds(), what)
            deliver(ending)

        if not started(partial(see_through, trouble), f"loadbook {self.job.name}"):
            see_through(PassingError(_NO_THREAD))

    def _run(self, trouble: BaseException | None) -> Ending:
        """Whatever goes wrong, or already has, is this one job's failure."""
        try:
            if trouble:
                raise trouble
            outcome = self._work()
            fenced = outcome.committed or self.claim.is_in_run  # an operation may find no table
            ending = Ending("succeeded", outcome, self._seconds(), fenced=fenced)
        except BaseException as error:  # a Rust panic is not an Exception, and nor is sys.exit
            ending = self._failure(error)
        ending = replace(self._completed(ending), traffic=self._traffic)
        try:
            end = self._services.ledger.end
            if self._services.patiently(lambda: end(self.claim, ending, self._unsaved)):
                return ending
            problem = GIVEN_UP
        except Exception as error:
            problem = self._fit(f"The attempt {ending.status}, but that went unrecorded. {error}")
        return Ending("failed", Outcome(self.counts), ending.seconds, problem)

    def end_early(self, status: Status, reason: str) -> None:
        """The first reason stands. Ending a query may itself wait for a server, so not here."""
        if self._told_to_end is None:
            self._told_to_end, self._told_at = (status, reason), time.monotonic()
            if not started(partial(self._cancel.fire, reason)):
                self._cancel.fire(reason)

    def ending_if_stuck(self) -> Ending | None:
        """Not for the ledger: it keeps its lease, so whoever takes that over fences it."""
        if not self._told_to_end or time.monotonic() - self._told_at < TIME_TO_END.total_seconds():
            return None
        error = (
            f"{self._told_to_end[1]} It had not ended {format_duration(TIME_TO_END)} later, so the "
            "run went on without it. Run again."
        )
        return Ending("unknown", Outcome(self.counts), self._seconds(), self._fit(error))

    def heal(self, receipt: Receipt) -> bool:
        ledger = self._services.ledger
        learnt = self._services.patiently(lambda: ledger.heal(self.claim, receipt))
        if learnt and receipt.attempt != self.claim.attempt.id:
            self.note(
                "info",
                f"An earlier attempt, in run {receipt.run}, had committed without being able to "
                "record it. The ledger now shows that it succeeded.",
            )
        if learnt == "done":
            self._proof = receipt
        return learnt == "done"

    def check_lease(self) -> None:
        self._services.patiently(lambda: self._services.ledger.check_lease(self.claim))

    def note(self, kind: NoteKind, message: str) -> None:
        text = self._keep(kind, message)
        self._services.emit(JobNoted(self.job.name, kind, text))
        if kind == "info":  # saved with the ending, which spares a commit
            return
        with self._lock, suppress(ControlUnavailable):
            self.warnings.append(text)
            self._services.ledger.add_notes(self.claim, self._unsaved)
            self._unsaved = []

    def progress(self, counts: Counts) -> None:
        with self._lock:
            self.counts += counts
            self._services.emit(JobProgress(self.job.name, self.counts))

    def traffic(self, more: Traffic) -> None:
        with self._lock:
            self._traffic = (self._traffic or Traffic()) + more

    def spare_readers(self, wanted: int) -> AbstractContextManager[int]:
        if isinstance(self.job, Task):
            return nullcontext(0)
        return self._services.slots.lend(self.job.source, wanted)

    def _work(self) -> Outcome:
        return self._services.work(self.job, self.claim.attempt, self, self._cancel)

    def _failure(self, error: BaseException) -> Ending:
        failed = Ending("failed", Outcome(self.counts), self._seconds())
        if self._told_to_end and not isinstance(error, LeaseLost):
            status, reason = self._told_to_end
            return replace(failed, status=status, error=self._fit(reason))
        if isinstance(error, LoadbookError):
            self.fault = error
            retry = self._may_retry and isinstance(error, PassingError)
            return replace(failed, error=self._fit(str(error)), will_retry=retry)
        self._keep("traceback", "".join(traceback.format_exception(error)))
        what = traceback.format_exception_only(error)[0].strip()
        hint = "The traceback is kept with the attempt: see `loadbook log`."
        return replace(failed, error=f"{self._fit(f'Unexpected {what}')}. {hint}")

    def _completed(self, ending: Ending) -> Ending:
        """Once a receipt has shown the work done, no later mishap makes it undone."""
        if not (proof := self._proof):
            return ending
        if ending.error:
            self._keep("warning", f"After the load was found committed: {ending.error}")
        outcome = ending.outcome if ending.status == "succeeded" else Outcome(Counts())
        if proof.attempt == self.claim.attempt.id:
            outcome = Outcome(proof.counts, proof.watermark_from, proof.watermark, committed=True)
        outcome = replace(outcome, watermark_to=outcome.watermark_to or proof.watermark)
        return Ending("succeeded", outcome, ending.seconds, fenced=ending.fenced)

    def _keep(self, kind: str, message: str) -> str:
        text = self._fit(message)
        with self._lock:
            self._noted += 1
            self._unsaved.append(Note(self._noted, kind, text))
        return text

    def _fit(self, message: str) -> str:
        return fit(self._services.secrets, message)

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 3)
