"""A run ends, whatever befalls its threads and their attempts."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from loadbook.control.ledger import Ledger
from loadbook.engine import events, policy
from loadbook.engine.executors import Executor
from loadbook.engine.heartbeat import heartbeat
from loadbook.engine.supervisor import LiveAttempt
from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.threads import side_by_side
from tests.control.world import THREE_ROWS, World
from tests.engine.test_parallel import limited


def ended(world, **request):
    """In a daemon, so that a run which waits for ever fails this test and holds up no other."""
    found = []

    def run():
        try:
            found.append(world.run(**request))
        except Exception as error:
            found.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(60)
    assert found, "the run did not end"
    return found[0]


def broken(*_, **__):
    raise KeyError("a fault of ours")


def refuse_threads(monkeypatch, refuses):
    start = threading.Thread.start

    def start_or_refuse(thread):
        if refuses(thread):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)


def test_a_fault_between_a_claim_and_its_thread(local, monkeypatch):
    local.publish("a b")
    started = events.JobStarted
    with monkeypatch.context() as patch:
        patch.setattr(
            events, "JobStarted", lambda job, *a, **k: (broken if job == "b" else started)(job, *a)
        )
        assert isinstance(ended(local), KeyError)
    assert ended(local).succeeded


def test_a_job_for_which_there_is_no_thread_is_tried_again(local, monkeypatch):
    monkeypatch.setattr(policy, "pause_before_retry", lambda *_: 0)
    refusals = iter([True])
    refuse_threads(monkeypatch, lambda one: one.name == "loadbook a" and next(refusals, False))
    local.publish("a b")
    assert ended(local).succeeded
    assert local.log() == [("a", 1, "failed"), ("a", 2, "succeeded"), ("b", 1, "succeeded")]
    assert "Lower --workers" in local.log("error")[0][0]


def test_a_read_goes_on_without_its_helpers(monkeypatch):
    refuse_threads(monkeypatch, lambda _: True)
    done = []
    side_by_side(range(3), lambda item, _: done.append(item), 2, Cancel())
    assert done == [0, 1, 2]


def test_a_fault_while_an_attempt_is_summed_up(local, monkeypatch):
    monkeypatch.setattr(LiveAttempt, "_completed", broken)
    local.publish("a")
    result = ended(local)
    assert (result.status, result.jobs[0].status) == ("failed", "unknown")


def test_an_attempt_that_cannot_be_ended_is_left_behind_and_then_fenced(local, monkeypatch):
    monkeypatch.setattr(f"{LiveAttempt.__module__}.TIME_TO_END", timedelta(seconds=0.1))
    let_go, stuck = threading.Event(), []
    local.loads["a"] = lambda attempt, *_: stuck.append(attempt) or (let_go.wait(60) and None)
    local.publish({"a": {"timeout": "1s"}, "b": {}})
    try:
        a, b = ended(local, workers=1).jobs
        assert (a.status, b.status) == ("unknown", "succeeded")
        assert "Timed out" in a.error
        del local.loads["a"]
        assert ended(local).succeeded
    finally:
        let_go.set()
    assert local.attempts[-1][1].taken_from == stuck[0].id


def test_no_job_waits_for_a_table_that_will_never_be_given_back(local, monkeypatch):
    def unrecorded(*_):
        raise LoadbookError("The control database refused it.")

    monkeypatch.setattr(Ledger, "end", unrecorded)
    monkeypatch.setattr(World, "executor", Executor(lambda _: "one table", lambda *_: THREE_ROWS))
    local.publish("a b")
    a, b = ended(local).jobs
    assert "went unrecorded" in a.error
    assert (b.status, "without giving its table back" in b.error) == ("failed", True)


@pytest.mark.parametrize("error", [LoadbookError("Away."), KeyError("a fault of ours")], ids=repr)
def test_a_heartbeat_outlives_a_fault(error):
    answers = [False, error]

    def beat():
        if answer := answers.pop():
            raise answer
        return answer

    with heartbeat(beat, broken, timedelta(0)) as lost:
        assert lost.wait(60)


def test_an_attempt_knows_whether_the_last_one_failed(local):
    local.publish("a")
    local.run(date="2026-01-01")
    local.loads["a"] = LoadbookError("No.")
    local.run(date="2026-01-02")
    del local.loads["a"]
    for day in ("2026-01-03", "2026-01-04"):
        local.run(date=day)
    assert [one.follows_failure for _, one in local.attempts] == [False, False, True, False]


def test_a_glance_that_cannot_be_ended_does_not_keep_its_slot(local, monkeypatch):
    monkeypatch.setattr("loadbook.engine.glancing.PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr("loadbook.engine.slots.STRAY_SECONDS", 0.1)
    let_go, glanced = threading.Event(), []

    def glance(load, *_):
        glanced.append(load.name)
        let_go.wait(120)

    monkeypatch.setattr(World, "executor", replace(local.executor, glance=glance))
    by_watermark = {"pattern": "incremental_by_watermark", "watermark": "at"}
    local.publish({"a": by_watermark}, connections=limited(shop=1))
    try:
        assert ended(local).succeeded
    finally:
        let_go.set()
    assert glanced == ["a"]
