"""Shape changes as they come, and spool them until all are there."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.changes.series import NOTES, Series
from loadbook.compare.in_arrow.arrays import distinct
from loadbook.compare.spool import SpoolFile, alias, positional, spool
from loadbook.engine.load.slices import Seen, check_rejects
from loadbook.model.attempt import Supervisor
from loadbook.model.changes import Changes, Gap
from loadbook.model.rows import fitted, true_count
from loadbook.model.target import CHANGED_AT, ORDER, REASON
from loadbook.shaping.convert import shown
from loadbook.shaping.shape import Shaped, Shaper

_MOST_KEYS_REMEMBERED = 200


@dataclass(frozen=True)
class OrderedChanges(Changes):
    """Rows of a change table, which may come in any order."""

    order: pa.Array | None = None
    images: pa.Array | None = None  # the deleted rows that only show a row before its update


@dataclass
class Stale:
    """Keys whose latest row was rejected, so that a held row may have outdated values."""

    keys: set[str] = field(default_factory=set)
    any: bool = False  # they were too many to remember

    @classmethod
    def of(cls, stored: Iterable[str] | bool) -> "Stale":
        return cls(any=stored) if isinstance(stored, bool) else cls(set(stored))

    @property
    def stored(self) -> list[str] | bool:
        return self.any or sorted(self.keys)

    def add(self, keys: pa.RecordBatch) -> None:
        self.keys.update(key_text(keys).drop_null().to_pylist())
        if self.any or len(self.keys) > _MOST_KEYS_REMEMBERED:
            self.keys, self.any = set(), True

    def among(self, keys: pa.RecordBatch) -> bool:
        if self.any or not self.keys:
            return self.any and bool(keys.num_rows)
        return bool(pc.is_in(key_text(keys), pa.array(self.keys, pa.string())).true_count)


def key_text(keys: pa.RecordBatch) -> pa.Array:
    return pc.binary_join_element_wise(*map(shown, keys.columns), "\x1f")


@dataclass
class Spooler:
    shaper: Shaper
    supervisor: Supervisor
    series: Series
    stale: Stale
    rows: SpoolFile
    rejects: SpoolFile
    seen: Seen = field(default_factory=Seen)
    deletes: int = 0  # of the changes read
    _next_id: int = 1  # odd, to leave the id below for the departure from an old key

    def empty(self, order: str | None = None) -> None:
        self.series.truncations.append((self._next_id, order))
        self._next_id += 2

    def add(self, changes: Changes) -> None:
        changes = self._with_keys_only_where_deleted(changes)
        chunk, length = changes.chunk, changes.chunk.rows.num_rows
        shaped = self.shaper.shape(chunk, changes.deleted, changes.unsent)
        self._observe(shaped, len(chunk.unreadable))
        ordered = changes if isinstance(changes, OrderedChanges) else OrderedChanges(chunk)
        notes = {
            "id": pa.arange(self._next_id, self._next_id + 2 * length, 2),
            "seq": pa.nulls(length, pa.int8()) if ordered.order is None else ordered.order,
            "committed": changes.committed_at,
        }
        self._next_id += 2 * length
        moved, unsent = None, self._unsent(changes.unsent)
        if changes.former is not None or unsent is not None or shaped.counts.filtered:
            keys = self.shaper.as_stored(chunk.rows.select(self.shaper.load.keys))
            moved, former = self._moves(changes, keys, notes)
            if unsent is not None and self.stale.among(former.filter(unsent.is_valid())):
                raise Gap("the log left out a large value of a row that had been rejected")
            if shaped.passed is not None:  # such a row may have passed `only` until now
                self._depart(keys, notes, pc.invert(shaped.passed))
        notes |= {"moved": moved, "unsent": unsent, "image": ordered.images}
        notes = _chosen(notes, shaped.kept) | {"flagged": shaped.flagged}
        if shaped.flagged is not None:
            images = notes.get("image")
            notes["deleted"] = (
                shaped.flagged if images is None else pc.and_not(shaped.flagged, images)
            )
        self._put(shaped.rows, notes)

    def _with_keys_only_where_deleted(self, changes: Changes) -> Changes:
        """Whatever else such a row has is not to be filtered or rejected."""
        load, rows = self.shaper.load, changes.chunk.rows
        unsent = {name: mask for name, mask in changes.unsent.items() if mask.true_count}
        for name in unsent.keys() & {*load.keys, *load.only, load.deleted_flag}:
            former = changes.former
            told = former[name] if former is not None and name in load.keys else rows[name]
            if told.filter(unsent[name]).null_count or told.type != rows[name].type:
                raise Gap(f"the log left out a large value of {name!r}, which the load goes by")
            whole = pc.if_else(unsent.pop(name), told, rows[name])
            rows = rows.set_column(rows.schema.get_field_index(name), name, whole)
        deleted = changes.deleted if true_count(changes.deleted) else None
        if deleted is not None:
            columns = [
                column if name in load.keys else pc.if_else(deleted, None, column)
                for name, column in zip(rows.schema.names, rows.columns, strict=True)
            ]
            rows = pa.record_batch(columns, rows.schema.names)
        chunk = replace(changes.chunk, rows=rows)
        return replace(changes, chunk=chunk, deleted=deleted, unsent=unsent)

    def _observe(self, shaped: Shaped, unreadable: int) -> None:
        seen = self.seen
        self.supervisor.progress(shaped.counts)
        seen.counts += shaped.counts
        seen.changed += shaped.changed
        seen.unreadable += unreadable
        self.deletes += true_count(shaped.flagged)
        if shaped.rejects is not None:
            seen.first_reason = seen.first_reason or shaped.rejects.column(REASON)[0].as_py()
            check_rejects(self.shaper, seen.counts.rejected, seen.first_reason)
            self.rejects.add(shaped.rejects)
        if shaped.rejected_keys is not None and not self.series.ordered_by_value:
            self.stale.add(shaped.rejected_keys)

    def _unsent(self, masks: Mapping[str, pa.Array]) -> pa.Array | None:
        """For each row, the note of which values it lacks."""
        layout = self.shaper.layout
        rules = [rule for rule in layout.rules if rule.source in masks and rule.mask != "null"]
        if not rules:
            return None
        load = self.shaper.load
        if load.only and load.deletes == "ignore" and not self.series.ordered_by_value:
            # A row that has left `only` stays in the target, and misses what happens to it.
            raise Gap("the log left out a large value, which the target may hold as it once was")
        self.series.unsent |= {rule.name for rule in rules}
        marks = [
            pc.if_else(masks[rule.source], f"{alias(layout.schema, rule.name)},", "")
            for rule in rules
        ]
        lacks = reduce(pc.or_, [masks[rule.source] for rule in rules])
        return pc.if_else(lacks, pc.binary_join_element_wise(*marks, ""), None)

    def _moves(
        self, changes: Changes, keys: pa.RecordBatch, notes: Mapping[str, pa.Array | None]
    ) -> tuple[pa.Array | None, pa.RecordBatch]:
        """Which rows came from another key, and the key that each row had."""
        if changes.former is None:
            return None, keys
        former = self.shaper.as_stored(changes.former.select(self.shaper.load.keys))
        differs = reduce(pc.or_, map(distinct, former.columns, keys.columns))
        moved = pc.and_(_without_nulls(former), differs)
        if changes.deleted is not None:
            moved = pc.and_not(moved, changes.deleted)
        if not moved.true_count:
            return None, keys
        self.series.moves += moved.true_count
        self._depart(former, {**notes, "id": pc.subtract(notes["id"], 1), "deleted": moved}, moved)
        pairs = zip(former.columns, keys.columns, strict=True)
        return moved, pa.record_batch([pc.if_else(moved, *pair) for pair in pairs], keys.schema)

    def _depart(
        self, keys: pa.RecordBatch, notes: Mapping[str, pa.Array | None], which: pa.Array
    ) -> None:
        """Spool that the chosen keys have lost their rows."""
        which = pc.and_(which, _without_nulls(keys))
        rows = fitted(keys.filter(which), self.shaper.layout.schema)
        self._put(rows, _chosen(notes, which) | {"flagged": pa.repeat(True, rows.num_rows)})

    def _put(self, rows: pa.RecordBatch, notes: dict[str, pa.Array | None]) -> None:
        schema, length = self.shaper.layout.schema, rows.num_rows
        if not length:
            return
        if self.series.ordered_by_value:
            notes["key"] = key_text(rows.select(self.shaper.key_schema.names))
        columns = dict(zip(positional(schema).names, rows.columns, strict=True))
        for name, values in ((CHANGED_AT, notes.get("committed")), (ORDER, notes["seq"])):
            if name in schema.names and values is not None:
                columns[alias(schema, name)] = values.cast(schema.field(name).type)
        columns |= {"id": notes["id"], "seq": notes["seq"]}
        for note in (pa.field("flagged", pa.bool_()), *NOTES):
            if (values := notes.get(note.name)) is None:
                is_mask = note.type == pa.bool_()
                values = pa.repeat(False, length) if is_mask else pa.nulls(length, note.type)
            columns[note.name] = values.cast(note.type)
        if not self.series.ordered_by_value:
            columns["seq"] = notes["id"]
        self.seen.flagged += columns["flagged"].true_count
        self.rows.put_back(pa.record_batch(columns))


@contextmanager
def spooling(
    shaper: Shaper, supervisor: Supervisor, series: Series, stale: Stale, scratch: Path
) -> Iterator[Spooler]:
    with spool(scratch, "changes", 0) as rows, spool(scratch, "rejected-changes", 0) as rejects:
        spooler = Spooler(shaper, supervisor, series, stale, rows, rejects)
        yield spooler
    series.files = spooler.seen.spooled = rows.files
    spooler.seen.rejects = rejects.files


def _without_nulls(keys: pa.RecordBatch) -> pa.Array:
    return reduce(pc.and_, [column.is_valid() for column in keys.columns])


def _chosen(
    notes: Mapping[str, pa.Array | None], which: pa.Array | None
) -> dict[str, pa.Array | None]:
    return {
        name: values if values is None or which is None else values.filter(which)
        for name, values in notes.items()
    }
