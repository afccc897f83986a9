"""`validate`, `plan`, `apply`, `run`, `reset` and `export`."""

import socket

from tests.cli.driver import PROTECTED, SITE, Folder

JOBS = "jobs/shop.yaml"


def versions(shop, env="dev"):
    return [one["version"] for one in shop(f"history --env {env} --json").json]


def test_a_failed_run_ends_with_cause_and_a_command_that_resumes(shop, empty):
    shop.write("loadbook.yaml", SITE + "environments: {test: {}}")
    shop.edit(JOBS, "table: people", "table: peple")
    said = empty("run --project shop --env test --date 2026-10-01", 1)
    *_, failed, why, waiting, resume = said.out.splitlines()
    assert (failed, waiting) == ("  failed people", "  Not started: lines")
    assert "Did you mean 'people'" in why
    assert "\x1b" not in said.text

    shop.edit(JOBS, "peple", "people")
    elsewhere = Folder(empty.path.parent)
    done = elsewhere(resume.removeprefix("Resume with: loadbook ") + " --json").json
    assert (done["run"], [job["job"] for job in done["jobs"]]) == (1, ["people", "lines"])


def test_a_narrowed_run_says_what_is_left(shop):
    assert "Still to do in this run: lines, orders" in shop("run -s tag:crm").out
    assert len(shop("run --resume --json").json["jobs"]) == 2
    assert "--again" in shop("run").out
    assert len(shop("run --again --exclude lines --json").json["jobs"]) == 2


def test_bad_specs_are_listed_at_once_and_nothing_is_published(shop):
    shop.edit(JOBS, "tags:", "tgs:")
    shop.edit(JOBS, "stage: detail", "stage: detial")
    for command in ("validate", "plan", "apply", "run"):
        problems = shop(f"{command} --json", 2).json["problems"]
        assert [(one["file"], one["line"]) for one in problems] == [(JOBS, 3), (JOBS, 5)]
        assert f"{JOBS}:3: error: people: " in shop(command, 2).text
    assert versions(shop) == []


def test_a_broken_project_file_is_a_problem_with_a_line(shop):
    shop.write("loadbook.yaml", "name: [shop\n")
    for command in ("validate", "plan", "apply", "run", "status"):
        assert shop(f"{command} --json", 2).json["problems"][0]["file"] == "loadbook.yaml"


def test_questions_leave_no_file_behind(shop):
    before = set(shop.path.rglob("*"))
    for command in ("validate", "plan", "status", "log", "history", "discover shop"):
        shop(command)
    assert set(shop.path.rglob("*")) == before


def test_plan_shows_the_difference_the_rules_and_the_cost(shop):
    shop("run")
    steady = shop("plan --json").json
    assert (steady["changes"], [one["rereads"] for one in steady["loads"]]) == ([], [False] * 3)

    shop.edit(JOBS, "keys: [id]", "keys: [id, total]")
    text = shop("plan").out
    assert 'keys: ["id"] -> ["id", "total"]' in text
    assert "orders: total (DECIMAL(8,2))" in text
    assert "re-reads 1 table whole: about 3 rows" in text
    assert versions(shop) == [1]
    assert [shop("apply --json").json["published"] for _ in range(2)] == [True, False]


def test_plan_checks_columns_but_not_disabled_jobs(shop):
    shop.edit(JOBS, "watermark: updated_at", "watermark: updatedat")
    shop.edit(JOBS, "table: lines", "table: gone, enabled: false")
    (problem,) = shop("plan --json", 2).json["problems"]
    assert (problem["job"], problem["line"]) == ("orders", 4)
    assert "'updated_at'" in problem["message"]


def test_a_source_that_is_down_is_one_problem(shop):
    (shop.path / "shop.sqlite").unlink()
    (problem,) = shop("plan --json", 2).json["problems"]
    assert (problem["file"], problem["line"], problem["job"]) == ("loadbook.yaml", 3, None)
    assert "its 3 loads were not checked" in problem["message"]


