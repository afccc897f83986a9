import os
import sqlite3
import threading
from contextlib import closing

import pytest
from deltalake import DeltaTable

from bench.small_loads import Shop
from loadbook import Project
from loadbook.control.schema import attempts, runs
from loadbook.engine.planning.workspace import Workspace
from loadbook.targets.delta import versions
from loadbook.targets.delta.table import LakeTable
from tests.mending.dying import kill
from tests.mending.store import KEYED


def grow(store, days):
    for day in days:
        store.add((day, "a", day))
        store.run()


def on_disk(store):
    return {path.name for path in store.folder.glob("*.parquet")}


def live(store):
    return {uri.rpartition("/")[2] for uri in DeltaTable(store.folder).file_uris()}


def age_history(store):
    with Workspace.open(store.cli.path, None).control() as control, control.database.write() as db:
        for table in (runs, attempts):
            then = db.execute(table.select()).first().started_at.replace(year=2020)
            db.execute(table.update().values(started_at=then, ended_at=then))


def test_it_changes_no_row_and_no_position(anywhere):
    grow(anywhere, [7, 8, 9])
    is_delta = anywhere.place.connection["type"] == "delta"
    planned = anywhere("maintain --dry-run --json").json["tables"][0]
    done = anywhere("maintain --json").json["tables"][0]
    assert planned["files_compacted"] == done["files_compacted"] == 3 * is_delta
    assert anywhere("maintain --json").json["tables"][0]["steps"] == []
    after = anywhere.run()
    assert (after["rows_read"], after["rows_written"], anywhere.ids()) == (1, 0, [*range(1, 10)])
    assert [one["kind"] for one in anywhere.log()[3:]] == ["maintain", "maintain", "load"]


def test_versions_past_the_retention_go_in_any_lake(any_lake):
    any_lake.top = {"retention": "1s"}
    any_lake.declare()
    any_lake.run()
    any_lake.run()
    threading.Event().wait(2)
    assert any_lake("maintain -s t --json").json["tables"][0]["files_removed"] == 1
    assert len(any_lake.ids()) == 6
    assert "VACUUM has removed" in any_lake("rollback t --run 2", 2).err


def test_what_a_rollback_within_the_retention_needs_stays(store, monkeypatch):
    monkeypatch.setattr(versions, "CHECKPOINT_EVERY", 2)
    store.declare()
    grow(store, [7, 8, 9, 10])
    store.age(31)
    grow(store, [11])
    done = store("maintain --json").json["tables"][0]
    assert (done["files_removed"], done["log_files_removed"], len(on_disk(store))) == (3, 2, 2)
    store("rollback t --run 5")
    store.age(31)
    store("maintain")
    assert (on_disk(store), store.ids()[-1]) == (live(store), 10)


def test_a_tables_own_longer_retention_holds(store):
    store.declare()
    grow(store, [7, 8])
    longer = {"delta.deletedFileRetentionDuration": "interval 9 weeks"}
    DeltaTable(store.folder).alter.set_table_properties(longer)
    store.age(31)
    store("maintain")
    assert len(on_disk(store)) == 2


def test_orphans_and_scratch_go_and_other_files_stay(store):
    store.run()
    store.add((7, "a", 7))
    kill(store, "before", 1, "run --date 2030-01-01")
    dead = f"part-{'0' * 16}-{'0' * 6}-{'0' * 12}.parquet"
    for name in (dead, "spark-is-writing.parquet", f"inner/{dead}"):
        store.cli.write(f"lake/t/{name}", "x")
    first = next(DeltaTable(store.folder).history())["loadbook_attempt"]
    store.cli.write(f".loadbook/scratch/{first}-x/rows", "x")
    store.cli.write(f".loadbook/scratch/{'f' * 32}-of-another-environment/rows", "x")
    store("maintain")
    assert on_disk(store) - live(store) == {"spark-is-writing.parquet"}
    assert (store.folder / "inner" / dead).exists()
    assert [path.name[0:32] for path in store.cli.path.glob(".loadbook/scratch/*")] == ["f" * 32]


def test_it_waits_for_a_load_that_has_staged_files(store, monkeypatch):
    store.run()
    store.add((7, "a", 7))
    real, waits, project = LakeTable.commit, threading.Event(), Project.open(store.cli.path)

    def heard(event):
        if type(event).__name__ == "JobWaiting":
            waits.set()

    other = threading.Thread(target=lambda: project.maintain(on_event=heard))

    def commit(*arguments):
        other.start()
        assert waits.wait(30)
        real(*arguments)

    monkeypatch.setattr(LakeTable, "commit", commit)
    assert project.run(date="2030-01-01").succeeded
    other.join()
    assert (store.ids(), len(live(store))) == ([*range(1, 8)], 1)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_killed_compaction_loses_nothing(store, when):
    grow(store, [7, 8])
    kill(store, when, 1, "maintain")
    grow(store, [9])
    store("maintain")
    store("rollback t --run 2")
    assert store.ids() == [*range(1, 8)]


@pytest.mark.parametrize("control", ["sqlite", "postgres"])
def test_old_history_goes_but_not_what_is_relied_on(store, control, request):
    if control == "postgres":
        store.top = {"control": request.getfixturevalue("postgres").connection}
        store.declare(**KEYED)
    grow(store, [7])
    store("reset t")
    grow(store, [8, 9])
    store.sql("ALTER TABLE t RENAME TO away")
    store("run --date 2030-01-01", 1)
    store.sql("ALTER TABLE away RENAME TO t")
    store.run()
    store.cli.write(".loadbook/notebooks/dev/n/run-1-a.ipynb", "{}")
    store.age(31, store.cli.path / ".loadbook/notebooks")
    age_history(store)
    assert store("maintain -s '*' --json").json["pruned"] == {}
    planned = store("maintain --dry-run --json").json["pruned"]
    assert store("maintain --json").json["pruned"] == planned
    assert (planned["runs"], planned["attempts"], planned["notebooks"]) == (3, 4, 1)
    assert [one["run"] for one in store.log() if one["run"]] == [4, 5]  # last failure and success
    grow(store, [10])
    assert (store.log()[-1]["run"], store.log()[-1]["rows_read"]) == (6, 2)
    store("status")
    if control == "sqlite":
        with closing(sqlite3.connect(store.cli.path / ".loadbook/control.db")) as database:
            assert database.execute("PRAGMA foreign_key_check").fetchall() == []


def test_a_table_that_nobody_maintains_stays_small(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "EXPIRE_EVERY", 30)
    shop = Shop(tmp_path, "30d")
    for _ in range(25):
        shop.load()
    for path in (tmp_path / "lake").rglob("*"):
        os.utime(path, (0, 0))
    for _ in range(6):
        shop.load()
    files = shop.files()
    assert files["files_in_table"] < 16
    assert files["data_files_on_disk"] < 40  # of about 90 written
    assert files["log_files"] == 13  # a checkpoint, its pointer, and commits 20 to 30
    assert len(list(tmp_path.glob("lake/orders/_loadbook/*"))) == 1


def test_pruning_does_not_make_a_schedule_due_again(store):
    store.top = {"batches": {"default": {"schedule": "0 0 1 1 *"}}}
    store.declare(**KEYED)
    store("run --due")
    store.run()
    store.run()
    age_history(store)
    assert store("maintain --json").json["pruned"]["runs"] == 1
    assert store("run --due --json").json["runs"] == []
