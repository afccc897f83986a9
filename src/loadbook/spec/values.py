"""The small value types that spec fields are made of."""

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from loadbook.errors import suggest

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Secret(Spec):
    """The name of a secret, never its value."""

    secret: str


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6}) ?([smhd])", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a duration. Write it as 90s, 15m, 2h or 3d.")
    return timedelta(seconds=int(match[1]) * _SECONDS_IN[match[2]])


def format_duration(value: timedelta) -> str:
    seconds = int(value.total_seconds())
    unit = next(unit for unit, size in _SECONDS_IN.items() if seconds % size == 0)
    return f"{seconds // _SECONDS_IN[unit]}{unit}"


def _as_names(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        raise ValueError(f"{name!r} is not a time zone. {hint}") from None
    return name


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Zone = Annotated[str, AfterValidator(_known_zone)]
