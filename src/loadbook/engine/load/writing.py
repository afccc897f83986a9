"""Turn the rows read into the one change that the target is to commit."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_arrow import keyed, keyless
from loadbook.compare.in_arrow.fates import Judge
from loadbook.compare.in_arrow.ranges import Found
from loadbook.compare.matching import Difference, Matching, Presence
from loadbook.compare.shelves import Piece, Shelves
from loadbook.compare.spool import Pile, alias
from loadbook.engine.load.course import Course
from loadbook.engine.load.reading import Read
from loadbook.importing import IMPORTING
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.rows import fitted
from loadbook.model.source import Bound
from loadbook.model.target import (
    CURRENT,
    DELETED_AT,
    FILE,
    LOADED_AT,
    PLACE,
    RUN,
    VALID_TO,
    Change,
    Scope,
    Table,
)
from loadbook.model.writes import Append, History, Replace, Upsert
from loadbook.shaping.convert import convert

# Held rows are read whole at once if at least this share of them is likely to be read unchanged.
_SHARE_FOR_WHOLE_ROWS = 0.25
_STAGED_BY_TWO_FROM_BYTES = 128 << 20


@dataclass(frozen=True)
class EarlierTry:
    """The rows that this batch and business date have already appended."""

    since: datetime
    run: int | None = None  # needed only if other runs have appended after it


@dataclass(frozen=True)
class Writer:
    course: Course
    table: Table
    read: Read
    now: datetime
    scratch: Path
    cancel: Cancel
    corrected: Sequence[str] = ()  # files whose held rows the same commit removes

    def change(
        self, presence: Presence | None, earlier: EarlierTry | None
    ) -> tuple[Change, Difference, bool]:
        """Also tells whether the source is known to hold several versions of a key."""
        course, schema, receipt = self.course, self.course.layout.schema, self.table.receipt
        matching, rows = self.matching(presence), self._spooled
        versions = bool(course.mark and receipt and receipt.repeats)
        difference = Difference(Counts(), 0)
        staged: list[Any] = []
        with self._in_arrow(matching, earlier) as found:
            if found:
                difference, rows = found.difference, found.aside
                matching = replace(matching, presence=None)
                staged = self._stage(found.adds) if difference.added else []
        if rows or not found:
            rest, more, versions = self._in_duckdb(rows, matching, earlier, versions)
            difference, staged = difference + rest, [*staged, *more]
        change = Change(schema, staged, isinstance(course.write, Replace), difference.ends)
        return change, difference, versions

    def _stage(self, adds: Shelves) -> list[Any]:
        staging, pieces = self.table.staging(adds.schema), adds.pieces(0)

        def stage(part: Sequence[Piece]) -> list[Any]:
            return staging.write(self._unless_cancelled(part))

        if adds.bytes[0] < _STAGED_BY_TWO_FROM_BYTES:
            return stage(pieces)
        half = len(pieces) // 2
        with ThreadPoolExecutor(1) as pool:
            later = pool.submit(stage, pieces[half:])
            return [*stage(pieces[:half]), *later.result()]

    def _unless_cancelled(self, pieces: Sequence[Piece]) -> Iterator[pa.RecordBatch]:
        for piece in pieces:
            self.cancel.check()
            yield piece()

    @property
    def _spooled(self) -> Sequence[Path]:
        return self.read.all(lambda seen: seen.spooled)

    @cached_property
    def _pile(self) -> Pile:
        return Pile.of(self._spooled, self.course.layout.schema)

    def _in_arrow(
        self, matching: Matching, earlier: EarlierTry | None
    ) -> AbstractContextManager[Found | None]:
        """The quick way, in flat memory. It takes most loads, and most of their rows."""
        course, write, pile = self.course, self.course.write, self._pile
        schema, columns, receipt = course.layout.schema, matching.compared, self.table.receipt
        if self._counts_rows(earlier):
            plain = not (
                matching.keys or matching.dedupe_keys or course.pools_files or self.read.flagged
            )
            if plain and self._complete(columns) == set(columns) and keyless.suits(schema, columns):
                held = self._look_alikes(matching, earlier) if pile.rows else ()
                return keyless.missing(schema, columns, pile, held, self.scratch, self.cancel)
        elif matching.keys and keyed.suits(schema, matching, pile):
            if not isinstance(write, Upsert | History):  # only repeats are looked for
                judge = Judge(schema, matching, Upsert("ignore"), by_value=False)
                return keyed.merged(judge, pile, lambda *_: iter(()), self.scratch, self.cancel)
            by_value = (course.whole or not matching.watermark) and (
                pile.rows >= (receipt.live_rows if receipt else 0) * _SHARE_FOR_WHOLE_ROWS
            )
            judge = Judge(schema, matching, write, by_value)
            return keyed.merged(judge, pile, self.scan, self.scratch, self.cancel)
        return nullcontext()

    def _in_duckdb(
        self, rows: Sequence[Path], matching: Matching, earlier: EarlierTry | None, versions: bool
    ) -> tuple[Difference, list[Any], bool]:
        with IMPORTING:
            from loadbook.compare.in_duckdb.keyed import merge
            from loadbook.compare.in_duckdb.keyless import add_all, add_missing, drop_shared
            from loadbook.compare.in_duckdb.repeats import settle_repeats
            from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace
        course, write, columns = self.course, self.course.write, matching.compared

        def work(space: Workspace) -> tuple[Difference, list[Any], bool]:
            repeats = settle_repeats(space, matching, keep_versions=isinstance(write, History))
            has_versions = versions or repeats.had_versions
            shared = drop_shared(space, columns) if course.pools_files else 0
            if isinstance(write, Upsert | History):
                told = replace(matching, versions_in_source=has_versions)
                found = merge(space, told, write, self.scan)
            elif self._counts_rows(earlier):
                complete = self._complete(columns)
                sure = [name for name in columns if name in complete]
                found = add_missing(space, columns, sure, self._look_alikes(matching, earlier))
            else:
                found = add_all(space)
            found = replace(found, counts=replace(found.counts, duplicate=repeats.dropped + shared))
            adds = space.rows_to_add(matching.closing)
            staged = self.table.staging(space.schema).write(adds) if found.added else []
            return found, staged, has_versions

        return in_workspace(course.layout.schema, rows, self.scratch, self.cancel, work)

    def _counts_rows(self, earlier: EarlierTry | None) -> bool:
        """Whether the rows have no key to go by, and some may be in the target already."""
        return isinstance(self.course.write, Append) and bool(self.course.by_watermark or earlier)

    def _complete(self, columns: Sequence[str]) -> set[str]:
        """Those that have their values in every held row."""
        return {c.name for c in self.course.layout.columns if c.complete} & set(columns)

    def _look_alikes(
        self, matching: Matching, earlier: EarlierTry | None
    ) -> Iterator[pa.RecordBatch]:
        """The held rows that a row read may be."""
        if earlier:
            return self._rows_of(earlier, matching.compared)
        return self._staying(matching.compared, self._window(matching))

    def _staying(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        if not self.corrected:
            yield from self.scan(columns, scope)
            return
        for batch in self.scan((*columns, FILE), scope):
            going = pc.is_in(batch.column(FILE), pa.array(self.corrected, pa.string()))
            yield batch.filter(pc.invert(going)).select([*columns, PLACE])

    def scan(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        return scan_as(self.table, self.course.layout.schema, columns, scope)

    def _window(self, matching: Matching) -> Scope:
        """A held row that equals a row read has its watermark, so none lies below the lowest."""
        if len(matching.watermark) != 1:
            return Scope()
        field = self.course.layout.schema.field(matching.watermark[0])
        if field.type in (pa.string(), pa.binary()):  # a target may sort text in its own way
            return Scope()
        stamps = self._pile.read([alias(self.course.layout.schema, field.name)])
        lowest = pc.min(pa.array([pc.min(batch.column(0)) for batch in stamps], field.type))
        return Scope(since=(field.name, lowest)) if lowest.is_valid else Scope()

    def _rows_of(self, earlier: EarlierTry, columns: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        since = pa.scalar(earlier.since, self.course.layout.schema.field(LOADED_AT).type)
        for batch in self.scan((*columns, LOADED_AT, RUN), Scope(since=(LOADED_AT, since))):
            ours = pc.greater_equal(batch.column(LOADED_AT), since)
            if earlier.run is not None:
                ours = pc.and_(ours, pc.equal(batch.column(RUN), earlier.run))
            yield batch.filter(ours).select([*columns, PLACE])

    def matching(self, presence: Presence | None) -> Matching:
        course, layout, load = self.course, self.course.layout, self.course.load
        stamps = [layout.rule(name) for name in load.watermark if name not in load.cast]
        kept = [rule for rule in stamps if rule is not None]
        comparable = len(kept) == len(load.watermark) and len({rule.stored for rule in kept}) == 1
        settled = None
        if comparable and course.cursor and course.mark:
            settled = self._as_stored(course.cursor.settled(course.mark.value), kept[0].stored)
        closing: dict[str, datetime | bool] = {}
        if isinstance(course.write, History):
            closing = {VALID_TO: self.now, CURRENT: False}
        elif course.write == Upsert("soft"):
            closing = {DELETED_AT: self.now}
        return Matching(
            compared=tuple(r.name for r in layout.rules if not (load.files and r.name == FILE)),
            keys=layout.names(load.keys),
            dedupe_keys=layout.names(load.dedupe_keys),
            watermark=tuple(rule.name for rule in kept) if comparable else (),
            settled=settled,
            presence=presence,
            closing=closing,
        )

    def _as_stored(self, bound: Bound | None, stored: pa.DataType) -> pa.Scalar | None:
        cursor = self.course.cursor
        if bound is None or cursor is None:
            return None
        return convert(pa.repeat(cursor.scalar(bound), 1), stored, cursor.zone).values[0]


def scan_as(
    table: Table, schema: pa.Schema, columns: Sequence[str], scope: Scope
) -> Iterator[pa.RecordBatch]:
    """A scan with nulls for the columns that the table is only about to get."""
    if table.schema is None:
        return
    wanted = pa.schema([*map(schema.field, columns), (PLACE, pa.int64())])
    if scope.since and scope.since[0] not in table.schema.names:
        scope = Scope()
    held = [name for name in columns if name in table.schema.names]
    for batch in table.scan(held or table.schema.names[:1], scope):
        yield fitted(batch, wanted)
