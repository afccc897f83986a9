"""The stretch of time that a report covers."""

import re
from datetime import UTC, date, datetime, time, timedelta

from loadbook.errors import LoadbookError
from loadbook.spec.values import parse_duration

When = str | date | datetime | timedelta
_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)


def moment(given: When, now: datetime, option: str) -> datetime:
    """`3d` is so long ago, and `all` the beginning. A date or time without a zone is UTC's."""
    try:
        if isinstance(given, str):
            given = _parsed(given.strip())
        if isinstance(given, timedelta):
            return now - min(given, now - _EARLIEST)
        if not isinstance(given, datetime):
            given = datetime.combine(given, time())
        return min(max(given if given.tzinfo else given.replace(tzinfo=UTC), _EARLIEST), _LATEST)
    except ValueError:
        raise LoadbookError(
            f"{option} {given!r} is not a time. Write 6h or 30d for so long ago, a date such as "
            "2026-10-01, a time such as 2026-10-01T03:00, or all."
        ) from None


def _parsed(text: str) -> datetime | timedelta:
    if text.lower() == "all":
        return _EARLIEST
    return datetime.fromisoformat(text) if re.match(r"\d{4}-", text) else parse_duration(text)


def midnight(of: datetime) -> datetime:
    return datetime.combine(of.astimezone(UTC), time(), UTC)
