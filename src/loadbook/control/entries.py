"""What the engine and the ledger tell each other about an attempt."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from loadbook.model.attempt import Attempt, Outcome
from loadbook.model.counts import Traffic
from loadbook.model.task import ActivityError

Status = Literal["succeeded", "failed", "cancelled", "unknown"]
# What is done to a job outside any run.
Operation = Literal["reset", "adopt", "repair", "backfill", "rollback", "verify", "maintain"]


@dataclass(frozen=True)
class Claim:
    """The right to make one attempt, which is already in the ledger as running."""

    attempt: Attempt
    job: str
    number: int
    serial: int
    address: str | None  # None if the target cannot even be named: the attempt is about to fail
    kind: str  # load, task or an Operation

    @property
    def is_in_run(self) -> bool:
        return self.kind in ("load", "task")


@dataclass(frozen=True)
class Wait:
    reason: str
    for_connection: str | None = None  # that has no free slot
    for_own_call: bool = False


@dataclass(frozen=True)
class Halt:
    """Another process has asked this call to stop."""

    reason: str


@dataclass(frozen=True)
class NoAttempt:
    """Since this call began, the job was paused, or done by another call in the same run."""

    status: Literal["succeeded", "failed", "paused"]
    error: str | None


@dataclass(frozen=True)
class Note:
    position: int
    kind: str
    message: str
    noted_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class Ending:
    status: Status
    outcome: Outcome
    seconds: float
    error: str | None = None
    fenced: bool = False  # no earlier holder of the lease can commit any more
    will_retry: bool = False  # the lease is kept meanwhile
    traffic: Traffic | None = None  # if it read an API
    remote_ended: bool = False  # a task's remote run is over
    activity_errors: tuple[ActivityError, ...] = ()
