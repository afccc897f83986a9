"""Choose a column's type from its text, so that every value keeps its digits and its meaning.

`examine` sums up a batch, `|` pools such evidence in any order, and `choose` names the type."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.shaping.types import cast_type, type_name, widest
from loadbook.spec.type_names import MAX_DECIMAL_DIGITS

UNKNOWN = pa.null()
TIMES = frozenset({"date", "zoneless", "instant"})

_WHOLE = r"(0|[1-9]\d*)"
_DAY = r"\d{4}-[01]\d-[0-3]\d"
_CLOCK = rf"{_DAY}[T ][0-2]\d:[0-5]\d(:[0-5]\d(\.\d{{1,9}})?)?"
_FORMS = {
    "integer": rf"-?{_WHOLE}|\+(0|[1-9]\d{{0,5}})",  # a longer one with a plus is a phone number
    "decimal": rf"[+-]?({_WHOLE}?\.\d+)",
    "date": _DAY,
    "zoneless": _CLOCK,
    "instant": rf"{_CLOCK}(Z| ?[+-]\d\d(:?\d\d)?)",
    "boolean": "(?i:true|false)",
    # A point or a signed exponent is asked for, since 12E3 is more often a code than a number.
    "exponent": rf"[+-]?({_WHOLE}?\.\d+[eE][+-]?|{_WHOLE}(e[+-]?|E[+-]))\d{{1,3}}",
    "endless": "NaN|nan|[+-]?(Infinity|Inf|inf)",
}
_EXACT = frozenset({"integer", "decimal"})
_NUMBERS = _EXACT | {"exponent", "endless"}
_PLAIN_TYPES = {
    frozenset({"boolean"}): pa.bool_(),
    frozenset({"date"}): pa.date32(),
    frozenset({"zoneless"}): ZONELESS,
    frozenset({"date", "zoneless"}): ZONELESS,
    frozenset({"instant"}): INSTANT,
}
# Digits before and after the point. Few, roomy steps: each change of type rewrites a table.
_DECIMALS = ((29, 0), (19, 9), (19, 19), (29, 9), (38, 0), (10, 28))
_INT64_DIGITS = 19
_FLOAT_DIGITS = 17
_FLOAT_WHOLE_DIGITS = 15
_FLOAT_LARGEST_DIGITS = 308


@dataclass(frozen=True)
class Evidence:
    forms: frozenset[str] = frozenset()  # names from _FORMS, and "text"
    whole: int = 0  # the most digits before the point
    scale: int = 0  # and after it
    past_int64: bool = False
    past_float: bool = False

    def __or__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.forms | other.forms,
            max(self.whole, other.whole),
            max(self.scale, other.scale),
            self.past_int64 or other.past_int64,
            self.past_float or other.past_float,
        )


TEXT = Evidence(frozenset({"text"}))


def examine(values: pa.Array) -> Evidence:
    """Nulls tell nothing. Text is taken as it is: trim it first if spaces mean nothing."""
    rest = values.drop_null()
    found = Evidence()
    first = rest[0].as_py() if len(rest) else ""
    # No value has two forms, and most columns have one: the first value's is tried first.
    for form in sorted(_FORMS, key=lambda form: not re.fullmatch(_FORMS[form], first)):
        if not len(rest):
            break
        matches = pc.match_substring_regex(rest, f"^({_FORMS[form]})$")
        if matches.true_count == len(rest):
            return found | _measured(form, rest)
        if matches.true_count:
            found |= _measured(form, rest.filter(matches))
            rest = rest.filter(pc.invert(matches))
    return found | TEXT if len(rest) else found


def is_plain_text(values: pa.Array) -> pa.Array:
    """Which values have the form of no other type."""
    return pc.invert(pc.match_substring_regex(values, f"^({'|'.join(_FORMS.values())})$"))


def choose(found: Evidence, known: pa.DataType = UNKNOWN) -> pa.DataType:
    """A type for these values and for all that `known` holds. Mixed values make text."""
    if not found.forms:
        return known
    own = _own_type(found)
    if known == UNKNOWN:
        return own
    if found.forms <= _NUMBERS:
        if pa.types.is_floating(known):
            return pa.string() if found.past_float else pa.float64()
        if "endless" not in found.forms and (room := _room(known)):
            whole, scale = max(found.whole, room[0]), max(found.scale, room[1])
            if pa.types.is_decimal(known) and (whole, scale) == room:
                return known
            if own != pa.int64() or pa.types.is_decimal(known):
                return _decimal(whole, scale) or pa.string()
    return widest(known, own) or pa.string()


def widen(found: Evidence, known: pa.DataType) -> pa.DataType:
    """As `choose`, for a column that keeps its kind: values of another kind are misfits."""
    if known == UNKNOWN:
        return choose(found)
    if _room(known) or pa.types.is_floating(known):
        kin = found.forms & (_NUMBERS - {"endless"})
    else:
        kin = found.forms & {"zoneless"} if known == pa.date32() else frozenset()
    wider = choose(Evidence(kin, found.whole, found.scale, found.past_int64), known)
    return known if wider == pa.string() else wider


def type_to_text(kind: pa.DataType) -> str:
    """For a feed's memory."""
    return type_name(kind)


