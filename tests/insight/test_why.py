import shlex
import socket

import pytest

from loadbook.engine.policy import holds_back, jobs_of
from loadbook.errors import LoadbookError
from loadbook.insight.why import why
from tests.cli.driver import PROTECTED, SITE
from tests.control.world import DAY, Held


def ask(world, job, control=None):
    return why(
        control or world.control, job, jobs_of, holds_back, None, lambda j: f"lake/{j.lands_in}"
    )


def blocks(found):
    return [one.kind for one in found.blocked_by], found.next_step


def test_what_blocks_a_job_leads_to_the_cause(world):
    jobs = {"bad": {}, "child": {"depends_on": ["bad"]}, "good": {}, "late": {"stage": "2"}}
    world.publish(
        jobs | {"off": {"enabled": False}, "lone": {"stage": "3"}},
        batches={"default": {"stages": ["1", "2"]}},
    )
    assert ask(world, "good").next_step == ("run", "default", "-s", "good")
    world.loads["bad"] = LoadbookError("No such table.")
    world.run()
    world.run()
    bad = ask(world, "bad")
    assert (bad.status, bad.failures_since_success) == ("failed", 2)
    assert bad.last_failure.error == "No such table."
    assert blocks(bad) == ([], ("run", "default", "--date", DAY))
    assert blocks(ask(world, "child")) == (["dependency"], ("why", "bad"))
    assert blocks(ask(world, "late")) == (["stage"], ("why", "bad"))
    assert blocks(ask(world, "off")) == (["disabled"], ("apply",))
    assert blocks(ask(world, "lone")) == (["no_batch"], ("apply",))
    assert blocks(ask(world, "good")) == ([], ())
    world.control.interventions.pause(["bad"], "being mended")
    assert blocks(ask(world, "bad")) == (["paused"], ("unpause", "bad"))
    assert blocks(ask(world, "child")) == ([], ("run", "default", "--date", DAY))


def test_nothing_blocks_where_the_batch_continues(local):
    jobs = {"bad": {}, "child": {"depends_on": ["bad"]}}
    local.publish(jobs, batches={"default": {"on_failure": "continue"}})
    local.loads["bad"] = LoadbookError("No.")
    local.run()
    assert blocks(ask(local, "child")) == ([], ())


def test_another_environment_may_hold_the_table(local):
    specs = local.publish("a").specs
    other = local.open(environment="qa")
    other.catalog.publish(specs, local.folder)
    local.loads["a"] = held = Held()
    running = local.start()
    held.wait()
    own, theirs = ask(local, "a"), ask(local, "a", other)
    held.let_go.set()
    running.result()
    assert (own.status, own.blocked_by) == ("running", ())
    assert [one.kind for one in theirs.blocked_by] == ["lease"]
    assert "run 1 of default (music/dev)" in theirs.blocked_by[0].message


def test_changes_since_the_last_success_and_a_step_that_works(shop):
    assert "nothing has been published" in shop("why orders", 2).err
    shop("run")
    assert "Did you mean 'orders'" in shop("why order", 2).err
    said = shop("why orders --wait 60").out
    for fact in ("2024-01-03T00:00:00", "3 read, 3 inserted", "as last loaded", "Nothing needs"):
        assert fact in said
    shop.sql(
        "DROP TABLE orders; CREATE TABLE orders (id INTEGER, note TEXT, updated_at DATETIME);"
        "DROP TABLE lines; CREATE TABLE lines (id TEXT, item TEXT)"
    )
    shop.edit("jobs/shop.yaml", "keys: [id]", "keys: [id], on_drift: fail")
    shop.edit("loadbook.yaml", "path: shop.sqlite", "path: shop.sqlite, max_parallel: 2")
    shop("run --again", 1)
    found = shop("why orders --json --wait 60").json
    assert found["spec_changes"] == [
        {"field": "on_drift", "old": "evolve", "new": "fail"},
        {"field": "shop.max_parallel", "old": None, "new": 2},
    ]
    changes = [tuple(one.values()) for one in found["source"]["changes"]]
    assert changes == [("note", None, "string"), ("total", "decimal(8,2)", None)]
    assert "`on_drift` is fail" in found["source"]["problems"][0]
    assert "id was bigint, and is now string" in shop("why lines --wait 60").out
    shop.sql("DROP TABLE lines; CREATE TABLE lines (id INTEGER, item TEXT)")
    shop.edit("jobs/shop.yaml", ", on_drift: fail", "")
    shop("apply")
    step = shlex.split(shop("why orders --wait 60").out.splitlines()[-1])
    shop(shlex.join(step[1:]))
    assert shop("why orders --json --wait 0").json["status"] == "succeeded"


