"""What the engine and the ledger tell each other about an attempt."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from loadbook.model.attempt import Attempt, Outcome
from loadbook.model.counts import Traffic

Status = Literal["succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Claim:
    """The right to make one attempt, which is already in the ledger as running."""

    attempt: Attempt
    job: str
    number: int
    serial: int
    address: str | None  # None if the target cannot even be named: the attempt is about to fail
    is_reset: bool


@dataclass(frozen=True)
class Wait:
    reason: str


@dataclass(frozen=True)
class Elsewhere:
    """Another call in the same run has done the job since this call began."""

    status: Literal["succeeded", "failed"]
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
