"""Joins and comparisons of rows in memory, with Arrow's kernels alone.

Arrow's own joins would do, but take longer to import than most comparisons take to run."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.rows import numbered

_SPARSEST = 4  # addresses for each key


def positions(
    wanted: Sequence[pa.Array], among: Sequence[pa.Array], *, nulls_match: bool = False
) -> pa.Array:
    """For each wanted row, where an equal one lies, or null. Of several, always the same one."""

    def look_up(values: pa.Array, column: pa.Array) -> pa.Array:
        found = _by_address(values, column)
        if found is None:
            found = pc.index_in(values, column, skip_nulls=not nulls_match)
        return found.cast(pa.int64())

    found = look_up(wanted[0], among[0])
    if len(among) == 1:
        return found
    length, own = len(among[0]), look_up(among[0], among[0])
    for ours, theirs in zip(wanted[1:], among[1:], strict=True):
        if own.equals(numbered(length)):  # the columns so far leave one candidate: check it
            misses = distinct(ours, theirs.take(found))
            misses = misses if nulls_match else pc.or_(misses, ours.is_null())
            found = pc.if_else(misses, None, found) if misses.true_count else found
            continue
        # Two positions make one number, which is then cut down to a position again.
        found = pc.add(pc.multiply(found, length), look_up(ours, theirs))
        own = pc.add(pc.multiply(own, length), look_up(theirs, theirs))
        found, own = (
            pc.index_in(side, own, skip_nulls=True).cast(pa.int64()) for side in (found, own)
        )
    return found


def repeated(columns: Sequence[pa.Array]) -> pa.Array:
    """Which rows have an equal. They hold no nulls."""
    length = len(columns[0])
    if _rises(columns[0]):
        return pa.repeat(False, length)
    one = positions(columns, columns)
    return marked(one.filter(pc.not_equal(one, numbered(length))), length).take(one)


def marked(offsets: pa.Array, length: int) -> pa.Array:
    """A mask that is true at these offsets."""
    return whence(offsets, length).is_valid()


def whence(offsets: pa.Array, length: int) -> pa.Array:
    """For each number below `length`, where it last stands in `offsets`, or null."""
    return pc.inverse_permutation(offsets, max_index=length - 1) if length else offsets[:0]


def distinct(one: pa.Array, other: pa.Array) -> pa.Array:
    """Where two columns differ. Null equals null and NaN equals NaN; zero and minus zero differ."""
    if pa.types.is_floating(one.type):
        bits = pa.int64() if one.type == pa.float64() else pa.int32()
        both_nan = pc.and_(pc.is_nan(one), pc.is_nan(other)).fill_null(False)
        return pc.and_not(distinct(one.view(bits), other.view(bits)), both_nan)
    unequal = pc.not_equal(one, other)
    if not unequal.null_count:
        return unequal
    return pc.coalesce(unequal, pc.xor(one.is_null(), other.is_null()))


def differing(new: Sequence[pa.Array], at: pa.Array, old: Sequence[pa.Array]) -> pa.Array:
    """Which old rows differ from the new ones that lie `at` these places. No kernel compares
    lists, so if any list differs, every row is said to."""
    first = at[0].as_py() if len(at) else 0
    in_step = at.equals(pa.arange(first, first + len(at)))
    mask = pa.repeat(False, len(at))
    for column, theirs in zip(new, old, strict=True):
        ours = column.slice(first, len(at)) if in_step else column.take(at)
        if pa.types.is_floating(theirs.type) or not ours.equals(theirs):
            mask = pc.or_(mask, True if pa.types.is_nested(theirs.type) else distinct(ours, theirs))
    return mask


def whole(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    if not batches:
        return pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema)
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def chosen(rows: pa.RecordBatch, mask: pa.Array) -> pa.RecordBatch:
    """A filter that copies nothing where it need not."""
    if not mask.true_count:
        return rows[:0]
    return rows.filter(mask) if mask.false_count else rows


def _by_address(wanted: pa.Array, among: pa.Array) -> pa.Array | None:
    """Integers that lie close together, as most keys do, need no hash table."""
    if not pa.types.is_signed_integer(among.type) or among.null_count or not len(among):
        return None
    low, high = pc.min_max(among).values()
    if (span := high.as_py() - low.as_py() + 1) > _SPARSEST * len(among):
        return None
    inside = pc.and_(pc.greater_equal(wanted, low), pc.less_equal(wanted, high))
    wanted = pc.if_else(inside, wanted, None) if inside.false_count else wanted
    offsets = [pc.subtract(side.cast(pa.int64()), low.as_py()) for side in (among, wanted)]
    return whence(offsets[0], span).take(offsets[1])


def _rises(values: pa.Array) -> bool:
    return len(values) < 2 or not pc.less(values[:-1], values[1:]).false_count
