"""A process that stalls or dies, and what the ledger learns from receipts."""

from dataclasses import replace

import pytest

from loadbook.control import calls
from loadbook.control.calls import Call
from loadbook.control.entries import Ending
from loadbook.control.ledger import Ledger
from loadbook.engine.run import BatchBusy
from loadbook.errors import LeaseLost, LoadbookError, PassingError
from loadbook.model.attempt import Outcome
from loadbook.model.counts import Counts
from tests.control.world import DAY, THREE_ROWS, Held, receipt_of


class Silent:
    """A process elsewhere that has claimed job `a`, and sends no heartbeat."""

    def __init__(self, world, batch="default", again=False):
        self.world, control = world, world.control
        specs = control.catalog.current().specs
        self.call = Call(control.scope, 1, "test", specs.settings.lease_timeout)
        self.run = control.runs.enter(
            self.call,
            specs,
            batch=batch,
            business_date=DAY,
            jobs=["a"],
            again=again,
            may_join=False,
        )
        self.ledger = Ledger(control.database, self.call)
        self.claim = self.ledger.claim(specs.jobs["a"], "lake/a", self.call.id, self.run)
        self.receipt = receipt_of(self.claim.attempt)


def expire(world):
    world.sql("UPDATE calls SET expires_at = '2001-01-01 00:00:00'")


def healing(receipt, then=None):
    def load(attempt, supervisor, cancel):
        done = supervisor.heal(receipt)
        if then:
            raise then
        return Outcome(Counts()) if done else THREE_ROWS

    return load


def test_a_silent_process_keeps_its_run_until_its_lease_expires(world):
    world.publish("a")
    silent = Silent(world)
    with pytest.raises(BatchBusy, match=r"frees itself in \d+s"):
        world.run()
    assert calls.lost(world.control.database, world.control.scope) == {}
    expire(world)
    assert "no heartbeat" in calls.lost(world.control.database, world.control.scope)[silent.call.id]
    assert world.run().succeeded
    assert world.attempts[0][1].taken_from == silent.claim.attempt.id
    [(status, error), _] = world.log("status, error")
    assert status == "failed"
    assert error.startswith("Interrupted: process")
    assert error.endswith("It committed nothing.")


def test_a_rerun_loads_a_job_whose_lost_attempt_another_batch_has_settled(world):
    world.publish({"a": {"stage": "2"}, "b": {}}, batches={"one": {}, "two": {}})
    Silent(world, "one")
    expire(world)
    world.loads["b"] = held = Held()
    rerun = world.start("one")
    held.wait()
    assert world.run("two", select=["a"]).succeeded
    assert world.log("job, run, status")[0] == ("a", 1, "failed")
    held.let_go.set()
    assert rerun.result().succeeded
    assert [(job, attempt.run) for job, attempt in world.attempts] == [("b", 1), ("a", 2), ("a", 1)]


def test_every_attempt_is_told_to_fence_until_one_succeeds(world):
    world.publish("a")
    silent = Silent(world)
    expire(world)
    world.loads["a"] = PassingError("The target is down.")
    world.run()
    assert world.log("status")[0] == ("unknown",)
    world.loads.clear()
    world.run(date="2026-10-02")
    world.run(date="2026-10-03")
    taken_from = [attempt.taken_from for _, attempt in world.attempts]
    assert taken_from == [silent.claim.attempt.id] * 4 + [None]


def test_a_stalled_process_that_wakes_changes_nothing(world):
    world.publish("a", batches={"one": {}, "two": {}})
    silent = Silent(world, "one")
    expire(world)
    world.loads["a"] = held = Held()
    successor = world.start("two")
    held.wait()
    tables = ("runs", "attempts", "job_states", "leases", "notes")
    before = [world.sql(f"SELECT * FROM {table} ORDER BY 1, 2, 3") for table in tables]
    assert world.sql("SELECT status FROM runs ORDER BY run") == [("failed",), ("running",)]

    ledger, load = silent.ledger, world.control.catalog.current().specs.jobs["a"]
    for step in (
        lambda: ledger.check_lease(silent.claim),
        lambda: ledger.heal(silent.claim, receipt_of(world.attempts[0][1])),
        lambda: ledger.claim(load, "lake/elsewhere", "f" * 32, silent.run),
    ):
        with pytest.raises(LeaseLost):
            step()
    assert not ledger.beat({silent.claim.serial: Counts(read=99)})
    assert not ledger.end(silent.claim, Ending("succeeded", THREE_ROWS, 1.0, fenced=True))
    ledger.block(1, {"a": "Stale."})
    world.control.runs.leave(silent.call, silent.run, jobs=[], status="succeeded")

    assert [world.sql(f"SELECT * FROM {table} ORDER BY 1, 2, 3") for table in tables] == before
    held.let_go.set()
    assert successor.result().succeeded


