"""What real Airflow makes of a project's specs."""

import os
import shutil
import sqlite3
import sysconfig
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from bench.airflow_parse import write_project
from loadbook.airflow.ticks import date_of
from loadbook.engine.dates import business_date
from loadbook.spec.project import Batch
from tests.airflow.music import Music
from tests.servers.airflow import PROBE

pytestmark = pytest.mark.xdist_group("airflow")

EXAMPLE = Path(__file__).parents[2] / "examples" / "deploying" / "airflow_dags.py"
HEAVY = {"pyarrow", "duckdb", "deltalake", "psycopg", "pandas", "numpy", "apprise", "alembic"}
ODD = ["a b", "a_b", "raw", "loadbook.start", "--$(x) `y`", "é/..x"]


def project(folder, name):
    made = Music(folder / name)
    made.save(name=name)
    return made


@pytest.fixture(scope="module")
def bag(airflow_server, tmp_path_factory):
    """Many DAG files at once, since Airflow takes seconds to start."""
    folder = tmp_path_factory.mktemp("bag")
    airflow = airflow_server.clear()

    music = project(folder, "music")
    music.loads["album"] |= {"owner": "ana", "tags": ["core"], "retries": 5}
    music.loads["off"] = music.load("Track", enabled=False)
    music.loads["invoice"]["depends_on"] = ["off"]
    music.spec["batches"] |= {
        "core": {"select": ["tag:core"]},
        "marts": {"stages": ["detail"], "upstream_assets": ["album", "asset:fx", "x-a://b/c"]},
        "both": {"stages": ["detail"], "upstream_assets": ["album"], "schedule": "@daily"},
        "disabled": {"enabled": False},
        "empty": {"select": ["off"]},
    }
    music.save()
    dags = airflow.home / "dags"
    airflow.deploy(
        os.path.relpath(music.folder, dags),
        "tags=['ours'], default_args={'owner': 'team'}",
        name="music",
    )

    odd = project(folder, "odd")
    odd.save(loads={job: odd.load("Track", target_table=f"t{n}") for n, job in enumerate(ODD)})
    airflow.deploy(odd.folder, "pools=True", name="odd")

    logs = project(folder, "logs")
    logs.spec["connections"]["shop"] = {"type": "postgres", "host": "127.0.0.1", "database": "d"}
    for load in logs.loads.values():
        load |= {"pattern": "cdc_merge", "keys": ["id"]}
    logs.save()
    airflow.deploy(logs.folder, "pools=True", name="logs")

    bad = project(folder, "bad")
    (bad.folder / "jobs").mkdir()
    (bad.folder / "jobs" / "more.yaml").write_text(
        "loads:\n  genre:\n    source: shop\n    target: lake\n    table: G\n    patern: append\n"
    )
    airflow.deploy(bad.folder, name="bad")

    rows = project(folder, "rows")
    with closing(sqlite3.connect(rows.folder / "shop.db")) as db:
        db.executescript(
            "CREATE TABLE etl (name TEXT, source TEXT, target TEXT, [table] TEXT);"
            "INSERT INTO etl VALUES ('from_a_row', 'shop', 'lake', 'Track');"
        )
    rows.code("def build():\n    pass\n")
    tables = [{"connection": "shop", "table": "etl"}]
    rows.save(job_tables=tables, tasks={"build": {"python": "work:build"}})
    rows.project.apply()
    rows.project.export(folder / "exported")
    airflow.deploy(rows.folder, name="table")
    airflow.deploy(
        rows.folder, f"specs={os.path.relpath(folder / 'exported', dags)!r}", name="exported"
    )

    write_project(folder / "big", 400)
    airflow.deploy(folder / "big", name="big")
    airflow.deploy(music.folder, name="alone", python=None)
    airflow.deploy(music.folder, name="no_python", python="/nowhere/python")
    airflow.deploy(music.folder, name="no_loadbook", python=str(airflow.program.parent / "python"))
    airflow.deploy(folder / "nothing", name="no_project")
    airflow.deploy(music.folder, "env='prd'", name="no_env")

    shipped = project(folder, "shipped")
    shipped.save(environments={"prod": {}})
    text = EXAMPLE.read_text().replace("/srv/music", str(shipped.folder))
    (shipped.folder / ".venv").symlink_to(sysconfig.get_path("data"))
    (airflow.home / "dags" / EXAMPLE.name).write_text(text)
    return airflow.ask("bag", dags)


def test_there_is_a_dag_for_each_batch_with_work(bag):
    batches = [name.removeprefix("music_dev_") for name in bag["dags"] if "music" in name]
    assert sorted(batches) == ["both", "core", "marts", "nightly"]
    assert "shipped_prod_nightly" in bag["dags"]
    chosen = bag["dags"]["music_dev_core"]["tasks"]
    assert [task for task in chosen if not task.startswith("loadbook.")] == ["album"]


