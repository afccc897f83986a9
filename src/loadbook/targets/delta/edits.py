"""A commit's ends, looked up by where their rows lie, and applied to those rows."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from loadbook.compare.shelves import Shelves, needing_room
from loadbook.model.rows import closed, numbered
from loadbook.model.target import PLACE, Ends
from loadbook.targets.delta.files import ROW_BITS

MOST_BYTES_IN_PLACE = 48 << 20  # of one run's successors, which may be far larger than its rows
_SHELF_BITS = 15  # so many places share a shelf


@dataclass(frozen=True)
class Edit:
    """What one Ends does to a run of held rows."""

    end: Ends
    offsets: pa.Array  # from the run's first row
    rows: pa.Table  # one for each offset
    # Successors too large to take their places. The held rows go, and these must be added.
    displaced: Callable[[], Iterator[pa.RecordBatch]] | None = None

    @property
    def removes(self) -> bool:
        return not (self.end.closing or self.end.successors)

    def may_set(self, column: str) -> bool:
        return column not in self.end.keys if self.end.successors else column in self.end.closing

    def changes(self, column: str, held: pa.Array) -> bool:
        if not self.end.successors:
            return self.may_set(column)
        old, new = held.take(self.offsets), self.rows[column].combine_chunks()
        if pa.types.is_floating(old.type):  # by their bits, or minus zero would pass for zero
            old, new = (values.view(pa.binary(old.type.byte_width)) for values in (old, new))
        return bool(pa.types.is_nested(old.type) or not old.equals(new))


class Edits:
    def __init__(self, shelved: Sequence[tuple[Ends, Shelves]]) -> None:
        self._shelved = shelved

    @property
    def files(self) -> set[int]:
        """The numbers of those that hold an ended row."""
        return set().union(*self._shelves_by_file)

    @cached_property
    def _shelves_by_file(self) -> list[dict[int, list[int]]]:
        def file_of(shelf: int) -> int:
            return shelf >> (ROW_BITS - _SHELF_BITS)

        return [
            {file: list(numbers) for file, numbers in groupby(shelves.numbers, file_of)}
            for _, shelves in self._shelved
        ]

    def of_file(self, number: int, folder: Path) -> list[Ends]:
        """One held file's share of the ends, written to files of its own."""
        shares = []
        for (end, shelves), by_file in zip(self._shelved, self._shelves_by_file, strict=True):
            if ours := by_file.get(number):
                path = folder / f"ends-{uuid.uuid4().hex}.parquet"
                with needing_room(folder), pq.ParquetWriter(path, shelves.schema) as writer:
                    for batch in (batch for shelf in ours for batch in shelves.take(shelf)):
                        writer.write_batch(batch)
                shares.append(replace(end, file=path, rows=sum(shelves.rows[n] for n in ours)))
        return shares

    def of_run(self, first: int, length: int) -> list[Edit]:
        edits = []
        for end, shelves in self._shelved:
            read = partial(_within, shelves, first, first + length - 1)
            batches, size = [], 0
            for batch in read():
                size += batch.nbytes if end.successors else 0
                batches.append(batch.select([PLACE]) if size > MOST_BYTES_IN_PLACE else batch)
            if not batches:
                continue
            offsets = pc.subtract(pa.concat_arrays([batch[PLACE] for batch in batches]), first)
            if size > MOST_BYTES_IN_PLACE:
                edits.append(Edit(replace(end, successors=False), offsets, pa.table({}), read))
            else:
                edits.append(Edit(end, offsets, pa.Table.from_batches(batches)))
        return edits


def _within(shelves: Shelves, first: int, last: int) -> Iterator[pa.RecordBatch]:
    for number in range(first >> _SHELF_BITS, (last >> _SHELF_BITS) + 1):
        for batch in shelves.take(number):
            inside = pc.and_(
                pc.greater_equal(batch[PLACE], first), pc.less_equal(batch[PLACE], last)
            )
            if inside.true_count:
                yield batch.filter(inside)


@contextmanager
def edits_of(ends: Sequence[Ends], scratch: Path) -> Iterator[Edits]:
    with ExitStack() as stack:
        shelved = []
        for end in ends:
            with pq.ParquetFile(end.file, pre_buffer=False) as file:
                columns = None if end.successors else [PLACE]
                schema = file.schema_arrow if end.successors else pa.schema({PLACE: pa.int64()})
                shelves = stack.enter_context(Shelves(scratch, schema))
                for group in range(file.num_row_groups):
                    for rows in file.read_row_group(group, columns, False).to_batches():
                        shelves.deal(rows, pc.shift_right(rows[PLACE], _SHELF_BITS))
            shelved.append((end, shelves))
        yield Edits(shelved)


def edited(batch: pa.RecordBatch, edits: Sequence[Edit]) -> pa.RecordBatch:
    """The run after its edits. The batch may have any of the columns."""
    length, gone = batch.num_rows, None
    for edit in edits:
        which = pc.inverse_permutation(edit.offsets, max_index=length - 1)
        if edit.end.successors:
            chosen = pc.coalesce(pc.add(which, length), numbered(length))
            columns = [
                pa.concat_arrays([batch[name], *edit.rows[name].cast(kind).chunks]).take(chosen)
                if edit.changes(name, batch[name])
                else batch[name]
                for name, kind in zip(batch.schema.names, batch.schema.types, strict=True)
            ]
            batch = pa.RecordBatch.from_arrays(columns, schema=batch.schema)
        elif edit.end.closing:
            closing = {n: v for n, v in edit.end.closing.items() if n in batch.schema.names}
            batch = closed(batch, which.is_valid(), closing)
        else:
            gone = which.is_valid() if gone is None else pc.or_(gone, which.is_valid())
    return batch if gone is None else batch.filter(pc.invert(gone))