def test_a_source_that_is_gone_or_silent_is_only_a_line(shop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        api = f"  api: {{type: rest, base_url: 'http://127.0.0.1:{port}'}}\nstages:"
        shop.edit("loadbook.yaml", "stages:", api)
        shop.write("jobs/api.yaml", "loads: {feed: {source: api, target: lake, endpoint: x}}")
        shop("run --exclude feed")
        assert "not checked. No answer within 1s" in shop("why feed --wait 1").out
    (shop.path / "shop.sqlite").unlink()
    said = shop("why orders --wait 60").out
    assert "not checked." in said
    assert "3 read" in said


def test_a_task_shows_what_it_printed(shop):
    shop.write(
        "work.py", "def main():\n    print('half \\x1b[2J way')\n    raise ValueError('no')\n"
    )
    shop.write("jobs/work.yaml", "tasks: {work: {python: 'work:main', stage: detail}}")
    shop("run", 1)
    said = shop("why work").out
    assert "python work:main" in said
    assert "ValueError" in said
    assert "\x1b" not in said
    assert "task" in shop("why work --key 1", 2).err


@pytest.mark.parametrize(("key", "reason"), [("1", "loaded"), ("8", "late"), ("9", "never sent")])
def test_a_key_is_followed(shop, key, reason):
    shop("run")
    shop.sql("INSERT INTO orders VALUES (8, 1, '2023-01-01 00:00:00')")
    said = shop(f"why orders --key {key} --wait 0").out
    assert f"Record id={key}: {reason}" in said
    assert ("--repair" in said.splitlines()[-1]) == (reason == "late")


def test_the_last_verification_is_shown_until_it_is_mended(shop):
    shop("run")
    shop.sql("UPDATE orders SET total = 9 WHERE id = 1")
    shop("verify -s orders", 1)
    said = shop("why orders --wait 0").out
    assert "0 missing, 0 extra, 1 changed" in said
    assert said.endswith("loadbook verify -s orders --repair\n")
    assert "last verified: orders" in shop("status").out
    shop("verify -s orders --repair")
    assert "last verified" not in shop("status").out
    assert "Nothing needs doing" in shop("why orders --wait 0").out


def test_a_rolled_back_job_is_to_be_run_again(shop):
    shop("run --date 2026-01-01")
    shop.sql("INSERT INTO orders VALUES (8, 1, '2025-01-01 00:00:00')")
    shop("run --date 2026-01-02")
    shop("rollback orders --run 2")
    found = shop("why orders --wait 0 --json").json
    assert (found["status"], found["watermark"]) == ("rolled_back", "2024-01-03T00:00:00")
    assert found["next_step"] == ["run", "default", "--date", "2026-01-02"]
    assert "rolled back since: orders" in shop("status").out


@pytest.mark.parametrize("chosen", [(), ("bad",)])
def test_a_resume_lifts_the_blocks_that_it_may_clear(world, chosen):
    needs = {"child": ["bad"], "grandchild": ["child"], "both": ["bad", "worse"]}
    world.publish({"bad": {}, "worse": {}} | {job: {"depends_on": needs[job]} for job in needs})
    world.loads["bad"] = world.loads["worse"] = LoadbookError("No.")
    world.run()

    def blocked():
        return {job for job in needs if ask(world, job).status == "blocked"}

    assert blocked() == set(needs)
    world.loads["bad"] = held = Held()
    running = world.start(select=chosen)
    held.wait()
    meanwhile = blocked()
    held.let_go.set()
    running.result()
    assert meanwhile == ({"both"} if chosen else set())
    assert blocked() == {"both"}


@pytest.mark.parametrize(("env", "step"), [("dev", "run"), ("prod", "apply")])
def test_a_corrected_spec_is_not_asked_for_again(shop, env, step):
    def advised():
        return shop(f"why orders --wait 30 --env {env} --json").json["next_step"][0]

    shop.write("loadbook.yaml", SITE + PROTECTED)
    shop(f"apply --env {env}")
    shop.sql("ALTER TABLE orders RENAME id TO number")
    shop(f"run --env {env}", 1)
    shop.edit("jobs/shop.yaml", "[crm]", "[other]")
    assert advised() == "plan"
    shop.edit("jobs/shop.yaml", "keys: [id]", "keys: [number]")
    assert advised() == step
    shop(f"apply --env {env}")
    assert advised() == "run"
