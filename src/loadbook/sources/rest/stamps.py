"""Watermark values as an API has them: read from a row, cut into windows, and spelt in a query."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.source import Bound
from loadbook.shaping.parse import moment
from loadbook.sources.json.values import Number

MAX_WINDOWS = 20_000

Stamp = datetime | Decimal | str  # a datetime always has a zone

_PER_SECOND = {"epoch": 1, "epoch_ms": 1000}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OFFSET = re.compile(r"(Z|[+-]\d\d(:?\d\d)?)$")
_DAY = timedelta(days=1)
_USUAL_SPELLING = "TZ"


@dataclass(frozen=True)
class Calendar:
    """`spelling` is how the API writes its times: what stands between day and time, then the
    offset. It is empty for plain dates. Bounds go back alike, as some servers compare text."""

    format: str
    zone: tzinfo  # of times that have no offset
    spelling: str = _USUAL_SPELLING

    def read(self, value: Any) -> Stamp | None:
        """From a row, or from the engine."""
        if isinstance(value, Number | int | Decimal) and not isinstance(value, bool):
            return self._number(Decimal(value.decode() if isinstance(value, Number) else value))
        if isinstance(value, str):
            try:
                value = moment(value)
            except ValueError:
                return str(value) or None
        if not isinstance(value, date):
            return None
        when = value if isinstance(value, datetime) else datetime.combine(value, time())
        return when if when.tzinfo else when.replace(tzinfo=self.zone)

    def typed(self, text: str) -> Stamp | None:
        """From a spec, where a number is text too."""
        return self.read(text.encode() if re.fullmatch(r"-?[1-9]\d*(\.\d+)?|0", text) else text)

    @property
    def step(self) -> timedelta:
        """The smallest difference that a bound can express."""
        pattern = self.format if "%" in self.format else None
        if self.format == "date" or (self.format == "iso" and not self.spelling):
            return _DAY
        if pattern and not re.search("%[STXcs]", pattern):
            return timedelta(minutes=1) if re.search("%[MR]", pattern) else _DAY
        return timedelta(seconds=1)

    def before(self, stamp: Stamp) -> Stamp:
        """One step lower, so that ties come back from an API that means `after` strictly."""
        if isinstance(stamp, datetime):
            with suppress(OverflowError):
                return stamp - self.step
        return stamp - 1 if isinstance(stamp, Decimal) and stamp else stamp

    def spell(self, stamp: Stamp) -> str:
        if not isinstance(stamp, datetime):
            return stamp if isinstance(stamp, str) else f"{stamp.normalize():f}"
        if self.format in _PER_SECOND:
            return str((stamp - _EPOCH) // self.step * _PER_SECOND[self.format])
        offset = self.spelling[1:]
        with suppress(OverflowError):
            stamp = stamp.astimezone(
                datetime.fromisoformat(f"2000-01-01T00:00{offset}").tzinfo or self.zone
            )
        if "%" in self.format:
            return stamp.strftime(self.format)
        if self.step == _DAY:
            return stamp.date().isoformat()
        return stamp.replace(tzinfo=None).isoformat(self.spelling[0], "seconds") + offset

    def as_bound(self, stamp: Stamp, kind: pa.DataType) -> Bound | None:
        """In a watermark column's type. None if that type cannot hold it."""
        if not isinstance(stamp, datetime):
            is_number = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
            return stamp if is_number and isinstance(stamp, Decimal) else None
        if kind == INSTANT:
            return stamp.astimezone(UTC)
        local = stamp.astimezone(self.zone).replace(tzinfo=None)
        if kind in (ZONELESS, pa.date32()):
            return local if kind == ZONELESS else local.date()
        if self.format in _PER_SECOND and kind != pa.string():
            return int(self.spell(stamp))
        return None

    def windows(self, low: datetime, length: timedelta) -> Iterator[tuple[datetime, datetime]]:
        """Up to now. With the step back that each gets, none is longer than `length`."""
        stride, now = max(length - self.step, self.step), datetime.now(UTC)
        if (now - low) / stride > MAX_WINDOWS:
            raise LoadbookError(
                f"From {low:%Y-%m-%d} until now there are more than {MAX_WINDOWS:,} windows. "
                "Give a longer `since.window`, or a later `start_at`."
            )
        while True:
            high = low.astimezone(UTC) + stride
            yield low, high
            if (low := high) > now:
                return

    def _number(self, number: Decimal) -> Stamp | None:
        if not number.is_finite():
            return None
        if self.format not in _PER_SECOND:
            return number
        with suppress(ArithmeticError):
            return _EPOCH + timedelta(seconds=float(number / _PER_SECOND[self.format]))
        return None


def spelling_of(text: str) -> str:
    offset = _OFFSET.search(text[11:])
    return text[10:11] + (offset[0] if offset else "")


def is_before(one: Stamp | None, other: Stamp | None) -> bool:
    """False where they cannot be compared."""
    if isinstance(one, str) and isinstance(other, str):
        return text_order(one) < text_order(other)
    if isinstance(one, datetime) and isinstance(other, datetime):
        return one < other
    return isinstance(one, Decimal) and isinstance(other, Decimal) and one < other


def text_order(text: str) -> tuple[int, str]:
    """Ids that are written as text still count upwards."""
    return len(text) if text.isdecimal() else 0, text
