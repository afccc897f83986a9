"""Limits on parallel work, and calls that meet."""

import pytest

from loadbook.engine import events
from loadbook.engine.run import BatchBusy
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.counts import Counts
from tests.control.world import CONNECTIONS, Held, until

TWO_BATCHES = {"one": {}, "two": {}}


def limited(**limits):
    return {name: {**CONNECTIONS[name], "max_parallel": limit} for name, limit in limits.items()}


@pytest.mark.parametrize(
    ("request_", "connections", "expected"),
    [
        ({}, limited(shop=9), 4),
        ({"workers": 2}, {}, 2),
        ({"workers": 9}, {}, 4),
        ({"workers": 9}, limited(shop=6), 6),
        ({"workers": 9}, limited(shop=6, lake=3), 3),
    ],
)
def test_parallel_jobs_reach_the_tightest_limit_and_no_more(local, request_, connections, expected):
    names = [f"job{number}" for number in range(10)]
    local.publish(" ".join(names), connections=connections)
    held = Held()
    local.loads = dict.fromkeys(names, held)
    running = local.start(**request_)
    held.wait(expected)
    held.let_go.set()
    assert running.result().succeeded
    live = most = 0
    for event in local.events:
        live += isinstance(event, events.JobStarted) - isinstance(event, events.JobEnded)
        most = max(most, live)
    assert most == expected


def test_a_full_source_does_not_hold_up_another(local):
    connections = {**limited(shop=1), "other": CONNECTIONS["shop"]}
    local.publish({"a": {}, "b": {}, "c": {"source": "other"}}, connections=connections)
    local.loads["a"] = held = Held()
    local.loads["c"] = lambda *_: held.let_go.set()
    assert local.run().succeeded
    assert [event.job for event in local.seen(events.JobStarted)] == ["a", "c", "b"]


def test_only_free_slots_are_lent_and_they_come_back(local):
    lent = []

    def borrow(_, supervisor, __):
        spare = supervisor.spare_readers
        with spare(1) as first, spare(9) as second, spare(9) as third:
            lent.extend([first, second, third])
        with supervisor.spare_readers(9) as afterwards:
            lent.append(afterwards)
        held.let_go.set()

    local.publish("a b", connections=limited(shop=5))
    held = Held()
    local.loads = {"a": borrow, "b": held}
    local.run()
    assert lent == [1, 2, 0, 3]


def test_a_live_batch_turns_away_all_but_narrowed_calls_for_its_date(world):
    world.publish("a b", batches={"default": {}, "other": {"select": ["b"]}})
    world.loads["a"] = held = Held()
    running = world.start(select=["a"])
    held.wait()
    for request in ({}, {"date": "2026-10-02"}, {"date": "2026-10-02", "select": ["b"]}):
        with pytest.raises(BatchBusy, match="live run: run 1 for 2026-10-01, in process"):
            world.run(**request)
    assert world.run(select=["b"]).succeeded
    assert world.run("other").run == 2
    assert world.sql("SELECT status FROM runs WHERE run = 1") == [("running",)]
    held.let_go.set()
    assert running.result().left_to_do == ()
    assert world.sql("SELECT status FROM runs") == [("succeeded",)] * 2


def test_calls_that_join_claim_each_job_once(world):
    names = [f"job{number:02}" for number in range(30)]
    world.publish(" ".join(names))
    calls = [world.start(select=["job*"], control=world.open(), workers=2) for _ in range(3)]
    results = [call.result() for call in calls]
    assert {result.status for result in results} == {"succeeded"}
    assert sum(result.stages[0].to_run for result in results) == 30
    assert world.log() == [(name, 1, "succeeded") for name in names]
    assert world.sql("SELECT run, status FROM runs") == [(1, "succeeded")]


@pytest.mark.parametrize(
    ("errors", "status"),
    [([LoadbookError("Wrong.")], "failed"), ([PassingError("Gone."), None], "succeeded")],
)
def test_a_joining_call_waits_for_a_claimed_job_and_shares_its_fate(world, errors, status):
    def then(*_):
        if error := errors[len(world.attempts) - 1]:
            raise error

    world.publish("a")
    world.loads["a"] = held = Held(then)
    first = world.start()
    held.wait()
    second = world.start(select=["a"])
    assert "being run by process" in until(lambda: world.seen(events.JobWaiting))[0].reason
    held.let_go.set()
    assert (first.result().status, second.result().status) == (status, status)
    assert (len(world.log()), second.result().jobs[0].attempt) == (len(errors), None)


def test_a_job_waits_visibly_while_another_batch_holds_its_table(world):
    world.publish("a b", batches=TWO_BATCHES)
    world.loads["a"] = held = Held()
    first = world.start("one", select=["a"])
    held.wait()
    second = world.start("two", workers=1)
    until(lambda: world.seen(events.JobEnded))
    reason = world.seen(events.JobWaiting)[0].reason
    assert "Its table 'a' is held by process" in reason
    assert "run 1 of 'one'" in reason
    assert world.log() == [("a", 1, "running"), ("b", 1, "succeeded")]
    assert world.sql("SELECT status, error FROM job_status WHERE job = 'a'") == [("running", None)]
    held.let_go.set()
    assert (first.result().status, second.result().status) == ("succeeded", "succeeded")
    assert [attempt.taken_from for _, attempt in world.attempts] == [None] * 3
    assert reason in world.sql("SELECT message FROM notes")[0][0]


def test_a_reset_waits_for_the_table_too(local):
    local.publish("a")
    local.loads["a"] = held = Held()
    local.start()
    held.wait()
    reset = local.background(local.reset, "a")
    until(lambda: local.seen(events.JobWaiting))
    assert len(local.attempts) == 1
    held.let_go.set()
    assert reset.result().status == "succeeded"


def test_a_dependency_that_another_batch_is_running_is_waited_for(world):
    batches = {"one": {"select": ["a"]}, "two": {"select": ["b"]}}
    world.publish({"a": {}, "b": {"depends_on": ["a"]}}, batches=batches)
    world.loads["a"] = held = Held()
    world.start("one")
    held.wait()
    second = world.start("two")
    assert "depends on a" in until(lambda: world.seen(events.JobWaiting))[0].reason
    held.let_go.set()
    assert second.result().succeeded


def test_the_heartbeat_renews_the_lease_and_saves_progress(world):
    world.publish("a", lease_timeout="1s")
    held, first_expiry = Held(), []

    def load(attempt, supervisor, cancel):
        first_expiry.extend(world.sql("SELECT expires_at FROM calls"))
        supervisor.progress(Counts(read=9))
        held(attempt, supervisor, cancel)

    world.loads["a"] = load
    running = world.start()
    until(lambda: world.log("rows_read") == [(9,)])
    assert world.sql("SELECT expires_at FROM calls") > first_expiry
    held.let_go.set()
    assert running.result().succeeded
