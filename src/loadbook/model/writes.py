"""The closed set of writes. A pattern asks for one, so patterns and targets never meet."""

from collections.abc import Callable
from dataclasses import dataclass

from loadbook.spec.jobs import Deletes, Load


@dataclass(frozen=True)
class Replace:
    """The table holds the rows read, and no others."""


@dataclass(frozen=True)
class Append:
    """The rows read are added, but for those that an overlapping read has already added."""


@dataclass(frozen=True)
class Upsert:
    """One row per key."""

    deletes: Deletes


@dataclass(frozen=True)
class History:
    """One row per version of a key."""

    deletes: Deletes


Write = Replace | Append | Upsert | History


@dataclass(frozen=True)
class Decision:
    write: Write
    by_watermark: bool = False  # read from the stored watermark on, rather than everything


@dataclass(frozen=True)
class Pattern:
    needs: tuple[str, ...]  # fields that a spec must give
    decide: Callable[[Load], Decision]
