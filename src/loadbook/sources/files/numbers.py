"""Numbers as people spell them: 1,234.50 and 1.234,50 and (12.50)."""

import pyarrow as pa
import pyarrow.compute as pc

POINT, COMMA = ".", ","
_GAP = "'’\u00a0\u202f\u2009"  # noqa: RUF001
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"


def _pattern(mark: str, group: str) -> str:
    fraction = rf"[{mark}]\d+"
    plain = r"(0|[1-9]\d*)"
    grouped = rf"[1-9]\d{{0,2}}([{group}{_GAP}]\d{{3}})+"
    if group == COMMA:
        grouped += r"|[1-9]\d?(,\d\d)+,\d{3}"  # lakhs and crores
    # With more spaces and no fraction, it is more likely a telephone number.
    whole = rf"({grouped}|[1-9]\d{{0,2}} \d{{3}})"
    real = rf"(({plain}|{grouped}|[1-9]\d{{0,2}}( \d{{3}})+)?{fraction})"
    minus = "\u2212"
    return (
        rf"^([-+{minus}]?({whole}|{real}([eE][-+]?\d{{1,3}})?)|{minus}{plain}|\({real}\)|{real}-)$"
    )


_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}


def fitting(values: pa.Array, mark: str) -> pa.Array:
    """Which values are numbers that need this decimal mark, or at least allow it. Plain whole
    numbers are left out: they read the same either way."""
    fits = pc.match_substring_regex(values, _PATTERNS[mark])
    if mark == COMMA and fits.true_count:
        fits = pc.and_not(fits, pc.match_substring_regex(values, rf"^{_OCTET}(\.{_OCTET}){{3}}$"))
    return fits.fill_null(False)


def respelled(values: pa.Array, mark: str) -> pa.Array:
    """As plain numbers. Other values stay as they are."""
    fits = fitting(values, mark)
    if not fits.true_count:
        return values
    numbers = values.filter(fits)
    numbers = pc.replace_substring(numbers, COMMA if mark == POINT else POINT, "")
    numbers = pc.replace_substring(numbers, COMMA, POINT)
    if pc.match_substring_regex(numbers, r"[^-\d.]|-$").true_count:
        numbers = pc.replace_substring_regex(numbers, f"[ {_GAP}]", "")
        numbers = pc.replace_substring_regex(
            numbers, "^(?:\\((.*)\\)|(.*)-|\u2212(.*))$", r"-\1\2\3"
        )
    return pc.replace_with_mask(values, fits, numbers)
