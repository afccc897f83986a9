"""Merge by key in Arrow, a range of keys at a time, so that memory stays flat at any size.

Keys that `fates.py` does not take are left in a spool of their own, for DuckDB."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from loadbook.compare.in_arrow import ranges
from loadbook.compare.in_arrow.arrays import chosen, positions, whole
from loadbook.compare.in_arrow.fates import Fates, Judge
from loadbook.compare.in_arrow.ranges import Cutter, Found
from loadbook.compare.matching import MOST_KEYS_IN_SCOPE, Difference, Matching, Scan
from loadbook.compare.shelves import Shelves, needing_room
from loadbook.compare.spool import Pile, SpoolFile, alias, positional, spool
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.rows import closed, gathered
from loadbook.model.target import PLACE, Ends, Scope, ended_by
from loadbook.model.writes import History, Upsert

_SCOPE_BYTES = 16 << 20


def suits(schema: pa.Schema, matching: Matching, rows: Pile) -> bool:
    """Not where one key's fate hangs on other keys, or Arrow would order values in another way."""
    presence = matching.presence
    keys = [schema.field(name).type for name in matching.keys]
    stamps = [schema.field(name).type for name in matching.watermark]
    return (
        set(matching.dedupe_keys or matching.keys) == set(matching.keys)
        and not (presence and (presence.second_opinion or presence.spared is not None))
        and pa.string() not in (*stamps, rows.schema.field("seq").type)
        and not any(pa.types.is_floating(t) or pa.types.is_nested(t) for t in (*keys, *stamps))
    )


@contextmanager
def merged(
    judge: Judge, rows: Pile, scan: Scan, scratch: Path, cancel: Cancel
) -> Iterator[Found | None]:
    """None if the rows cannot be cut into ranges."""
    with Shelves(scratch, judge.schema) as adds:
        try:
            with ExitStack() as stack:
                aside = stack.enter_context(spool(scratch, "aside", 0))
                ties = stack.enter_context(Shelves(scratch, rows.schema))
                merge = _Merge(judge, scan, scratch, cancel, stack, adds, aside, ties)
                merge.compare(rows)
                if ties.rows:
                    matching = replace(judge.matching, presence=None)
                    merge.judge = replace(judge, matching=matching, by_value=True)
                    merge.compare(Pile.on(ties, 0))
        except ranges.UncuttableError:
            found = None
        else:
            found = Found(merge.difference(), adds, aside.files)
        yield found


