"""A load with nothing to do is logged like any other, and passed over only when that is safe."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from loadbook.engine import glancing
from loadbook.engine.load import starting
from tests.cli.driver import Folder


@pytest.fixture
def made_in_full(monkeypatch):
    names, run_load = [], starting.run_load

    def watched(load, *rest):
        names.append(load.name)
        return run_load(load, *rest)

    monkeypatch.setattr(starting, "run_load", watched)
    return names


@pytest.fixture
def loaded(shop):
    shop.sql("ALTER TABLE lines ADD seq INT; UPDATE lines SET seq = 1")
    shop.edit(
        "jobs/shop.yaml",
        "stage: detail",
        "stage: detail, depends_on: [people], watermark: seq, pattern: incremental_by_watermark",
    )
    shop("run --date 2026-01-01")
    return shop


def test_it_has_an_attempt_with_its_spec_and_position(loaded, made_in_full):
    run = loaded("run --date 2026-01-02 --json").json
    assert made_in_full == ["people"]
    assert [stage["succeeded"] for stage in run["stages"]] == [2, 1]
    first, second = loaded("log -s orders --json").json
    assert (second["run"], second["attempt"], second["status"]) == (2, 1, "succeeded")
    assert (second["rows_read"], second["rows_unchanged"], second["rows_written"]) == (1, 1, 0)
    assert second["watermark_from"] == second["watermark_to"] == first["watermark_to"]
    with closing(sqlite3.connect(loaded.path / ".loadbook/control.db")) as control:
        specs = control.execute("SELECT spec FROM attempts WHERE job = 'orders'").fetchall()
    assert specs[0] == specs[1]
    assert loaded("run --date 2026-01-02 --json").json["jobs"] == []

    loaded.sql("INSERT INTO orders VALUES (4, 4, '2024-01-04 00:00:00')")
    loaded("run --date 2026-01-03")
    assert loaded.table("orders").num_rows == 4


def test_a_blocked_or_paused_load_is_not_passed_over(loaded):
    loaded.sql("DROP TABLE people")
    loaded.write(
        "loadbook.yaml",
        loaded.read("loadbook.yaml") + "batches: {default: {on_failure: dependents}}\n",
    )
    loaded("pause orders")
    jobs = loaded("run --date 2026-01-02 --json", status=1).json["jobs"]
    assert {job["job"]: job["status"] for job in jobs} == {
        "orders": "paused",
        "people": "failed",
        "lines": "blocked",
    }


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM job_states",
        "UPDATE attempts SET watermark_to = 'other'",
        "INSERT INTO leases (address, unfenced) VALUES ('{lake}/orders', '0123456789abcdef')",
    ],
)
def test_a_ledger_that_is_not_at_rest_is_put_right_by_a_full_load(loaded, made_in_full, edit):
    loaded.sql(
        edit.format(lake=(loaded.path / "lake").resolve().as_posix()), ".loadbook/control.db"
    )
    loaded("run --date 2026-01-02 -s orders")
    loaded("run --date 2026-01-03 -s orders")
    assert made_in_full == ["orders"]


def test_a_locked_table_holds_up_no_other(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(glancing, "PATIENCE_SECONDS", 0.2)
    postgres.execute("CREATE TABLE a AS SELECT 1 AS seq; CREATE TABLE b AS SELECT 1 AS seq")
    folder = Folder(tmp_path)
    site = {
        "name": "p",
        "connections": {"db": postgres.connection, "lake": {"type": "delta", "path": "lake"}},
        "defaults": {
            "source": "db",
            "pattern": "incremental_by_watermark",
            "watermark": "seq",
            "target": "lake",
        },
        "loads": {"a": {"table": "a", "timeout": "1s"}, "b": {"table": "b"}},
    }
    folder.write("loadbook.yaml", json.dumps(site).replace('"1s"', '"1h"'))
    folder("run --date 2026-01-01")
    folder.edit("loadbook.yaml", '"1h"', '"1s"')
    postgres.execute("INSERT INTO b VALUES (2)")
    where = {name: getattr(postgres, name) for name in ("host", "port", "user", "password")}
    with psycopg.connect(dbname=postgres.database, **where) as other:
        other.execute("LOCK TABLE a")
        jobs = folder("run --date 2026-01-02 --json", status=1).json["jobs"]
    assert {job["job"]: (job["status"], job["rows_written"]) for job in jobs} == {
        "a": ("failed", 0),
        "b": ("succeeded", 1),
    }