def test_a_task_has_its_jobs_facts(bag):
    dag = bag["dags"]["music_dev_nightly"]
    assert dag["tasks"]["album"] == {
        "upstream": ["loadbook.before.raw"],
        "group": "raw",
        "owner": "ana",
        "retries": 5,
        "pool": "default_pool",
        "assets": ["loadbook://music/dev/album"],
        "shown": "album",
    }
    assert dag["tasks"]["track"]["upstream"] == ["album", "loadbook.before.raw"]
    assert dag["tasks"]["track"]["owner"] == "team"
    assert dag["tasks"]["invoice"]["upstream"] == ["loadbook.before.detail"]
    assert dag["tags"] == ["core", "dev", "loadbook", "music", "ours"]
    assert (dag["params"], dag["max_active_runs"]) == (["again", "date"], 1)
    clock = dag["timetable"]["__var"]
    assert (clock["expression"], clock["timezone"]) == ("0 3 * * *", "Europe/London")


def test_a_batch_can_wait_for_assets(bag):
    condition = bag["dags"]["music_dev_marts"]["timetable"]["__var"]["asset_condition"]
    assert condition["__type"] == "asset_all"
    named = [one.get("uri") or one["name"] for one in condition["objects"]]
    assert named == ["loadbook://music/dev/album", "fx", "x-a://b/c"]
    assert bag["dags"]["music_dev_both"]["timetable"]["__type"].endswith("AssetOrTimeSchedule")


def test_any_jobs_name_will_do_and_pools_are_by_request(bag):
    tasks = [one for one in bag["dags"]["odd_dev_nightly"]["tasks"].values() if one["group"]]
    assert sorted(one["shown"] for one in tasks) == sorted(ODD)
    assert {one["pool"] for one in tasks} == {"odd_dev_shop"}


def test_loads_of_one_change_log_wait_for_a_task_that_they_share(bag):
    tasks, shared = bag["dags"]["logs_dev_nightly"]["tasks"], "loadbook.changes.raw.shop"
    assert [name for name in tasks if name.startswith("loadbook.changes")] == [shared]
    assert {name for name in tasks if shared in tasks[name]["upstream"]} == {"artist", "album"}
    assert (tasks[shared]["group"], tasks[shared]["pool"]) == ("raw", "logs_dev_shop")


def test_edges_grow_with_the_jobs_and_not_their_square(bag):
    tasks = bag["dags"]["big_dev_nightly"]["tasks"].values()
    assert len(tasks) == 406
    assert sum(len(task["upstream"]) for task in tasks) < 4 * 400


def test_a_job_table_comes_through_export(bag):
    assert {"from_a_row", "build"} < set(bag["dags"]["rows_dev_nightly"]["tasks"])


def test_each_mistake_is_an_import_error_with_its_fix(bag):
    expected = {
        "bad": "jobs/more.yaml:6: genre: ",
        "table": "`loadbook export FOLDER`",
        "alone": "give dags() the python=",
        "no_python": "Cannot start /nowhere/python",
        "no_loadbook": "Is loadbook installed there?",
        "no_project": "Check the `project` path",
        "no_env": "There is no environment 'prd'",
    }
    assert bag["errors"].keys() == expected.keys(), bag["errors"]
    for file, words in expected.items():
        assert words in bag["errors"][file]
    assert "Did you mean 'pattern'?" in bag["errors"]["bad"]


def test_parsing_opens_no_database_network_or_secret_and_imports_nothing_heavy(airflow, music):
    server = {"type": "postgres", "host": "127.0.0.1", "database": "d", "password": {"secret": "P"}}
    music.spec["connections"]["shop"] = server
    (music.folder / ".env").write_text("P=never-read\n")
    music.save(control=server, environments={"prod": {}})
    shutil.copytree(music.folder, airflow.home / "dags" / "path/to/project")
    file = airflow.deploy("path/to/project", 'env="prod"', python=None)
    seen = airflow.python(PROBE, "parse", file, sysconfig.get_path("purelib"))
    assert (seen["dags"], seen["touched"]) == (["music_prod_nightly"], [])
    assert HEAVY.isdisjoint(name.partition(".")[0] for name in seen["imported"])
    ours = {name.split(".")[1] for name in seen["imported"] if name.startswith("loadbook.")}
    assert ours == {"airflow", "engine", "errors", "spec"}


def test_each_of_airflows_ticks_is_the_business_date_that_loadbook_gives_it(airflow):
    schedules = ["0 3 * * *", "30 1 * * *", "30 2 * * *", "0 0 * * *", "0 * * * *", "15 1,13 * * *"]
    changes = {"Europe/London": ("03-28", "10-24"), "America/Chicago": ("03-07", "10-31")}
    cases = [
        (schedule, zone, first.isoformat(), (first + timedelta(days=3)).isoformat())
        for schedule in schedules
        for zone, days in changes.items()
        for first in (datetime.fromisoformat(f"2026-{day}T10:20Z") for day in days)
    ]
    fired = airflow.ask("ticks", cases)
    for (schedule, zone, first, _), moments in zip(cases, fired, strict=True):
        batch = Batch(name="b", stages=("1",), schedule=schedule, timezone=zone)
        times = (datetime.fromisoformat(first) + timedelta(minutes=30 * n) for n in range(145))
        by_cron = list(dict.fromkeys(business_date(batch, None, now) for now in times))[1:]
        by_airflow = [date_of(batch, datetime.fromisoformat(one), is_tick=True) for one in moments]
        assert by_airflow == by_cron, (schedule, zone)
