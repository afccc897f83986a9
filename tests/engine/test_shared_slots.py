"""`max_parallel` across calls that share nothing but the control database."""

from dataclasses import replace

import pytest
from sqlalchemy import event

from loadbook.engine import events
from loadbook.errors import PassingError
from tests.control.world import Held, until
from tests.engine.test_parallel import limited

BATCHES = {"one": {"select": ["a*"]}, "two": {"select": ["b*"]}}


def waits(world):
    return until(lambda: [one.reason for one in world.seen(events.JobWaiting)])


@pytest.mark.parametrize("connection", ["shop", "lake"])
def test_a_job_waits_for_a_slot_that_another_call_has(world, connection):
    world.publish("a1 a2 b1", batches=BATCHES, connections=limited(**{connection: 2}))
    first, second = Held(), Held()
    world.loads = {"a1": first, "a2": second}
    one = world.start("one")
    first.wait()
    second.wait()
    two = world.start("two")
    assert f"{connection!r} is at its max_parallel of 2, counting process" in waits(world)[0]
    assert "b1" not in dict(world.attempts)
    first.let_go.set()
    assert two.result().succeeded
    second.let_go.set()
    assert one.result().succeeded


def test_extra_readers_count_and_are_counted(world):
    world.publish("a1 b1 b2", batches=BATCHES, connections=limited(shop=4))
    held, lent = Held(), []

    def borrow(wanted, then):
        def load(attempt, supervisor, cancel):
            with supervisor.spare_readers(wanted) as spare:
                lent.append(spare)
                return then(attempt, supervisor, cancel)

        return load

    inner = Held()
    world.loads = {"a1": borrow(1, held), "b1": borrow(9, inner)}
    one = world.start("one")
    held.wait()
    two = world.start("two", select=["b1"])
    inner.wait()
    assert lent == [1, 1]
    three = world.start("two", select=["b2"])
    assert "max_parallel of 4" in waits(world)[0]
    held.let_go.set()
    inner.let_go.set()
    assert all(call.result().succeeded for call in (one, two, three))
    assert world.sql("SELECT * FROM borrowed_slots") == []


def test_a_dead_process_frees_its_share(world):
    world.publish("a1 b1", batches=BATCHES, connections=limited(shop=2))
    held = Held()

    def load(attempt, supervisor, cancel):
        with supervisor.spare_readers(1):
            held(attempt, supervisor, cancel)

    world.loads["a1"] = load
    one = world.start("one")
    held.wait()
    two = world.start("two")
    waits(world)
    world.sql("UPDATE calls SET process_started = 0 WHERE batch = 'one'")  # its pid is another's
    assert two.result().succeeded
    assert world.sql("SELECT * FROM borrowed_slots") == []
    held.let_go.set()
    one.exception()


def test_a_job_that_pauses_before_a_retry_has_no_slot(local, monkeypatch):
    monkeypatch.setattr("loadbook.engine.policy.FIRST_PAUSE_SECONDS", 600)
    local.publish({"a1": {"retries": 1}, "b1": {}}, batches=BATCHES, connections=limited(shop=1))
    local.loads["a1"] = PassingError("Away.")
    local.start("one")
    until(lambda: local.seen(events.JobRetrying))
    assert local.run("two").succeeded


def test_a_glance_needs_a_slot_too(local, monkeypatch):
    watermarked = {"pattern": "incremental_by_watermark", "watermark": "at"}
    local.publish({"a1": {}, "b1": watermarked}, batches=BATCHES, connections=limited(shop=1))
    local.loads["a1"] = held = Held()
    glanced = []
    executor = replace(local.executor, glance=lambda load, *_: glanced.append(load.name))
    monkeypatch.setattr(type(local), "executor", executor)
    one = local.start("one")
    held.wait()
    two = local.start("two")
    waits(local)
    held.let_go.set()
    assert one.result().succeeded
    assert two.result().succeeded
    assert glanced == []
    local.run("two", date="2026-02-02")
    assert glanced == ["b1"]


def test_a_call_that_is_alone_does_not_count(local):
    local.publish("a b c", connections=limited(shop=1))
    sent = []
    event.listen(
        local.control.database.engine, "before_cursor_execute", lambda *a: sent.append(a[2])
    )
    assert local.run().succeeded
    assert sent
    assert not [statement for statement in sent if "borrowed_slots" in statement]
