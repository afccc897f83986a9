"""Turn stored values into what a query for them gives. Most go by way of the server's own text,
and so through the very code that types a snapshot."""

from collections.abc import Callable, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.source import Column
from loadbook.sources.changes.mysql import layouts as kinds
from loadbook.sources.changes.mysql.events import inflated
from loadbook.sources.changes.mysql.json_text import json_text
from loadbook.sources.changes.mysql.layouts import DIGIT_BYTES, Field, digit_groups
from loadbook.sources.sql import mysql_types
from loadbook.sources.sql.fitting import fitted
from loadbook.sources.sql.mysql_packets import number
from loadbook.sources.sql.types import TEXT

# Has the server work out an expression, in which {} stands for each value in turn.
Ask = Callable[[str, Sequence[bytes]], list[bytes | None]]

_UTF8 = (None, "binary", "utf8", "utf8mb3", "utf8mb4")
_WIDE = {"utf16": "utf-16-be", "utf16le": "utf-16-le", "utf32": "utf-32-be"}
# MySQL's latin1 is Windows-1252, with the five gaps in that filled from ISO 8859-1.
_LATIN1 = {code: bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(128, 160)}


def typed(
    stored: pa.Array, field: Field, column: Column, charset: str | None, as_text: bool, ask: Ask
) -> pa.Array:
    if field.prefix or field.labels:
        values = _spelled(stored, field, column, charset, ask)
        return mysql_types.to_array(values, column, as_text)
    raw = stored.fill_null(bytes(field.size)) if stored.null_count else stored
    values = _fixed(raw, field, column, as_text)
    if stored.null_count:
        values = pc.if_else(stored.is_valid(), values, pa.scalar(None, values.type))
    if values.type == TEXT:
        return mysql_types.to_array(values, column, as_text)
    return fitted(values, column, as_text)


def _fixed(raw: pa.Array, field: Field, column: Column, as_text: bool) -> pa.Array:
    declared = column.source_type
    if field.kind in kinds.INTEGERS:
        values = _unsigned(raw, 0, field.size, big=False)
        if "unsigned" not in declared:
            spare = number(64 - 8 * field.size)
            values = pc.shift_right(pc.shift_left(values.view(pa.int64()), spare), spare)
        if as_text and "zerofill" in declared:
            return _padded(values, int(declared.partition("(")[2].partition(")")[0]))
        return values
    if field.kind in (kinds.FLOAT, kinds.DOUBLE):
        kind = pa.float32() if field.kind == kinds.FLOAT else pa.float64()
        values = pa.Array.from_buffers(kind, len(raw), [None, raw.buffers()[2]])
        return pc.add(values, pa.scalar(0, kind))  # as in the query, which makes -0 into 0
    if field.kind == kinds.BIT:
        return _unsigned(raw, 0, field.size)
    if field.kind == kinds.YEAR:
        year = _number(raw, 0, 1)
        return _padded(pc.if_else(pc.equal(year, 0), year, pc.add(year, 1900)), 4)
    if field.kind == kinds.DATE:
        packed = _unsigned(raw, 0, 3, big=False).view(pa.int64())
        return _date(_bits(packed, 9, 15), _bits(packed, 5, 4), _bits(packed, 0, 5))
    if field.kind == kinds.DECIMAL:
        return _decimal(raw, field, zerofill="zerofill" in declared)
    return _time(raw, field) if field.kind == kinds.TIME else _moment(raw, field)


def _spelled(
    stored: pa.Array, field: Field, column: Column, charset: str | None, ask: Ask
) -> pa.Array:
    base = column.source_type.partition("(")[0]
    if field.labels:
        labels = _recoded(pa.array(field.labels, pa.binary()), charset, ask).to_pylist()
        spell = _member if field.kind == kinds.ENUM else _members
        return _each(stored, lambda value: spell(labels, int.from_bytes(value, "little")))
    if field.kind == kinds.JSON:
        return _each(stored, lambda value: json_text(value).encode())
    if field.kind == kinds.GEOMETRY:
        return _distinct(stored, lambda found: ask(mysql_types.select("{0}", column), found))
    if field.kind in (kinds.PACKED_BLOB, kinds.PACKED_VARCHAR):
        stored = _each(stored, lambda value: inflated(value) if any(value[:1]) else value[1:])
    if field.kind == kinds.CHAR and charset in (None, "binary"):  # its last zeros are not logged
        padded = pc.binary_join_element_wise(stored, bytes(field.digits), b"")
        stored = pc.binary_slice(padded, 0, field.digits)
    if base == "uuid":
        return _each(stored, _uuid)
    if base in ("inet4", "inet6"):
        return _distinct(stored, lambda found: ask(f"CAST({{0}} AS {base})", found))
    return _recoded(stored, charset, ask)


def _recoded(stored: pa.Array, charset: str | None, ask: Ask) -> pa.Array:
    if charset in _UTF8:
        return stored
    if (
        charset in ("latin1", "ascii")
        and not pc.match_substring_regex(stored, r"[\x80-\xff]").true_count
    ):
        return stored
    if charset == "latin1":
        return _each(stored, lambda value: value.decode("latin-1").translate(_LATIN1).encode())
    if codec := _WIDE.get(charset or ""):
        return _each(stored, lambda value: value.decode(codec).encode())
    # Python's tables for the others differ from the server's here and there.
    return _distinct(stored, lambda found: ask(f"CONVERT({{0}} USING {charset})", found))


