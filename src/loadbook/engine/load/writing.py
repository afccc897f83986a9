"""Turn the rows read into the one change that the target is to commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.keyed import merge
from loadbook.compare.keyless import add_all, add_missing, drop_shared
from loadbook.compare.matching import Difference, Matching, Presence
from loadbook.compare.repeats import settle_repeats
from loadbook.compare.workspace import Workspace, in_workspace
from loadbook.engine.load.course import Course
from loadbook.engine.load.reading import Read
from loadbook.model.cancel import Cancel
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
        spooled = self.read.all(lambda seen: seen.spooled)
        work = partial(self._change, self._matching(presence), earlier)
        return in_workspace(self.course.layout.schema, spooled, self.scratch, self.cancel, work)

    def _change(
        self, matching: Matching, earlier: EarlierTry | None, space: Workspace
    ) -> tuple[Change, Difference, bool]:
        course, schema, receipt = self.course, self.course.layout.schema, self.table.receipt
        repeats = settle_repeats(space, matching, keep_versions=isinstance(course.write, History))
        versions = repeats.had_versions or bool(course.mark and receipt and receipt.repeats)
        shared = drop_shared(space, matching.compared) if course.pools_files else 0
        found = self._compare(space, replace(matching, versions_in_source=versions), earlier)
        found = replace(found, counts=replace(found.counts, duplicate=repeats.dropped + shared))
        staged = []
        if found.added:
            staged = self.table.staging(schema).write(space.rows_to_add(matching.closing))
        change = Change(schema, staged, isinstance(course.write, Replace), found.ends)
        return change, found, versions

    def _compare(
        self, space: Workspace, matching: Matching, earlier: EarlierTry | None
    ) -> Difference:
        course, write = self.course, self.course.write
        if isinstance(write, Upsert | History):
            return merge(space, matching, write, self._scan)
        if not isinstance(write, Append) or not (course.by_watermark or earlier):
            return add_all(space)
        columns = matching.compared
        sure = [c.name for c in course.layout.columns if c.complete and c.name in columns]
        if earlier:
            return add_missing(space, columns, sure, self._rows_of(earlier, columns))
        return add_missing(
            space, columns, sure, self._staying(columns, self._window(space, matching))
        )

    def _staying(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        if not self.corrected:
            yield from self._scan(columns, scope)
            return
        for batch in self._scan((*columns, FILE), scope):
            going = pc.is_in(batch.column(FILE), pa.array(self.corrected, pa.string()))
            yield batch.filter(pc.invert(going)).select([*columns, PLACE])

    def _scan(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        return scan_as(self.table, self.course.layout.schema, columns, scope)

    def _window(self, space: Workspace, matching: Matching) -> Scope:
        """A held row that equals a row read has its watermark, so none lies below the lowest."""
        if len(matching.watermark) != 1:
            return Scope()
        field = self.course.layout.schema.field(matching.watermark[0])
        if field.type in (pa.string(), pa.binary()):  # a target may sort text in its own way
            return Scope()
        query = f"SELECT min({space.aliases([field.name])[0]}) FROM fresh"
        lowest = pa.Table.from_batches(list(space.stream(query, pa.schema([field])))).column(0)[0]
        return Scope(since=(field.name, lowest)) if lowest.is_valid else Scope()

    def _rows_of(self, earlier: EarlierTry, columns: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        since = pa.scalar(earlier.since, self.course.layout.schema.field(LOADED_AT).type)
        for batch in self._scan((*columns, LOADED_AT, RUN), Scope(since=(LOADED_AT, since))):
            ours = pc.greater_equal(batch.column(LOADED_AT), since)
            if earlier.run is not None:
                ours = pc.and_(ours, pc.equal(batch.column(RUN), earlier.run))
            yield batch.filter(ours).select([*columns, PLACE])

    def _matching(self, presence: Presence | None) -> Matching:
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
