"""See how a column's numbers and dates are spelt, and turn them into plain text or a type."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.sources.files import dates, numbers
from loadbook.sources.files.blocks import Locate
from loadbook.sources.files.numbers import COMMA, POINT
from loadbook.sources.inference import Evidence, examine, is_plain_text
from loadbook.spec.type_names import MAX_DECIMAL_DIGITS

# What a file may leave in doubt, by the setting that tells, and the answers to each.
CHOICES = {
    "decimal": frozenset({POINT, COMMA}),
    "dates": frozenset({dates.DAY_FIRST, dates.MONTH_FIRST, dates.YEAR_FIRST}),
}
_NULLS = ("", "NULL", "null", "\\N")  # except in a column of text
_BOOLEANS = pa.array(["true", "false", "True", "False", "TRUE", "FALSE"])
_LONGEST_FLOAT = 24
_FLOAT_DIGITS = 17
_LONG_WHOLE = r"[-+]?\d{15,}[1-9]0?"
_LONG_DIGITS = rf"[-+]?[0.]*[1-9](\.?\d){{{_FLOAT_DIGITS - 1},}}\.?[1-9][0.]*([eE][-+]?\d+)?"
PAST_FLOAT = f"({_LONG_WHOLE}|{_LONG_DIGITS})"  # a number that a float may round


class Spelling(NamedTuple):
    decimal: str | None = None
    dates: str | None = None


class Doubt(NamedTuple):
    value: str
    where: str


@dataclass(frozen=True)
class Sighting:
    """What has been seen of one column in one file."""

    with_point: Evidence = field(default_factory=Evidence)  # if that is the decimal mark
    with_comma: Evidence = field(default_factory=Evidence)
    proven: frozenset[str] = frozenset()  # choices without which some value makes no sense
    usual: frozenset[str] = frozenset()  # choices that custom suggests
    doubts: Mapping[str, Doubt] = field(default_factory=dict)  # a value with two readings
    stray: Doubt | None = None  # a word among what are mostly numbers or dates

    def __or__(self, other: "Sighting") -> "Sighting":
        return Sighting(
            self.with_point | other.with_point,
            self.with_comma | other.with_comma,
            self.proven | other.proven,
            self.usual | other.usual,
            {**other.doubts, **self.doubts},
            self.stray or other.stray,
        )

    def evidence(self, mark: str | None) -> Evidence:
        return self.with_comma if mark == COMMA else self.with_point

    @property
    def is_text(self) -> bool:
        return "text" in self.with_point.forms & self.with_comma.forms


def without(values: pa.Array, nulls: Sequence[str]) -> pa.Array:
    if not nulls:
        return values
    absent = pc.is_in(values, pa.array(nulls, pa.string()))
    return pc.if_else(absent, pa.scalar(None, pa.string()), values) if absent.true_count else values


def tidied(values: pa.Array, nulls: Sequence[str]) -> pa.Array:
    """As a number, date or boolean is read: spaces around it mean nothing."""
    return without(pc.utf8_trim_whitespace(values), (*_NULLS, *nulls))


def sight(tidy: pa.Array, locate: Locate, order: str | None, typed_cells: int = 0) -> Sighting:
    """`order` is that of dates, if the spec gives it."""
    values = distinct = tidy.unique().drop_null()
    plain = examine(values)
    if not plain.forms & {"text", "decimal", "exponent"}:
        return Sighting(plain, plain)
    doubts = {}
    proven, usual, day = dates.orders(values)
    if day is not None:
        doubts["dates"] = day
    for either in (order,) if order else (dates.DAY_FIRST, dates.MONTH_FIRST):
        values = dates.respelled(values, either)
    point, comma = numbers.fitting(values, POINT), numbers.fitting(values, COMMA)
    both = values.filter(pc.and_(point, comma))
    proven |= {m for m, fits in ((POINT, point), (COMMA, comma)) if fits.true_count > len(both)}
    if len(open_to_both := both.filter(pc.match_substring_regex(both, "[.,]"))):
        doubts["decimal"] = open_to_both[0].as_py()
    words = pc.and_not(
        is_plain_text(values), pc.or_(pc.or_(point, comma), pc.ascii_is_decimal(values))
    )
    stray = None
    if 0 < words.true_count * 2 <= len(values) + typed_cells:
        stray = distinct.filter(words)[0].as_py()

    def found(value: str) -> Doubt:
        return Doubt(value, locate([tidy.index(value).as_py()])[0])

    return Sighting(
        examine(numbers.respelled(values, POINT)),
        examine(numbers.respelled(values, COMMA)),
        proven,
        usual,
        {setting: found(value) for setting, value in doubts.items()},
        found(stray) if stray else None,
    )


def respelled(tidy: pa.Array, kind: pa.DataType, spelling: Spelling) -> pa.Array:
    if pa.types.is_temporal(kind):
        return dates.respelled(tidy, spelling.dates)
    return numbers.respelled(tidy, spelling.decimal or POINT) if is_number(kind) else tidy


def is_number(kind: pa.DataType) -> bool:
    return is_fractional(kind) or bool(pa.types.is_integer(kind))


def is_fractional(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) or pa.types.is_floating(kind))


def quickly(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The values in that type, if each is plainly spelt and loses nothing. It is the path of
    nearly every value, so it shuns regular expressions."""
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if kind == pa.bool_():
        plain = pc.is_in(values, _BOOLEANS).true_count + values.null_count == len(values)
    else:
        plain = pa.types.is_temporal(kind) or (is_number(kind) and _are_plain(values, kind))
    with suppress(pa.ArrowInvalid):
        typed = values.cast(kind) if plain else None
        if typed is None or not (pa.types.is_floating(kind) and pc.is_inf(typed).true_count):
            return typed
    return None


def _are_plain(values: pa.Array, kind: pa.DataType) -> bool:
    """Arrow's parsers also take 007, +44, 0xFF and 12E3, and let long decimals wrap around."""
    data = values.buffers()[2].to_pybytes()
    if pa.types.is_floating(kind):
        strange, room = b"E", _LONGEST_FLOAT
    else:
        strange, room = b"+eE", MAX_DECIMAL_DIGITS - getattr(kind, "scale", 0)
    lengths = pc.binary_length(values)
    if any(sign in data for sign in strange) or pc.max(lengths).as_py() > room:
        return False
    if pa.types.is_floating(kind):
        whole = values.filter(pc.ascii_is_decimal(pc.ascii_ltrim(values, "-")))
        long = values.filter(pc.greater(lengths, _FLOAT_DIGITS + 1))  # with its point
        figures = pc.binary_length(pc.ascii_ltrim(long, "+-0."))
        long = long.filter(pc.greater(figures, _FLOAT_DIGITS))
        if any(
            pc.match_substring_regex(one, f"^{PAST_FLOAT}$").true_count for one in (whole, long)
        ):
            return False
    for zero in ("0", "-0") if b"-" in data else ("0",):
        starts = pc.starts_with(values, zero)
        if starts.true_count:
            longer = values.filter(pc.and_(starts, pc.greater(lengths, len(zero))))
            if pc.starts_with(longer, f"{zero}.").true_count < len(longer):
                return False
    return True