def type_from_text(text: str) -> pa.DataType:
    if text.startswith("list<"):
        return pa.list_(type_from_text(text[len("list<") : -1]))
    return UNKNOWN if text == "null" else cast_type(text, UNKNOWN)


def _own_type(found: Evidence) -> pa.DataType:
    if not found.forms <= _NUMBERS:
        return _PLAIN_TYPES.get(found.forms, pa.string())
    if found.forms == {"integer"} and not found.past_int64:
        return pa.int64()
    if not found.forms <= _EXACT and not found.past_float:
        return pa.float64()
    if "endless" in found.forms:
        return pa.string()
    return _decimal(found.whole, found.scale) or pa.string()


def _room(kind: pa.DataType) -> tuple[int, int] | None:
    if pa.types.is_integer(kind):
        return _INT64_DIGITS, 0
    return (kind.precision - kind.scale, kind.scale) if pa.types.is_decimal(kind) else None


def _decimal(whole: int, scale: int) -> pa.DataType | None:
    for before, after in _DECIMALS:
        if whole <= before and scale <= after:
            return pa.decimal128(before + after, after)
    fits = whole + scale <= MAX_DECIMAL_DIGITS
    return pa.decimal128(MAX_DECIMAL_DIGITS, scale) if fits else None


def _measured(form: str, values: pa.Array) -> Evidence:
    forms = frozenset({form})
    if form == "exponent":
        numbers = [Decimal(text) for text in values.unique().to_pylist()]
        sizes = [number.adjusted() + 1 for number in numbers if number]
        lengths = [len(number.as_tuple().digits) for number in numbers]
        scale = max(-int(number.as_tuple().exponent) for number in numbers)
        lost = max(lengths) > _FLOAT_DIGITS or any(abs(n) > _FLOAT_LARGEST_DIGITS for n in sizes)
        return Evidence(forms, max([0, *sizes]), max(scale, 0), past_float=lost)
    if form not in _EXACT:
        return Evidence(forms)
    unsigned = pc.ascii_ltrim(values, "+-0")
    if form == "integer":
        whole = _longest(unsigned)
        past_int64 = whole >= _INT64_DIGITS and not _fits_int64(values)
        return Evidence(forms, whole, 0, past_int64, whole > _FLOAT_WHOLE_DIGITS)
    point = pc.find_substring(unsigned, ".")
    whole = pc.max(point).as_py()
    scale = pc.max(pc.subtract(pc.binary_length(unsigned), point)).as_py() - 1
    digits = whole + scale
    if digits > _FLOAT_DIGITS:
        digits = _longest(pc.ascii_trim(pc.replace_substring(unsigned, ".", ""), "0"))
    return Evidence(forms, whole, scale, past_float=digits > _FLOAT_DIGITS)


def _longest(values: pa.Array) -> int:
    return int(pc.max(pc.binary_length(values)).as_py())


def _fits_int64(values: pa.Array) -> bool:
    with suppress(pa.ArrowInvalid):
        pc.ascii_ltrim(values, "+").cast(pa.int64())
        return True
    return False
