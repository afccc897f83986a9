"""Read one text value as a type, exactly, or raise ValueError. The slow way, for odd batches."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal, Inexact, InvalidOperation
from zoneinfo import ZoneInfo

import pyarrow as pa

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


def parser_for(kind: pa.DataType, zone: str | None) -> Callable[[str], object]:
    if pa.types.is_integer(kind):
        return lambda text: _integer(text, kind.bit_width)
    if pa.types.is_decimal(kind):
        return lambda text: _decimal(text, kind.precision, kind.scale)
    if pa.types.is_floating(kind):
        return _float
    if pa.types.is_boolean(kind):
        return _boolean
    if pa.types.is_date(kind):
        return _date
    if pa.types.is_timestamp(kind):
        return lambda text: _timestamp(text, zone, instant=kind.tz is not None)
    return _nothing


def moment(text: str) -> datetime:
    if not _ISO_DATE.match(text):  # fromisoformat would take 20240102 and week dates
        raise ValueError(text)
    return datetime.fromisoformat(re.sub(r" (?=[+-]\d\d(:?\d\d)?$)", "", text))


def _decimal(text: str, digits: int, scale: int) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    exactly = Context(prec=digits, traps=[Inexact, InvalidOperation])
    try:
        return Decimal(text).quantize(Decimal(1).scaleb(-scale), context=exactly)
    except ArithmeticError:
        raise ValueError(text) from None


def _integer(text: str, bits: int) -> int:
    value = int(_decimal(text, 19, 0))
    if not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
        raise ValueError(text)
    return value


def _float(text: str) -> float:
    value = float(text)
    if math.isfinite(value) and not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return value


def _boolean(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(text)
    return _TRUTH[text.lower()]


def _date(text: str) -> date:
    value = moment(text)
    if value.time() != time():
        raise ValueError(text)
    return value.date()


def _timestamp(text: str, zone: str | None, *, instant: bool) -> datetime:
    value = moment(text)
    local = ZoneInfo(zone) if zone else UTC
    if instant:
        return (value if value.tzinfo else value.replace(tzinfo=local)).astimezone(UTC)
    return value.astimezone(local).replace(tzinfo=None) if value.tzinfo else value


def _nothing(text: str) -> None:
    raise ValueError(text)
