"""Rows in COPY's binary format, built a column at a time with no Python object per value.

A row is its number of fields, then each field's length and bytes; a null is a length of -1.
Every number has its highest byte first."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.rows import INSTANT, ZONELESS


@dataclass(frozen=True)
class _Numbers:
    """`width` bytes in every row: numbers of `unit` bytes each, with the lowest byte first."""

    data: bytes
    width: int
    unit: int


# Bytes are the same in every row. An array is of bytes, and a null in it adds none.
Fixed: TypeAlias = bytes | _Numbers
Piece: TypeAlias = Fixed | pa.Array

START = b"PGCOPY\n\xff\r\n\x00" + bytes(8)
END = b"\xff\xff"
_DAYS_TO_2000 = 10_957  # the server counts from there
_MICROSECONDS_A_DAY = 86_400_000_000
_TOO_EARLY = {4: -(2**30), 8: -(2**62)}  # refused by the server, where less could wrap around
_NEGATIVE = 0x4000
_INT64_DIGITS = 18
_NUMERIC_OID = 1700
_OIDS = {
    pa.bool_(): 16,
    pa.binary(): 17,
    pa.int64(): 20,
    pa.int16(): 21,
    pa.int32(): 23,
    pa.string(): 25,
    pa.float32(): 700,
    pa.float64(): 701,
    pa.date32(): 1082,
    ZONELESS: 1114,
    INSTANT: 1184,
}
_NOTHING = pa.scalar(b"", pa.binary())


def encoded(rows: pa.RecordBatch) -> memoryview:
    """A COPY statement reads START, any number of these, and END."""
    pieces: list[Piece] = [struct.pack(">h", rows.num_columns)]
    for column in rows.columns:
        pieces += _field(column)
    _, offsets, data = _joined(pieces, rows.num_rows).buffers()
    size = memoryview(offsets)[: 4 * (rows.num_rows + 1)].cast("i")[-1]
    return memoryview(data)[:size].cast("B")


def _field(values: pa.Array) -> list[Piece]:
    kind = values.type
    if kind in (pa.string(), pa.binary()) or pa.types.is_list(kind):
        whole = _array(values) if pa.types.is_list(kind) else values.view(pa.binary())
        return [_numbers(pc.binary_length(whole).fill_null(_int32(-1))), whole]
    parts = list(_numeric(values) if pa.types.is_decimal(kind) else [_plain(values)])
    size = sum(map(_width, parts))
    if not values.null_count:
        return [struct.pack(">i", size), *parts]
    valid = values.is_valid()
    length = _numbers(pc.if_else(valid, _int32(size), _int32(-1)))
    return [length, _cut(_woven(parts, len(values)), size, len(values), valid)]


def _plain(values: pa.Array) -> _Numbers:
    kind = values.type
    if kind == pa.bool_():
        return _numbers(values.cast(pa.int8()))
    if pa.types.is_temporal(kind):
        is_date = kind == pa.date32()
        plain = pa.int32() if is_date else pa.int64()
        shift = _DAYS_TO_2000 * (1 if is_date else _MICROSECONDS_A_DAY)
        earliest = pa.scalar(_TOO_EARLY[kind.byte_width], plain)
        values = pc.subtract(
            pc.max_element_wise(values.view(plain), earliest), pa.scalar(shift, plain)
        )
    return _numbers(values)


def _numeric(values: pa.Array) -> Iterator[Fixed]:
    """Digits in base 10,000, as many for every value. The server strips the zeros at both ends."""
    scale = values.type.scale
    spare = -scale % 4  # zeros that fill the last group after the point
    unscaled = values.view(pa.decimal128(38, 0))
    with suppress(pa.ArrowInvalid):
        unscaled = unscaled.cast(pa.int64())
    few_digits = unscaled.type == pa.int64() and values.type.precision + spare <= _INT64_DIGITS
    negative, digits = (_divided if few_digits else _spelled)(unscaled, spare)
    groups = sum(map(_width, digits)) // 2
    yield struct.pack(">hh", groups, groups - (scale + spare) // 4 - 1)
    if negative.true_count:
        yield _numbers(pc.if_else(negative, _int32(_NEGATIVE << 16 | scale), _int32(scale)))
    else:
        yield struct.pack(">i", scale)
    yield from digits


def _divided(unscaled: pa.Array, spare: int) -> tuple[pa.Array, list[_Numbers]]:
    unscaled, base = unscaled.fill_null(0), pa.scalar(10_000, pa.int64())
    rest = pc.multiply_checked(pc.abs_checked(unscaled), 10**spare)
    digits: list[_Numbers] = []
    for _ in range(-(-len(str(pc.max(rest).as_py())) // 4)):
        higher = pc.divide(rest, base)
        digits.insert(0, _numbers(pc.subtract(rest, pc.multiply(higher, base)).cast(pa.int16())))
        rest = higher
    return pc.less(unscaled, 0), digits


def _spelled(unscaled: pa.Array, spare: int) -> tuple[pa.Array, list[_Numbers]]:
    text = unscaled.cast(pa.string()).fill_null("0")
    negative = pc.starts_with(text, "-")
    if negative.true_count:
        text = pc.ascii_ltrim(text, "-")
    groups = -(-(pc.max(pc.binary_length(text)).as_py() + spare) // 4)
    text = pc.ascii_lpad(text, 4 * groups - spare, "0")
    if spare:
        text = pc.ascii_rpad(text, 4 * groups, "0")
    digits = _cut(text.buffers()[2], 4, len(text) * groups).view(pa.string()).cast(pa.int16())
    return negative, [_numbers(digits, groups)]


def _array(lists: pa.Array) -> pa.Array:
    """One dimension, numbered from 1."""
    items, lengths = lists.flatten(), pc.list_value_length(lists).fill_null(_int32(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    fields = _joined(_field(items), len(items)) if len(items) else pa.array([], pa.binary())
    oid = _NUMERIC_OID if pa.types.is_decimal(items.type) else _OIDS[items.type]
    pieces = [
        struct.pack(">iii", 1, bool(items.null_count), oid),
        _numbers(lengths),
        struct.pack(">i", 1),
        pc.binary_join(pa.ListArray.from_arrays(offsets, fields), _NOTHING),
    ]
    return pc.if_else(lists.is_valid(), _joined(pieces, len(lists)), pa.scalar(None, pa.binary()))


def _joined(pieces: Sequence[Piece], count: int) -> pa.Array:
    """Joining costs by the piece, so neighbours of a fixed width are first woven into one."""
    arrays: list[pa.Array] = []
    for is_array, group in groupby(pieces, lambda piece: isinstance(piece, pa.Array)):
        run = list(group)
        arrays += run if is_array else [_cut(_woven(run, count), sum(map(_width, run)), count)]
    return pc.binary_join_element_wise(*arrays, _NOTHING, null_handling="replace")


def _woven(pieces: Sequence[Fixed], count: int) -> pa.Buffer:
    """Row after row. Each byte of a number is copied to its place in all rows at once."""
    blank = b"".join(one if isinstance(one, bytes) else bytes(one.width) for one in pieces)
    rows, start = bytearray(blank) * count, 0
    for piece in pieces:
        if isinstance(piece, _Numbers):
            for byte in range(piece.width):
                mirrored = byte ^ (piece.unit - 1)
                rows[start + mirrored :: len(blank)] = piece.data[byte :: piece.width]
        start += _width(piece)
    return pa.py_buffer(rows)


def _numbers(values: pa.Array, in_a_row: int = 1) -> _Numbers:
    unit = values.type.byte_width
    data = values.buffers()[1].slice(values.offset * unit, len(values) * unit)
    return _Numbers(data.to_pybytes(), unit * in_a_row, unit)


def _cut(data: pa.Buffer, width: int, count: int, valid: pa.Array | None = None) -> pa.Array:
    """The bytes as `count` values of one width."""
    if valid is not None and valid.offset:
        valid = pa.concat_arrays([valid])
    bitmap = None if valid is None else valid.buffers()[1]
    starts = pa.arange(0, width * count + 1, width).cast(pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), count, [bitmap, starts, data])


def _width(piece: Fixed) -> int:
    return len(piece) if isinstance(piece, bytes) else piece.width


def _int32(number: int) -> pa.Scalar:
    return pa.scalar(number, pa.int32())
