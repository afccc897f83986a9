import pytest
from deltalake import DeltaTable

from loadbook import Project
from loadbook.targets.delta import receipts
from tests.mending.dying import kill
from tests.mending.store import KEYED, Store
from tests.targets.places import open_place

GOOD = [(n, "a") for n in range(1, 7)]


def spoil(store):
    """Run 1 is good, and run 2 bad."""
    store.run()
    store.sql("UPDATE t SET v = 'bad', at = '2024-01-20 00:00:00' WHERE id < 3")
    store.add((7, "bad", 8))
    store.run()


def test_rows_and_watermark_go_back_in_one_commit(any_lake):
    spoil(any_lake)
    version = any_lake.place.delta_table("t").version()
    assert any_lake("rollback t --run 2 --dry-run --json").json["rows_to"] == 6
    assert len(any_lake.log()) == 2
    done = any_lake("rollback t --run 2 --json").json
    assert (done["watermark_to"], done["runs_undone"]) == ("2024-01-06T00:00:00", [2])
    assert any_lake.place.delta_table("t").version() == version + 1
    assert any_lake.rows() == GOOD
    any_lake.sql("UPDATE t SET v = 'ok', at = '2024-01-07 00:00:00' WHERE v = 'bad'")
    after = any_lake.run()
    assert (after["watermark_from"], after["rows_written"]) == ("2024-01-06T00:00:00", 3)
    assert [one["kind"] for one in any_lake.log()] == ["load", "load", "rollback", "load"]


@pytest.mark.parametrize("kind", ["duckdb", "postgres"])
def test_a_target_without_history_says_so_and_is_left_alone(kind, request, tmp_path):
    store = Store(tmp_path, open_place(kind, request))
    spoil(store)
    assert "keeps no history" in store("rollback t --run 2", 2).err
    assert (len(store.log()), len(store.ids())) == (2, 7)


def test_later_runs_are_undone_and_each_can_be_run_again(store):
    store.declare(pattern="append")
    for _ in range(3):
        store.run()
    assert "runs 2, 3" in store("rollback t --run 2").out
    for day, rows in [(1, 6), (2, 12), (2, 12), (3, 18)]:
        store.run(day)
        assert len(store.ids()) == rows


def test_the_first_load_leaves_an_empty_table(store):
    store.run()
    store("rollback t --run 1")
    assert store.ids() == []
    assert (store.run(1)["rows_inserted"], store.rows()) == (6, GOOD)


def test_a_rollback_can_be_taken_back(store):
    spoil(store)
    bad = store.rows()
    assert "has not been rolled back" in store("rollback t --undo", 2).err
    store("rollback t --run 1")
    store("rollback t --run 2")
    assert store.rows() == GOOD
    store("rollback t --run 1")
    store("rollback t --undo")
    assert store.rows() == GOOD
    store.run(2)
    store("rollback t --run 2")
    store("rollback t --undo")
    assert store.rows() == bad


def test_columns_and_rejects_go_back_too_across_a_compaction(store):
    store.declare(**KEYED, expect={"max_rejected": 5}, target_partitions=["v"])
    store.sql("UPDATE t SET v = 'x y%/z' WHERE id = 1")
    store.add(("'one'", "a", 1))
    store.run()
    before = store.rows()
    store.sql("ALTER TABLE t ADD extra TEXT DEFAULT 'x'")
    store.add(("'two'", "a", 9), (9, "a", 9))
    store.run()
    store.add((10, "a", 10))
    store.run()
    assert store("maintain --json").json["tables"][0]["files_compacted"]
    assert "added since: extra" in store("rollback t --run 2").out
    assert "extra" not in store.place.read("t").column_names
    assert (store.rows(), store.ids("t_rejects")) == (before, ["one"])
    store.run()
    assert store.rows("extra") == [("x",)] * 8


def test_a_changed_type_goes_back(store):
    store.run()
    store.declare(**KEYED, cast={"id": "string"})
    store.run()
    assert store.ids()[0] == "1"
    store("rollback t --run 2")
    assert store.rows() == GOOD


