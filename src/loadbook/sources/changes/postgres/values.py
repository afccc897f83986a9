"""From PostgreSQL's text for a column to the very array that a snapshot gives."""

import binascii
import re
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.changes import Gap
from loadbook.model.source import Column
from loadbook.sources.sql.postgres_types import BEYOND_DAYS, MICROSECONDS_A_DAY, finished
from loadbook.sources.sql.types import TEXT, is_time

_TIME = re.compile(r"(\d+)-(\d\d)-(\d\d)(?: (\d\d):(\d\d):(\d\d)(?:\.(\d+))?(?:\+00)?)?( BC)?")
_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_DAYS_IN_400_YEARS = 146_097
_EPOCH = date(1970, 1, 1).toordinal()
_NO_TEXT = pa.scalar(None, TEXT)


def typed(raw: pa.BinaryArray, column: Column, as_text: bool) -> tuple[pa.Array, int]:
    """With the number of values made null. A value that cannot be read is a Gap: it may since
    have been mended, and if not, the snapshot says what to do about it."""
    try:
        text = raw.cast(TEXT)
        if not as_text:
            return _parsed(text, column.type)
    except ValueError:  # its words would show the value
        raise Gap(
            f"the log holds a value of column {column.name!r} that is no {column.type}"
        ) from None
    if pa.types.is_boolean(column.type):
        return pc.equal(text, "t").cast(TEXT), 0
    return text, 0


def _parsed(text: pa.StringArray, kind: pa.DataType) -> tuple[pa.Array, int]:
    if kind == TEXT:
        return text, 0
    if pa.types.is_boolean(kind):
        return pc.equal(text, "t"), 0
    if pa.types.is_decimal(kind):
        return finished(text, kind)
    if pa.types.is_binary(kind):
        return _bytes(text), 0
    if is_time(kind):
        return _times(text, kind)
    if pa.types.is_list(kind):
        lists = _lists(text)
        values, nulled = _parsed(lists.values, kind.value_type)
        return pa.ListArray.from_arrays(lists.offsets, values, mask=text.is_null()), nulled
    return text.cast(kind), 0


def _bytes(text: pa.StringArray) -> pa.Array:
    digits = pc.binary_replace_slice(text, 0, 2, "")
    valid, offsets, data = digits.buffers()
    ends = pa.Array.from_buffers(pa.int32(), len(digits) + 1, [None, offsets])
    raw = binascii.unhexlify(data[: ends[-1].as_py()]) if data else b""
    halves = pc.shift_right(ends, pa.scalar(1, pa.int32()))
    buffers = [valid, halves.buffers()[1], pa.py_buffer(raw)]
    return pa.Array.from_buffers(pa.binary(), len(digits), buffers)


def _times(text: pa.StringArray, kind: pa.DataType) -> tuple[pa.Array, int]:
    try:
        return text.cast(kind), 0
    except pa.ArrowInvalid:
        odd = pc.match_substring_regex(text, r"^\d{5}|BC$|infinity").fill_null(False)
    days_only = pa.types.is_date(kind)
    distinct = text.filter(odd).dictionary_encode()
    numbers = [_since_1970(one, days_only) for one in distinct.dictionary.to_pylist()]
    rare = pa.array(numbers, pa.int32() if days_only else pa.int64()).take(distinct.indices)
    usual = pc.if_else(odd, _NO_TEXT, text).cast(kind)
    return pc.replace_with_mask(usual, odd, rare.view(kind)), rare.null_count


def _since_1970(text: str, days_only: bool) -> int | None:
    if text.endswith("infinity"):
        return None
    if not (found := _TIME.fullmatch(text)):
        raise ValueError
    year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
    cycles, year = divmod(1 - year if found[8] else year, 400)
    days = date(year + 400, month, day).toordinal() + (cycles - 1) * _DAYS_IN_400_YEARS - _EPOCH
    if days >= BEYOND_DAYS:
        return None
    if days_only:
        return days
    fraction = int((found[7] or "").ljust(6, "0"))
    return days * MICROSECONDS_A_DAY + ((hour * 60 + minute) * 60 + second) * 10**6 + fraction


def _lists(text: pa.StringArray) -> pa.ListArray:
    """Of text. Null comes back as an empty list."""
    if pc.starts_with(text, "[").true_count:  # bounds, where the first is not 1
        text = pc.replace_substring_regex(text, r"^\[[^=]*=", "")
    if pc.starts_with(text, "{{").true_count:
        raise ValueError
    inside = pc.binary_replace_slice(pc.binary_replace_slice(text, 0, 1, ""), -1, 2**31, "")
    if pc.match_substring(inside, '"').true_count:
        return pa.array([_elements(one or "") for one in inside.to_pylist()], pa.list_(TEXT))
    lists = pc.split_pattern(pc.if_else(pc.equal(inside, ""), _NO_TEXT, inside), ",")
    values = pc.if_else(pc.equal(lists.values, "NULL"), _NO_TEXT, lists.values)
    return pa.ListArray.from_arrays(lists.offsets, values)


def _elements(inside: str) -> list[str | None]:
    return [
        None if bare == "NULL" else bare or _ESCAPE.sub(r"\1", quoted)
        for quoted, bare in _ELEMENT.findall(inside)
    ]
