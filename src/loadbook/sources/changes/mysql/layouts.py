"""How a table's columns lie in its row events, from the table map that comes before them."""

from collections.abc import Iterator
from dataclasses import dataclass

from loadbook.model.changes import Gap
from loadbook.sources.changes.mysql.events import packed_number

# The server's numbers for its column types.
FLOAT, DOUBLE, DATE, YEAR, VARCHAR, BIT = 4, 5, 10, 13, 15, 16
TIMESTAMP, DATETIME, TIME = 17, 18, 19
PACKED_BLOB, PACKED_VARCHAR, VECTOR, JSON, DECIMAL, ENUM, SET = 140, 141, 242, 245, 246, 247, 248
BLOB, CHAR, GEOMETRY = 252, 254, 255
INTEGERS = {1: 1, 2: 2, 9: 3, 3: 4, 8: 8}  # and their sizes
DIGIT_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)  # what a group of so many decimal digits takes

_PLAIN = {**INTEGERS, DATE: 3, YEAR: 1}
_CLOCKS = {TIMESTAMP: 4, DATETIME: 5, TIME: 3}  # before the fraction
_OLD_CLOCKS = (7, 11, 12)
_NAMES, _SET_LABELS, _ENUM_LABELS = 4, 5, 6


@dataclass(frozen=True)
class Field:
    kind: int
    size: int = 0  # of every value; or else
    prefix: int = 0  # of the length before each value
    digits: int = 0  # of a decimal; or the bytes of a CHAR or BINARY
    scale: int = 0  # of a decimal or a time
    labels: tuple[bytes, ...] = ()


def layout_of(table_map: bytes) -> dict[str, Field]:
    """`table_map` starts after the table's name."""
    width, at = packed_number(table_map, 0)
    kinds = table_map[at : at + width]
    size, at = packed_number(table_map, at + width)
    details = iter(table_map[at : at + size])
    at += size + (width + 7) // 8
    extras = {}
    while at < len(table_map):
        size, start = packed_number(table_map, at + 1)
        extras[table_map[at]], at = table_map[start : start + size], start + size
    if _NAMES not in extras:
        raise Gap("some of its changes were logged while binlog_row_metadata was not FULL")
    labels = {
        SET: _label_lists(extras.get(_SET_LABELS, b"")),
        ENUM: _label_lists(extras.get(_ENUM_LABELS, b"")),
    }
    names, _ = _texts(extras[_NAMES], 0, width)
    return {
        name.decode(): _field(kind, details, labels)
        for name, kind in zip(names, kinds, strict=True)
    }


def digit_groups(digits: int, scale: int) -> tuple[list[int], list[int]]:
    """How many digits each group of a decimal has, before the point and after it."""
    whole, fraction = ([9] * (n // 9) + [n % 9] * (n % 9 > 0) for n in (digits - scale, scale))
    return whole[::-1], fraction


def _field(
    kind: int, details: Iterator[int], labels: dict[int, Iterator[tuple[bytes, ...]]]
) -> Field:
    if kind in _PLAIN:
        return Field(kind, _PLAIN[kind])
    if kind in _OLD_CLOCKS:
        raise Gap("it stores times in the format of MySQL 5.5 (ALTER TABLE ... FORCE renews that)")
    if kind in (FLOAT, DOUBLE):
        return Field(kind, next(details))
    if kind in _CLOCKS:
        scale = next(details)
        return Field(kind, _CLOCKS[kind] + (scale + 1) // 2, scale=scale)
    if kind in (BLOB, PACKED_BLOB, JSON, GEOMETRY, VECTOR):
        return Field(kind, prefix=next(details))
    if kind not in (VARCHAR, PACKED_VARCHAR, BIT, DECIMAL, CHAR):
        raise Gap(f"it has a column of a type that loadbook cannot read from the log ({kind})")
    first, second = next(details), next(details)
    if kind == BIT:
        return Field(kind, second + (first > 0))
    if kind == DECIMAL:
        size = sum(DIGIT_BYTES[n] for part in digit_groups(first, second) for n in part)
        return Field(kind, size, digits=first, scale=second)
    if kind != CHAR:
        return Field(kind, prefix=2 if second else 1)
    if first in labels:
        return Field(first, second, labels=next(labels[first]))
    longest = second + ((~first & 0x30) << 4)  # two more bits hide in the type
    return Field(kind, prefix=2 if longest > 255 else 1, digits=longest)


def _label_lists(data: bytes) -> Iterator[tuple[bytes, ...]]:
    at = 0
    while at < len(data):
        count, at = packed_number(data, at)
        labels, at = _texts(data, at, count)
        yield labels


def _texts(data: bytes, at: int, count: int) -> tuple[tuple[bytes, ...], int]:
    found = []
    for _ in range(count):
        size, at = packed_number(data, at)
        found.append(data[at : at + size])
        at += size
    return tuple(found), at