def test_masked_values_are_not_brought_back(store):
    store.run()
    store.declare(**KEYED, mask={"v": None})
    store.run()
    assert "was not masked" in store("rollback t --run 2", 2).err


@pytest.mark.parametrize("longest", [0, receipts._LONGEST_IN_LOG])
def test_files_are_owed_again(store, monkeypatch, longest):
    monkeypatch.setattr(receipts, "_LONGEST_IN_LOG", longest)
    store.source = {"type": "files", "path": "in"}
    store.declare(pattern="append", files="*.csv")
    for n in (1, 2):
        store.cli.write(f"in/{n}.csv", f"id,v\n{n},a\n")
        store.run()
    store("rollback t --run 2")
    assert store.ids() == [1]
    assert (store.run()["rows_read"], store.ids()) == (1, [1, 2])


def test_other_tools_changes_are_named_and_a_vacuum_is_noticed(store):
    spoil(store)
    DeltaTable(store.folder).delete("id = 4")
    assert "DELETE (version 2)" in store("rollback t --run 2 --dry-run").out
    DeltaTable(store.folder).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "VACUUM has removed" in store("rollback t --run 2", 2).err


@pytest.mark.parametrize("cleaned", [[0], [0, 1]])
def test_a_cleaned_log_is_noticed(store, cleaned):
    spoil(store)
    store.add((30, "a", 30))
    store.run()
    DeltaTable(store.folder).create_checkpoint()
    for version in cleaned:
        (store.folder / "_delta_log" / f"{version:020}.json").unlink()
    assert "log no longer" in store("rollback t --run 2", 2).err


@pytest.mark.parametrize(("when", "status"), [("before", "failed"), ("after", "succeeded")])
def test_after_a_kill_the_range_is_loaded_once(store, when, status):
    store.declare(pattern="append")
    store.run()
    store.run()
    kill(store, when, 1, "rollback t --run 2")
    store.run(2)
    assert len(store.ids()) == 12
    assert [one["status"] for one in store.log() if one["kind"] == "rollback"] == [status]


def test_mistakes_and_a_change_of_mind(store):
    assert "Nothing has run" in store("rollback t --run 1 --dry-run", 2).err
    store.run()
    store.run()
    assert "nothing to undo" in store("rollback t --run 2", 2).err
    assert "latest runs: 2, 1" in store(f"rollback t --run {10**30}", 2).err
    assert "--run N or --undo" in store("rollback t", 2).err
    declined = Project.open(store.cli.path).rollback("t", 1, on_plan=lambda _: False)
    assert (declined.status, store.rows(), len(store.log())) == ("cancelled", GOOD, 2)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_bad_run_can_be_killed_and_rolled_back(store, when):
    store.run()
    store.add((7, "a", 7))
    store.run()
    store.add((8, "a", 8))
    kill(store, when, 1, "run --date 2030-01-01")
    store("rollback t --run 2")
    assert store.ids() == [*range(1, 7)]
    store("run --date 2030-01-01")
    assert store.ids() == [*range(1, 9)]


def test_a_killed_undo_is_finished_and_not_taken_back(store):
    store.run()
    store.add((7, "a", 7))
    store.run()
    store("rollback t --run 2")
    kill(store, "after", 1, "rollback t --undo")
    store("rollback t --undo")
    assert store.ids() == [*range(1, 8)]


@pytest.mark.parametrize("load", [KEYED, {"pattern": "append"}], ids=["merge", "append"])
def test_what_an_undo_brought_back_is_not_called_rolled_back(store, load):
    def standing():
        return store("why t --wait 0 --json").json["status"]

    store.declare(**load)
    spoil(store)
    rows = store.rows()
    store("rollback t --run 2")
    for word in ("restored", "rolled_back", "restored"):
        assert "Took back the last rollback of t." in store("rollback t --undo").out
        assert standing() == word
    said = store("status").out
    assert ("rolled back" in said, "counted once run again: t" in said) == (False, True)
    assert said.endswith("Resume with: loadbook run default --date 2002-01-01\n")
    assert "rows and position are in place" in store("why t --wait 0").out
    store.run(2)
    assert (standing(), store.rows()) == ("succeeded", rows)
