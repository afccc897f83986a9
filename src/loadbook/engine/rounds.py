"""The jobs of one stage, on their way from pending through live to ended."""

import time
from dataclasses import dataclass, field
from functools import cached_property

from loadbook.control.entries import Ending
from loadbook.engine.events import JobResult
from loadbook.engine.supervisor import LiveAttempt
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task
from loadbook.spec.values import format_duration


@dataclass
class Entrant:
    """A job, and what is remembered of it between its attempts."""

    spec: Load | Task
    is_remote: bool  # it takes no worker
    not_before: float = 0.0
    failures: int = 0
    reattaches: int = 0
    last_try: JobResult | None = None
    waiting_for: str | None = None
    waiting_since: float | None = None

    @cached_property
    def connections(self) -> tuple[str | None, ...]:
        spec = self.spec
        return (spec.source, spec.target) if isinstance(spec, Load) else (spec.connection,)


@dataclass
class Round:
    pending: dict[str, Entrant]
    live: dict[str, tuple[Entrant, LiveAttempt]] = field(default_factory=dict)
    results: list[JobResult] = field(default_factory=list)
    workers_busy: int = 0
    has_remote: bool = False

    def holds(self, name: str) -> bool:
        return name in self.pending or name in self.live

    @property
    def is_at_rest(self) -> bool:
        """No attempt is live or owed a retry, so no lease of this call's will be given back."""
        return not self.live and not any(job.last_try for job in self.pending.values())

    def free_loads(self) -> list[Load]:
        """Those that wait for no job of this stage."""
        loads = (job.spec for job in self.pending.values() if isinstance(job.spec, Load))
        return [load for load in loads if self.pending.keys().isdisjoint(load.depends_on)]

    def begin(self, job: Entrant, attempt: LiveAttempt) -> None:
        self.live[job.spec.name] = (self.pending.pop(job.spec.name), attempt)
        self.workers_busy += not job.is_remote

    def finish(self, name: str, ending: Ending) -> tuple[Entrant, LiveAttempt, JobResult]:
        """Its attempt has ended. It is then neither live nor pending."""
        job, attempt = self.live.pop(name)
        self.workers_busy -= not job.is_remote
        job.last_try = JobResult(
            job=name,
            stage=job.spec.stage,
            status=ending.status,
            attempt=attempt.claim.number,
            counts=ending.outcome.counts,
            seconds=ending.seconds,
            error=ending.error,
            warnings=tuple(attempt.warnings),
            remote_link=attempt.link,
            kind="task" if isinstance(job.spec, Task) else "load",
        )
        return job, attempt, job.last_try

    def stuck(self) -> list[tuple[str, Ending]]:
        endings = ((name, attempt.ending_if_stuck()) for name, (_, attempt) in self.live.items())
        return [(name, ending) for name, ending in endings if ending]

    def enforce_timeouts(self) -> None:
        for job, attempt in self.live.values():
            limit = job.spec.timeout
            if limit and time.monotonic() - attempt.started > limit.total_seconds():
                attempt.end_early(
                    "failed",
                    f"Timed out after {format_duration(limit)}. Raise the job's `timeout`, or "
                    "find out why it was slow.",
                )
