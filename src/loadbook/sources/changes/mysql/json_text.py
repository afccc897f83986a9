"""Spell MySQL's binary JSON as MySQL does. MariaDB stores JSON as text."""

import base64
import json
import struct
from decimal import Decimal

from loadbook.sources.changes.mysql.layouts import DATE, DECIMAL, DIGIT_BYTES, digit_groups

_LITERAL, _DOUBLE, _STRING = 4, 11, 12
_LITERALS = ("null", "true", "false")
_INTEGERS = {
    kind: struct.Struct(f"<{code}") for kind, code in zip(range(5, 11), "hHiIqQ", strict=True)
}
_TIME, _MOMENTS = 11, (7, 12)
_PLAIN_DIGITS = 15
_BASE64_LINE = 76


def json_text(stored: bytes) -> str:
    return _value(stored, stored[0], 1) if stored else "null"


def _value(data: bytes, kind: int, at: int) -> str:
    if kind < _LITERAL:
        return _container(data, at, is_object=kind < 2, large=bool(kind % 2))
    if kind == _LITERAL:
        return _LITERALS[data[at]]
    if kind in _INTEGERS:
        return str(_INTEGERS[kind].unpack_from(data, at)[0])
    if kind == _DOUBLE:
        return _double(struct.unpack_from("<d", data, at)[0])
    if kind == _STRING:
        return _quoted(_sized(data, at).decode())
    return _opaque(data[at], _sized(data, at + 1))


def _container(data: bytes, start: int, *, is_object: bool, large: bool) -> str:
    code, size = ("I", 4) if large else ("H", 2)
    (count,) = struct.unpack_from(f"<{code}", data, start)
    at, parts = start + 2 * size, [""] * count
    for index in range(count if is_object else 0):
        offset, length = struct.unpack_from(f"<{code}H", data, at)
        parts[index] = _quoted(data[start + offset : start + offset + length].decode()) + ": "
        at += size + 2
    for index in range(count):
        kind, offset = struct.unpack_from(f"<B{code}", data, at)
        inline = kind == _LITERAL or (kind in _INTEGERS and _INTEGERS[kind].size <= size)
        parts[index] += _value(data, kind, at + 1 if inline else start + offset)
        at += size + 1
    return f"{{{', '.join(parts)}}}" if is_object else f"[{', '.join(parts)}]"


def _sized(data: bytes, at: int) -> bytes:
    size = shift = 0
    while True:
        size |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return data[at : at + size]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _double(value: float) -> str:
    exact = Decimal(repr(value)).normalize()
    point, digits = exact.adjusted() + 1, len(exact.as_tuple().digits)
    if point > -_PLAIN_DIGITS and (point <= _PLAIN_DIGITS or digits > point):
        text = f"{exact:f}"
        return text if "." in text else f"{text}.0"
    return f"{exact:e}".replace("e+", "e")


def _opaque(kind: int, data: bytes) -> str:
    if kind == DECIMAL:
        return _decimal(data[0], data[1], data[2:])
    if kind not in (DATE, _TIME, *_MOMENTS):
        text = base64.b64encode(data).decode()
        lines = (text[at : at + _BASE64_LINE] for at in range(0, len(text), _BASE64_LINE))
        return f'"base64:type{kind}:' + "\\n".join(lines) + '"'
    (packed,) = struct.unpack("<q", data)
    whole, micros = divmod(abs(packed), 1 << 24)
    rest = f"{whole >> 6 & 63:02}:{whole & 63:02}.{micros:06}"
    if kind == _TIME:
        return f'"{"-" * (packed < 0)}{whole >> 12:02}:{rest}"'
    year, month = divmod(whole >> 22, 13)
    day = f"{year:04}-{month:02}-{whole >> 17 & 31:02}"
    return f'"{day}"' if kind == DATE else f'"{day} {whole >> 12 & 31:02}:{rest}"'


def _decimal(digits: int, scale: int, data: bytes) -> str:
    negative = data[0] < 0x80
    data = bytes([data[0] ^ 0x80]) + data[1:]
    data = bytes(octet ^ 0xFF for octet in data) if negative else data
    at, sides = 0, ["", ""]
    for side, groups in enumerate(digit_groups(digits, scale)):
        for count in groups:
            sides[side] += f"{int.from_bytes(data[at : at + DIGIT_BYTES[count]]):0{count}}"
            at += DIGIT_BYTES[count]
    return "-" * negative + (sides[0].lstrip("0") or "0") + (f".{sides[1]}" if scale else "")
