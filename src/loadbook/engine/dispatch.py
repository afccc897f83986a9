"""Run a set of jobs side by side. One loop decides everything; threads only do the loads."""

import logging
import queue
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from loadbook.control.calls import GIVEN_UP, Call
from loadbook.control.entries import Claim, Elsewhere, Ending, Wait
from loadbook.control.ledger import Ledger
from loadbook.control.runs import Run
from loadbook.control.store import Control
from loadbook.engine import events, policy
from loadbook.engine.attempt import LiveAttempt, Patience, Services, Work
from loadbook.engine.events import JobResult
from loadbook.engine.heartbeat import heartbeat
from loadbook.engine.slots import Slots
from loadbook.engine.stopping import StopRequests
from loadbook.errors import LeaseLost
from loadbook.model.access import Secrets
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.values import format_duration

TICK_SECONDS = 0.05  # how soon a stop, a timeout or the end of a pause is noticed
ASK_AGAIN_SECONDS = 0.25  # while another process is in the way

log = logging.getLogger(__name__)

Gate = Callable[[Load], policy.Awaits | policy.Blocked | None]


@dataclass(frozen=True)
class Executor:
    """What does the loads."""

    address: Callable[[Load], str]  # of its target table
    work: Work


@dataclass
class _Job:
    load: Load
    not_before: float = 0.0
    failures: int = 0
    last_try: JobResult | None = None
    waiting_for: str | None = None
    waiting_since: float | None = None


@dataclass
class _Round:
    """The jobs of one stage, on their way."""

    pending: dict[str, _Job]
    live: dict[str, tuple[_Job, LiveAttempt]] = field(default_factory=dict)
    results: list[JobResult] = field(default_factory=list)

    def holds(self, name: str) -> bool:
        return name in self.pending or name in self.live


