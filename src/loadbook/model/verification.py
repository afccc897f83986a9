"""What a comparison of source and target finds, of a whole table or of one record."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Kind = Literal["missing", "extra", "changed"]
Reason = Literal[
    "loaded",
    "waiting",
    "late",
    "differs",
    "filtered",
    "before_start",
    "rejected",
    "deleted",
    "kept",
    "never_sent",
]
Values = dict[str, str | None]  # by source column, as text, and after any mask


@dataclass(frozen=True)
class Sample:
    kind: Kind
    key: Values  # of a load without keys, the whole row
    pending: bool  # a run will set it right
    source: Values = field(default_factory=dict)  # of the columns that differ
    target: Values = field(default_factory=dict)
    copies: int = 1  # of the key in the target, where that is what differs


@dataclass(frozen=True)
class Verification:
    """`status` and the counts are what was found, before any repair."""

    job: str
    status: Literal["equal", "differs", "skipped", "failed", "cancelled"]
    missing: int = 0
    extra: int = 0
    changed: int = 0
    pending: int = 0  # of those three, the rows that a run will set right
    rejected: int = 0  # source rows that the load's rules refuse
    unloadable: int = 0  # the same rows, if the load allows no rejects
    kept: int = 0  # held rows that the source lacks, and that the load keeps on purpose
    rows_read: int = 0
    quick: bool = False  # only the key ranges whose sums differ were read
    repaired: bool = False  # a repair left nothing that differs
    rows_repaired: int = 0  # of the differences, those that a repair set right
    seconds: float = 0.0
    samples: tuple[Sample, ...] = ()
    notes: tuple[str, ...] = ()
    error: str | None = None

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.changed

    @property
    def lasting(self) -> int:
        """The differences that no run would set right."""
        return self.differences - self.pending + self.unloadable

    @property
    def succeeded(self) -> bool:
        return self.status in ("equal", "skipped") or self.repaired

    @property
    def tally(self) -> str:
        sizes = {
            "missing": self.missing,
            "extra": self.extra,
            "changed": self.changed,
            "that cannot be loaded": self.unloadable,
        }
        return ", ".join(f"{size:,} {what}" for what, size in sizes.items() if size)


@dataclass(frozen=True)
class Trace:
    job: str
    key: Values
    reason: Reason
    explanation: str
    in_source: bool
    in_target: bool  # as a live row
    run: int | None = None  # that wrote the held row. None for a repair, or an adopted row
    loaded_at: datetime | None = None
    source_watermark: str | None = None  # the record's own
    watermark: str | None = None  # the load's
    columns: tuple[str, ...] = ()  # that differ
    next_step: tuple[str, ...] = ()  # a command's words, after `loadbook`