def test_a_target_that_is_down_is_one_problem(shop):
    with socket.socket() as ours:  # bound and not listening, so it refuses
        ours.bind(("127.0.0.1", 0))
        server = f"type: postgres, host: 127.0.0.1, port: {ours.getsockname()[1]}, database: x"
        shop.edit("loadbook.yaml", "type: delta, path: lake", server)
        (problem,) = shop("plan --json", 2).json["problems"]
    assert "Connection 'lake' failed" in problem["message"]


def test_a_protected_environment_runs_only_what_was_applied(shop):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    assert "loadbook apply --env prod" in shop("run --env prod", 2).err
    shop("apply --env prod")
    assert shop("run --env prod --date 2026-10-01").err == ""

    shop.edit(JOBS, "table: people", "table: gone")
    assert "differ from the catalog" in shop("run --env prod --date 2026-10-02").err
    shop.write(JOBS, "loads: [")
    said = shop("run --env prod --date 2026-10-03 --json")
    assert (len(said.json["jobs"]), "have problems" in said.err) == (3, True)
    shop("reset orders --env prod")
    assert (versions(shop, "prod"), versions(shop)) == ([1], [])


def test_a_catalog_edited_by_hand_is_refused_until_apply(shop):
    shop("apply")
    shop.sql("UPDATE catalog_jobs SET source_table = 'lines'", ".loadbook/control.db")
    assert "loadbook apply" in shop("run", 2).err
    for command in ("plan", "status"):
        assert "edited by hand" in shop(command).out
    assert "undoes the edit" in shop("apply").out
    shop("run")
    assert shop.table("people").num_rows == 2
    assert shop("history --json").json[-1]["restored"]


def test_reset_rereads_and_keeps_the_data(shop):
    shop("run --date 2026-10-01")
    shop("reset orders")
    assert shop.table("orders").num_rows == 3
    (job,) = shop("run --date 2026-10-02 -s orders --json").json["jobs"]
    assert (job["rows_read"], job["rows_written"]) == (3, 0)
    assert [one["kind"] for one in shop("log -s orders --json").json] == ["load", "reset", "load"]


def test_a_row_in_a_job_table_loads_on_the_next_run(shop):
    shop.write("loadbook.yaml", SITE + "job_tables: [{connection: shop, table: jobs}]")
    shop.sql("""CREATE TABLE jobs (name TEXT, "table" TEXT, stage TEXT);
                INSERT INTO jobs VALUES ('more', 'lines', 'raw')""")
    shop("run -s more")
    assert shop.table("more").num_rows == 1


def test_an_export_reads_back_as_the_catalog(shop):
    shop("apply")
    shop.edit(JOBS, "tags: [crm]", "tags: [sales]")
    shop("apply")
    shop("export out")
    shop("export old --version 1")
    assert "overwrites nothing" in shop("export out", 2).err
    assert "no version 9" in shop("export new --version 9", 2).err
    for folder, changes in (("out", 0), ("old", 1)):
        for name in ("loadbook.yaml", JOBS):
            shop.write(name, shop.read(f"{folder}/{name}"))
        assert len(shop("plan --json").json["changes"]) == changes


def test_among_many_loads_plan_lists_the_costliest_first(shop):
    small = "".join(f"  small_{n}: {{table: lines}}\n" for n in range(40))
    shop.write(JOBS, f"{shop.read(JOBS)}{small}  zebra: {{table: orders}}\n")
    listed = shop("plan").out.partition("The next run\n")[2].splitlines()
    assert [line.split()[0] for line in listed[1:4]] == ["orders", "zebra", "people"]
    assert "and 14 more" in listed[31]


def test_a_selection_does_not_speak_for_the_whole_run(shop):
    assert "This part of run 1 succeeded" in shop("run -s people").out
    assert "Nothing to do: this part of run 1" in shop("run -s people").out
    assert "\nRun 1 succeeded" in shop("run").out
    assert "\nRun 1 succeeded" in shop("run -s people --again").out
