"""Columns as SQLAlchemy reflects them, and values as any driver may hand them over."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
from sqlalchemy import types

from loadbook.model.source import Column
from loadbook.sources.sql.types import INSTANT, OWN_TEXT, TEXT, TIMESTAMP, TypeRule, TypeTable

TYPES = TypeTable(
    "Any SQLAlchemy URL",
    (
        TypeRule(("Boolean",), pa.bool_()),
        TypeRule(("Integer",), pa.int64()),
        TypeRule(("BigInteger, unsigned",), pa.decimal128(20, 0)),
        TypeRule(("Numeric",), None),
        TypeRule(("Float",), pa.float64(), "arrives as the driver reads it, which may be rounded"),
        TypeRule(("String",), TEXT),
        TypeRule(("LargeBinary",), pa.binary()),
        TypeRule(("Date",), pa.date32()),
        TypeRule(("DateTime",), TIMESTAMP),
        TypeRule(("DateTime(timezone=True)",), INSTANT),
    ),
    TypeRule(("any other",), TEXT, OWN_TEXT, "By a `CAST` to text in the database."),
    notes=(
        "Types are those that SQLAlchemy reflects. A value is only as exact as the driver makes "
        "it: most cut a timestamp to microseconds, uncounted."
    ),
)

_KINDS: tuple[tuple[Any, str], ...] = (
    (types.Enum, "other"),
    (types.Boolean, "Boolean"),
    (types.Float, "Float"),
    (types.Numeric, "Numeric"),  # first, since Oracle's NUMBER is an Integer too
    (types.Integer, "Integer"),
    (types.String, "String"),
    ((types.LargeBinary, types.BINARY, types.VARBINARY), "LargeBinary"),
    (types.DateTime, "DateTime"),
    (types.Date, "Date"),
)
_NATIVE = {
    pa.bool_(): bool,
    pa.int64(): int,
    pa.float64(): float,
    pa.date32(): date,
    TIMESTAMP: datetime,
    INSTANT: datetime,
    TEXT: str,
}


def column_of(name: str, kind: Any, *, nullable: bool) -> Column:
    base = next((base for family, base in _KINDS if isinstance(kind, family)), "other")
    declared = type(kind).__name__
    digits, scale = getattr(kind, "precision", None), getattr(kind, "scale", None)
    is_microsofts = ".mssql." in type(kind).__module__
    is_row_version = is_microsofts and declared in ("ROWVERSION", "TIMESTAMP")
    if declared.endswith("BLOB") or declared == "RAW" or is_row_version:
        base = "LargeBinary"
    elif is_microsofts and declared.endswith("MONEY"):  # a cast to text keeps two decimals of four
        base, digits, scale = "Numeric", 19, 4
    elif declared == "NUMBER" and scale == 0 and 0 < (digits or 0) <= 18:
        base = "Integer"
    elif isinstance(kind, types.BigInteger) and getattr(kind, "unsigned", False):
        base = "BigInteger, unsigned"
    elif base == "DateTime" and (_has_zone(kind) or declared == "DATETIMEOFFSET"):
        base = "DateTime(timezone=True)"
    if base == "Numeric" and digits:
        declared += f"({digits},{scale or 0})"
    return TYPES.column(name, base, declared, nullable=nullable, digits=digits, scale=scale)


def _has_zone(kind: Any) -> bool:
    return bool(kind.timezone or getattr(kind, "local_timezone", False))


def to_array(values: Sequence[Any], column: Column, as_text: bool) -> pa.Array:
    """Whatever is not of the described type goes as text, for shaping to parse or reject."""
    given = set(map(type, values)) - {type(None)}
    if column.type == pa.binary() and given <= {bytes, bytearray, memoryview}:
        return pa.array(values, pa.binary())
    if not as_text and given <= {_NATIVE.get(column.type)}:
        try:
            return pa.array(values, column.type)
        except OverflowError:
            pass
    return pa.array([_spelled(value) for value in values], TEXT)


def _spelled(value: object) -> str | None:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes | bytearray | memoryview):
        return "0x" + value.hex()
    return None if value is None else str(value)
