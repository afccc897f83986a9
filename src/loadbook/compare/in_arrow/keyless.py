"""Find in Arrow the rows read that a target lacks, by the rules of `in_duckdb/keyless.py`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_arrow import ranges
from loadbook.compare.in_arrow.arrays import positions
from loadbook.compare.in_arrow.ranges import Cutter, Found
from loadbook.compare.matching import Difference
from loadbook.compare.shelves import Shelves
from loadbook.compare.spool import Pile, alias
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.rows import numbered
from loadbook.model.target import PLACE


def suits(schema: pa.Schema, columns: Sequence[str]) -> bool:
    kinds = [schema.field(name).type for name in columns]
    return not any(map(pa.types.is_nested, kinds)) and not all(map(pa.types.is_floating, kinds))


@contextmanager
def missing(
    schema: pa.Schema,
    columns: Sequence[str],
    rows: Pile,
    held: Iterable[pa.RecordBatch],
    scratch: Path,
    cancel: Cancel,
) -> Iterator[Found | None]:
    """No row may be flagged as deleted. None if the rows cannot be cut into ranges."""
    cut_by = [name for name in columns if not pa.types.is_floating(schema.field(name).type)]
    names = [[alias(schema, name) for name in cut_by], cut_by]
    held_schema = pa.schema([*map(schema.field, columns), (PLACE, pa.int64())])
    with Shelves(scratch, schema) as adds:
        try:
            comparer = _Counter(schema, columns, adds)
            Cutter(comparer, names, held_schema, scratch, cancel).compare([rows], held)
        except ranges.UncuttableError:
            found = None
        else:
            added = adds.rows.total()
            counts = Counts(inserted=added, unchanged=rows.rows - added)
            found = Found(Difference(counts, added, live_change=added), adds)
        yield found


@dataclass(frozen=True)
class _Counter:
    schema: pa.Schema
    columns: Sequence[str]
    adds: Shelves

    def match(self, spooled: Sequence[pa.RecordBatch], held: pa.RecordBatch) -> pa.RecordBatch:
        theirs = [_comparable(held[name]) for name in self.columns]
        equals = positions(theirs, self._values(spooled[0]), nulls_match=True)
        return pa.record_batch({"group": equals.drop_null()})

    def finish(self, fresh: pa.RecordBatch, matches: pa.RecordBatch) -> None:
        rows = pa.RecordBatch.from_arrays(fresh.columns[: len(self.schema)], schema=self.schema)
        if matches.num_rows:
            rows = rows.take(_surplus(self._values(fresh), matches["group"]))
        self.adds.put(0, rows)

    def _values(self, fresh: pa.RecordBatch) -> list[pa.Array]:
        return [_comparable(fresh[alias(self.schema, name)]) for name in self.columns]


def _surplus(values: Sequence[pa.Array], held: pa.Array) -> pa.Array:
    """The rows of each group of equals beyond as many as are held."""
    groups = positions(values, values, nulls_match=True)
    order = pc.sort_indices(groups)
    groups, held = groups.take(order), held.sort()

    def rank(among: pa.Array, side: str) -> pa.Array:
        return pc.search_sorted(among, groups, side).cast(pa.int64())

    nth = pc.subtract(numbered(len(groups)), rank(groups, "left"))
    times = pc.subtract(rank(held, "right"), rank(held, "left"))
    return order.filter(pc.greater_equal(nth, times)).sort()


def _comparable(values: pa.Array) -> pa.Array:
    """As SQL groups them: minus zero with zero, and every NaN with every other."""
    if not pa.types.is_floating(values.type):
        return values
    values = pc.add(values.cast(pa.float64()), 0.0)
    return pc.if_else(pc.is_nan(values), float("nan"), values).view(pa.int64())
