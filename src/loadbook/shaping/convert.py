"""Convert a column to a type. Each value arrives exact, or by a counted rule, or is a misfit."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.rows import INSTANT, ZONELESS, as_strings, true_count
from loadbook.shaping.parse import parser_for
from loadbook.shaping.zones import as_instants

NULLED = "NaN, infinite or zero-date values made null, as the type has no such value"
OFFSET_APPLIED = "values whose offset was applied and dropped, as the type has no zone"
CUT = "values cut to the microsecond"

_NOT_A_NUMBER = r"(?i)^[+-]?(nan|inf|infinity)$"
_NOT_A_DATE = r"(?i)^([+-]?infinity$|0000-00-|\d{4}-00-\d\d|\d{4}-\d\d-00)"
_OFFSET_FROM_UTC = r":\d\d(\.\d+)? ?[+-][0:]*[1-9]"
_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError)


@dataclass(frozen=True)
class Converted:
    values: pa.Array
    misfits: pa.Array | None = None  # true where the value could not be converted, and is null
    changed: Counter[str] = field(default_factory=Counter)  # values per rule


def convert(values: pa.Array, kind: pa.DataType, zone: str | None = None) -> Converted:
    """`zone` is that of timestamps that have none."""
    source = values.type
    if source == kind:
        return Converted(values)
    if values.null_count == len(values):
        return Converted(pa.nulls(len(values), kind))
    if pa.types.is_list(source) and pa.types.is_list(kind):
        return _convert_lists(values, kind, zone)
    if pa.types.is_temporal(source) and pa.types.is_temporal(kind):
        return Converted(_convert_times(values, kind, zone))
    if (pa.types.is_integer(source) or source == pa.bool_()) and _is_plain_number(kind):
        with suppress(*_CAST_ERRORS):
            return Converted(values.cast(kind))
        return _each(values, kind, lambda number: _same_number(number, kind))
    if source == pa.float32() and kind == pa.float64():
        return Converted(values.cast(kind))
    text = _as_text(values)
    parsed = _parse(text.values, kind, zone)
    return replace(parsed, misfits=either(text.misfits, parsed.misfits))


def either(one: pa.Array | None, other: pa.Array | None) -> pa.Array | None:
    if one is None or other is None:
        return other if one is None else one
    return pc.or_(one, other)


def shown(values: pa.Array, is_text: bool = False) -> pa.Array:
    """Any column as text, without fail. Bytes become hex, unless meant and valid as text."""
    if values.type == pa.binary():
        in_hex = _each(values, pa.string(), lambda data: "0x" + data.hex()).values
        return pc.coalesce(_as_text(values).values, in_hex) if is_text else in_hex
    return _as_text(values).values


def _is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _same_number(number: int, kind: pa.DataType) -> object:
    result = pa.scalar(number).cast(kind, safe=False).as_py()
    if result != number:
        raise ValueError(number)
    return result


def _as_text(values: pa.Array) -> Converted:
    if pa.types.is_list(values.type):
        plain = values.type.value_type == pa.bool_() or _is_plain_number(values.type.value_type)
        lists = values if plain else rebuilt(values, shown(values.flatten()))
        return _each(lists, pa.string(), lambda items: json.dumps(items, ensure_ascii=False))
    try:
        return Converted(as_strings(values))
    except pa.ArrowInvalid:
        return _each(values, pa.string(), bytes.decode)


def _parse(text: pa.Array, kind: pa.DataType, zone: str | None) -> Converted:
    if kind in (pa.string(), pa.binary()):
        return Converted(text.cast(kind))
    if (whole := _parse_all(text, kind, zone)) is not None:
        return _without_overflow(Converted(whole), text)
    changed: Counter[str] = Counter()
    text = pc.utf8_trim_whitespace(text)
    if pa.types.is_decimal(kind) or pa.types.is_temporal(kind):
        pattern = _NOT_A_NUMBER if pa.types.is_decimal(kind) else _NOT_A_DATE
        absent = pc.match_substring_regex(text, pattern)
        changed[NULLED] = true_count(absent)
        text = pc.if_else(absent, None, text)
    if pa.types.is_timestamp(kind):
        changed[CUT] = true_count(pc.match_substring_regex(text, r":\d\d\.\d{6}0*[1-9]"))
        text = pc.replace_substring_regex(text, r"(:\d\d\.\d{6})\d+", r"\1")
    if kind == ZONELESS:
        changed[OFFSET_APPLIED] = true_count(pc.match_substring_regex(text, _OFFSET_FROM_UTC))
    whole = _parse_all(text, kind, zone)
    parsed = _each(text, kind, parser_for(kind, zone)) if whole is None else Converted(whole)
    return _without_overflow(replace(parsed, changed=+changed), text)


def _parse_all(text: pa.Array, kind: pa.DataType, zone: str | None) -> pa.Array | None:
    """Arrow's own parser, where it takes every value and can be trusted with them."""
    if pa.types.is_integer(kind) and may_hold(text, b"xX"):
        return None  # it reads 0xFF as hex
    if pa.types.is_decimal(kind) and not _is_short_and_plain(text, kind):
        return None  # it wraps around past 128 bits
    with suppress(*_CAST_ERRORS):
        return text.cast(kind)
    if kind == INSTANT:
        with suppress(*_CAST_ERRORS):
            return as_instants(text.cast(ZONELESS), zone)
    return None


