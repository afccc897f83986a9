"""Make one table's spooled events into batches of changes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.changes import Changes, Emptied, Gap
from loadbook.model.source import Chunk, Column
from loadbook.sources.changes.mysql.images import Cells, Images
from loadbook.sources.changes.mysql.layouts import layout_of
from loadbook.sources.changes.mysql.spool import DELETE, EMPTIED, INSERT, PARTIAL, UPDATE, Record
from loadbook.sources.changes.mysql.tables import Stored
from loadbook.sources.changes.mysql.values import Ask, typed
from loadbook.sources.sql.types import TEXT

_PARTLY = "(set binlog_row_image to FULL)"


def batches(records: Iterable[Record], maps: Sequence[bytes]) -> Iterator[Images | Emptied]:
    images, current = None, -1
    for kind, _, micros, layout, rows in records:
        if kind == PARTIAL:
            raise Gap("an edit of a JSON value was logged in part (empty binlog_row_value_options)")
        if images is not None and (kind == EMPTIED or layout != current or images.full):
            yield images
            images = None
        if kind == EMPTIED:
            yield Emptied()
            continue
        if images is None:
            images, current = Images(layout_of(maps[layout])), layout
        images.add(kind, micros, rows)
    if images is not None:
        yield images


def moved(images: Images, names: Sequence[str]) -> pa.Array:
    """Which rows an update may have given other values in these columns."""
    old, new = images.before(names), images.after(names)
    differs = (_differs(old[name], new[name]) for name in old)
    return pc.and_(_are(images, UPDATE), reduce(pc.or_, differs, pa.scalar(False)))


@dataclass(frozen=True)
class Decoder:
    columns: Sequence[Column]
    keys: Sequence[str]
    stored: Mapping[str, Stored]
    as_text: frozenset[str]
    ask: Ask

    def changes(self, images: Images) -> Changes:
        new = images.after([column.name for column in self.columns])
        old = images.before([name for name, cells in new.items() if cells.absent is not None])
        arrays, unsent = {}, {}
        for column in self.columns:
            name = column.name
            if name not in new:  # added since
                kind = TEXT if name in self.as_text else column.type
                arrays[name] = pa.nulls(len(images), kind)
                continue
            values, absent = new[name].values, new[name].absent
            if absent is not None:
                values = pc.if_else(absent, old[name].values, values)
                lacking = self._lacking(images, name, pc.and_(absent, old[name].absent))
                if lacking.true_count:
                    unsent[name] = lacking
            arrays[name] = self._typed(images, column, values)
        deleted = _are(images, DELETE)
        return Changes(
            Chunk(pa.record_batch(arrays)),
            deleted if deleted.true_count else None,
            self._former(images),
            unsent,
            images.times,
        )

    def _lacking(self, images: Images, name: str, absent: pa.Array) -> pa.Array:
        """The updates that leave a column out. Nothing else may, unless the column is then null."""
        inserted = pc.and_(absent, _are(images, INSERT))
        if inserted.true_count and not self.stored[name].defaults_to_null:
            raise Gap(f"an insert was logged without the default of {name!r} {_PARTLY}")
        return pc.and_(absent, _are(images, UPDATE))

    def _former(self, images: Images) -> pa.RecordBatch | None:
        if _are(images, INSERT).true_count == len(images):
            return None
        old = images.before(self.keys)
        for name in self.keys:
            absent = old[name].absent if name in old else pa.repeat(True, len(images))
            if absent is not None and pc.and_not(absent, _are(images, INSERT)).true_count:
                raise Gap(f"a change was logged without its key {name!r} {_PARTLY}")
        changed = moved(images, self.keys)
        if not changed.true_count:
            return None
        known, nothing = {c.name: c for c in self.columns}, pa.scalar(None, pa.binary())
        return pa.record_batch(
            {
                name: self._typed(
                    images, known[name], pc.if_else(changed, old[name].values, nothing)
                )
                for name in self.keys
            }
        )

    def _typed(self, images: Images, column: Column, values: pa.Array) -> pa.Array:
        name = column.name
        charset = self.stored[name].charset
        return typed(values, images.layout[name], column, charset, name in self.as_text, self.ask)


def _are(images: Images, kind: int) -> pa.Array:
    return pc.equal(images.kinds, kind)


def _differs(old: Cells, new: Cells) -> pa.Array:
    one_null = pc.xor(old.values.is_null(), new.values.is_null())
    differs = pc.coalesce(pc.not_equal(old.values, new.values), one_null)
    if old.absent is not None:
        differs = pc.or_(differs, old.absent)
    return differs if new.absent is None else pc.and_not(differs, new.absent)
