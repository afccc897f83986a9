"""Cut both sides of a comparison into ranges of a key, each small enough to compare in memory.

Rows that lie roughly in key order are not moved: spooled ones are read again where they are, and
held ones are matched as they come. Only strays are sorted onto shelves. In a table with no order
at all, every row is a stray, which costs one more write and read, or two in a large one."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from math import isqrt
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_arrow.arrays import chosen, whole
from loadbook.compare.matching import Difference
from loadbook.compare.shelves import Shelves
from loadbook.compare.spool import Pile
from loadbook.model.cancel import Cancel

RANGE_BYTES = 8 << 20
_MOST_RANGES = 1024  # at once. Ranges that this leaves too large are cut again
# Rows in no order leave a piece on every shelf each time they are dealt, so fewer shelves do.
_MOST_RANGES_IN_NO_ORDER = 128
_IN_ORDER = 0.75  # of neighbours. By chance it is a half
_SAMPLES_PER_RANGE = 32
_BYTES_TO_WORK_A_ROW = 96  # its share of hash tables and masks
_MOST_READ_PER_ROW_USED = 8  # rows that may be read for each one that is not moved
_THREADS = 2

Item = TypeVar("Item")


class UncuttableError(Exception):
    """Too many rows share their key for any range to be small."""


@dataclass(frozen=True)
class Found:
    """What a comparison by ranges gives."""

    difference: Difference
    adds: Shelves  # on shelf 0, in the target's schema
    aside: Sequence[Path] = ()  # spooled rows whose keys are still to be compared


class Comparer(Protocol):
    """`spooled` is all of one range's rows, a batch for each pile. Any thread may call."""

    def match(self, spooled: Sequence[pa.RecordBatch], held: pa.RecordBatch) -> pa.RecordBatch:
        """What is worth keeping of some of the range's held rows."""

    def finish(self, fresh: pa.RecordBatch, matches: pa.RecordBatch) -> None:
        """Once for each range, with its first pile, when all its held rows have been matched."""