def _is_short_and_plain(text: pa.Array, kind: pa.DataType) -> bool:
    longest = pc.max(pc.binary_length(text)).as_py() or 0
    return bool(longest + kind.scale <= 38 and not may_hold(text, b"eE"))


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """False only if no value holds one of these. Far quicker than a search of each value."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return False
    starts = memoryview(offsets)[: 4 * (text.offset + len(text) + 1)].cast("i")
    every = data[starts[text.offset] : starts[-1]].to_pybytes()
    return any(character in every for character in characters)


def _without_overflow(parsed: Converted, text: pa.Array) -> Converted:
    """A finite number that is too large for a float must not turn into infinity."""
    if not pa.types.is_floating(parsed.values.type):
        return parsed
    infinite = pc.is_inf(parsed.values).fill_null(False)
    if not true_count(infinite):
        return parsed
    too_large = pc.and_(infinite, pc.match_substring_regex(text, r"\d").fill_null(False))
    return Converted(pc.if_else(too_large, None, parsed.values), either(parsed.misfits, too_large))


def _each(values: pa.Array, kind: pa.DataType, read: Callable[[Any], object]) -> Converted:
    results: list[object] = []
    for value in values.to_pylist():
        try:
            results.append(None if value is None else read(value))
        except (ValueError, OverflowError):
            results.append(None)
    converted = pa.array(results, kind)
    misfits = pc.and_(converted.is_null(), values.is_valid())
    return Converted(converted, misfits if true_count(misfits) else None)


def _convert_times(values: pa.Array, kind: pa.DataType, zone: str | None) -> pa.Array:
    if kind == INSTANT and getattr(values.type, "tz", None) is None:
        return as_instants(values.cast(ZONELESS), zone)
    return values.cast(kind)


def _convert_lists(lists: pa.Array, kind: pa.DataType, zone: str | None) -> Converted:
    items = convert(lists.flatten(), kind.value_type, zone)
    values = rebuilt(lists, items.values)
    if items.misfits is None:
        return Converted(values, None, items.changed)
    unfit_rows = pc.list_parent_indices(values).filter(items.misfits)
    misfits = pc.is_in(pa.arange(0, len(lists)), unfit_rows)
    return Converted(rebuilt(lists, items.values, misfits), misfits, items.changed)


def rebuilt(lists: pa.Array, items: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
    """Lists as long as the given ones, of other items."""
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, items, mask=either(lists.is_null(), nulls))
