"""A data file's statistics. Readers skip files by them, so an unsafe bound is left out."""

import json
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

_INDEXED_COLUMNS = 32  # Delta's default
_LONGEST_TEXT = 64
_DIGITS_OF_A_DOUBLE = 15  # some readers parse every JSON number as one


class Statistics:
    def __init__(self) -> None:
        self.rows = 0
        self._nulls: dict[str, int] = {}
        self._bounds: dict[str, list[pa.Scalar]] = {}

    def add(self, rows: pa.Table) -> None:
        self.rows += rows.num_rows
        for field, column in list(zip(rows.schema, rows.columns, strict=True))[:_INDEXED_COLUMNS]:
            if not pa.types.is_nested(field.type):
                self._nulls[field.name] = self._nulls.get(field.name, 0) + column.null_count
            if _has_safe_bounds(field.type) and column.null_count < len(column):
                self._bounds.setdefault(field.name, []).extend(pc.min_max(column).values())

    def to_json(self) -> str:
        lowest, highest = {}, {}
        for name, bounds in self._bounds.items():
            low, high = pc.min_max(pa.array(bounds)).values()
            if spelled := _spelled(low, high):
                lowest[name], highest[name] = spelled
        return json.dumps(
            {
                "numRecords": self.rows,
                "minValues": lowest,
                "maxValues": highest,
                "nullCount": self._nulls,
            },
            separators=(",", ":"),
        )


def _has_safe_bounds(kind: pa.DataType) -> bool:
    """Not floats: engines disagree on where NaN sorts."""
    if pa.types.is_decimal(kind):
        return bool(kind.precision <= _DIGITS_OF_A_DOUBLE and kind.scale <= 4)
    return bool(pa.types.is_integer(kind) or pa.types.is_temporal(kind) or kind == pa.string())


def _spelled(low: pa.Scalar, high: pa.Scalar) -> tuple[object, object] | None:
    try:
        if pa.types.is_timestamp(low.type):
            # The log holds milliseconds, so the upper bound is rounded up.
            first, last = low.value // 1000, -(-high.value // 1000)
            return _moment(first, low.type), _moment(last, low.type)
        least, most = low.as_py(), high.as_py()
    except (OverflowError, ValueError):  # before year 1 or after 9999
        return None
    if isinstance(least, date):
        return least.isoformat(), most.isoformat()
    if isinstance(least, str):
        above = most if len(most) <= _LONGEST_TEXT else _text_above(most[:_LONGEST_TEXT])
        return None if above is None else (least[:_LONGEST_TEXT], above)
    return (least, most) if isinstance(least, int) else (float(least), float(most))


def _moment(milliseconds: int, kind: pa.DataType) -> str:
    moment = datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds") + ("Z" if kind.tz else "")


def _text_above(prefix: str) -> str | None:
    """Text that sorts after all that starts with the prefix."""
    for length in range(len(prefix), 0, -1):
        if prefix[length - 1] < "~":
            return prefix[: length - 1] + chr(ord(prefix[length - 1]) + 1)
    return None
