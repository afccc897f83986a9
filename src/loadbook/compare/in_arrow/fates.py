"""Decide what becomes of each key of one range, by the rules of `in_duckdb/keyed.py`.

It takes the usual keys: read once, and held once. It sets the others aside for DuckDB."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_arrow.arrays import (
    differing,
    distinct,
    marked,
    positions,
    repeated,
    whence,
)
from loadbook.compare.matching import Matching
from loadbook.compare.spool import alias
from loadbook.model.target import PLACE, ended_by
from loadbook.model.writes import History, Upsert


@dataclass(frozen=True)
class Fates:
    """Masks over the rows read, at most one of them true for a row. With none, it is unchanged."""

    insert: pa.Array
    update: pa.Array  # of a live row
    revive: pa.Array  # of a row that was marked as deleted
    delete: pa.Array
    tie: pa.Array  # only the held row's values can tell, and they were not read
    aside: pa.Array
    place: pa.Array  # of the held row


@dataclass(frozen=True)
class Judge:
    schema: pa.Schema
    matching: Matching
    write: Upsert | History
    by_value: bool  # the held rows come with all their compared columns

    @cached_property
    def columns(self) -> list[str]:
        """What it needs of the held rows."""
        matching = self.matching
        compared = matching.compared if self.by_value else ()
        wanted = (*matching.keys, *matching.watermark, *ended_by(self.schema), *compared)
        return list(dict.fromkeys(wanted))

    def of(self, fresh: pa.RecordBatch, names: Iterable[str]) -> list[pa.Array]:
        return [fresh[alias(self.schema, name)] for name in names]

    def live(self, held: pa.RecordBatch) -> pa.Array:
        ended = ended_by(self.schema)
        return held[ended[0]].is_null() if ended else pa.repeat(True, held.num_rows)

    def match(self, fresh: pa.RecordBatch, held: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array]:
        """All that matters of the held rows whose key was read, and which rows those are."""
        keys = self.matching.keys
        at = positions([held[key] for key in keys], self.of(fresh, keys))
        found = at.is_valid()
        if at.null_count:
            held, at = held.filter(found), at.drop_null()
        facts = {
            "row": at,
            PLACE: held[PLACE],
            "live": self.live(held),
            "stamp": _stamp([held[name] for name in self.matching.watermark], len(at)),
            "differs": self._differs(fresh, held, at),
        }
        return pa.record_batch(facts), found

    def decide(self, fresh: pa.RecordBatch, held: pa.RecordBatch) -> Fates:
        """`held` is all that `match` has given for these rows."""
        length, history = fresh.num_rows, isinstance(self.write, History)
        if held["live"].false_count:  # the last of a key is then its live row, or else its newest
            order = [("live", "ascending", "at_start"), ("stamp", "ascending", "at_start")]
            held = held.take(pc.sort_indices(held, order))
        rivals = held["row"].filter(held["live"]) if history else held["row"]
        aside = repeated(self.of(fresh, self.matching.keys))
        if marked(rivals, length).true_count < len(rivals):
            aside = pc.or_(aside, marked(rivals.filter(repeated([rivals])), length))
        held = held.take(whence(held["row"], length))
        known, live, flagged = held["row"].is_valid(), _sure(held["live"]), fresh["flagged"]
        stamp = _stamp(self.of(fresh, self.matching.watermark), length)

        open_ = pc.invert(aside)
        if self.matching.settled is not None:
            settled = _sure(pc.less_equal(held["stamp"], self.matching.settled))
            aside = pc.or_(aside, pc.and_(settled, stamp.is_null()))
            older = pc.and_(settled, _sure(pc.less(stamp, held["stamp"])))
            open_ = pc.invert(pc.or_(aside, older))
        arrives = pc.and_not(pc.and_not(open_, live), flagged)
        revive = pa.repeat(False, length) if history else pc.and_(arrives, known)
        stays = pc.and_not(pc.and_(open_, live), flagged)
        update = pc.and_(stays, pc.or_(distinct(stamp, held["stamp"]), _sure(held["differs"])))
        tie = pc.and_(pc.and_not(stays, update), held["differs"].is_null())
        if self._has_lists:  # which no kernel compares
            aside, tie = pc.or_(aside, tie), pa.repeat(False, length)
        delete = pc.and_(pc.and_(open_, live), flagged)
        return Fates(pc.and_not(arrives, revive), update, revive, delete, tie, aside, held[PLACE])

    @cached_property
    def _has_lists(self) -> bool:
        return any(pa.types.is_nested(self.schema.field(n).type) for n in self.matching.compared)

    def _differs(self, fresh: pa.RecordBatch, held: pa.RecordBatch, at: pa.Array) -> pa.Array:
        """Null if that cannot be told."""
        if not self.by_value or self._has_lists:
            return pa.nulls(len(at), pa.bool_())
        names = [name for name in self.matching.compared if name not in self.matching.keys]
        return differing(self.of(fresh, names), at, [held[name] for name in names])


def _stamp(columns: Sequence[pa.Array], length: int) -> pa.Array:
    return pc.coalesce(*columns) if columns else pa.nulls(length, pa.int8())


def _sure(mask: pa.Array) -> pa.Array:
    return mask.fill_null(False)
