"""What a call runs, in which order, and what it leaves to do."""

import json
from dataclasses import astuple, replace

import pytest
from sqlalchemy import event

from loadbook.engine import events
from loadbook.errors import LoadbookError
from loadbook.model.receipt import Watermark
from tests.control.world import DAY, THREE_ROWS, receipt_of

BROKEN = LoadbookError("There is no table 'Invoices'.")
FOUR_STAGES = {
    **{name: {} for name in ("w1", "w2", "err", "w3")},
    **{name: {"stage": "2"} for name in ("w4", "w7")},
    **{name: {"stage": "2", "depends_on": ["err"]} for name in ("w5", "w6")},
    "w8": {"stage": "3"},
    "w9": {"stage": "3", "depends_on": ["w6"]},
    "w10": {"stage": "4", "depends_on": ["w9"]},
}


def stages(result):
    return [astuple(stage) for stage in result.stages]


def having(status, result):
    return {job.job for job in result.jobs if job.status == status}


def test_a_rerun_resumes_and_a_finished_run_does_nothing(world):
    jobs = {"artist": {}, "album": {}, "customer": {}, "invoice": {}, "line": {"stage": "2"}}
    world.publish(jobs)
    world.loads["invoice"] = BROKEN
    first = json.loads(json.dumps(world.run(trigger="cron").to_json()))
    assert {key: first[key] for key in ("run", "batch", "business_date", "status", "stages")} == {
        "run": 1,
        "batch": "default",
        "business_date": DAY,
        "status": "failed",
        "stages": [{"name": "1", "to_run": 4, "succeeded": 3, "failed": 1}],
    }
    assert first["left_to_do"] == ["invoice", "line"]

    world.loads.clear()
    world.publish({**jobs, "invoice": {"table": "Invoice"}})
    assert stages(world.run()) == [("1", 1, 1, 0), ("2", 1, 1, 0)]
    finished = world.sql("SELECT run, status, ended_at FROM runs")
    third = world.run()
    assert (third.status, stages(third)) == ("succeeded", [("1", 0, 0, 0), ("2", 0, 0, 0)])
    assert world.sql("SELECT run, status, ended_at FROM runs") == finished
    assert finished[0][:2] == (1, "succeeded")

    columns = "job, attempt, status, catalog_version, rows_written, trigger, error, spec"
    invoice = [row[1:] for row in world.log(columns) if row[0] == "invoice"]
    assert [(*row[:-1], json.loads(row[-1])["table"]) for row in invoice] == [
        (1, "failed", 1, 0, "cron", str(BROKEN), "invoice"),
        (2, "succeeded", 2, 3, "python", None, "Invoice"),
    ]
    assert world.sql("SELECT * FROM leases") == world.sql("SELECT * FROM calls") == []
    assert world.run(date="2026-10-02").run == 2


def test_an_attempt_is_logged_with_its_spec_before_it_does_anything(world):
    world.publish({"a": {"retries": 7}})
    seen = []
    world.loads["a"] = lambda *_: seen.extend(world.log("id, status, spec"))
    world.run()
    [(logged, status, spec)] = seen
    assert (logged, status, json.loads(spec)["retries"]) == (world.attempts[0][1].id, "running", 7)


@pytest.mark.parametrize(
    ("policy", "started", "succeeded", "blocked"),
    [
        ("stop", 1, 3, set()),
        ("dependents", 4, 6, {"w5", "w6", "w9", "w10"}),
        ("continue", 4, 10, set()),
    ],
)
def test_what_a_failure_holds_back(local, policy, started, succeeded, blocked):
    local.publish(FOUR_STAGES, batches={"default": {"on_failure": policy}})
    local.loads["err"] = BROKEN
    result = local.run()
    assert (result.status, len(result.stages)) == ("failed", started)
    assert (len(having("succeeded", result)), having("blocked", result)) == (succeeded, blocked)
    assert len(local.log()) == succeeded + 1
    local.loads.clear()
    assert local.run().succeeded
    assert len(local.log()) == 12


@pytest.mark.parametrize("policy", ["stop", "continue"])
def test_jobs_of_one_stage_follow_their_dependencies(local, policy):
    jobs = {"a": {"depends_on": ["b"]}, "b": {"depends_on": ["c"]}, "c": {}}
    local.publish(jobs, batches={"default": {"on_failure": policy}})
    local.run()
    assert [type(e) for e in local.events[2:-1]] == [events.JobStarted, events.JobEnded] * 3
    assert [name for name, _ in local.attempts] == ["c", "b", "a"]
    local.loads["c"] = BROKEN
    result = local.run(again=True)
    assert having("blocked", result) == ({"a", "b"} if policy == "stop" else set())


