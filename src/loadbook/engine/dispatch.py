"""Run a set of jobs side by side. One loop decides everything; threads only do the jobs."""

import queue
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from loadbook.control import unchanged
from loadbook.control.calls import GIVEN_UP, Call
from loadbook.control.entries import Claim, Ending, Halt, NoAttempt, Operation, Wait
from loadbook.control.ledger import Ledger
from loadbook.control.runs import Run
from loadbook.engine import events, executors, policy
from loadbook.engine.connections import Connections
from loadbook.engine.context import CallContext
from loadbook.engine.events import JobResult
from loadbook.engine.glancing import Glancing
from loadbook.engine.heartbeat import heartbeat
from loadbook.engine.outages import Outages
from loadbook.engine.rounds import Entrant, Round
from loadbook.engine.slots import Slots
from loadbook.engine.supervisor import LiveAttempt, Patience, Services
from loadbook.engine.tasking.leftovers import Leftovers
from loadbook.engine.tasking.supervisor import TaskAttempt
from loadbook.errors import LeaseLost
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task

TICK_SECONDS = 0.05  # how soon a stop, a timeout or the end of a pause is noticed
ASK_AGAIN_SECONDS = 0.25  # while another process is in the way
REATTACHES = 3  # after passing errors, whatever the job's `retries`
_TABLE_NOT_FREED = "Another job of this run ended without giving its table back. Run again."

Gate = Callable[[Load | Task], policy.Awaits | policy.Blocked | None]


def patience(context: CallContext, call: Call) -> Patience:
    return Patience(call.lease_timeout.total_seconds(), lambda: bool(context.stop.reason))


@contextmanager
def dispatching(
    context: CallContext, call: Call, specs: Specs, workers: int
) -> Iterator["Dispatcher"]:
    """For a call that has begun: keeps it alive, and closes its connections at the end."""
    with Connections(specs, context.folder, context.secrets, context.control.budgets) as opened:
        dispatcher = Dispatcher(context, call, specs, opened, workers)
        with dispatcher.alive(), ExitStack() as stack:
            if any(load.follows_log for load in specs.loads.values()):
                from loadbook.engine.following.hub import Hub

                hub = stack.enter_context(Hub(context, call, opened, dispatcher.patiently))
                opened.following, dispatcher.on_jobs = hub.following, hub.expect
            yield dispatcher


