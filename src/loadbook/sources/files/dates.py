"""Dates and times as people spell them: 31/12/2024 5:30 PM, 31.12.24 and 31 Dec 2024."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day_first", "month_first", "year_first"

_MONTH_NAMES = (  # English, German, French, Spanish, Dutch and Italian
    "january januar janvier janv enero januari gennaio",
    "february februar février févr febrero februari febbraio",
    "march märz mrz mars marzo maart mrt",
    "april avril abril aprile",
    "may mai mayo mei maggio",
    "june juni juin junio giugno",
    "july juli juillet juil julio luglio",
    "august août agosto augustus",
    "september sept septembre septiembre settembre",
    "october oktober octobre octubre ottobre",
    "november novembre noviembre",
    "december dezember décembre diciembre dicembre",
)
_MONTHS = {
    spelling: number
    for number, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for spelling in (name, name[:3])
    if spelling != "jui"
}
_WORD = r"[A-Za-zäéû]{3,10}\.?"
_NTH = r"\d\d?(?:st|nd|rd|th|\.)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](?:\d{4}|\d\d)|\d\d?\. ?\d\d?\. ?\d{4}"
    rf"|\d\d\.\d\d\.\d\d|{_NTH}[- /]?{_WORD}[- /]?,? ?(?:\d{{4}}|\d\d)|{_WORD} {_NTH},? \d{{4}}"
    rf"|\d{{4}}-{_WORD}-\d\d?"
)
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_MOMENT = rf"^{_WEEKDAY}(?P<day>{_DAY})(?:(?:T|,? +)(?P<clock>\d\d?:\d\d.{{0,28}}))?$"
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(:[0-5]\d(?:[.,]\d{1,9})?)? ?(?:([AP])\.?M\.?)?"
    r" ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
_CENTURY_PIVOT = 69  # as POSIX has it: 68 is 2068, and 69 is 1969


def respelled(values: pa.Array, order: str | None) -> pa.Array:
    """In ISO form. Other values stay as they are, and with no order so do those that need one."""
    parts = pc.extract_regex(values, _MOMENT)
    if parts.null_count == len(parts):
        return values
    days, clocks = parts.flatten()
    iso = pc.binary_join_element_wise(
        _mapped(days, lambda day: _iso_day(day, order)), _mapped(clocks, _iso_clock), ""
    )
    return pc.coalesce(iso, values)


def orders(values: pa.Array) -> tuple[frozenset[str], frozenset[str], str | None]:
    """The orders that some value proves, those that custom suggests, and a value in doubt."""
    parts = pc.extract_regex(values, _MOMENT)
    days = parts.flatten()[0]
    proven, usual, doubt = set(), set(), None
    for day in days.drop_null().unique().to_pylist():
        one, other = _iso_day(day, DAY_FIRST), _iso_day(day, MONTH_FIRST)
        if _may_start_with_its_year(day) and (one or other):
            doubt = doubt or values[days.index(day).as_py()].as_py()
        elif bool(one) != bool(other):
            proven.add(DAY_FIRST if one else MONTH_FIRST)
        elif one != other:
            usual |= {DAY_FIRST} if "." in day else set()  # no country puts the month first so
            doubt = doubt or values[days.index(day).as_py()].as_py()
    return frozenset(proven), frozenset(usual), doubt


def _may_start_with_its_year(day: str) -> bool:
    """24-03-14 is as likely an ISO date cut short. With other signs, the year comes last."""
    return bool(re.fullmatch(r"\d\d-\d\d-\d\d", day) and _iso_day(day, YEAR_FIRST))


def _mapped(values: pa.Array, change: Callable[[str], str | None]) -> pa.Array:
    distinct = values.dictionary_encode()
    changed = [change(text) for text in distinct.dictionary.to_pylist()]
    return pa.array(changed, pa.string()).take(distinct.indices)


@lru_cache(maxsize=1 << 16)
def _iso_day(text: str, order: str | None) -> str | None:
    numbers = re.findall(r"\d+", text)
    if len(numbers) == 2:
        words = re.findall(r"[^\W\d]{3,}", text.lower())
        month = str(_MONTHS.get(words[-1], 0))
        day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    elif len(numbers[0]) == 4 or (order == YEAR_FIRST and len(numbers[2]) < 4):
        year, month, day = numbers
    elif order in (DAY_FIRST, MONTH_FIRST):
        day, month, year = numbers if order == DAY_FIRST else (numbers[1], numbers[0], numbers[2])
    else:
        readings = {_iso_day(text, DAY_FIRST), _iso_day(text, MONTH_FIRST)}
        return readings.pop() if len(readings) == 1 else None
    century = 0 if len(year) == 4 else 2000 if int(year) < _CENTURY_PIVOT else 1900
    with suppress(ValueError):
        return date(century + int(year), int(month), int(day)).isoformat()
    return None


@lru_cache(maxsize=1 << 17)
def _iso_clock(text: str) -> str | None:
    if not text:
        return ""
    if not (match := _CLOCK.fullmatch(text)):
        return None
    hour, half, zone = int(match[1]), (match[4] or "").upper(), match[5] or ""
    if hour > (12 if half else 23):
        return None
    if half:
        hour = hour % 12 + (12 if half == "P" else 0)
    seconds = (match[3] or ":00").replace(",", ".")
    return f" {hour:02}:{match[2]}{seconds}{'Z' if zone.isalpha() else zone}"
