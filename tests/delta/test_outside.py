"""What other tools may do to a Delta table, before and during a load."""

import shutil

import pyarrow as pa
import pytest
from deltalake import TableFeatures, write_deltalake

from loadbook.errors import LoadbookError
from loadbook.targets.delta.table import LakeTable

CHANGE = "UPDATE t SET v = 'B', seq = 4 WHERE id = 2; INSERT INTO t VALUES (4, 'd', 5)"
CHANGED = [(1, "a"), (2, "B"), (3, "c"), (4, "d")]


def table(rig):
    return rig.place.delta_table("t")


def vacuum(rig):
    table(rig).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def clean_up_log(rig):
    table(rig).create_checkpoint()
    for commit in sorted((rig.place.root / "t/_delta_log").glob("*.json"))[:-1]:
        commit.unlink()


def load_twice(rig):
    rig.run()
    rig.sql(CHANGE)
    rig.run()


def before_the_next_commit(monkeypatch, action):
    real = LakeTable.commit

    def commit(*arguments):
        monkeypatch.setattr(LakeTable, "commit", real)
        action()
        real(*arguments)

    monkeypatch.setattr(LakeTable, "commit", commit)


def test_maintenance_leaves_the_receipt_trusted(rig):
    load_twice(rig)
    table(rig).optimize.compact()
    vacuum(rig)
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_a_column_comment_from_spark_leaves_the_receipt_trusted(rig):
    load_twice(rig)
    table(rig).alter.set_column_metadata("v", {"comment": "The value."})
    newest = max((rig.place.root / "t" / "_delta_log").glob("*.json"))
    as_spark_logs_it = newest.read_text().replace("UPDATE FIELD METADATA", "CHANGE COLUMN")
    assert "CHANGE COLUMN" in as_spark_logs_it
    newest.write_text(as_spark_logs_it)
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_the_receipt_outlives_its_commits_log_file(rig):
    load_twice(rig)
    table(rig).optimize.compact()
    clean_up_log(rig)
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_a_gap_in_the_log_is_not_trusted(rig):
    load_twice(rig)
    table(rig).delete("id = 1")
    table(rig).optimize.compact()
    table(rig).alter.set_table_description("covers the tracks")
    clean_up_log(rig)
    assert rig.counts() == {"read": 4, "unchanged": 3, "inserted": 1}


@pytest.mark.parametrize("keys", [["id"], []])
def test_after_a_restore_everything_is_compared(rig, keys):
    rig.spec(keys=keys)
    rig.run()
    rig.sql("INSERT INTO t VALUES (4, 'd', 4), (5, 'e', 5)")
    rig.run()
    table(rig).restore(0)
    assert rig.counts() == {"read": 5, "unchanged": 3, "inserted": 2}
    assert "RESTORE" in rig.notes
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_a_fence_does_not_make_a_restored_table_trusted(rig):
    load_twice(rig)
    table(rig).restore(0)
    rig.run(taken_from="dead")
    assert rig.rows("id", "v") == CHANGED


def test_a_restore_to_before_a_mask_does_not_leave_clear_values(rig, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "key")
    rig.run()
    rig.spec(mask={"v": "hash"})
    rig.run()
    masked = rig.rows()
    table(rig).restore(0)
    rig.run()
    assert rig.rows() == masked


def test_append_stops_after_a_restore_until_it_is_reset(rig):
    rig.spec(pattern="append", keys=[], watermark=[])
    load_twice(rig)
    table(rig).restore(0)
    with pytest.raises(LoadbookError, match=r"RESTORE.*loadbook reset t"):
        rig.run()
    rig.reset()
    assert rig.counts() == {"read": 4, "inserted": 4}


def test_a_table_that_someone_else_made_is_left_alone(rig):
    write_deltalake(rig.place.uri("t"), pa.table({"id": [9]}))
    with pytest.raises(LoadbookError, match="rows that loadbook did not put there"):
        rig.run()
    assert rig.rows() == [(9,)]


@pytest.mark.parametrize(
    "meddle",
    [
        lambda rig: table(rig).optimize.compact(),
        vacuum,
        lambda rig: shutil.rmtree(rig.place.root / "t"),
    ],
    ids=["optimize", "vacuum", "drop"],
)
def test_a_load_starts_again_when_the_table_is_meddled_with_before_its_commit(
    rig, monkeypatch, meddle
):
    rig.run()
    rig.sql("INSERT INTO t VALUES (4, 'x', 4)")
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 4;" + CHANGE)
    before_the_next_commit(monkeypatch, lambda: meddle(rig))
    rig.run()
    assert rig.rows("id", "v") == CHANGED


def test_of_two_creators_one_wins_and_the_other_goes_on_from_its_receipt(rig, monkeypatch):
    before_the_next_commit(monkeypatch, rig.run)
    assert rig.counts() == {"read": 1, "unchanged": 1}
    assert len(list((rig.place.root / "t").glob("*.parquet"))) == 1


@pytest.mark.parametrize(
    "turn_on",
    [
        lambda alter: alter.set_table_properties({"delta.enableChangeDataFeed": "true"}),
        lambda alter: alter.add_feature(TableFeatures.DeletionVectors, True),
    ],
    ids=["change feed", "deletion vectors"],
)
@pytest.mark.parametrize(
    "facts",
    [
        {"deletes": "hard"},
        {"deletes": "soft"},
        {"pattern": "scd2_merge", "deletes": "hard"},
        {"pattern": "full_reload"},
    ],
)
def test_tables_with_more_features_are_written_through_the_library(rig, turn_on, facts):
    rig.spec(**facts, rename={"v": "V.`x"})
    rig.run()
    turn_on(table(rig).alter)
    rig.sql(CHANGE + "; DELETE FROM t WHERE id = 1; ALTER TABLE t ADD x INT")
    rig.run()
    held = rig.table().to_pylist()
    live = [row for row in held if not (row.get("_lb_deleted_at") or row.get("_lb_valid_to"))]
    assert sorted((row["id"], row["V.`x"]) for row in live) == CHANGED[1:]
    rig.run()
    assert "cannot be trusted" not in rig.notes


def test_a_merge_shows_in_the_change_feed(rig):
    rig.run()
    table(rig).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    rig.sql(CHANGE)
    rig.run()
    changes = pa.table(table(rig).load_cdf(starting_version=2).read_all()).to_pylist()
    assert sorted((row["id"], row["_change_type"]) for row in changes) == [
        (2, "delete"),
        (2, "insert"),
        (4, "insert"),
    ]