class Dispatcher:
    def __init__(
        self, context: CallContext, call: Call, specs: Specs, connections: Connections, workers: int
    ) -> None:
        control, secrets = context.control, context.secrets
        self.statuses: dict[str, str | None] = {}  # of this call's jobs, once they have ended
        self.patiently = patience(context, call)
        self.tell = context.tell
        self.on_jobs: Callable[[Sequence[Load | Task], Run | Operation], None] = lambda *_: None
        self._call = call
        self._specs = specs
        self._executor = context.executor or executors.local(
            connections, context.operation, context.spark
        )
        self._workers = workers
        self._stop = context.stop
        self._retries_elsewhere = context.retries_elsewhere
        self._ledger = Ledger(control.database, call)
        self._record_unchanged = partial(unchanged.record, control.database, call)
        self._slots = Slots(specs, context.usage, control.database, call, self.patiently)
        self._inbox: queue.SimpleQueue[events.Event | tuple[str, Ending]] = queue.SimpleQueue()
        self._services = Services(
            self._ledger, secrets, self._slots, self._executor.work, self._inbox.put, self.patiently
        )
        self._leftovers = Leftovers(
            control.remote_runs, specs, connections, secrets, self.patiently
        )
        self._round = Round({})
        self._outages = Outages()
        self._lost = threading.Event()
        self._halted: str | None = None  # by another process
        self._stop_told = False
        self._crowded: set[tuple[str | None, ...]] = set()  # without a free slot, in this pass

    @property
    def stop_reason(self) -> str | None:
        return GIVEN_UP if self._lost.is_set() else self._stop.reason or self._halted

    @contextmanager
    def alive(self) -> Iterator[None]:
        with heartbeat(self._beat, self._listen, self._call.lease_timeout) as self._lost:
            yield

    def run(
        self, jobs: Sequence[Load | Task], within: Run | Operation, gate: Gate = lambda _: None
    ) -> list[JobResult]:
        """A job that a stop kept from starting has no result."""
        pending = {job.name: Entrant(job, self._specs.is_remote(job)) for job in jobs}
        has_remote = any(job.is_remote for job in pending.values())
        now = self._round = Round(pending, has_remote=has_remote)
        run = within if isinstance(within, Run) else None
        self.on_jobs(jobs, within)
        try:
            for name, pause in sorted(run.paused.items()) if run else ():
                if name in pending:
                    self._skip(pending[name], "paused", str(pause))
            if run:
                self._pass_over_unchanged(run, gate)
            self._executor.expect(now.free_loads())
            while (now.pending or now.live) and not self._stop.insistent:
                if reason := self.stop_reason:
                    self._wind_down(reason)
                else:
                    self._start_what_may(within, gate)
                now.enforce_timeouts()
                self._receive(wait=bool(now.pending or now.live))
        except Exception as error:
            self._wind_down(f"Stopped because the run could not go on: {error}")
            while now.live and not self._stop.insistent:
                self._receive(wait=True)
            raise
        finally:
            for job, attempt in now.live.values():
                self._slots.give_back(job.spec)
                attempt.end_early("cancelled", self.stop_reason or "The run ended.")
        blocked = {one.job: one.error or "" for one in now.results if one.status == "blocked"}
        if run and blocked:
            self.patiently(lambda: self._ledger.block(run.number, blocked))
        return now.results

    def _pass_over_unchanged(self, run: Run, gate: Gate) -> None:
        loads = [
            load
            for load in self._round.free_loads()
            if load.name not in run.standings
            and run.paused.keys().isdisjoint(load.depends_on)
            and gate(load) is None
        ]
        self._executor.expect(loads)
        glancing = Glancing(self._executor, self._slots, self._call.scope, self._workers)
        for seen in glancing.find_unchanged(loads, lambda: self.stop_reason):
            try:
                recorded = self.patiently(partial(self._record_unchanged, run.number, seen))
            except LeaseLost:
                self._lost.set()
                return
            for one in (one for one in seen if one.load.name in recorded):
                name, counts = one.load.name, one.outcome.counts
                result = JobResult(name, one.load.stage, "succeeded", 1, counts, one.seconds)
                self.tell(events.JobStarted(name, 1))
                self._end(self._round.pending[name], result)

    def _start_what_may(self, within: Run | Operation, gate: Gate) -> None:
        now, starting = self._round, []
        self._crowded.clear()
        try:
            for job in list(now.pending.values()):
                if job.connections in self._crowded:
                    continue
                is_full = now.workers_busy >= self._workers
                if (is_full and not now.has_remote) or self.stop_reason:
                    break
                if (is_full and not job.is_remote) or job.not_before > time.monotonic():
                    continue
                if self._is_ready(job, gate):
                    starting += self._claim(job, within)
        finally:
            # Only now, or the first would borrow the slots that the others are about to take.
            for start in starting:
                start()

    def _is_ready(self, job: Entrant, gate: Gate) -> bool:
        verdict = None if job.last_try else gate(job.spec)
        if isinstance(verdict, policy.Blocked):
            self._skip(job, "blocked", verdict.reason)
        elif verdict and not self._round.holds(verdict.job):
            self._wait(job, f"It depends on {verdict.job}, which another process is running.")
        return verdict is None and not self._outages.holds(job.spec, time.monotonic())

    def _claim(self, job: Entrant, within: Run | Operation) -> list[Callable[[], None]]:
        spec = job.spec
        if not self._slots.take(spec):
            self._crowded.add(job.connections)
            return []
        attempt_id, answer = uuid.uuid4().hex, None
        try:
            address, trouble = self._address(spec)
            claim, limits = self._ledger.claim, self._slots.limits(spec)
            answer = self.patiently(lambda: claim(spec, address, attempt_id, within, limits))
            if isinstance(answer, Claim):
                return [self._prepare(job, answer, within, trouble)]
        except LeaseLost:
            self._lost.set()
        finally:
            if spec.name not in self._round.live:
                self._slots.give_back(spec)
        match answer:
            case Wait(for_own_call=True) if self._round.is_at_rest:
                self._skip(job, "failed", _TABLE_NOT_FREED)
            case Wait(reason, connection):
                if connection:
                    self._slots.found_full(connection, ASK_AGAIN_SECONDS)
                self._wait(job, reason)
            case Halt(reason):
                self._halted = reason
            case NoAttempt(status, error):
                self._skip(job, status, error)
        return []

    def _address(self, job: Load | Task) -> tuple[str | None, BaseException | None]:
        if isinstance(job, Task):
            scope = self._call.scope
            return f"task:{scope.project}/{scope.environment}/{job.name}", None
        try:
            return self._executor.address(job), None
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # it fails this job's attempt, and no other
            return None, error

    def _attempt(self, job: Entrant, claim: Claim) -> LiveAttempt:
        spec, may_retry = job.spec, job.failures < job.spec.retries
        if isinstance(spec, Load) or not claim.is_in_run:
            return LiveAttempt(spec, claim, self._services, may_retry=may_retry)
        tries = {"may_retry": may_retry, "may_reattach": job.reattaches < REATTACHES}
        return TaskAttempt(spec, claim, self._services, self._leftovers, **tries)

    def _prepare(
        self, job: Entrant, claim: Claim, within: Run | Operation, trouble: BaseException | None
    ) -> Callable[[], None]:
        name, attempt = job.spec.name, self._attempt(job, claim)
        trouble = trouble or self._outages.start(job.spec, time.monotonic())
        self.tell(events.JobStarted(name, claim.number, is_hopeless=trouble is not None))
        for needed in job.spec.depends_on if isinstance(within, Run) else ():
            if self.statuses.get(needed) == "paused":
                attempt.note(
                    "warning", f"It depends on {needed}, which is paused: its data is old."
                )
        if job.waiting_since is not None:
            seconds = time.monotonic() - job.waiting_since
            attempt.note("info", f"Waited {seconds:.0f}s to start. {job.waiting_for}")
            job.waiting_for = job.waiting_since = None
        self._round.begin(job, attempt)  # last: the run waits for what is live, so it must start
        return lambda: attempt.start(trouble, lambda ending: self._inbox.put((name, ending)))

    def _wait(self, job: Entrant, reason: str) -> None:
        job.not_before = time.monotonic() + ASK_AGAIN_SECONDS
        job.waiting_since = job.waiting_since or time.monotonic()
        if reason != job.waiting_for:
            job.waiting_for = reason
            self.tell(events.JobWaiting(job.spec.name, reason))

    def _receive(self, *, wait: bool) -> None:
        with suppress(queue.Empty):
            message = self._inbox.get(timeout=TICK_SECONDS) if wait else self._inbox.get_nowait()
            for _ in range(self._inbox.qsize()):  # no more, or a chatty load could starve the loop
                self._handle(message)
                message = self._inbox.get_nowait()
            self._handle(message)
        for stuck in self._round.stuck():
            self._handle(stuck)

    def _handle(self, message: events.Event | tuple[str, Ending]) -> None:
        if not isinstance(message, tuple):
            if isinstance(message, events.JobProgress) and message.job in self._round.live:
                self._outages.answered(self._round.live[message.job][0].spec)
            self.tell(message)
            return
        name, ending = message
        if name not in self._round.live:  # it was stuck, and has been given up
            return
        job, attempt, result = self._round.finish(name, ending)
        self._slots.give_back(job.spec)
        if ending.status == "succeeded":
            self._outages.answered(job.spec)
        elif attempt.fault:
            said, tries = ending.error or "", job.failures + 1
            self._outages.met(job.spec, attempt.fault, said, tries, time.monotonic())
        if not ending.will_retry:
            self._end(job, result)
            return
        if self._retries_elsewhere and not attempt.is_reattaching:
            self.tell(events.RetryLeft(name))
            self._end(job, result)
            return
        job.reattaches += attempt.is_reattaching
        job.failures += not attempt.is_reattaching
        pause = policy.pause_before_retry(job.failures + job.reattaches, random.random())
        job.not_before = time.monotonic() + pause
        self._round.pending[name] = job
        self.tell(events.JobRetrying(name, attempt.claim.number, ending.error or "", pause))

    def _skip(self, job: Entrant, status: events.JobStatus, why: str | None) -> None:
        spec = job.spec
        result = JobResult(spec.name, spec.stage, status, error=why)
        self._end(job, replace(result, kind="task") if isinstance(spec, Task) else result)

    def _end(self, job: Entrant, result: JobResult) -> None:
        self._round.pending.pop(job.spec.name, None)
        self._outages.leave(job.spec)
        self._round.results.append(result)
        self.statuses[result.job] = result.status
        self.tell(events.JobEnded(result))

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

    def _listen(self) -> None:
        self._halted = self._ledger.asked_to_stop()

    def _beat(self) -> bool:
        live = self._round.live.copy()
        return self._ledger.beat({one.claim.serial: one.counts for _, one in live.values()})
