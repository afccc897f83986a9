"""What Spark does only by chance, done on purpose: the real tasks run here, more than once."""

import threading
from contextlib import suppress
from functools import wraps

import pytest

from loadbook.engine.load.slices import SliceWork
from loadbook.engine.slots import Slots
from loadbook.engine.spark import errands
from loadbook.engine.spark.cluster import Cluster
from loadbook.engine.spark.parcels import Depot
from loadbook.errors import PassingError
from loadbook.targets.delta.staging import LakeStaging
from tests.spark.rig import CHANGES, CUT, MASK_KEY_VALUE, ROWS

MERGE = {"table": "items", "pattern": "snapshot_merge", "keys": ["id"]}
LOADS = {"merged": MERGE | {"partition": {"column": "id", "count": 6}}}


@pytest.fixture
def run_tasks(monkeypatch):
    """Takes the function that plays Spark: from a task, it gives the task's one answer."""

    def use(play):
        monkeypatch.setattr("loadbook.engine.spark.sessions.check_installed", lambda _: None)
        monkeypatch.setattr(Cluster, "name", lambda *_: "this process")
        monkeypatch.setattr(
            Cluster, "run", lambda _, task, copies, *__: [play(task) for _ in range(copies)]
        )

    return use


def test_a_task_that_runs_twice_counts_once_and_its_twins_files_go(rig, run_tasks):
    sizes = []

    def twice(task):
        answers = [task(0), task(0)]
        sizes.extend(map(len, answers))
        return answers[0]

    run_tasks(twice)
    rig.write(LOADS)
    for day in (1, 2):
        assert rig.run("dev", day)["merged"].counts == rig.run("far", day)["merged"].counts
        assert rig.rows("far", "merged") == rig.rows("dev", "merged")
        assert rig.strays("merged") == set()
        if day == 1:
            rig.source.execute(CHANGES)
    assert rig.said("Spark is to rewrite 6 files")
    assert max(sizes) < 1000  # names only


@pytest.mark.parametrize("ends_well", [True, False])
def test_a_zombie_that_outlives_the_commit_removes_its_files(
    rig, run_tasks, monkeypatch, ends_well
):
    tasks = []
    run_tasks(lambda task: tasks.append(task) or task(0))
    rig.write({"one": {"table": "items", **CUT}})
    monkeypatch.setattr("loadbook.sources.sql.postgres.Postgres.export_snapshot", lambda *_: None)
    assert rig.run()["one"].counts.inserted == ROWS
    committed, looks, written = rig.files("one"), iter([True]), []

    def is_open(depot):  # it had begun in time
        written.append(rig.files("one") - committed)
        return next(looks, False)

    def write_and_break(staging, batches, write=LakeStaging.write):
        write(staging, batches)
        raise PassingError("Broken after a whole file.")

    monkeypatch.setattr(Depot, "is_open", is_open)
    monkeypatch.setattr(errands, "LOOK_SECONDS", 600)
    if not ends_well:
        monkeypatch.setattr(LakeStaging, "write", write_and_break)
    assert b"no longer waits" in tasks[-1](0)
    assert any(name.endswith(".parquet") for name in written[-1])
    assert rig.files("one") == committed


def test_no_more_tasks_run_at_once_than_the_source_allows(rig, run_tasks):
    three, slots = threading.Barrier(3, timeout=60), threading.Semaphore(3)

    def in_threes(task):
        assert slots.acquire(blocking=False)
        try:
            if next(checks, None) is None:
                three.wait()
            return task(0)
        finally:
            slots.release()

    checks = iter([1] * 3)  # which come first, and here one after another
    run_tasks(in_threes)
    rig.write(LOADS, source={"max_parallel": 4})  # one holds the snapshot
    assert rig.run()["merged"].error is None