def test_the_status_view_puts_state_beside_facts(world):
    world.publish({"a": {"owner": "ann"}, "b": {"depends_on": ["a"]}, "c": {"enabled": False}})
    world.loads["a"] = lambda *_: replace(THREE_ROWS, watermark_to=Watermark("number", "42"))
    world.run()
    world.loads["a"] = BROKEN
    world.run(date="2026-10-02")
    view = "SELECT job, owner, status, run, watermark, error, last_error FROM job_status ORDER BY 1"
    assert world.sql(view) == [
        ("a", "ann", "failed", 2, "42", str(BROKEN), str(BROKEN)),
        ("b", None, "blocked", 2, None, "It depends on a, which failed. Load that first.", None),
        ("c", None, None, None, None, None, None),
    ]
    world.loads.clear()
    world.run(resume=True, date=None)
    assert [(row[2], row[5]) for row in world.sql(view)[:2]] == [("succeeded", None)] * 2


def test_again_redoes_a_success_and_its_failure_reopens_the_run(world):
    world.publish("a b")
    world.run()
    world.loads["a"] = BROKEN
    assert stages(world.run(again=True)) == [("1", 2, 1, 1)]
    assert world.sql("SELECT status FROM runs") == [("failed",)]
    world.loads.clear()
    assert stages(world.run()) == [("1", 1, 1, 0)]
    assert [attempt.again for name, attempt in world.attempts if name == "a"] == [False, True, True]
    assert len({attempt.run_started_at for _, attempt in world.attempts}) == 1


def test_a_narrowed_run_leaves_the_rest_to_resume(world):
    world.publish({"a": {}, "b": {}, "c": {"stage": "2"}})
    result = world.run(select=["c"])
    assert (result.status, result.left_to_do) == ("succeeded", ("a", "b"))
    assert world.sql("SELECT status FROM runs") == [("stopped",)]
    world.run(date="2026-10-02")
    resumed = world.run(date=None, resume=True)
    assert (resumed.run, stages(resumed)) == (1, [("1", 2, 2, 0), ("2", 0, 0, 0)])
    with pytest.raises(LoadbookError, match="no unfinished run"):
        world.run(date=None, resume=True)
    with pytest.raises(LoadbookError, match="no run for 2026-10-09"):
        world.run(date="2026-10-09", resume=True)


def test_resume_finds_the_batch_by_itself(local):
    local.publish("a b", batches={"one": {"select": ["a"]}, "two": {"select": ["b"]}})
    local.loads["a"] = BROKEN
    local.run("one")
    local.run("two")
    assert local.run(date=None, resume=True).batch == "one"


def test_a_dependency_outside_the_batch_is_met_by_its_latest_attempt(world):
    batches = {"first": {"select": ["a"]}, "second": {"select": ["b"]}}
    world.publish({"a": {}, "b": {"depends_on": ["a"]}}, batches=batches)
    result = world.run("second")
    assert (result.status, result.jobs[0].status) == ("failed", "blocked")
    assert "a, which has never run" in result.jobs[0].error
    world.run("first")
    assert world.run("second").succeeded
    world.loads["a"] = BROKEN
    world.run("first", date="2026-10-02")
    assert "a, which failed" in world.run("second", date="2026-10-02").jobs[0].error


def test_a_dependency_outside_the_selection_counts_as_it_stands_in_this_run(local):
    local.publish({"a": {}, "b": {"depends_on": ["a"]}})
    local.loads["a"] = BROKEN
    local.run(select=["a"])
    local.loads.clear()
    local.run(date="2026-10-02")
    assert having("blocked", local.run(select=["b"])) == {"b"}
    assert local.run(select=["b"], date="2026-10-03").succeeded


def test_what_is_disabled_has_no_attempt_and_blocks_nothing(local):
    jobs = {
        "off": {"enabled": False},
        "staged": {"stage": "2"},
        "last": {"stage": "3", "depends_on": ["off", "staged"]},
    }
    local.publish(jobs, disabled_stages=["2"])
    assert stages(local.run()) == [("1", 0, 0, 0), ("3", 1, 1, 0)]
    assert local.log() == [("last", 1, "succeeded")]
    assert local.sql("SELECT status FROM runs") == [("succeeded",)]


