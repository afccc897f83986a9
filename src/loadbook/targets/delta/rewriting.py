"""Write the files that take the place of held ones in a commit.

What no edit reaches is copied as bytes: whole row groups, and columns of a group that keeps all its
rows. A file from another writer, or with other columns than the table has now, is decoded whole."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.model.cancel import Cancel
from loadbook.model.rows import fitted
from loadbook.model.spread import Crew
from loadbook.model.target import Change, Ends, Opening
from loadbook.model.threads import side_by_side
from loadbook.targets.delta.edits import Edit, Edits, edited, edits_of
from loadbook.targets.delta.files import HeldFile, HeldFiles
from loadbook.targets.delta.folding import to_fold
from loadbook.targets.delta.splicing import Chunk, Donor, Splice, Window
from loadbook.targets.delta.staging import DataFile, LakeStaging
from loadbook.targets.delta.statistics import statistics_of

_REWRITERS = min(os.cpu_count() or 1, 4)
SPLICED_FROM_BYTES = 256 << 10  # a smaller file is quicker to decode than its footer is to parse
_ENCODED_AT_ONCE = 4 << 20
_LARGEST_GROUP_BYTES = 64 << 20  # splicing holds a whole row group, and decoding does not


@dataclass(frozen=True)
class Rewritten:
    added: Sequence[DataFile] = ()
    removed: Sequence[HeldFile] = ()
    # Of those, the paths of files whose rows only move: a streaming reader may pass them over.
    folded: frozenset[str] = frozenset()

    def changes(self, file: DataFile | HeldFile) -> bool:
        return file.path not in self.folded


def rewrite(held: HeldFiles, change: Change, staging: LakeStaging, opening: Opening) -> Rewritten:
    with edits_of(change.ends, opening.scratch) as edits:
        rewriter = _Rewriter(held, edits, change.schema, staging, opening.cancel)
        numbers = edits.files
        touched = [file for file in held.files if file.number in numbers]
        touched.sort(key=lambda file: -file.size)  # so that no thread is left with a big one last
        written = _successors(rewriter, touched, opening)
        folds = to_fold([file for file in held.files if file.number not in numbers])
        small = [file for fold in folds for file in fold]
        large = [file for fold in folds for file in staging.write(rewriter.rows_of(fold))]
    return Rewritten(
        [*(file for files in written for file in files), *large],
        [*touched, *small],
        frozenset([*(file.path for file in small), *(file.path for file in large)]),
    )


def _successors(
    rewriter: "_Rewriter", touched: Sequence[HeldFile], opening: Opening
) -> list[list[DataFile]]:
    if opening.spread:
        pa.default_memory_pool().release_unused()  # or the wait would hold what comparing freed
        rows = sum(file.fact("num_records").as_py() or 0 for file in touched)
        with opening.spread.rewriting(len(touched), rows, rewriter.staging, opening) as crew:
            if crew:
                return _by_crew(crew, rewriter, touched, opening)
    if len(touched) < 2:
        return [rewriter.successors_of(file) for file in touched]
    with ThreadPoolExecutor(_REWRITERS) as pool:
        return list(pool.map(rewriter.successors_of, touched))


def _by_crew(
    crew: Crew, rewriter: "_Rewriter", touched: Sequence[HeldFile], opening: Opening
) -> list[list[DataFile]]:
    written: list[list[DataFile]] = []

    def send(share: tuple[HeldFile, list[Ends]], cancel: Cancel) -> None:
        file, ends = share
        held = replace(rewriter.held, files=[file])
        work = partial(_alone, held, ends, rewriter.schema, rewriter.staging, opening.scratch)
        written.append(crew.do(work, cancel))
        for end in ends:
            end.file.unlink()

    # All in this thread: Arrow would keep a heap for each waiting thread that wrote one.
    shares = []
    for file in touched:
        opening.cancel.check()
        shares.append((file, rewriter.edits.of_file(file.number, opening.scratch)))
    side_by_side(shares, send, crew.width - 1, opening.cancel)
    return written


def _alone(
    held: HeldFiles,
    ends: Sequence[Ends],
    schema: pa.Schema,
    staging: LakeStaging,
    scratch: Path,
    cancel: Cancel,
) -> list[DataFile]:
    """Rewrite the one held file, from plain values."""
    with edits_of(ends, scratch) as edits:
        return _Rewriter(held, edits, schema, staging, cancel).successors_of(*held.files)


def _rows(edits: Sequence[Edit], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The successors that could not take their places."""
    for edit in edits:
        for batch in edit.displaced() if edit.displaced else ():
            yield fitted(batch, schema)


