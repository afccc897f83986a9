"""Cut a read into conditions that together pick each row once."""

from datetime import date
from decimal import Decimal
from itertools import pairwise
from typing import Any

from loadbook.errors import LoadbookError
from loadbook.model.resuming import FEWEST_SLICES
from loadbook.model.source import Bound, Column, Description
from loadbook.sources.sql.dialect import Dialect, Session
from loadbook.sources.sql.types import is_exact_number, is_time
from loadbook.sources.sql.values import as_bound

MIN_SLICE_ROWS = 250_000
SLICES_PER_READER = 2  # so that one slow slice does not leave the other readers idle
SLICE_BYTES = 120 << 20  # as the source stores them: a slice then makes one file, with no remainder
MOST_SLICES = 1024
MOST_SLICE_ROWS = 1_000_000  # of a table so big that a failed load of it is resumed


def automatic_count(rows: int | None, readers: int) -> int:
    if readers < 2 or not rows:
        return 1
    if rows >= FEWEST_SLICES * MOST_SLICE_ROWS:
        return min(max(readers * SLICES_PER_READER, rows // MOST_SLICE_ROWS), MOST_SLICES)
    return max(1, min(readers * SLICES_PER_READER, rows // MIN_SLICE_ROWS))


def count_for_size(size: int, least: int, readers: int) -> int:
    """Whole rounds of slices, so that the readers end together."""
    count = min(max(least, -(-size // SLICE_BYTES)), MOST_SLICES)
    return count if count < readers else -(-count // readers) * readers


def can_split(dialect: Dialect, column: Column) -> bool:
    kind = dialect.splits_as(column)
    return is_exact_number(kind) or is_time(kind)


def check_partition(dialect: Dialect, table: Description, column: Column) -> None:
    if not can_split(dialect, column):
        fit = ", ".join(other.name for other in table.columns if can_split(dialect, other))
        raise LoadbookError(
            f"partition needs an integer, decimal, date or timestamp column, and {column.name!r} "
            f"is {column.source_type or 'untyped'}. "
            + (f"Use one of {fit}, or remove partition." if fit else "Remove partition.")
        )


def by_column(
    dialect: Dialect, session: Session, relation: str, column: Column, count: int, where: str | None
) -> list[str]:
    """Even steps between the lowest and the highest value that the read will meet."""
    if count < 2:
        return []
    among = f"({dialect.ordinary(column)})" + (f" AND ({where})" if where else "")
    ends = []
    for highest in (False, True):
        rows = session.rows(dialect.extreme(column, relation, among, highest=highest))
        ends.append(as_bound(rows[0][0], dialect.splits_as(column)) if rows else None)
    if ends[0] is None or ends[1] is None:
        return []
    cuts = [dialect.literal(cut, column) for cut in cut_points(ends[0], ends[1], count)]
    return ranges(dialect.quote(column.name), cuts, nullable=True)


def cut_points(low: Any, high: Any, count: int) -> list[Bound]:
    """Up to count - 1 rising values, above `low` and no higher than `high`."""
    if isinstance(low, date):
        step = (high - low) / count
        cuts = [low + step * index for index in range(1, count)]
        # Whole seconds, since a source may round a finer bound to the column's precision.
        cuts = [cut.replace(microsecond=0) if hasattr(cut, "hour") else cut for cut in cuts]
    else:
        scale = -min(int(Decimal(end).as_tuple().exponent) for end in (low, high, 0))
        first, last = (_unscaled(end, scale) for end in (low, high))
        cuts = [first + (last - first + 1) * index // count for index in range(1, count)]
        cuts = [Decimal(f"{cut}E-{scale}") for cut in cuts] if scale else cuts
    return sorted({cut for cut in cuts if low < cut <= high})


def _unscaled(number: Decimal | int, scale: int) -> int:
    above, below = number.as_integer_ratio()
    return int(above * 10**scale // below)


def ranges(expression: str, cuts: list[str], *, nullable: bool) -> list[str]:
    """Open at both ends, so a row outside the bounds that were seen still has its slice."""
    if not cuts:
        return []
    return [
        f"{expression} < {cuts[0]}" + (f" OR {expression} IS NULL" if nullable else ""),
        *(f"{expression} >= {low} AND {expression} < {high}" for low, high in pairwise(cuts)),
        f"{expression} >= {cuts[-1]}",
    ]
