"""Where a read by watermark starts, and how far the watermark may then move."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import cached_property
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.receipt import Watermark, WatermarkKind
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.source import Bound
from loadbook.shaping.convert import convert
from loadbook.shaping.parse import moment

_KINDS: dict[pa.DataType, WatermarkKind] = {
    INSTANT: "instant",
    ZONELESS: "timestamp",
    pa.date32(): "date",
    pa.string(): "text",
    pa.binary(): "binary",
}
_LAST: dict[WatermarkKind, Bound] = {  # that Python can hold
    "instant": datetime.max,
    "timestamp": datetime.max,
    "date": date.max,
}
_AROUND_A_CLOCK_CHANGE = timedelta(hours=2)


@dataclass(frozen=True, order=True)
class Mark:
    """A watermark value. Python's times end at the microsecond; `finer` has the digits past it."""

    value: Bound
    finer: str = ""


@dataclass(frozen=True)
class Cursor:
    """A load's watermark columns, in the type of the first."""

    columns: tuple[str, ...]
    type: pa.DataType
    zone: str | None
    lookback: int | timedelta | None
    long_number: bool = False  # it arrives as text, but the source orders it as a number

    @cached_property
    def kind(self) -> WatermarkKind:
        return _KINDS.get(self.type, "number")

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        columns = [convert(batch[name], self.type, self.zone).values for name in self.columns]
        return pc.coalesce(*columns) if len(columns) > 1 else columns[0]

    def scalar(self, bound: Bound) -> pa.Scalar:
        if self.type == pa.int64() and isinstance(bound, int) and abs(bound) < 2**63:
            return pa.scalar(bound, self.type)
        if self.kind == "number":
            return convert(pa.array([str(bound)]), self.type).values[0]
        return pa.scalar(bound, self.type)

    def highest(self, batch: pa.RecordBatch, values: pa.Array, cap: Bound | None) -> Mark | None:
        """The highest value that is not past the cap."""
        if self.kind == "text":  # only the source knows its own order
            return None if cap is None or values.null_count == len(values) else Mark(cap)
        usable = values.filter(pc.is_finite(values)) if pa.types.is_floating(self.type) else values
        top = pc.max(usable)
        limit = _LAST.get(self.kind) if cap is None else cap
        if limit is not None and pc.greater(top, last := self.scalar(limit)).as_py():
            top = pc.max(usable.filter(pc.less_equal(usable, last)))
        try:
            value = top.as_py()
        except (OverflowError, ValueError):  # before year 1
            return None
        if isinstance(value, float):
            value = Decimal(repr(value))
        return None if value is None else Mark(value, self._finer(batch, values, top))

    def _finer(self, batch: pa.RecordBatch, values: pa.Array, top: pa.Scalar) -> str:
        text = [batch.column(name) for name in self.columns]
        if not pa.types.is_timestamp(self.type) or any(part.type != pa.string() for part in text):
            return ""
        at_top = pc.coalesce(*text).filter(pc.equal(values, top))
        digits = pc.struct_field(pc.extract_regex(at_top, r":\d\d\.\d{6}(?P<finer>\d+)"), 0)
        return str(pc.max(digits).as_py() or "").rstrip("0")

    def stored(self, mark: Mark) -> Watermark:
        value = mark.value
        if isinstance(value, datetime):
            text = value.replace(tzinfo=None).isoformat(
                timespec="microseconds" if mark.finer else "auto"
            )
            return Watermark(self.kind, text + mark.finer + ("+00:00" if value.tzinfo else ""))
        if isinstance(value, Decimal):
            return Watermark(self.kind, f"{value:f}")
        return Watermark(self.kind, value.hex() if isinstance(value, bytes) else str(value))

    def mark(self, watermark: Watermark) -> Mark:
        finer = ""
        if self.kind in ("instant", "timestamp"):
            finer = watermark.text.removesuffix("+00:00").partition(".")[2][6:]
        return Mark(self.parse(watermark.text), finer)

    def parse(self, text: str) -> Bound:
        if self.kind == "text":
            return text
        if self.kind == "binary":
            return bytes.fromhex(text.removeprefix("0x"))
        if self.kind == "number":
            return int(Decimal(text)) if pa.types.is_integer(self.type) else Decimal(text)
        value: Bound | None = convert(pa.array([text]), self.type, self.zone).values[0].as_py()
        if value is None:
            raise ValueError(text)
        return value

    def advanced(self, old: Mark | None, marks: Sequence[Mark]) -> Mark | None:
        if self.kind == "text":
            return marks[0] if marks else old
        return max([*marks, old] if old else marks, default=None)

    def later(self, one: Bound, other: Bound) -> Bound:
        if self.long_number and all(_as_number(str(n)).is_finite() for n in (one, other)):
            return max(one, other, key=lambda number: _as_number(str(number)))
        return max(Mark(one), Mark(other)).value

    def settled(self, value: Bound) -> Bound | None:
        """Up to where stamps tell which version is newer. Around a clock change, local ones lie."""
        if isinstance(value, str):
            return value if _text_as_moment(value) else None
        if isinstance(value, datetime) and self.kind == "timestamp" and self.zone:
            with suppress(OverflowError):
                rules = ZoneInfo(self.zone)
                before, after = (
                    rules.utcoffset(value + side * _AROUND_A_CLOCK_CHANGE) or timedelta()
                    for side in (-1, 1)
                )
                return value - abs(after - before)
        return value

    def since(self, value: Bound) -> Bound | None:
        """Where the read after this watermark starts. None: at the very beginning."""
        if isinstance(value, datetime):
            value = self.settled(value) or value
        back = self.lookback
        if not back:
            return value
        try:
            if isinstance(back, int) and isinstance(value, str) and self.long_number:
                number = Context(prec=MAX_PREC, traps=[]).subtract(_as_number(value), back)
                return format(number, "f") if number.is_finite() else None
            if isinstance(back, int) and isinstance(value, int | Decimal):
                return value - back if self.scalar(value - back).is_valid else None
            if isinstance(back, timedelta) and isinstance(value, datetime):
                return value - back
            if isinstance(back, timedelta) and isinstance(value, date):
                return (datetime.combine(value, time()) - back).date()
            if isinstance(back, timedelta) and (written := _text_as_moment(value)):
                return _text_like(written - back, str(value))
        except OverflowError:
            return None
        raise self._unsuitable_lookback()

    def check(self) -> None:
        """Whether text holds times shows only in its values."""
        if self.long_number and isinstance(self.lookback, int):
            return
        suits: dict[str, type] = {"number": int, "binary": type(None)}
        if self.lookback and not isinstance(self.lookback, suits.get(self.kind, timedelta)):
            raise self._unsuitable_lookback()

    def _unsuitable_lookback(self) -> LoadbookError:
        return LoadbookError(
            f"`lookback` does not suit the watermark {self.columns[0]!r}, which holds a "
            f"{self.kind}. Give a duration such as 2h for dates and times, a plain number for "
            "numbers, and none for other text."
        )


def type_of(watermark: Watermark) -> pa.DataType:
    """A type that holds it, where no source says which."""
    if watermark.kind != "number":
        return next(kind for kind, name in _KINDS.items() if name == watermark.kind)
    scale = max(-int(Decimal(watermark.text).as_tuple().exponent), 0)
    small = not scale and abs(Decimal(watermark.text)) < 2**63
    return pa.int64() if small else pa.decimal128(38, min(scale, 38))


def _as_number(text: str) -> Decimal:
    """NaN for text that is no number, which SQLite lets any column hold."""
    return Context(prec=MAX_PREC, traps=[]).create_decimal(text)


def _text_as_moment(value: Bound) -> datetime | None:
    try:
        return moment(value).replace(tzinfo=UTC) if isinstance(value, str) else None
    except ValueError:
        return None


def _text_like(value: datetime, model: str) -> str:
    """Without a fraction or an offset, so that it sorts before every spelling of that second."""
    if len(model) <= len("2000-01-01"):
        return value.date().isoformat()
    return value.replace(tzinfo=None).isoformat(model[10], "seconds")[: len(model)]
