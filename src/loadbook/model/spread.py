"""Other machines that can read a load's slices and rewrite its files."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol, TypeVar

from loadbook.model.cancel import Cancel

if TYPE_CHECKING:
    from loadbook.model.target import Opening

Result = TypeVar("Result")


class Crew(Protocol):
    """Any thread may call it. When its block ends, files that it staged and did not report go."""

    @property
    def width(self) -> int:
        """How many calls at once are worth making."""

    def do(self, work: Callable[[Cancel], Result], cancel: Cancel) -> Result:
        """Call picklable `work` elsewhere, perhaps more than once, and give one call's result.

        Files of the opening's scratch folder that the work or its result names travel with it."""


Hire = Callable[[], Crew | None]  # None while the source has no connection to spare: ask again


class Spread(Protocol):
    """One attempt's. A block gives None where the work is better done in this process."""

    @property
    def readers(self) -> int:
        """How many of this load's slices could be read elsewhere at once. 0: none."""

    def reading(
        self, slices: int, rows: int | None, staging: Callable[[], object], opening: "Opening"
    ) -> AbstractContextManager[Hire | None]:
        """`rows` is an estimate. `staging` gives a new staging of the table that is loaded."""

    def rewriting(
        self, files: int, rows: int, staging: object, opening: "Opening"
    ) -> AbstractContextManager[Crew | None]: ...
