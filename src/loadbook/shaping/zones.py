"""Turn a zone's wall-clock times into instants."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.rows import INSTANT

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1) // _MICROSECOND
_FIRST, _LAST = ((moment - _EPOCH) // _MICROSECOND for moment in (datetime.min, datetime.max))


def as_instants(values: pa.Array, zone: str | None) -> pa.Array:
    """A time that a clock change repeats or skips takes the offset from before the change.

    Uses zoneinfo, not Arrow's own rules, which need a system database and may end in 2037."""
    if zone in (None, "UTC"):
        return values.cast(INSTANT)
    rules = ZoneInfo(str(zone))

    def offset_at(micros: int) -> int:
        moment = _EPOCH + min(max(micros, _FIRST), _LAST) * _MICROSECOND
        return (rules.utcoffset(moment) or timedelta()) // _MICROSECOND

    def offset_around(day: int) -> int | None:
        before, after = offset_at((day - 1) * _DAY), offset_at((day + 1) * _DAY)
        return before if before == after else None

    micros = values.cast(pa.int64())
    days = pc.divide(micros, _DAY).dictionary_encode()
    by_day = pa.array([offset_around(day) for day in days.dictionary.to_pylist()], pa.int64())
    offsets = by_day.take(days.indices)
    near_change = pc.and_(offsets.is_null(), micros.is_valid())
    exact = [offset_at(value) for value in micros.filter(near_change).to_pylist()]
    offsets = pc.replace_with_mask(offsets, near_change, pa.array(exact, pa.int64()))
    return pc.subtract(micros, offsets).cast(INSTANT)
