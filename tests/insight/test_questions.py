"""`status`, `log` and `history`, asked through the command line."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.cli.driver import PROTECTED, SITE, make_shop

JOBS = "jobs/shop.yaml"


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path)


def test_status_says_which_failed_what_finished_and_what_to_rerun(shop):
    shop.edit(JOBS, "table: people", "table: peple")
    shop("run --date 2026-10-01", 1)
    shop("run --date 2026-10-02", 1)
    shop.write(JOBS, "loads: [")

    now = shop("status --json").json
    (run,) = now["runs"]
    assert (run["status"], run["succeeded"], run["not_started"]) == (
        "failed",
        ["orders"],
        ["lines"],
    )
    assert run["earlier_unfinished"] == ["2026-10-01"]
    assert [(job["job"], job["status"], job["watermark"]) for job in now["jobs"]] == [
        ("orders", "succeeded", "2024-01-03T00:00:00"),
        ("people", "failed", None),
        ("lines", None, None),
    ]
    text = shop("status").out
    assert "Did you mean 'people'" in text
    assert text.endswith("Resume with: loadbook run default --date 2026-10-02\n")


def test_status_shows_blocked_jobs_and_each_batch(shop):
    batches = "batches: {all: {stages: [raw, detail], on_failure: dependents}, raw: {stages: raw}}"
    shop.write("loadbook.yaml", SITE + batches)
    shop("run raw")
    shop.edit(JOBS, "table: people", "table: gone")
    shop.edit(JOBS, "stage: detail", "stage: detail, depends_on: people")
    shop("run all", 1)
    raw, whole = shop("status --json").json["runs"]
    assert (raw["status"], raw["troubles"], raw["not_started"]) == ("succeeded", [], [])
    assert [(one["job"], one["status"]) for one in whole["troubles"]] == [
        ("people", "failed"),
        ("lines", "blocked"),
    ]


def test_among_many_jobs_status_lists_the_news(shop):
    idle = "".join(f"  idle_{n}: {{table: lines, enabled: false}}\n" for n in range(40))
    shop.write(JOBS, shop.read(JOBS).replace("table: people", "table: gone") + idle)
    shop("run", 1)
    text = shop("status").out
    assert ("people" in text, "idle_" in text, "40 disabled" in text) == (True, False, True)
    assert "idle_39" in shop("status --all").out


def test_a_live_run_is_told_from_one_whose_process_died(shop):
    with closing(sqlite3.connect(shop.path / "shop.sqlite")) as source:
        source.execute("BEGIN EXCLUSIVE")  # holds the run at its first read
        with shop.start("run --date 2026-10-01 --workers 1") as process:
            try:
                assert any("started" in line for line in process.stdout)
                (run,) = shop("status --json").json["runs"]
                assert (run["status"], run["running"], run["died"]) == ("running", ["orders"], None)
                assert "live run" in shop("run --date 2026-10-01 --json", 3).json["error"]
            finally:
                process.kill()

    (run,) = shop("status --json").json["runs"]
    assert (run["status"], run["running"]) == ("failed", [])
    assert f"process {process.pid}" in run["died"]
    assert "2026-10-01: died" in shop("status").out
    assert [one["status"] for one in shop("log --failed --json").json] == ["unknown"]
    shop("run --date 2026-10-01")
    assert shop("status --json").json["runs"][0]["status"] == "succeeded"


def test_log_filters_and_remembers_removed_jobs(shop):
    shop("run --date 2026-10-01")
    shop.sql("ALTER TABLE orders ADD note TEXT; DROP TABLE lines")
    shop.edit(JOBS, "  people: {table: people, tags: [crm]}\n", "")
    shop("run --date 2026-10-02", 1)

    def asked(options):
        return [(one["run"], one["job"]) for one in shop(f"log {options} --json").json]

    assert asked("--run 2") == asked("--limit 2") == [(2, "orders"), (2, "lines")]
    assert asked("--failed") == [(2, "lines")]
    assert asked("-s tag:crm") == [(1, "people")]
    assert asked("--exclude 'people orders'") == [(1, "lines"), (2, "lines")]
    assert "newest is 2" in shop("log --run 3", 2).err

    (entry,) = shop("log --run 2 -s orders --json").json
    assert (entry["batch"], entry["business_date"]) == ("default", "2026-10-02")
    assert (entry["trigger"], entry["spec"]["keys"]) == ("cli", ["id"])
    assert "note" in entry["warnings"][0]
    assert entry["warnings"][0] in shop("log").out
    assert '"pattern": "incremental_by_watermark"' in shop("log -v").out


def test_history_shows_who_changed_what_and_which_runs_used_it(shop):
    def git(*words):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *who, *words], cwd=shop.path, text=True).strip()

    git("init", "-q")
    git("add", JOBS)
    git("commit", "-qm", "Start")
    shop("run --date 2026-10-01")
    shop("run --date 2026-10-02")
    shop.edit(JOBS, "  people: {", "  folk: {renamed_from: people, ")
    shop("apply")
    shop.edit(JOBS, "stage: detail", "stage: raw")
    shop("run --date 2026-10-03 -s lines")

    first, _, third = versions = shop("history --json").json
    assert [one["runs"] for one in versions] == [[1, 2], [], [3]]
    assert first["git_commit"] == git("rev-parse", "HEAD")
    assert third["changes"][0]["fields"] == {"stage": ["detail", "raw"]}
    text = shop("history").out
    assert all(words in text for words in ("runs 1-2", '"detail" -> "raw"', "uncommitted"))
    assert [one["changes"][0]["change"] for one in shop("history folk --json").json] == [
        "added",
        "renamed",
    ]
    assert "'folk'" in shop("history folks", 2).err


def test_questions_are_answered_after_the_catalogs_record_was_spoilt(shop):
    shop.edit(JOBS, "table: people", "table: gone")
    shop("run", 1)
    shop.sql("UPDATE catalog_changes SET spec = '{' WHERE name = 'lines'", ".loadbook/control.db")
    assert "failed people" in shop("status").out
    assert len(shop("log -s people --json").json) == 1
    assert shop("history --json").json[0]["changes"] is None


def test_a_failure_in_an_older_run_comes_with_its_cause_and_its_resume(shop):
    shop("run --date 2026-10-01")
    shop("run --date 2026-10-02")
    shop.sql("ALTER TABLE people RENAME TO gone")
    shop("run --date 2026-10-01 --again", 1)
    text = shop("status").out
    assert shop("log --failed --json").json[0]["error"] in text
    assert text.endswith("Resume with: loadbook run default --date 2026-10-01\n")
    assert shop("why people --wait 0 --json").json["next_step"][-1] == "2026-10-01"
    shop.sql("ALTER TABLE gone RENAME TO people")
    shop("run default --date 2026-10-01")
    assert [run["run"] for run in shop("status --json").json["runs"]] == [2]


def test_a_failure_that_its_run_did_not_wait_for_can_be_resumed(shop):
    shop.edit(JOBS, "table: people", "table: peple")
    shop("run --date 2026-10-01", 1)
    shop("pause people")
    shop("run --date 2026-10-01")
    shop("unpause people")
    assert shop("status").out.endswith("Resume with: loadbook run default --date 2026-10-01\n")


def test_a_failure_in_a_batch_that_is_gone_comes_with_its_cause(shop):
    shop.edit(JOBS, "table: people", "table: peple")
    shop("run", 1)
    shop.write("loadbook.yaml", SITE + "batches: {new: {stages: [raw, detail]}}")
    shop("run new -s orders")
    text = shop("status").out
    assert "Did you mean 'people'" in text
    assert "loadbook why people" in text


def test_a_protected_environment_starts_with_apply(shop):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    assert shop("status --env prod").out.endswith("Start with: loadbook apply --env prod\n")
    shop("run --env prod", 2)
    assert shop("status --env prod").out.endswith("Start with: loadbook apply --env prod\n")
    shop("apply --env prod")
    assert shop("status --env prod").out.endswith("Start with: loadbook run --env prod\n")
