"""The change that a load has worked out, before it is checked and committed."""

from dataclasses import dataclass

from loadbook.model.counts import Counts
from loadbook.model.target import Change


@dataclass(frozen=True)
class Planned:
    change: Change
    counts: Counts
    live_change: int
    repeats: bool = False