def _distinct(stored: pa.Array, convert: Callable[[list[bytes]], list[bytes | None]]) -> pa.Array:
    coded = stored.dictionary_encode()
    return pa.array(convert(coded.dictionary.to_pylist()), pa.binary()).take(coded.indices)


def _each(stored: pa.Array, convert: Callable[[bytes], bytes]) -> pa.Array:
    return _distinct(stored, lambda found: [convert(value) for value in found])


def _member(labels: list[bytes], index: int) -> bytes:
    return labels[index - 1] if index else b""


def _members(labels: list[bytes], bits: int) -> bytes:
    chosen = (label for place, label in enumerate(labels) if bits >> place & 1)
    return reduce(lambda text, label: text + b"," + label if text else label, chosen, b"")


def _uuid(value: bytes) -> bytes:
    text = value.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}".encode()


def _decimal(raw: pa.Array, field: Field, *, zerofill: bool) -> pa.Array:
    """Groups of nine digits. The first bit is set unless it is negative, when all are inverted."""
    negative = pc.less(_number(raw, 0, 1), 0x80)
    at, sides = 0, []
    for groups in digit_groups(field.digits, field.scale):
        texts = []
        for digits in groups:
            size = DIGIT_BYTES[digits]
            flips = pc.if_else(negative, number((1 << 8 * size) - 1), number(0))
            group = pc.bit_wise_xor(_number(raw, at, size), flips)
            texts.append(_padded(group if at else _bits(group, 0, 8 * size - 1), digits))
            at += size
        sides.append(_joined("", *texts) if texts else pa.repeat("", len(raw)))
    whole = pc.ascii_lpad(sides[0] if zerofill else pc.ascii_ltrim(sides[0], "0"), 1, "0")
    text = _joined(".", whole, sides[1]) if field.scale else whole
    return _joined("", pc.if_else(negative, "-", ""), text)


def _time(raw: pa.Array, field: Field) -> pa.Array:
    """With its fraction, it is one number that counts from the middle of its range."""
    fraction_bits = 8 * (field.size - 3)
    signed = pc.subtract(_number(raw, 0, field.size), number(1 << 8 * field.size - 1))
    size = pc.abs(signed)
    clock = _clock(pc.shift_right(size, number(fraction_bits)), hour_bits=10)
    text = _with_fraction(clock, _bits(size, 0, fraction_bits), field.scale)
    return _joined("", pc.if_else(pc.less(signed, 0), "-", ""), text)


def _moment(raw: pa.Array, field: Field) -> pa.Array:
    size = 4 if field.kind == kinds.TIMESTAMP else 5
    packed = _number(raw, 0, size)
    fraction = _number(raw, size, field.size - size) if field.scale else packed
    if field.kind == kinds.TIMESTAMP:
        zero = pc.equal(pc.add(packed, fraction), 0)
        text = pc.if_else(zero, "0000-00-00 00:00:00", packed.view(pa.timestamp("s")).cast(TEXT))
    else:
        months = _bits(packed, 22, 17)
        year = pc.divide(months, 13)
        day = _date(year, pc.subtract(months, pc.multiply(year, 13)), _bits(packed, 17, 5))
        text = _joined(" ", day, _clock(packed, hour_bits=5))
    return _with_fraction(text, fraction, field.scale)


def _date(year: pa.Array, month: pa.Array, day: pa.Array) -> pa.Array:
    return _joined("-", _padded(year, 4), _padded(month, 2), _padded(day, 2))


def _clock(packed: pa.Array, *, hour_bits: int) -> pa.Array:
    parts = (_bits(packed, 12, hour_bits), _bits(packed, 6, 6), _bits(packed, 0, 6))
    return _joined(":", *(_padded(part, 2) for part in parts))


def _with_fraction(text: pa.Array, fraction: pa.Array, scale: int) -> pa.Array:
    """A fraction is stored with an even number of digits."""
    if not scale:
        return text
    return _joined(".", text, _padded(pc.divide(fraction, 10) if scale % 2 else fraction, scale))


def _unsigned(raw: pa.Array, start: int, size: int, *, big: bool = True) -> pa.Array:
    part = pc.binary_slice(raw, start, start + size)
    wide = pc.binary_join_element_wise(
        pc.binary_reverse(part) if big else part, bytes(8 - size), b""
    )
    return pa.Array.from_buffers(pa.uint64(), len(raw), [None, wide.buffers()[2]])


def _number(raw: pa.Array, start: int, size: int) -> pa.Array:
    return _unsigned(raw, start, size).view(pa.int64())


def _bits(values: pa.Array, lowest: int, count: int) -> pa.Array:
    return pc.bit_wise_and(pc.shift_right(values, number(lowest)), number((1 << count) - 1))


def _padded(values: pa.Array, width: int) -> pa.Array:
    return pc.ascii_lpad(values.cast(TEXT), width, "0")


def _joined(separator: str, *parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)
