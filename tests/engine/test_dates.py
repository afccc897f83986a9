from datetime import UTC, date, datetime, timedelta

import pytest

from loadbook.engine.dates import business_date
from loadbook.errors import LoadbookError
from loadbook.spec.project import Batch

NIGHTLY, QUARTERLY, LONDON = "0 3 * * *", "*/15 * * * *", "Europe/London"


def named(schedule, zone, typed=None, now="2026-10-01T12:07:00Z"):
    batch = Batch(name="b", stages=["1"], schedule=schedule, timezone=zone)
    return business_date(batch, typed, datetime.fromisoformat(now))


@pytest.mark.parametrize(
    ("schedule", "zone", "now", "expected"),
    [
        (None, None, "2026-10-01T23:30:00Z", "2026-10-01"),
        (None, LONDON, "2026-10-01T23:30:00Z", "2026-10-02"),
        (NIGHTLY, LONDON, "2026-10-01T01:59:59.9Z", "2026-09-30"),
        (NIGHTLY, LONDON, "2026-10-01T02:00:00Z", "2026-10-01"),
        (QUARTERLY, None, "2026-10-01T12:07:00Z", "2026-10-01T12:00:00"),
        (QUARTERLY, LONDON, "2026-10-25T00:20:00Z", "2026-10-25T01:15:00"),
        (QUARTERLY, LONDON, "2026-10-25T01:20:00Z", "2026-10-25T01:15:00+00:00"),
        ("30 1 * * *", LONDON, "2026-03-29T12:00:00Z", "2026-03-29"),  # 01:30 does not exist
        ("30 1 * * *", LONDON, "2026-10-25T12:00:00Z", "2026-10-25"),  # 01:30 comes twice
        ("0 0 1 * *", None, "2026-10-20T00:00:00Z", "2026-10-01"),
    ],
)
def test_the_default_is_the_latest_tick_or_today(schedule, zone, now, expected):
    assert named(schedule, zone, now=now) == expected


@pytest.mark.parametrize(
    "typed",
    [
        "2026-10-01",
        " 20261001",
        "2026-10-01T03:00",
        "2026-10-01 03:00:00",
        "2026-10-01T02:00:00Z",
        date(2026, 10, 1),
        datetime(2026, 10, 1, 2, tzinfo=UTC),
    ],
)
def test_every_spelling_of_a_tick_names_one_run(typed):
    assert named(NIGHTLY, LONDON, typed) == "2026-10-01"


def test_a_moment_off_the_schedule_names_a_run_of_its_own():
    assert named(NIGHTLY, LONDON, "2026-10-01T14:30") == "2026-10-01T14:30:00"
    assert named(None, None, "2026-10-01T14:30+02:00") == "2026-10-01T12:30:00"
    assert named("0 3 * * MON", None, "2026-10-01") == "2026-10-01"


def test_a_bare_date_with_several_ticks_lists_them():
    with pytest.raises(LoadbookError, match=r"2 ticks.*2026-10-01T00:00:00, 2026-10-01T12:00:00"):
        named("0 0,12 * * *", None, "2026-10-01")


@pytest.mark.parametrize("typed", ["", "today", "01/10/2026", "2026-02-30", "0001-01-01T00:00Z"])
def test_a_bad_date_is_explained(typed):
    with pytest.raises(LoadbookError, match="Write it as 2026-10-01"):
        named(NIGHTLY, LONDON, typed)


@pytest.mark.parametrize("day", ["2026-03-29", "2026-10-25"])
def test_across_a_clock_change_each_tick_has_its_own_name_that_can_be_typed(day):
    start = datetime.fromisoformat(f"{day}T00:00Z") - timedelta(hours=2)
    moments = [(start + timedelta(minutes=15 * step)).isoformat() for step in range(24)]
    names = [named(QUARTERLY, LONDON, now=moment) for moment in moments]
    assert len(set(names)) == 24
    assert [named(QUARTERLY, LONDON, name) for name in names] == names