@dataclass
class _Rewriter:
    held: HeldFiles
    edits: Edits
    schema: pa.Schema
    staging: LakeStaging
    cancel: Cancel

    def successors_of(self, file: HeldFile) -> list[DataFile]:
        if file.size >= SPLICED_FROM_BYTES:
            with self.held.open(file) as stored:
                window = Window(stored)
                source = pa.PythonFile(window, mode="r")
                parquet = pq.ParquetFile(source, pre_buffer=False)
                if donor := self._donor(file, source, parquet):
                    displaced: list[Edit] = []
                    groups = self._edited_groups(file, parquet, donor, window, displaced)
                    return [
                        *self._splice(file, groups),
                        *self.staging.write(_rows(displaced, self.schema)),
                    ]
        return self.staging.write(self.rows_of([file]))

    def rows_of(self, files: Sequence[HeldFile]) -> Iterator[pa.RecordBatch]:
        for file in files:
            for place, batch in self.held.read(file, self.schema, self.cancel):
                edits = self.edits.of_run(place, batch.num_rows)
                yield edited(batch, edits)
                yield from _rows(edits, self.schema)

    @cached_property
    def _stored(self) -> pa.Schema:
        return pa.schema(f for f in self.schema if f.name not in self.staging.partitions)

    @cached_property
    def _blank(self) -> Donor:
        return Donor.encoding(pa.Table.from_batches([], self._stored))

    def _donor(
        self, file: HeldFile, source: pa.NativeFile, parquet: pq.ParquetFile
    ) -> Donor | None:
        facts = parquet.metadata
        sizes = (facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
        if facts.num_columns != len(self._stored) or max(sizes, default=0) > _LARGEST_GROUP_BYTES:
            return None
        try:
            donor = Donor.of(source)
        except ValueError:
            return None
        return donor if donor.suits(self._blank) and not self._moves_rows(file, parquet) else None

    def _moves_rows(self, file: HeldFile, parquet: pq.ParquetFile) -> bool:
        """To another partition."""
        partition = file.partition()
        return bool(partition) and any(
            edit.changes(name, pa.repeat(value, length))
            for _, length, edits in self._groups(file, parquet)
            for edit in edits
            for name, value in partition.items()
        )

    def _groups(
        self, file: HeldFile, parquet: pq.ParquetFile
    ) -> Iterator[tuple[int, int, list[Edit]]]:
        place = file.first_place
        for group in range(parquet.num_row_groups):
            self.cancel.check()
            length = parquet.metadata.row_group(group).num_rows
            yield group, length, self.edits.of_run(place, length)
            place += length

    def _edited_groups(
        self,
        file: HeldFile,
        parquet: pq.ParquetFile,
        donor: Donor,
        window: Window,
        displaced: list[Edit],
    ) -> Iterator[tuple[int, list[Chunk]]]:
        """Those that keep any rows."""
        for group, length, edits in self._groups(file, parquet):
            if length:
                displaced += [edit for edit in edits if edit.displaced]
                window.hold(old := donor.chunks(group))
                rows, chunks = self._chunks(parquet, old, group, length, edits)
                if rows:
                    yield rows, chunks

    def _splice(self, file: HeldFile, groups: Iterator[tuple[int, list[Chunk]]]) -> list[DataFile]:
        if (first := next(groups, None)) is None:
            return []
        text = file.partition_text()
        partition = tuple((name, text[name]) for name in self.staging.partitions)
        path = self.staging.new_path(partition)
        with self.held.lake.open_output(f"{self.held.folder}/{path}") as sink:
            splice = Splice(sink, self._blank)
            splice.add_group(*first)
            del first
            for rows, chunks in groups:
                splice.add_group(rows, chunks)
            statistics = statistics_of(splice.finish(), self._stored)
        return [DataFile(path, splice.size, partition, statistics)]

    def _chunks(
        self, parquet: pq.ParquetFile, old: list[Chunk], group: int, length: int, edits: list[Edit]
    ) -> tuple[int, list[Chunk]]:
        """A row group after its edits: how many rows it has, and its chunks."""
        removes = any(edit.removes for edit in edits)
        new: dict[int, Chunk] = {}
        for changed in self._changed(parquet, group, edits, removes):
            schema = pa.schema(map(self._stored.field, changed))
            rows = edited(pa.RecordBatch.from_arrays(list(changed.values()), schema=schema), edits)
            if not (length := rows.num_rows):
                return 0, []
            encoded = Donor.encoding(pa.Table.from_batches([rows])).chunks(0)
            new |= zip(changed, encoded, strict=True)
        return length, [new.get(leaf, chunk) for leaf, chunk in enumerate(old)]

    def _changed(
        self, parquet: pq.ParquetFile, group: int, edits: list[Edit], removes: bool
    ) -> Iterator[dict[int, pa.Array]]:
        """The held values of the columns that change, by number, a few columns at a time."""
        changed, size = {}, 0
        for leaf, field in enumerate(self._stored):
            if not (removes or any(edit.may_set(field.name) for edit in edits)):
                continue
            column = parquet.reader.read_row_group(group, [leaf], False).column(0)
            values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            values = values.cast(field.type)
            if removes or any(edit.changes(field.name, values) for edit in edits):
                changed[leaf] = values
                if (size := size + values.nbytes) >= _ENCODED_AT_ONCE:
                    yield changed
                    changed, size = {}, 0
        if changed:
            yield changed