@pytest.mark.parametrize("env", ["dev", "far"])
def test_a_read_that_began_in_a_crowd_spreads_once_there_is_room(rig, run_tasks, monkeypatch, env):
    """`other` has the second connection for two slices, and then slices must meet or go far."""
    read, sent, met = SliceWork.read, [], threading.Barrier(2, timeout=60)
    is_crowded, has_room = threading.Event(), threading.Event()

    @wraps(read)  # it is pickled by its name
    def paced(self, source, piece, number, *rest, **options):
        if self.shaper.load.name == "other":
            assert is_crowded.wait(60)
        elif number == 1:
            is_crowded.set()
            assert has_room.wait(60)
        elif number in (2, 3) and env == "dev":
            met.wait()
        return read(self, source, piece, number, *rest, **options)

    def give_back(slots, job, *share):
        free(slots, job, *share)
        if is_crowded.is_set():
            has_room.set()

    free = Slots.give_back
    monkeypatch.setattr(Slots, "give_back", give_back)
    monkeypatch.setattr(SliceWork, "read", paced)
    monkeypatch.setattr("loadbook.engine.load.slices.READERS", 2)
    run_tasks(lambda task: sent.append(task) or task(0))
    loads = LOADS | {"other": {"table": "items"}}
    rig.write(loads, source={"max_parallel": 2}, spark={"min_rows": 10**6})
    assert [job.error for job in rig.run(env).values()] == [None, None]
    assert rig.rows(env, "merged") == rig.rows(env, "other")
    assert len(rig.rows(env, "merged")) == ROWS
    assert len(sent) == (1 + 4 if env == "far" else 0)  # the check, and the slices left


@pytest.mark.parametrize("send_secrets", [True, False])
def test_what_travels_holds_no_masked_value_and_no_secret_unless_sent(
    rig, run_tasks, send_secrets, monkeypatch
):
    orders, parcels, serve = [], [], errands.serve

    def and_look(task):
        answer, store = task(0), rig.bucket.filesystem()
        for name in rig.files("merged"):
            if name.endswith(".parcel"):
                path = f"{rig.bucket.bucket}/far/merged/{name}"
                with (
                    suppress(OSError),
                    store.open_input_file(path) as file,
                ):  # another task's may go
                    parcels.append(file.read())
        return answer

    monkeypatch.setattr(errands, "serve", lambda order: orders.append(order) or serve(order))
    run_tasks(and_look)
    load = MERGE | CUT | {"mask": {"mail": "hash"}}
    rig.write({"merged": load}, spark={"send_secrets": send_secrets}, source={"max_parallel": 2})
    rig.run()
    rig.source.execute(CHANGES)
    assert rig.run(day=2)["merged"].counts.updated
    sent, left = b"".join(orders), b"".join(parcels)
    assert b"mail" in left
    assert b"example.com" not in sent + left
    for secret in (rig.source.password, rig.bucket.secret_key, MASK_KEY_VALUE):
        assert (secret.encode() in sent, secret.encode() in left) == (send_secrets, False)


def test_a_fault_of_our_own_comes_back_as_text_without_secrets(rig, run_tasks, monkeypatch):
    def fail(errand, depot):
        raise ValueError(f"bad key {depot.lake.options()}")

    run_tasks(lambda task: task(0))
    monkeypatch.setattr(errands, "_run", fail)
    monkeypatch.setattr("loadbook.engine.supervisor.fit", lambda _, text: text)  # no second guard
    rig.write(LOADS)
    error = rig.run()["merged"].error
    assert "on the Spark executor on" in error
    assert "***" in error
    assert rig.bucket.secret_key not in error


def test_a_retry_sends_only_the_slices_that_are_missing(rig, run_tasks):
    ran = []

    def lose_the_last(task):
        ran.append(answer := task(0))
        if len(ran) == 1 + 16:  # after the check
            raise PassingError("Spark lost it.")
        return answer

    run_tasks(lose_the_last)
    load = MERGE | {"pattern": "incremental_by_watermark", "watermark": "at"}
    load["partition"] = {"column": "id", "count": 16}
    rig.write({"big": load}, source={"max_parallel": 2})
    assert rig.run()["big"].error == "Spark lost it."
    assert rig.run()["big"].counts == rig.run("dev")["big"].counts
    assert len(ran) == (1 + 16) + (1 + 1)
    assert rig.rows("far", "big") == rig.rows("dev", "big")
    assert rig.strays("big") == set()


def test_mysql_is_read_by_tasks_too(rig, run_tasks, mariadb):
    mariadb.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4)")
    run_tasks(lambda task: task(0))
    rig.source = mariadb
    rig.write({"one": {"table": "t", **CUT}}, source={"max_parallel": 1})  # it holds no snapshot
    assert rig.run()["one"].counts.inserted == 4
    assert rig.said("Spark is to read 2 slices")
    rig.run("dev")
    assert rig.rows("far", "one") == rig.rows("dev", "one")
