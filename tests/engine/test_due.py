from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from loadbook.engine.dates import business_date
from loadbook.engine.stop import stop_runs
from loadbook.errors import LoadbookError
from loadbook.spec.project import Batch
from tests.control.world import Held

NOON = "2026-10-01T12:00Z"
DAILY = {"schedule": "0 3 * * *"}


def whys(result):
    return {one.batch: one.reason for one in result.skipped}


def test_each_batchs_latest_tick_runs_once(world):
    tokyo = {"schedule": "0 0,12 * * *", "timezone": "Asia/Tokyo"}
    off = {**DAILY, "enabled": False}
    world.publish("a", batches={"daily": DAILY, "tokyo": tokyo, "manual": {}, "off": off})
    ran = [(run.batch, run.business_date, run.status) for run in world.due(NOON).runs]
    assert ran == [
        ("daily", "2026-10-01", "succeeded"),
        ("tokyo", "2026-10-01T12:00:00", "succeeded"),
    ]
    idle = world.due(NOON)
    assert (idle.runs, whys(idle)) == ((), {"daily": "succeeded", "tokyo": "succeeded"})
    assert [run.business_date for run in world.due("2026-10-01T15:00Z").runs] == [
        "2026-10-02T00:00:00"
    ]


@pytest.mark.parametrize(
    ("zone", "day", "schedule", "ticks"),
    [
        ("Europe/London", "2026-03-29", "30 1 * * *", 1),  # 01:30 never comes
        ("Europe/London", "2026-10-25", "30 1 * * *", 1),  # and here it comes twice
        ("Europe/London", "2026-03-29", "30 1,13 * * *", 2),
        ("Europe/London", "2026-10-25", "30 1,13 * * *", 2),
        ("Europe/London", "2026-10-25", "15,45 1 * * *", 2),
        ("Europe/London", "2026-03-29", "0 * * * *", 23),
        ("Europe/London", "2026-10-25", "0 * * * *", 25),
        ("America/New_York", "2026-11-01", "*/30 * * * *", 50),
        ("America/Santiago", "2026-09-06", "0 0 * * *", 1),  # midnight never comes
        ("America/Santiago", "2026-04-04", "30 23 * * *", 1),
        ("Australia/Lord_Howe", "2026-04-05", "45 1 * * *", 1),  # clocks move half an hour
        ("Australia/Lord_Howe", "2026-10-04", "15 2 * * *", 1),
    ],
)
def test_across_a_clock_change_each_tick_is_the_latest_just_once(zone, day, schedule, ticks):
    batch = Batch(name="b", stages=["1"], schedule=schedule, timezone=zone)
    midnight = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
    names = []
    for minutes in range(-120, 30 * 60, 5):
        name = business_date(batch, None, midnight + timedelta(minutes=minutes))
        if name not in names[-1:]:
            names.append(name)
    assert len(names) == len(set(names)), "an earlier tick came back"
    assert sum(name.startswith(day) for name in names) == ticks
    assert [business_date(batch, name, midnight) for name in names] == names


def test_a_failed_tick_is_resumed_then_rests_and_never_blocks_the_next(world):
    world.publish("a b", batches={"daily": DAILY})
    world.loads["b"] = LoadbookError("No.")
    assert [world.due(NOON).runs[0].status for _ in range(3)] == ["failed"] * 3
    resting = world.due(NOON)
    assert (whys(resting), resting.succeeded) == ({"daily": "resting"}, True)
    world.sql("UPDATE runs SET ended_at = '2001-01-01 00:00:00'")
    assert not world.due(NOON).succeeded
    assert whys(world.due(NOON)) == {"daily": "resting"}
    world.publish({"a": {}, "b": {"owner": "a fix"}}, batches={"daily": DAILY})
    assert not world.due(NOON).succeeded
    assert [job for job, _ in world.attempts].count("a") == 1

    world.loads.clear()
    assert world.due("2026-10-02T03:00Z").runs[0].succeeded
    assert world.sql("SELECT status FROM runs ORDER BY run") == [("failed",), ("succeeded",)]


def test_batches_run_side_by_side_and_a_live_or_empty_one_hinders_none(local):
    jobs = {"a": {}, "b": {}, "c": {"enabled": False}}
    local.publish(jobs, batches={name: {**DAILY, "select": [name]} for name in jobs})
    local.loads = dict.fromkeys("ab", held := Held())
    first = local.background(local.due, NOON)
    held.wait(2)
    assert whys(local.due("2026-10-02T12:00Z")) == {"a": "running", "b": "running", "c": "refused"}
    held.let_go.set()
    assert [run.status for run in first.result().runs] == ["succeeded"] * 2
    assert not first.result().succeeded


def test_a_tick_that_someone_stopped_is_left_alone(world):
    specs = world.publish("a b", batches={name: {**DAILY, "select": [name]} for name in "ab"}).specs
    world.loads = dict.fromkeys("ab", held := Held())
    due = world.background(world.due, NOON)
    held.wait(2)
    where = (world.open(), specs, world.folder, world.secrets)
    with pytest.raises(LoadbookError, match="Several batches are at work: a, b"):
        stop_runs(*where, None)
    assert [run.status for run in stop_runs(*where, "a", reason="Not today").runs] == ["stopped"]
    held.let_go.set()
    assert [run.status for run in due.result().runs] == ["stopped", "succeeded"]
    assert "Not today" in world.due(NOON).skipped[0].explanation
    assert world.run("a").succeeded


def test_without_a_schedule_nothing_is_ever_due(local):
    local.publish("a")
    with pytest.raises(LoadbookError, match="No batch has a schedule"):
        local.due(NOON)