@dataclass
class _Merge:
    judge: Judge
    scan: Scan
    scratch: Path
    cancel: Cancel
    stack: ExitStack
    adds: Shelves
    aside: SpoolFile
    ties: Shelves
    counts: Counts = field(default_factory=Counts)
    live_change: int = 0
    ended: Counter[str] = field(default_factory=Counter)
    writers: dict[str, pq.ParquetWriter] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def compare(self, rows: Pile) -> None:
        judge = self.judge
        schema, keys, presence = judge.schema, judge.matching.keys, judge.matching.presence
        read_as = [alias(schema, key) for key in keys]
        present = Pile.of(presence.keys if presence else (), self._key_schema)
        scope = Scope() if presence else self._scope(rows, read_as)
        held = self.scan(judge.columns, scope) if presence or rows.rows else iter(())
        held_schema = pa.schema([*map(schema.field, judge.columns), (PLACE, pa.int64())])
        if scope.keys is not None and rows.bytes > ranges.RANGE_BYTES:
            held = _within(held, scope.keys)
        names = [read_as, positional(self._key_schema).names, keys]
        Cutter(self, names, held_schema, self.scratch, self.cancel).compare([rows, present], held)

    def match(self, spooled: Sequence[pa.RecordBatch], held: pa.RecordBatch) -> pa.RecordBatch:
        fresh, present = spooled
        matches, found = self.judge.match(fresh, held)
        if self.judge.matching.presence and found.false_count:
            self._end_absent(held, pc.invert(found), present)
        return matches

    def finish(self, fresh: pa.RecordBatch, matches: pa.RecordBatch) -> None:
        if fresh.num_rows:
            self._carry_out(fresh, self.judge.decide(fresh, matches))

    def difference(self) -> Difference:
        schema, matching = self.judge.schema, self.judge.matching
        ends = [Ends(self._file(name), rows, matching.keys) for name, rows in self.ended.items()]
        for number, name in enumerate(self.ended):
            if name == "closed":
                open_while = ended_by(schema)[0]
                ends[number] = replace(
                    ends[number], open_while_null=open_while, closing=matching.closing
                )
            elif name == "replaced":
                ends[number] = replace(ends[number], successors=True)
        return Difference(self.counts, self.adds.rows.total(), tuple(ends), self.live_change)

    @cached_property
    def _key_schema(self) -> pa.Schema:
        return pa.schema(map(self.judge.schema.field, self.judge.matching.keys))

    def _scope(self, rows: Pile, keys: Sequence[str]) -> Scope:
        if rows.rows > MOST_KEYS_IN_SCOPE:
            return Scope()
        batches, size = [], 0
        for batch in rows.read(keys):
            batches.append(pa.concat_batches([batch]).rename_columns(self._key_schema.names))
            if (size := size + batch.nbytes) > _SCOPE_BYTES:
                return Scope()
        return Scope(keys=pa.Table.from_batches([whole(batches, self._key_schema)]))

    def _end_absent(self, held: pa.RecordBatch, unread: pa.Array, present: pa.RecordBatch) -> None:
        keys, hard = self.judge.matching.keys, self.judge.write == Upsert("hard")
        live = self.judge.live(held)
        columns = [held[key] for key in keys]
        tests = [unread, *(column.is_valid() for column in columns), *([] if hard else [live])]
        if present.num_rows:
            tests.append(positions(columns, present.columns[: len(keys)]).is_null())
        absent = reduce(pc.and_, tests)
        if count := absent.true_count:
            self._end("removed" if hard else "closed", held.select([*keys, PLACE]).filter(absent))
            self._count(Counts(deleted=count), -pc.and_(absent, live).true_count)

    def _carry_out(self, fresh: pa.RecordBatch, fates: Fates) -> None:
        judge, schema = self.judge, self.judge.schema
        history, soft = isinstance(judge.write, History), judge.write == Upsert("soft")
        rows = pa.RecordBatch.from_arrays(fresh.columns[: len(schema)], schema=schema)
        renewed = pc.or_(fates.update, fates.revive)
        ended = pc.or_(renewed, fates.delete)
        if soft and fates.delete.true_count:
            rows, renewed = closed(rows, fates.delete, judge.matching.closing), ended
        placed = rows.append_column(PLACE, fates.place)
        if not history:  # so the table stays in the order of its keys
            in_place = pc.and_(renewed, fates.place.is_valid())
            self._end("replaced", chosen(placed, in_place))
            renewed, ended = pc.and_not(renewed, in_place), pc.and_not(ended, in_place)
        ending = placed.select([*judge.matching.keys, PLACE]).filter(ended)
        self._end("closed" if history else "removed", ending)
        self.adds.put(0, chosen(rows, pc.or_(fates.insert, renewed)))
        self.ties.put(0, chosen(fresh, fates.tie))
        if fates.aside.true_count:
            with self.lock:
                self.aside.put_back(fresh.filter(fates.aside))

        decided = pc.invert(pc.or_(fates.tie, fates.aside))
        flagged, deleted = pc.and_(decided, fresh["flagged"]).true_count, fates.delete.true_count
        inserted, revived = fates.insert.true_count, fates.revive.true_count
        updated = fates.update.true_count + revived
        unchanged = decided.true_count - flagged - inserted - updated
        counts = Counts(
            inserted=inserted,
            updated=updated,
            unchanged=unchanged,
            flagged=flagged,
            deleted=deleted,
        )
        self._count(counts, inserted + revived - deleted)

    def _count(self, counts: Counts, live_change: int) -> None:
        with self.lock:
            self.counts += counts
            self.live_change += live_change

    def _file(self, name: str) -> Path:
        return self.scratch / f"{name}-by-range.parquet"

    def _end(self, name: str, rows: pa.RecordBatch) -> None:
        if not rows.num_rows:
            return
        with self.lock, needing_room(self.scratch):
            if name not in self.writers:
                writer = pq.ParquetWriter(
                    self._file(name),
                    rows.schema,
                    compression="none",
                    use_dictionary=False,
                    write_statistics=False,
                )
                self.writers[name] = self.stack.enter_context(writer)
            self.writers[name].write_batch(rows)
            self.ended[name] += rows.num_rows


def _within(held: Iterator[pa.RecordBatch], keys: pa.Table) -> Iterator[pa.RecordBatch]:
    """A scan may give far more than its scope, and what it gives is about to be shelved."""
    wanted = whole(keys.to_batches(), keys.schema)
    size = least = ranges.RANGE_BYTES // 8
    while rows := next(gathered(held, size), None):
        batch = whole(rows.to_batches(), rows.schema)
        near = _spanned(wanted, batch)
        found = positions([batch[key] for key in keys.column_names], near.columns)
        yield batch.filter(found.is_valid())
        # Each look-up hashes its keys anew, so where they are many it should take many rows.
        as_many = near.num_rows * batch.nbytes // batch.num_rows
        size = max(least, min(as_many, ranges.RANGE_BYTES))


def _spanned(keys: pa.RecordBatch, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Those within the rows' extremes: few, if the table lies in the order of a key."""
    for name in keys.schema.names:
        low, high = pc.min_max(rows[name]).values()
        keys = keys.filter(
            pc.and_(pc.greater_equal(keys[name], low), pc.less_equal(keys[name], high))
        )
    return keys
