"""Take out, in Arrow and in flat memory, the rows that both sides have alike: nearly all of them.

What is left may or may not differ. `differences.py` decides that, by the load's rules."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_arrow.arrays import chosen, differing, marked, positions
from loadbook.compare.in_arrow.ranges import Cutter, UncuttableError
from loadbook.compare.shelves import Shelves
from loadbook.compare.spool import Pile, SpoolFile, alias, spool
from loadbook.engine.verification.sides import Sides
from loadbook.model.target import FILE, PLACE


@dataclass(frozen=True)
class Suspects:
    """The rows that may differ. If one row of a key is here, so are all of that key, from both
    sides. Without keys, the same holds for rows that are equal."""

    columns: Sequence[str]  # of the held rows
    spooled: Sequence[Path]
    held: Shelves | None = None  # None: nothing was taken out
    passed_over: int = 0  # held rows that the source lacks, where that is no difference


@contextmanager
def suspects_of(sides: Sides, *, every_absent: bool) -> Iterator[Suspects]:
    """With `every_absent`, held rows that the source lacks are given even if they are kept."""
    schema, opening = sides.schema, sides.check.opening
    files = sides.read.all(lambda seen: seen.spooled)
    told_by = sides.outlook.owed.column_names if sides.outlook.owed is not None else []
    columns = list(dict.fromkeys((*sides.compared, *(one for one in told_by if one != FILE))))
    identity = sides.keys or sides.compared
    cut_by = [name for name in identity if not pa.types.is_floating(schema.field(name).type)]
    if not (cut_by and _rows_stand_alone(sides) and len(columns) == len(sides.compared)):
        yield Suspects(columns, files)
        return
    held_schema = pa.schema([*map(schema.field, columns), (PLACE, pa.int64())])
    with Shelves(opening.scratch, held_schema) as held:
        try:
            with spool(opening.scratch, "suspects", 0) as spooled:
                sieve = _Sieve(sides, identity, spooled, held, every_absent)
                names = [[alias(schema, name) for name in cut_by], cut_by]
                cutter = Cutter(sieve, names, held_schema, opening.scratch, opening.cancel)
                cutter.compare([Pile.of(files, schema)], sides.held(columns))
        except UncuttableError:
            found = Suspects(columns, files)
        else:
            found = Suspects(columns, spooled.files, held, sieve.passed_over)
        yield found


def _rows_stand_alone(sides: Sides) -> bool:
    """Not where one row's fate hangs on rows with another identity."""
    matching = sides.matching
    kinds = [sides.schema.field(name).type for name in sides.keys or sides.compared]
    if sides.course.pools_files or any(map(pa.types.is_nested, kinds)):
        return False
    if not sides.keys:
        return not (matching.keys or matching.dedupe_keys)
    same_keys = set(matching.dedupe_keys or matching.keys) == set(matching.keys)
    return same_keys and not any(map(pa.types.is_floating, kinds))


@dataclass
class _Sieve:
    sides: Sides
    identity: Sequence[str]
    spooled: SpoolFile
    held: Shelves
    every_absent: bool
    passed_over: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def match(self, spooled: Sequence[pa.RecordBatch], held: pa.RecordBatch) -> pa.RecordBatch:
        fresh, names = spooled[0], self.identity
        at = self._positions([held[name] for name in names], self._of(fresh, names))
        if at.null_count:
            if self.sides.outlook.counts_absent or self.every_absent:
                self.held.put(0, held.filter(at.is_null()))
            else:
                with self.lock:
                    self.passed_over += at.null_count
            held, at = held.filter(at.is_valid()), at.drop_null()
        differs = self._differs(fresh, held, at)
        self.held.put(0, chosen(held, differs))
        return pa.record_batch({"row": at, PLACE: held[PLACE], "differs": differs})

    def finish(self, fresh: pa.RecordBatch, matches: pa.RecordBatch) -> None:
        length, rows, flagged = fresh.num_rows, matches["row"], fresh["flagged"]
        paired = len(rows) == length and not marked(rows, length).false_count
        if paired and not (matches["differs"].true_count or flagged.true_count):
            return
        identity = self._of(fresh, self.identity)
        groups = self._positions(identity, identity)
        in_source, in_target = _times(groups, groups), _times(groups, rows)
        odd = pc.or_(pc.not_equal(in_source, in_target), flagged)
        if self.sides.keys:
            odd = pc.or_(odd, pc.greater(in_source, 1))
        troubled = pa.concat_arrays([groups.filter(odd), rows.filter(matches["differs"])])
        suspect = pc.is_in(groups, troubled)
        if suspect.true_count:
            with self.lock:
                self.spooled.put_back(fresh.filter(suspect))
        # The held rows that were found alike are made again from the rows that they equal.
        alike = matches.filter(pc.and_not(suspect.take(rows), matches["differs"]))
        values = [one.take(alike["row"]) for one in self._of(fresh, self.sides.compared)]
        again = pa.RecordBatch.from_arrays([*values, alike[PLACE]], schema=self.held.schema)
        self.held.put(0, again)

    def _positions(self, wanted: Sequence[pa.Array], among: Sequence[pa.Array]) -> pa.Array:
        """Floats go by their bits, so that each equals itself."""

        def plain(values: pa.Array) -> pa.Array:
            is_float = pa.types.is_floating(values.type)
            return values.cast(pa.float64()).view(pa.int64()) if is_float else values

        nulls_match = not self.sides.keys
        return positions([*map(plain, wanted)], [*map(plain, among)], nulls_match=nulls_match)

    def _of(self, fresh: pa.RecordBatch, names: Iterable[str]) -> list[pa.Array]:
        return [fresh[alias(self.sides.schema, name)] for name in names]

    def _differs(self, fresh: pa.RecordBatch, held: pa.RecordBatch, at: pa.Array) -> pa.Array:
        names = [name for name in self.sides.compared if name not in self.identity]
        return differing(self._of(fresh, names), at, [held[name] for name in names])


def _times(groups: pa.Array, among: pa.Array) -> pa.Array:
    """How often each of `groups` stands in `among`."""
    values, counts = among.value_counts().flatten()
    return counts.take(pc.index_in(groups, values)).fill_null(0)