def test_a_bad_request_is_explained_and_opens_no_run(local):
    batches = {
        "nightly": {"exclude": ["b"]},
        "idle": {"select": ["off"]},
        "retired": {"enabled": False},
    }
    local.publish({"a": {}, "b": {}, "off": {"enabled": False}}, batches=batches)
    for batch, request, message in (
        (None, {}, "Name the batch to run: idle, nightly"),
        ("nightley", {}, "Did you mean 'nightly'"),
        ("a", {}, "use -s a"),
        ("retired", {}, "is disabled"),
        ("idle", {}, "no enabled job"),
        ("nightly", {"select": ["b"]}, r"none of the selected jobs \(b\)"),
        ("nightly", {"select": ["off"]}, "are disabled"),
        ("nightly", {"select": ["zz"]}, "matches no job"),
        ("nightly", {"exclude": ["*"]}, "leaves no job"),
        ("nightly", {"workers": 0}, "1 or more"),
    ):
        with pytest.raises(LoadbookError, match=message):
            local.run(batch, **request)
    assert local.sql("SELECT * FROM runs") == []


def test_a_renamed_job_keeps_its_history_and_its_success(world):
    world.publish("old")
    world.run()
    world.publish({"new": {"renamed_from": "old"}, "next": {"depends_on": ["new"]}})
    assert stages(world.run()) == [("1", 1, 1, 0)]
    assert world.log() == [("new", 1, "succeeded"), ("next", 1, "succeeded")]
    assert world.sql("SELECT status FROM job_status WHERE job = 'new'") == [("succeeded",)]


def test_a_rename_that_is_declared_late_joins_both_histories(world):
    world.publish("old")
    world.run()
    world.publish("new")
    world.run()
    world.publish({"new": {"renamed_from": "old"}})
    world.run(again=True)
    assert world.log("job, attempt") == [("new", 1), ("new", 2), ("new", 3)]


def test_a_reset_is_logged_outside_any_run_and_clears_the_position(world):
    world.publish("a")
    marked = replace(THREE_ROWS, watermark_to=Watermark("number", "42"), keys_scanned=True)
    world.loads["a"] = lambda *_: marked
    world.run()
    world.run(again=True)
    world.loads.clear()
    assert [world.reset("a").attempt for _ in range(2)] == [1, 2]
    assert world.log("kind, run, status")[-1] == ("reset", None, "succeeded")
    assert world.sql("SELECT run, watermark FROM job_status") == [(1, None)]
    assert stages(world.run()) == [("1", 0, 0, 0)]
    world.run(again=True)
    scanned = [attempt.keys_scanned_at is not None for _, attempt in world.attempts]
    assert scanned == [False, True, True, False, False]
    with pytest.raises(LoadbookError, match="Did you mean 'a'"):
        world.reset("A")


def test_a_job_costs_two_commits(local):
    local.publish(" ".join(f"job{number}" for number in range(50)))
    sent = []
    engine = local.control.database.engine
    event.listen(engine, "before_cursor_execute", lambda _, __, sql, *___: sent.append(sql))
    assert local.run().succeeded
    assert 100 < sent.count("BEGIN IMMEDIATE") < 115


def test_no_query_of_a_run_or_of_the_status_view_searches_all_attempts(local):
    local.publish({"a": {}, "b": {"depends_on": ["a"]}})
    sent = [("SELECT * FROM job_status", ())]
    engine = local.control.database.engine
    event.listen(engine, "before_cursor_execute", lambda _, __, *query: sent.append(query[:2]))
    local.loads["a"] = lambda attempt, run, _: (
        run.heal(receipt_of(attempt, attempt="lost")) and None
    )
    local.run(select=["a"])
    local.run(select=["b"], date="2026-10-02")
    local.run(date=None, resume=True)
    with local.control.read() as db:
        queries = [query for query in sent if query[0].startswith(("SELECT", "UPDATE"))]
        plans = [db.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", given) for sql, given in queries]
        steps = {row[3] for plan in plans for row in plan if "attempts" in row[3]}
    assert steps
    assert not [
        step for step in steps if step.startswith("SCAN") or step.endswith("environment=?)")
    ]