@dataclass(frozen=True)
class Cutter:
    comparer: Comparer
    keys: Sequence[Sequence[str]]  # their names in each pile, and lastly in the held rows
    held_schema: pa.Schema
    scratch: Path
    cancel: Cancel
    threads: int = _THREADS

    def compare(self, piles: Sequence[Pile], held: Iterable[pa.RecordBatch]) -> None:
        if _is_small(piles):
            self._compare_whole(piles, held)
            return
        weight = sum(map(_weight, piles))
        held = iter(held)
        first = next(held, whole([], self.held_schema))
        key, bounds = self._bounds(piles, first)
        held = chain([first], held)
        with ExitStack() as stack:

            def side(schema: pa.Schema, names: Sequence[str]) -> _Side:
                return _Side(stack.enter_context(Shelves(self.scratch, schema)), names[key], bounds)

            sides = [side(pile.schema, self.keys[n]) for n, pile in enumerate(piles)]
            for each, pile in zip(sides, piles, strict=True):
                self._spread(each.sort_spooled, pile.pieces())
                each.shelve_strays()
            parts = [[Pile.on(each.shelves, n) for each in sides] for n in range(len(bounds) + 1)]
            if any(sum(map(_weight, part)) >= weight for part in parts):
                raise UncuttableError
            strays = side(self.held_schema, self.keys[-1])
            matches = stack.enter_context(Shelves(self.scratch, self._no_matches(piles).schema))
            self._match_at_once(parts, held, strays, matches)

            def finish(number: int) -> None:
                if _is_small(parts[number]):
                    self._finish(parts[number], strays.shelves.take(number), matches.take(number))
                else:
                    replace(self, threads=1).compare(parts[number], strays.shelves.take(number))

            self._spread(finish, range(len(parts)))

    def _compare_whole(self, piles: Sequence[Pile], held: Iterable[pa.RecordBatch]) -> None:
        spooled, portions, matches = _loaded(piles), _portions(held), []

        def match(rows: pa.RecordBatch) -> None:
            matches.append(self.comparer.match(spooled, rows))

        first = next(portions, None)
        match(whole([], self.held_schema) if first is None else first)
        if (second := next(portions, None)) is not None:  # a small table is worth no thread
            self._spread(match, chain([second], portions))
        self.comparer.finish(spooled[0], whole(matches, matches[0].schema))

    def _match_at_once(
        self,
        parts: Sequence[Sequence[Pile]],
        held: Iterable[pa.RecordBatch],
        strays: "_Side",
        matches: Shelves,
    ) -> None:
        load = lru_cache(2)(lambda number: _loaded(parts[number]))

        def is_worth_loading(number: int, rows: int) -> bool:
            most = max(pile.rows for pile in parts[number])
            return _is_small(parts[number]) and rows * _MOST_READ_PER_ROW_USED >= most

        def match(rows: pa.RecordBatch) -> None:
            for number, mask in strays.keep_all_but(rows, is_worth_loading):
                matches.put(number, self.comparer.match(load(number), chosen(rows, mask)))

        self._spread(match, _portions(held))
        strays.shelve_strays()

    def _finish(
        self,
        piles: Sequence[Pile],
        held: Iterable[pa.RecordBatch],
        matched: Iterable[pa.RecordBatch],
    ) -> None:
        spooled, matches = _loaded(piles[:1]), list(matched)
        for rows in _portions(held):
            self.cancel.check()
            spooled += _loaded(piles[len(spooled) :])
            matches.append(self.comparer.match(spooled, rows))
        matches = matches or [self._no_matches(piles)]
        self.comparer.finish(spooled[0], whole(matches, matches[0].schema))

    def _no_matches(self, piles: Sequence[Pile]) -> pa.RecordBatch:
        nothing = [whole([], pile.schema) for pile in piles]
        return self.comparer.match(nothing, whole([], self.held_schema))

    def _bounds(self, piles: Sequence[Pile], held: pa.RecordBatch) -> tuple[int, pa.Array]:
        """Which of the keys to cut by, and where its ranges after the first begin."""
        weight = sum(map(_weight, piles))
        ranges = min(-(-weight // RANGE_BYTES), _MOST_RANGES)
        step = weight // (ranges * _SAMPLES_PER_RANGE)
        samples = [
            _sample(pile, keys, max(step * pile.rows // _weight(pile), 1))
            for pile, keys in zip(piles, self.keys, strict=False)
            if pile.rows
        ]
        columns = [
            _orderable(pa.concat_arrays(key).drop_null()) for key in zip(*samples, strict=True)
        ]
        key = max(range(len(columns)), key=lambda key: _merit(columns[key], ranges))
        order = min(_order(columns[key]), _order(held[self.keys[-1][key]]))
        if ranges > _MOST_RANGES_IN_NO_ORDER and order < _IN_ORDER:
            ranges = isqrt(ranges) + 1
        values = columns[key].sort()
        if not len(values):
            raise UncuttableError
        cuts = pa.array([len(values) * n // ranges for n in range(1, ranges)], pa.int64())
        return key, values.take(cuts).unique()

    def _spread(self, work: Callable[[Item], None], items: Iterable[Item]) -> None:
        """Over the threads. An item is drawn only when one of them is free."""
        waiting, turn, failed = iter(items), threading.Lock(), threading.Event()

        def drain() -> None:
            try:
                while not failed.is_set():
                    self.cancel.check()
                    with turn:
                        item = next(waiting, None)
                    if item is None:
                        return
                    work(item)
            except BaseException:
                failed.set()
                raise

        with ThreadPoolExecutor(self.threads) as pool:
            others = [pool.submit(drain) for _ in range(self.threads - 1)]
            drain()
        for other in others:
            other.result()


class _Side:
    """Sorts the rows of one pile, or the held rows, into ranges."""

    def __init__(self, shelves: Shelves, key: str, bounds: pa.Array) -> None:
        self.shelves = shelves
        self._key, self._bounds = key, bounds
        self._strays: list[pa.RecordBatch] = []
        self._weight = 0
        self._lock = threading.Lock()

    def sort_spooled(self, read: Callable[[], pa.RecordBatch]) -> None:
        rows = read()

        def fills(_: int, count: int) -> bool:
            return count * _MOST_READ_PER_ROW_USED >= len(rows)

        for number, mask in self.keep_all_but(rows, fills):
            size = rows.nbytes * mask.true_count // rows.num_rows
            self.shelves.refer(number, partial(_again, read, mask), mask.true_count, size)

    def keep_all_but(
        self, rows: pa.RecordBatch, wanted: Callable[[int, int], bool]
    ) -> list[tuple[int, pa.Array]]:
        """Each range that is wanted for its count of these rows, and a mask for those rows."""
        numbers = self._numbers(rows[self._key])
        counts = zip(*(part.to_pylist() for part in numbers.value_counts().flatten()), strict=True)
        taken = [number for number, count in counts if wanted(number, count)]
        strays = chosen(rows, pc.invert(pc.is_in(numbers, pa.array(taken, pa.int32()))))
        if strays.num_rows:
            with self._lock:
                self._strays.append(strays)
                self._weight += _weight_of(strays)
            self.shelve_strays(RANGE_BYTES)
        return [(number, pc.equal(numbers, number)) for number in taken]

    def shelve_strays(self, least: int = 1) -> None:
        with self._lock:
            if self._weight < least:
                return
            batches, self._strays, self._weight = self._strays, [], 0
        rows = whole(batches, self.shelves.schema)
        del batches
        self.shelves.deal(rows, self._numbers(rows[self._key]))

    def _numbers(self, keys: pa.Array) -> pa.Array:
        return (
            pc.search_sorted(self._bounds, _orderable(keys), "right").cast(pa.int32()).fill_null(0)
        )


def _again(read: Callable[[], pa.RecordBatch], mask: pa.Array) -> pa.RecordBatch:
    return chosen(read(), mask)


def _portions(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches of half a range or more."""
    waiting, weight = [], 0
    for batch in batches:
        waiting.append(batch)
        weight += _weight_of(batch)
        if weight >= RANGE_BYTES // 2:
            rows, waiting, weight = whole(waiting, batch.schema), [], 0
            yield rows
    if weight:
        yield whole(waiting, waiting[0].schema)


def _is_small(piles: Sequence[Pile]) -> bool:
    return sum(map(_weight, piles)) <= 2 * RANGE_BYTES or max(pile.rows for pile in piles) < 2


def _weight(pile: Pile) -> int:
    return pile.bytes + pile.rows * _BYTES_TO_WORK_A_ROW


def _weight_of(rows: pa.RecordBatch) -> int:
    return int(rows.nbytes + rows.num_rows * _BYTES_TO_WORK_A_ROW)


def _loaded(piles: Sequence[Pile]) -> list[pa.RecordBatch]:
    return [whole(list(pile.read(None)), pile.schema) for pile in piles]


def _orderable(keys: pa.Array) -> pa.Array:
    """Arrow searches no decimals. Close ones may become one float, and so share a range."""
    inexact = pa.types.is_decimal(keys.type) or pa.types.is_boolean(keys.type)
    return keys.cast(pa.float64()) if inexact else keys


def _merit(sample: pa.Array, ranges: int) -> tuple[int, float]:
    """Enough distinct values first; then how far the rows are in this key's order."""
    return min(len(sample.unique()), 4 * ranges), _order(sample)


def _order(keys: pa.Array) -> float:
    """The share of neighbours that rise, or that fall, whichever is more."""
    if len(keys) < 2:
        return 1
    steps = (test(keys[:-1], keys[1:]).true_count for test in (pc.less_equal, pc.greater_equal))
    return float(max(steps) / (len(keys) - 1))


def _sample(pile: Pile, keys: Sequence[str], step: int) -> list[pa.Array]:
    picked, start = [], 0
    for batch in pile.read(keys):
        picked.append(batch.take(pa.arange(start, max(batch.num_rows, start), step)))
        start = (start - batch.num_rows) % step
    columns: list[pa.Array] = pa.concat_batches(picked).columns
    return columns