def test_a_call_that_was_given_up_cancels_its_loads_and_starts_no_more(world):
    world.publish("a b", lease_timeout="1s")
    world.loads["a"] = held = Held()
    running = world.start(workers=1)
    held.wait()
    with world.control.database.write() as db:
        calls.close(db, world.sql("SELECT id FROM calls")[0][0], "it was silent")
    result = running.result()
    assert (result.status, "taken over" in result.jobs[0].error) == ("stopped", True)
    assert world.log() == [("a", 1, "unknown")]


def test_a_commit_that_the_ledger_missed_is_healed_and_not_redone(world):
    world.publish("a")
    silent = Silent(world)
    expire(world)
    world.loads["a"] = healing(silent.receipt)
    assert world.run().succeeded
    assert world.log("status, rows_written, watermark_to, error") == [
        ("succeeded", 7, "7", None),
        ("succeeded", 0, "7", None),
    ]
    assert world.sql("SELECT watermark, last_error FROM job_status") == [("7", None)]
    assert world.run(again=True).jobs[0].counts.written == 3  # nothing is left to heal


@pytest.mark.parametrize("recorded", ["failed", "cancelled"])
def test_an_earlier_runs_attempt_is_healed_and_this_run_still_loads(world, recorded):
    world.publish("a")
    silent = Silent(world)
    silent.ledger.end(silent.claim, Ending(recorded, Outcome(Counts()), 1.0, "No answer."))
    world.control.runs.leave(silent.call, silent.run, jobs=["a"], status="failed")
    world.loads["a"] = LoadbookError("The target is down.")
    world.run()
    world.loads["a"] = healing(silent.receipt)
    world.run(date="2026-10-02")
    assert world.log("run, status, rows_written") == [
        (1, "succeeded", 7),
        (1, "failed", 0),
        (2, "succeeded", 3),
    ]
    resumed = world.run(date=None, resume=True)
    assert (resumed.run, resumed.status, resumed.jobs) == (1, "succeeded", ())


@pytest.mark.parametrize("again", [False, True])
def test_dying_straight_after_healing_does_not_repeat_the_work(world, again):
    world.publish("a")
    if again:
        world.run()
    first = Silent(world, again=again)
    expire(world)
    second = Silent(world, again=again)
    assert second.ledger.heal(second.claim, first.receipt) == "done"
    expire(world)
    result = world.run()
    assert (result.status, result.jobs) == ("succeeded", ())


def test_an_error_after_healing_does_not_undo_the_success(world):
    world.publish("a")
    silent = Silent(world)
    expire(world)
    world.loads["a"] = healing(silent.receipt, then=LoadbookError("Cannot sweep."))
    assert world.run().succeeded
    assert world.sql("SELECT unfenced FROM leases") == [(silent.claim.attempt.id,)]


def test_a_commit_whose_rows_have_changed_since_is_healed_but_not_taken_as_done(world):
    world.publish("a")
    silent = Silent(world)
    expire(world)
    doubted = replace(silent.receipt, doubt="the table was restored")
    world.loads["a"] = healing(doubted, then=LoadbookError("Cannot compare."))
    assert world.run().left_to_do == ("a",)
    assert world.log("status") == [("succeeded",), ("failed",)]


def test_an_attempt_that_meets_its_own_receipt_keeps_its_counts(world):
    world.publish("a")
    world.loads["a"] = lambda attempt, *rest: healing(receipt_of(attempt))(attempt, *rest)
    assert world.run().jobs[0].counts.written == 7
    assert world.log("status, rows_written") == [("succeeded", 7)]


def test_a_receipt_from_a_lost_ledger_heals_nothing(world):
    world.publish("a")

    def load(attempt, *rest):
        return healing(receipt_of(attempt, attempt="0" * 32))(attempt, *rest)

    world.loads["a"] = load
    world.run()
    assert world.log("status, rows_written") == [("succeeded", 3)]
