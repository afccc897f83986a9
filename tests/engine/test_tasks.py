"""Tasks in the ledger and the dispatcher. What a task does is whatever each test makes it."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from loadbook.engine.events import JobWaiting
from loadbook.engine.operations import operate
from loadbook.engine.tasking import supervisor as task_supervisor
from loadbook.errors import LoadbookError, PassingError
from loadbook.insight.log import log
from loadbook.model.attempt import Outcome
from loadbook.model.counts import Counts
from loadbook.model.receipt import Watermark
from loadbook.model.task import ActivityError, RemoteRun, TaskEnded
from loadbook.spec.values import Secret
from tests.control.world import Held, until

LOCAL = {"python": "m:f"}
REMOTE = {"connection": "far", "job": "1"}
FAR = {
    "type": "databricks",
    "host": "https://workspace.invalid",
    "auth": {"type": "bearer", "token": {"secret": "T"}},
}
ASKED = RemoteRun("far/1", "token", datetime(2026, 10, 1, tzinfo=UTC))


def test_all_that_a_task_tells_is_kept_without_secrets(world, monkeypatch):
    monkeypatch.setenv("KEY", 'hunter"2')
    key = world.secrets.reveal(Secret(secret="KEY"))
    started = replace(ASKED, id="42", link="https://example.com/42")

    def task(attempt, supervisor, cancel):
        supervisor.parameters_used({"day": "2026-10-01", "deep": [{"oops": key}]})
        supervisor.output("one\n")
        supervisor.output(f"one {key}\ntwo\x00\n")
        supervisor.keep_remote_run(ASKED)
        supervisor.keep_remote_run(started)
        assert supervisor.known_remote_ids("far/1", ASKED.asked_at) == {"42"}
        supervisor.remote_run_ended(started, [ActivityError("Copy", "Copy", "7", f"Bad {key}")])
        raise LoadbookError("It failed.")

    world.publish({"t": REMOTE}, connections={"far": FAR})
    world.loads["t"] = task
    assert world.run().jobs[0].error == "It failed."
    [entry] = log(world.control)
    assert entry.parameters == {"day": "2026-10-01", "deep": [{"oops": "***"}]}
    assert entry.output == "one ***\ntwo\\x00\n"
    assert (entry.remote_run_id, entry.remote_link) == ("42", started.link)
    assert entry.activity_errors == (ActivityError("Copy", "Copy", "7", "Bad ***"),)
    assert world.control.remote_runs.leftovers() == []
    assert world.sql("SELECT kind, connection, runs FROM job_config") == [("job", "far", "1")]
    assert world.sql("SELECT status FROM job_status") == [("failed",)]
    assert world.sql("SELECT * FROM leases") == []


def test_long_output_keeps_its_start_and_its_end(local, monkeypatch):
    monkeypatch.setattr(task_supervisor, "LONGEST_OUTPUT", 20)

    def chatter(attempt, supervisor, cancel):
        supervisor.output(f"first\n{'x' * 99}\nlast")

    local.publish({"t": LOCAL})
    local.loads["t"] = chatter
    local.run()
    assert log(local.control)[0].output == "first\nxxxx [...] xxxxx\nlast"


@pytest.mark.parametrize(
    ("error", "statuses"),
    [
        (LoadbookError("No."), ["failed", "failed"]),
        (TaskEnded("cancelled", "Someone cancelled it."), ["cancelled"]),
        (TaskEnded("unknown", "Who knows."), ["unknown"]),
    ],
)
def test_retries_cover_any_failure_but_no_other_ending(local, error, statuses):
    local.publish({"t": {**LOCAL, "retries": 1}})
    local.loads["t"] = error
    assert local.run().status == "failed"
    assert [status for (status,) in local.log("status")] == statuses


def test_a_passing_error_re_attaches_whatever_the_retries_and_ends_unknown(world):
    given = []

    def flaky(attempt, supervisor, cancel):
        given.append(supervisor.open_remote_run())
        supervisor.keep_remote_run(ASKED)
        raise PassingError("No answer.")

    world.publish({"t": REMOTE}, connections={"far": FAR})
    world.loads["t"] = flaky
    assert world.run().jobs[0].status == "unknown"
    assert given == [None, ASKED, ASKED, ASKED]
    assert [left.remote for left in world.control.remote_runs.leftovers()] == [ASKED]


def test_remote_tasks_take_no_worker_but_keep_to_their_connections_limit(local):
    jobs = {"a": LOCAL, "b": LOCAL, "r1": REMOTE, "r2": REMOTE, "r3": REMOTE}
    local.publish(jobs, connections={"far": {**FAR, "max_parallel": 2}})
    local.loads = dict.fromkeys(jobs, held := Held())
    run = local.start(workers=1)
    held.wait(3)
    assert [job for (job,) in local.log("job")] == ["a", "r1", "r2"]
    held.let_go.set()
    assert run.result().succeeded


def test_a_task_that_two_batches_share_runs_in_one_at_a_time(world):
    world.publish({"t": LOCAL}, batches={"one": {}, "two": {}})
    world.loads["t"] = held = Held()
    first = world.start("one")
    held.wait()
    second = world.start("two")
    assert "for run 1 of 'one'" in until(lambda: world.seen(JobWaiting))[0].reason
    assert len(world.attempts) == 1
    held.let_go.set()
    assert first.result().succeeded
    assert second.result().succeeded
    assert len(world.attempts) == 2


def test_an_operation_is_logged_by_its_kind_and_only_some_move_the_position(world):
    world.publish({"a": {}, "t": LOCAL})
    where = (world.control, world.control.catalog.current(), world.folder, world.secrets)
    for kind, mark in (("adopt", "1"), ("verify", "2"), ("backfill", "3")):
        world.loads["a"] = lambda *_, mark=mark: Outcome(Counts(), None, Watermark("number", mark))
        assert operate(*where, "a", kind, world.executor).status == "succeeded"
    assert world.log("kind, run") == [("adopt", None), ("verify", None), ("backfill", None)]
    assert world.sql("SELECT watermark, status FROM job_status WHERE job = 'a'") == [("1", None)]
    with pytest.raises(LoadbookError, match="is a task, so it has no table to adopt"):
        operate(*where, "t", "adopt", lambda *_: None)
