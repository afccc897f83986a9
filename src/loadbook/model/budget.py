"""One budget of requests for each API connection, shared by every thread, process and run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from loadbook.model.cancel import Cancel


@dataclass(frozen=True)
class Limits:
    name: str  # those who give the same name share the budget
    at_once: int
    longest_request: float  # seconds; a turn whose holder has vanished is free after this
    requests: int | None = None  # in any window of `period` seconds
    period: float = 0


class Budgets(Protocol):
    def turn(self, limits: Limits, cancel: Cancel) -> AbstractContextManager[float]:
        """Wait until one request may be made, and give the seconds waited. Make it in the block."""

    def pause(self, limits: Limits, seconds: float) -> None:
        """Give nobody a turn for this long."""
