"""Spell a change table's order columns as one text that sorts as they do.

The text is stored with each row, so it must not depend on a column's type: a number may come as an
integer in one file and as text in the next."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.shaping.convert import convert, shown

_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$"
_LSN = r"^(?P<high>[0-9A-Fa-f]{1,8})/(?P<low>[0-9A-Fa-f]{1,8})$"  # PostgreSQL's
_NUMBER = r"^(?:0[xX])?0*(?P<whole>[0-9A-Fa-f]*)(?P<fraction>\.\d+)?$"  # in decimal or hex
_ANY_FLOAT = pa.decimal128(38, 12)


def order_text(rows: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
    """Empty where all are null. A null sorts first."""
    parts = [_sortable(rows[name], name).fill_null("") for name in columns]
    return pc.ascii_rtrim(pc.binary_join_element_wise(*parts, " "), " ")


def _sortable(values: pa.Array, name: str) -> pa.Array:
    kind = values.type
    if pa.types.is_temporal(kind):
        return _time(values)
    if pa.types.is_floating(kind):
        values = convert(values, _ANY_FLOAT).values
    text = pc.ascii_trim_whitespace(shown(values))
    if pc.any(pc.starts_with(text, "-")).as_py():
        raise LoadbookError(
            f"`changes.order` names {name!r}, which holds a negative number. Nothing was written. "
            "Name a column that counts up from zero, or a time."
        )
    if pa.types.is_integer(kind):
        return _counted(pc.ascii_ltrim(text, "0"))
    if pc.any(pc.match_substring(text, "/")).as_py():
        high, low = pc.extract_regex(text, _LSN).flatten()
        text = pc.coalesce(pc.binary_join_element_wise(high, pc.ascii_lpad(low, 8, "0"), ""), text)
    whole, fraction = pc.extract_regex(text, _NUMBER).flatten()
    number = pc.binary_join_element_wise(
        _counted(pc.ascii_upper(whole)), pc.ascii_rtrim(fraction, ".0"), ""
    )
    times = pc.if_else(pc.match_substring_regex(text, _TIME), text, None)
    return pc.coalesce(pc.if_else(pc.equal(text, ""), text, number), _time(times), text)


def _counted(digits: pa.Array) -> pa.Array:
    """With their count in front, so that 10 comes after 9."""
    count = pc.ascii_lpad(pc.binary_length(digits).cast(pa.string()), 2, "0")
    return pc.binary_join_element_wise(count, digits, ":")


def _time(values: pa.Array) -> pa.Array:
    in_utc = convert(values, INSTANT, "UTC").values.view(ZONELESS)
    return pc.replace_substring(in_utc.cast(pa.string()), " ", "T")
