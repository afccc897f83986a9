"""Single values that pass between a source and its conditions."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

from loadbook.model.source import Bound
from loadbook.sources.sql.types import is_number, is_time


def quoted_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_bound(value: object, kind: pa.DataType) -> Bound | None:
    """A driver's value, or its text, as that type. None if it is no ordinary value of it."""
    if value is None:
        return None
    try:
        if is_time(kind):
            return _as_time(datetime.fromisoformat(str(value)), kind)
        if is_number(kind):
            return _as_number(Decimal(str(value)), kind)
    except (ValueError, ArithmeticError):
        return None
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value) if pa.types.is_binary(kind) else None
    return str(value) if pa.types.is_string(kind) else None


def _as_number(number: Decimal, kind: pa.DataType) -> Decimal | int | None:
    if not number.is_finite():
        return None
    return int(number) if pa.types.is_integer(kind) else number


def _as_time(moment: datetime, kind: pa.DataType) -> date:
    if pa.types.is_date(kind):
        return moment.date()
    if moment.tzinfo:
        moment = moment.astimezone(UTC)
    return moment.replace(tzinfo=UTC if kind.tz else None)
