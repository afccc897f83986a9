"""The shared rules that need no database."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadbook.sources.sql.cap import Clock, spelled_like, time_limits
from loadbook.sources.sql.dialect import Now
from loadbook.sources.sql.split import cut_points
from loadbook.sources.sql.types import INSTANT, TIMESTAMP

CHICAGO = ZoneInfo("America/Chicago")
DECIMALS = st.integers(-(10**38), 10**38).map(lambda n: Decimal(f"{n}E-9"))
VALUES = st.sampled_from([st.integers(), DECIMALS, st.dates(), st.datetimes()])


@given(VALUES.flatmap(lambda values: st.tuples(values, values)), st.integers(1, 40))
def test_cuts_rise_and_leave_no_end_slice_empty(ends, count):
    low, high = sorted(ends)
    cuts = cut_points(low, high, count)
    assert len(cuts) < count
    assert cuts == sorted(set(cuts))
    assert all(low < cut <= high for cut in cuts)


def test_a_few_days_are_cut_into_days():
    assert cut_points(date(2024, 1, 1), date(2024, 1, 4), 8) == [
        date(2024, 1, 2),
        date(2024, 1, 3),
    ]


@pytest.mark.parametrize(("named", "server"), [(CHICAGO, UTC), (None, CHICAGO)])
def test_the_cap_allows_for_clocks_that_are_about_to_go_back(named, server):
    ten_minutes_before = datetime(2024, 11, 3, 6, 50, tzinfo=UTC)
    limits = time_limits(Clock(Now(ten_minutes_before, server), named), TIMESTAMP)
    assert limits.clock == datetime(2024, 11, 3, 1, 50)
    assert limits.cap == datetime(2024, 11, 3, 0, 50)


def test_an_open_transaction_holds_the_cap_and_not_the_clock():
    now = datetime(2024, 3, 5, 0, 0, 9, 500_000, tzinfo=UTC)
    clock = Clock(Now(now, UTC, now - timedelta(seconds=10)), None)
    instants, days = time_limits(clock, INSTANT), time_limits(clock, pa.date32())
    assert (instants.cap, instants.clock) == (datetime(2024, 3, 4, 23, 59, 59, tzinfo=UTC), now)
    assert (days.cap, days.clock) == (date(2024, 3, 4), date(2024, 3, 5))


@pytest.mark.parametrize(
    ("example", "spelled"),
    [
        ("2199-01-01", "2024-03-04"),
        ("2199-01-01 00:00", "2024-03-04 08:09"),
        ("2199-01-01T00:00:00.000Z", "2024-03-04T08:09:10.123Z"),
        ("2199-01-01 00:00:00.0000000 +02:00", "2024-03-04 08:09:10.1234560 +02:00"),
    ],
)
def test_the_clock_is_spelled_like_the_column(example, spelled):
    assert spelled_like(example, datetime(2024, 3, 4, 8, 9, 10, 123456)) == spelled
