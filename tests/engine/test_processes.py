"""Real loads from SQLite into Delta, in processes that are killed, frozen and signalled."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from deltalake import DeltaTable, QueryBuilder

from tests.control.world import until

pytestmark = pytest.mark.slow

ONCE = {name: [1, 2, 3] for name in "abc"}


def prepare(world, **settings):
    """`append` shows every load that happens twice."""
    with closing(sqlite3.connect(world.folder / "shop.db")) as db:
        for name in ONCE:
            db.executescript(f"CREATE TABLE {name} (id INT); INSERT INTO {name} VALUES (1),(2),(3)")
    world.publish({name: {"pattern": "append"} for name in ONCE}, **settings)


def start(world, step):
    arguments = ["-m", "tests.engine.child", str(world.folder), json.dumps(world.address), step]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    child = subprocess.Popen([sys.executable, *arguments], cwd=Path(__file__).parents[2], **pipes)
    world.enter_context(child)
    world.callback(child.kill)
    assert child.stdout.readline() == "halted\n"
    return child


def landed(world):
    def ids(name):
        query = QueryBuilder().register("t", DeltaTable(world.folder / "lake" / name))
        return query.execute("SELECT id FROM t ORDER BY id").read_all()["id"].to_pylist()

    return {name: ids(name) for name in ONCE}


def await_status(child, status):
    until(lambda: psutil.Process(child.pid).status() == status)


@pytest.mark.parametrize(
    ("step", "attempts_of_b"),
    [
        ("staged", [("failed", 0), ("succeeded", 3)]),
        ("committed", [("succeeded", 3), ("succeeded", 0)]),
    ],
)
def test_after_kill_9_the_same_call_at_once_finishes_the_run(world, step, attempts_of_b):
    prepare(world, lease_timeout="1d")
    child = start(world, step)
    child.kill()
    await_status(child, psutil.STATUS_ZOMBIE)
    result = world.run(real=True)
    assert (result.run, result.status, result.stages[0].to_run) == (1, "succeeded", 2)
    assert landed(world) == ONCE
    assert world.log("status, rows_written")[1:3] == attempts_of_b
    assert world.sql("SELECT * FROM leases") == world.sql("SELECT * FROM calls") == []


def test_two_runs_started_together_load_once(world):
    prepare(world)
    children = [start(world, "start") for _ in range(2)]
    for child in children:
        child.stdin.close()
    endings = sorted(child.stdout.read().strip() for child in children)
    assert endings in (["busy", "succeeded"], ["succeeded", "succeeded"])
    assert world.log() == [(name, 1, "succeeded") for name in ONCE]
    assert landed(world) == ONCE


def test_a_frozen_process_is_taken_over_and_commits_nothing_when_it_thaws(world):
    prepare(world, lease_timeout="1d")
    child = start(world, "frozen")
    await_status(child, psutil.STATUS_STOPPED)
    world.sql("UPDATE calls SET expires_at = '2001-01-01 00:00:00'")
    assert world.run(real=True).succeeded
    ledger = [world.log("*"), world.sql("SELECT * FROM runs")]
    child.send_signal(signal.SIGCONT)
    assert child.communicate(timeout=60)[0] == "stopped\n"
    assert [world.log("*"), world.sql("SELECT * FROM runs")] == ledger
    assert landed(world) == ONCE


@pytest.mark.parametrize(("sent", "name"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")])
def test_a_signal_stops_the_run_cleanly(local, sent, name):
    prepare(local)
    child = start(local, "staged")
    child.send_signal(sent)
    assert child.communicate(timeout=60)[0] == "stopped\n"
    assert local.log("status, error") == [("succeeded", None), ("cancelled", f"Stopped by {name}.")]
    assert local.sql("SELECT status FROM runs") == [("stopped",)]
    assert local.sql("SELECT * FROM leases") == []
    handler = signal.getsignal(sent)
    assert local.run(real=True).succeeded
    assert signal.getsignal(sent) == handler
    assert landed(local) == ONCE


def test_another_ctrl_c_leaves_behind_a_load_that_will_not_end(local):
    prepare(local)
    child = start(local, "deaf")
    until(lambda: child.send_signal(signal.SIGINT) or local.log("status")[1] == ("unknown",))
    assert local.sql("SELECT status FROM runs") == [("stopped",)]
    assert local.sql("SELECT call, unfenced FROM leases") == [(None, local.log("id")[1][0])]


def test_a_reset_makes_the_next_run_read_everything(local):
    prepare(local)
    local.publish({"a": {"pattern": "incremental_by_watermark", "keys": "id", "watermark": "id"}})
    local.run(real=True)
    assert local.run(real=True, again=True).jobs[0].counts.read == 1
    assert local.sql("SELECT watermark FROM job_status") == [("3",)]
    assert local.reset("a", real=True).status == "succeeded"
    assert local.sql("SELECT watermark FROM job_status") == [(None,)]
    counts = local.run(real=True, again=True).jobs[0].counts
    assert (counts.read, counts.written) == (3, 0)