class Dispatcher:
    def __init__(
        self,
        control: Control,
        call: Call,
        specs: Specs,
        secrets: Secrets,
        executor: Executor,
        *,
        workers: int,
        stop: StopRequests,
        listener: events.Listener | None,
    ) -> None:
        self.statuses: dict[str, str | None] = {}  # of this call's jobs, once they have ended
        self.patiently = Patience(call.lease_timeout.total_seconds(), lambda: bool(stop.reason))
        self._call = call
        self._executor = executor
        self._workers = workers
        self._stop = stop
        self._listener = listener
        self._ledger = Ledger(control.database, call)
        self._slots = Slots(specs)
        self._inbox: queue.SimpleQueue[events.Event | tuple[str, Ending]] = queue.SimpleQueue()
        self._services = Services(
            self._ledger, secrets, self._slots, executor.work, self._inbox.put, self.patiently
        )
        self._round = _Round({})
        self._lost = threading.Event()
        self._stop_told = False

    @property
    def stop_reason(self) -> str | None:
        return GIVEN_UP if self._lost.is_set() else self._stop.reason

    @contextmanager
    def alive(self) -> Iterator[None]:
        with heartbeat(self._beat, self._call.lease_timeout) as self._lost:
            yield

    def tell(self, event: events.Event) -> None:
        try:
            if self._listener:
                self._listener(event)
        except Exception as error:  # a closed pipe must not end the loads
            self._listener = None
            log.warning("Progress is no longer shown: %r", error)

    def run(self, loads: Sequence[Load], run: Run | None, gate: Gate) -> list[JobResult]:
        """A job that a stop kept from starting has no result. No `run` means a reset."""
        now = self._round = _Round({load.name: _Job(load) for load in loads})
        try:
            while (now.pending or now.live) and not self._stop.insistent:
                if reason := self.stop_reason:
                    self._wind_down(reason)
                else:
                    self._start_what_may(run, gate)
                self._enforce_timeouts()
                self._receive(wait=bool(now.pending or now.live))
        except Exception as error:
            self._wind_down(f"Stopped because the run could not go on: {error}")
            while now.live and not self._stop.insistent:
                self._receive(wait=True)
            raise
        finally:
            for _, attempt in now.live.values():
                attempt.end_early("cancelled", self.stop_reason or "The run ended.")
        blocked = {one.job: one.error or "" for one in now.results if one.status == "blocked"}
        if run and blocked:
            self.patiently(lambda: self._ledger.block(run.number, blocked))
        return now.results

    def _start_what_may(self, run: Run | None, gate: Gate) -> None:
        now, starting = self._round, []
        try:
            for job in list(now.pending.values()):
                if len(now.live) >= self._workers or self.stop_reason:
                    break
                if job.not_before <= time.monotonic() and self._is_ready(job, gate):
                    starting += self._claim(job, run)
        finally:
            # Only now, or the first would borrow the slots that the others are about to take.
            for thread in starting:
                thread.start()

    def _is_ready(self, job: _Job, gate: Gate) -> bool:
        verdict = None if job.failures else gate(job.load)
        if isinstance(verdict, policy.Blocked):
            self._end(
                job, JobResult(job.load.name, job.load.stage, "blocked", error=verdict.reason)
            )
        elif verdict and not self._round.holds(verdict.job):
            self._wait(job, f"It depends on {verdict.job}, which another process is running.")
        return verdict is None

    def _claim(self, job: _Job, run: Run | None) -> list[threading.Thread]:
        load = job.load
        if not self._slots.take(load):
            return []
        address, trouble = self._address(load)
        attempt_id = uuid.uuid4().hex
        try:
            answer = self.patiently(lambda: self._ledger.claim(load, address, attempt_id, run))
        except LeaseLost:
            self._lost.set()
            return []
        if isinstance(answer, Claim):
            return [self._prepare(job, answer, trouble)]
        self._slots.give_back(load)
        if isinstance(answer, Wait):
            self._wait(job, answer.reason)
        elif isinstance(answer, Elsewhere):
            self._end(job, JobResult(load.name, load.stage, answer.status, error=answer.error))
        return []

    def _address(self, load: Load) -> tuple[str | None, BaseException | None]:
        try:
            return self._executor.address(load), None
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # it fails this job's attempt, and no other
            return None, error

    def _prepare(self, job: _Job, claim: Claim, trouble: BaseException | None) -> threading.Thread:
        name = job.load.name
        may_retry = job.failures < job.load.retries
        attempt = LiveAttempt(job.load, claim, self._services, may_retry=may_retry)
        self._round.live[name] = (self._round.pending.pop(name), attempt)
        self.tell(events.JobStarted(name, claim.number))
        if job.waiting_since is not None:
            seconds = time.monotonic() - job.waiting_since
            attempt.note("info", f"Waited {seconds:.0f}s to start. {job.waiting_for}")
            job.waiting_for = job.waiting_since = None
        # A daemon, so that a load which cannot be ended does not keep the process from exiting.
        return threading.Thread(
            target=lambda: self._inbox.put((name, attempt.run(trouble))),
            name=f"loadbook {name}",
            daemon=True,
        )

    def _wait(self, job: _Job, reason: str) -> None:
        job.not_before = time.monotonic() + ASK_AGAIN_SECONDS
        job.waiting_since = job.waiting_since or time.monotonic()
        if reason != job.waiting_for:
            job.waiting_for = reason
            self.tell(events.JobWaiting(job.load.name, reason))

    def _receive(self, *, wait: bool) -> None:
        with suppress(queue.Empty):
            message = self._inbox.get(timeout=TICK_SECONDS) if wait else self._inbox.get_nowait()
            for _ in range(self._inbox.qsize()):  # no more, or a chatty load could starve the loop
                self._handle(message)
                message = self._inbox.get_nowait()
            self._handle(message)

    def _handle(self, message: events.Event | tuple[str, Ending]) -> None:
        if not isinstance(message, tuple):
            self.tell(message)
            return
        name, ending = message
        job, attempt = self._round.live.pop(name)
        self._slots.give_back(job.load)
        job.last_try = JobResult(
            job=name,
            stage=job.load.stage,
            status=ending.status,
            attempt=attempt.claim.number,
            counts=ending.outcome.counts,
            seconds=ending.seconds,
            error=ending.error,
            warnings=tuple(attempt.warnings),
        )
        if not ending.will_retry:
            self._end(job, job.last_try)
            return
        job.failures += 1
        pause = policy.pause_before_retry(job.failures, random.random())
        job.not_before = time.monotonic() + pause
        self._round.pending[name] = job
        self.tell(events.JobRetrying(name, attempt.claim.number, ending.error or "", pause))

    def _end(self, job: _Job, result: JobResult) -> None:
        self._round.pending.pop(job.load.name, None)
        self._round.results.append(result)
        self.statuses[result.job] = result.status
        self.tell(events.JobEnded(result))

    def _enforce_timeouts(self) -> None:
        for job, attempt in self._round.live.values():
            limit = job.load.timeout
            if limit and time.monotonic() - attempt.started > limit.total_seconds():
                attempt.end_early(
                    "failed",
                    f"Timed out after {format_duration(limit)}. Raise the job's `timeout`, or "
                    "find out why it was slow.",
                )

    def _wind_down(self, reason: str) -> None:
        if not self._stop_told:
            self._stop_told = True
            self.tell(events.RunStopping(reason))
        for job in list(self._round.pending.values()):
            if job.last_try:  # it was pausing before a retry
                self._end(job, job.last_try)
        self._round.pending.clear()
        for _, attempt in self._round.live.values():
            attempt.end_early("cancelled", reason)

    def _beat(self) -> bool:
        live = self._round.live.copy()
        return self._ledger.beat({one.claim.serial: one.counts for _, one in live.values()})
