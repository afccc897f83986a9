"""The source protocol: describe a table, cut a read into slices, stream a slice as Arrow."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Protocol, TypeVar, runtime_checkable

import pyarrow as pa

from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load

Bound = datetime | date | int | Decimal | str | bytes
Item = TypeVar("Item")

LONG_NUMBER = "arrives as text, since no decimal type holds every value that it allows"


@dataclass(frozen=True)
class Column:
    """`type` is a boolean, signed integer, float, decimal128, string, binary, date32,
    timestamp[us] (without a zone, or in UTC), or a list of one of these."""

    name: str
    type: pa.DataType
    source_type: str
    nullable: bool = True
    rule: str | None = None  # for `plan`, where values do not simply arrive as they are

    @property
    def is_long_number(self) -> bool:
        """Its text is ordered as numbers are."""
        return self.rule == LONG_NUMBER


@dataclass(frozen=True)
class Description:
    schema: str | None
    table: str
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()  # enforced on every row; the primary key too
    estimated_rows: int | None = None
    is_view: bool = False
    is_endpoint: bool = False  # then `table` is its path


@dataclass(frozen=True)
class Request:
    """With `since`, read at least the rows whose watermark is null or no less than it, and those
    with a value in any `filled` column. Reading more does no harm."""

    columns: tuple[str, ...]
    as_text: frozenset[str] = frozenset()  # cast to string: send the source's own spelling
    watermark: tuple[str, ...] = ()  # the first that is not null
    since: Bound | None = None  # of the first watermark column's type
    until: Bound | None = None  # rows whose watermark is null, or no less than it, may be left out
    filled: tuple[str, ...] = ()
    readers: int = 1  # how many slices could be read at once
    wants_cap: bool = True  # False if this read will not move the watermark


@dataclass(frozen=True)
class Reading:
    slices: Sequence[Any]  # plain, picklable values; together they hold each row once
    # Taken before the first slice, and of the watermark's type: a row that this read cannot see
    # will not be stamped below it. For text, the source's own maximum. None: nothing is known.
    cap: Bound | None = None
    clock: Bound | None = None  # the source's time now, in the watermark's type, if that is a time
    one_snapshot: bool = True  # no row can be read twice by moving between slices
    complete: bool = True  # an incomplete read deletes nothing
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Chunk:
    """Any column may come as text in place of its described type. Shaping then parses each value
    exactly or rejects its row, and makes NaN, infinity and zero dates null, counted, where the
    type has no such value. It cuts, and counts, digits past the microsecond."""

    rows: pa.RecordBatch  # the requested columns, in order; a few MB at most
    nulled: Mapping[str, int] = field(default_factory=dict)  # by the source itself, per column
    # Says where rows of this chunk, by position, came from: "prices.csv, line 7". For rejects.
    locate: Callable[[Sequence[int]], Sequence[str]] | None = None
    # Rows that could not be split into columns: where and why, without values; then their text.
    unreadable: Sequence[tuple[str, str]] = ()


class Source(Protocol):
    """One per connection and process, used by many threads. It opens nothing until asked.

    It raises PassingError where a retry may help, and LoadbookError for the rest."""

    def discover(self, schema: str | None = None) -> list[Description]: ...

    def describe(self, load: Load) -> Description: ...

    def plan(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> AbstractContextManager[Reading]:
        """The slices can be read, in any order and thread, until the block ends."""

    def read(self, piece: Any, cancel: Cancel) -> Iterator[Chunk]: ...

    def close(self) -> None: ...


@runtime_checkable
class Expectant(Protocol):
    """A Source that can describe many tables at once, if it hears of their loads beforehand."""

    def expect(self, loads: Sequence[Load]) -> None: ...


@runtime_checkable
class Guarded(Protocol):
    """A Source that can tell what rights its user lacks. A run never asks: it finds out."""

    def denial(self, table: Description, columns: Sequence[str]) -> str | None:
        """Why those columns may not be read, with the fix."""

    def blind_spot(self) -> str | None:
        """A warning with the fix, if other users' open transactions are hidden."""


def streaming(chunks: Iterator[Item]) -> AbstractContextManager[Iterator[Item]]:
    """Leaving the block early ends the source's query, if its iterator can be closed."""

    def each() -> Generator[Item]:
        yield from chunks

    return closing(each())
