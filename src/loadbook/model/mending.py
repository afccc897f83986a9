"""What a target table can do besides loading, if it keeps its earlier versions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from operator import add
from typing import Protocol, runtime_checkable

from loadbook.errors import LoadbookError
from loadbook.model.receipt import Receipt


class PastIsGone(LoadbookError):
    """The log or the files of an earlier version have been cleaned away."""


@dataclass(frozen=True)
class Past:
    """An earlier state of a table, all of whose files are there."""

    version: int | None  # None: there was no table yet
    receipt: Receipt | None
    undone: frozenset[str]  # the attempts that have committed since
    outside: tuple[str, ...] = ()  # what else has changed the rows since
    lost_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tidied:
    files_compacted: int = 0
    files_written: int = 0
    files_removed: int = 0  # data files
    bytes_removed: int = 0
    log_files_removed: int = 0
    committed: int = 0  # tables
    tombstones_removed: int = 0

    def __add__(self, other: "Tidied") -> "Tidied":
        return Tidied(*map(add, vars(self).values(), vars(other).values()))


@runtime_checkable
class Versioned(Protocol):
    """A Table that has a receipt. A database's tables keep no history, and tidy themselves."""

    def past(self, attempts: Collection[str]) -> Past:
        """The table before any of these, which are all the attempts from some moment on."""

    def restore(self, past: Past, receipt: Receipt, recheck: Callable[[], None]) -> None:
        """As `commit`."""

    def maintain(self, retention: timedelta, recheck: Callable[[], None] | None) -> Tidied:
        """Under the table's lease. Without `recheck`, it only tells what it would do."""
