"""What passes between the run that orders a load and the code that does it."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

from loadbook.model.counts import Counts, Traffic
from loadbook.model.receipt import Receipt, Watermark

NoteKind = Literal["info", "warning", "drift"]


@dataclass(frozen=True)
class Attempt:
    id: str  # 32 random hex digits
    project: str
    environment: str
    batch: str
    business_date: str
    run: int
    run_started_at: datetime
    again: bool = False  # the job has already succeeded in this run
    taken_from: str | None = None  # the attempt that held the lease and never gave it back
    keys_scanned_at: datetime | None = None  # when deletes were last looked for
    follows_failure: bool = False  # the job's last attempt, in any run, did not succeed
    abandoned: int = 0  # how many of its attempts in this run `--afresh` has written off


@dataclass(frozen=True)
class Outcome:
    counts: Counts
    watermark_from: Watermark | None = None
    watermark_to: Watermark | None = None
    committed: bool = False
    keys_scanned: bool = False


class Supervisor(Protocol):
    """The run's side of one attempt. Any thread may call it."""

    def heal(self, receipt: Receipt) -> bool:
        """Record that the receipt's attempt succeeded, if the ledger did not know. True if that
        has just been learnt and the attempt is this job's in this run: the work is then done."""

    def check_lease(self) -> None:
        """Raise LeaseLost unless this attempt still holds its table."""

    def note(self, kind: NoteKind, message: str) -> None:
        """Keep a line with the attempt, whether it then succeeds or fails."""

    def progress(self, counts: Counts) -> None:
        """Add to the rows seen so far: shown live, and kept if the attempt fails."""

    def traffic(self, more: Traffic) -> None:
        """Add to what has been asked of an API."""

    def spare_readers(self, wanted: int) -> AbstractContextManager[int]:
        """Borrow up to `wanted` more of the source's `max_parallel`, without waiting."""


class Unsupervised:
    """For a look at a source outside any attempt: no ledger, no lease and nobody to tell."""

    def heal(self, receipt: Receipt) -> bool:
        return False

    def check_lease(self) -> None:
        pass

    def note(self, kind: NoteKind, message: str) -> None:
        pass

    def progress(self, counts: Counts) -> None:
        pass

    def traffic(self, more: Traffic) -> None:
        pass

    def spare_readers(self, wanted: int) -> AbstractContextManager[int]:
        return nullcontext(wanted)
