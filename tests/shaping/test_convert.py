from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.source import Column
from loadbook.shaping.convert import convert, may_hold
from loadbook.shaping.types import widest
from loadbook.sources.sql.fitting import fitted

MISFIT = object()
MONEY = pa.decimal128(5, 2)


def converted(values, kind, zone=None):
    result = convert(values if isinstance(values, pa.Array) else pa.array(values), kind, zone)
    misfits = result.misfits.to_pylist() if result.misfits is not None else [False] * len(values)
    pairs = zip(result.values.to_pylist(), misfits, strict=True)
    return [MISFIT if misfit else value for value, misfit in pairs]


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (" 12 ", pa.int8(), 12),
        ("12.00", pa.int8(), 12),
        ("1e2", pa.int8(), 100),
        ("128", pa.int8(), MISFIT),
        ("0x10", pa.int64(), MISFIT),
        ("1_0", pa.int64(), MISFIT),
        ("", pa.int64(), MISFIT),
        ("1.005", MONEY, MISFIT),
        ("1000", MONEY, MISFIT),
        ("1.500", MONEY, Decimal("1.5")),
        (str(2**128 + 1), MONEY, MISFIT),
        ("1e-50", MONEY, MISFIT),
        ("NaN", MONEY, None),
        ("1e999", pa.float64(), MISFIT),
        ("-Infinity", pa.float64(), float("-inf")),
        (1e39, pa.float32(), MISFIT),
        (2.5, pa.int64(), MISFIT),
        (2.0, pa.int64(), 2),
        (0.1, MONEY, Decimal("0.1")),
        (2**53 + 1, pa.float64(), MISFIT),
        (2**60, pa.float64(), 2.0**60),
        (300, pa.int8(), MISFIT),
        (1, pa.bool_(), True),
        (5, pa.bool_(), MISFIT),
        (True, pa.int32(), 1),
        ("Yes", pa.bool_(), True),
        ("2024-02-30", pa.date32(), MISFIT),
        ("20240203", pa.date32(), MISFIT),
        ("2024-02-03 00:00:00", pa.date32(), date(2024, 2, 3)),
        ("2024-02-03 00:00:01", pa.date32(), MISFIT),
        ("0000-00-00 00:00:00", ZONELESS, None),
        ("2024-02-03T01:00:00+01:00", ZONELESS, datetime(2024, 2, 3)),
        ("2024-02-03 01:00:00.1234567 +01:00", INSTANT, datetime(2024, 2, 3, 0, 0, 0, 123456, UTC)),
        (b"\xff", pa.string(), MISFIT),
        (["1", "x"], pa.list_(pa.int8()), MISFIT),
        (["1", None], pa.list_(pa.int8()), [1, None]),
        ([Decimal("1.10")], pa.string(), '["1.10"]'),
    ],
)
def test_a_value_is_exact_or_a_misfit(value, kind, expected):
    assert converted([value, None], kind) == [expected, None]


@given(
    st.text("0123456789.-+eExn: T", max_size=12) | st.datetimes().map(str) | st.decimals().map(str),
    st.sampled_from([pa.int16(), MONEY, pa.decimal128(38, 10), pa.float64(), pa.date32(), INSTANT]),
)
def test_a_value_does_not_depend_on_its_neighbours(text, kind):
    assert repr(converted([text], kind)) == repr(converted([text, "junk"], kind)[:1])


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), min_size=1),
    st.sampled_from(["America/Chicago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
)
def test_local_times_become_the_instants_that_zoneinfo_gives(moments, zone):
    moments += [datetime(2024, 11, 3, 1, 30), datetime(2024, 3, 10, 2, 30)]
    expected = [moment.replace(tzinfo=ZoneInfo(zone), fold=0).astimezone(UTC) for moment in moments]
    assert converted(moments, INSTANT, zone) == expected


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        (pa.int16(), pa.int64(), pa.int64()),
        (pa.int32(), MONEY, pa.decimal128(12, 2)),
        (pa.int32(), pa.float32(), pa.float64()),
        (pa.date32(), ZONELESS, ZONELESS),
        (pa.list_(pa.int8()), pa.list_(pa.int32()), pa.list_(pa.int32())),
        (pa.int64(), pa.float64(), None),
        (pa.decimal128(38, 0), MONEY, None),
        (ZONELESS, INSTANT, None),
        (pa.int64(), pa.string(), None),
    ],
)
def test_types_widen_only_without_loss(one, other, both):
    assert widest(one, other) == widest(other, one) == both


def test_the_search_of_a_whole_column_keeps_to_its_slice():
    text = pa.array(["e", None, "1", "", "E"])
    found = [may_hold(text[start:stop], b"eE") for start, stop in ((0, 1), (1, 4), (2, 5), (5, 5))]
    assert found == [True, False, True, False]


@given(st.lists(st.none() | st.integers(-(10**20), 10**20) | st.just(0)), st.integers(0, 38))
def test_a_decimal_as_text_keeps_its_digits_and_has_no_exponent(units, scale):
    numbers = [None if one is None else Decimal(one).scaleb(-scale) for one in units]
    values = pa.array([None, *numbers], pa.decimal128(38, scale))[1:]
    plain = [None if one is None else f"{one:f}" for one in numbers]
    assert convert(values, pa.string()).values.to_pylist() == plain
    assert fitted(values, Column("n", values.type, "decimal"), as_text=True).to_pylist() == plain
