"""What a load does with its source's log, case by case."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from loadbook.compare.changes.effect import Effect
from loadbook.errors import LoadbookError
from loadbook.model.changes import Changes, Emptied, Gap
from loadbook.model.source import Chunk
from tests.patterns.rig import Notes

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
HISTORY = {"pattern": "scd2_merge", "changes": "log"}
LEFT_OUT = object()


def start(rig, **facts):
    rig.sql("""CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, v TEXT);
        INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')""")
    rig.spec(**{"pattern": "cdc_merge", "keys": "id"} | facts)
    rig.log.told = []
    rig.run()


def put(id, n=0, v="v", *, was=None, deleted=False, **more):
    """As text, in which any column may come."""
    row = {"id": id, "n": n, "v": None if v is LEFT_OUT else v, **more}
    texts = {
        name: pa.array([None if x is None else str(x)], pa.string()) for name, x in row.items()
    }
    return Changes(
        Chunk(pa.record_batch(texts)),
        deleted=pa.array([deleted]),
        former=pa.record_batch({"id": pa.array([was], pa.int64())}),
        unsent={"v": pa.array([v is LEFT_OUT])},
        committed_at=pa.array([NOON]),
    )


def delete(id):
    return put(id, "not a number", None, deleted=True)


def tell(rig, *changes, source=""):
    rig.sql(source)
    rig.log.told = list(changes)
    return rig.counts()


def test_the_log_orders_changes_of_one_transaction(each_engine):
    start(each_engine)
    counts = tell(each_engine, put(5), delete(5), delete(1), put(1, 9))
    assert counts == {"read": 4, "updated": 1, "duplicate": 1, "flagged": 2}
    assert each_engine.rows() == [(1, 9, "v"), (2, 2, "b")]


@pytest.mark.parametrize(
    ("facts", "left"), [({}, [4]), ({"deletes": "ignore"}, [1, 2, 3, 4]), (HISTORY, [4])]
)
def test_only_what_follows_a_truncation_is_live(each_engine, facts, left):
    start(each_engine, **facts)
    tell(each_engine, put(3), Emptied(), put(4))
    rows = each_engine.table().to_pylist()
    assert sorted(row["id"] for row in rows if row.get("_lb_current", True)) == left


def test_a_truncation_alone_is_believed_unless_rows_are_expected(rig):
    start(rig, expect={"min_rows": 1})
    with pytest.raises(LoadbookError, match="min_rows"):
        tell(rig, Emptied())
    assert rig.log.reported == [(1, 1)]
    rig.spec(expect={})
    assert tell(rig, Emptied()) == {"deleted": 2}
    assert "no rows left" in rig.notes


def test_a_column_that_is_added_and_filled_between_runs_arrives(each_engine):
    start(each_engine)
    tell(each_engine, put(1, 1, "a", w=7), source="ALTER TABLE t ADD w INT")
    assert each_engine.rows() == [(1, 1, "a", 7), (2, 2, "b", None)]
    assert (each_engine.log.snapshots, each_engine.notes.count("'w' is new")) == (1, 1)


def test_a_history_orders_the_versions_of_one_load(each_engine):
    start(each_engine, **HISTORY)
    changes = [put(1, 5, LEFT_OUT), put(1, 5, "a"), put(1, 1, LEFT_OUT), put(3), delete(3)]
    counts = tell(each_engine, *changes)
    assert counts == {
        "read": 5,
        "inserted": 1,
        "updated": 2,
        "unchanged": 1,
        "flagged": 1,
        "deleted": 1,
    }
    columns = ("id", "_lb_run", "_lb_sequence", "n", "v", "_lb_changed_at", "_lb_current")
    assert each_engine.rows(*columns) == [
        (1, 1, 1, 1, "a", None, False),
        (1, 2, 1, 5, "a", NOON, False),
        (1, 2, 2, 1, "a", NOON, True),
        (2, 1, 1, 2, "b", None, True),
        (3, 2, 1, 0, "v", NOON, False),
    ]


def test_one_copy_of_each_version_s_long_value_waits_in_scratch(rig, monkeypatch):
    start(rig, **HISTORY)
    tell(rig, put(1, 0, "a long value"))
    copies, rows_to_add = [], Effect.rows_to_add

    def counting(effect):
        files = (file for file in effect.events.space.folder.rglob("*") if file.is_file())
        copies.append(sum(file.read_bytes().count(b"a long value") for file in files))
        return rows_to_add(effect)

    monkeypatch.setattr(Effect, "rows_to_add", counting)
    tell(rig, *(put(1, n, LEFT_OUT) for n in range(1, 6)))
    assert copies == [5]


def test_a_long_chain_of_keys_and_a_swap_through_a_third_keep_their_values(rig):
    start(rig, expect={"not_null": "v"})
    swap = [put(9, 1, LEFT_OUT, was=1), put(1, 2, LEFT_OUT, was=2), put(2, 1, LEFT_OUT, was=9)]
    tell(rig, *swap, *(put(key + 1, 1, LEFT_OUT, was=key) for key in range(2, 40)))
    assert (rig.rows(), rig.log.snapshots) == ([(1, 2, "b"), (40, 1, "a")], 1)


@pytest.mark.parametrize("facts", [{}, HISTORY, {"only": {"n": [1, 2]}}])
def test_rows_that_share_a_key_for_a_moment_are_read_again(rig, facts):
    start(rig, **facts)
    swapped = "DELETE FROM t; INSERT INTO t VALUES (2, 1, 'a'), (1, 2, 'b')"
    tell(rig, put(2, 1, "a", was=1), put(1, 2, "b", was=2), source=swapped)
    live = [row for row in rig.table().to_pylist() if row.get("_lb_current", True)]
    assert sorted((row["id"], row["v"]) for row in live) == [(1, "b"), (2, "a")]
    assert "exchanged keys" in rig.notes


def test_a_value_is_never_taken_from_a_row_that_missed_a_change(rig):
    start(rig, expect={"max_rejected": 1})
    assert tell(rig, put(1, "bad", "new")) == {"read": 1, "rejected": 1}
    tell(rig, put(2, 3, LEFT_OUT))
    assert rig.log.snapshots == 1
    tell(rig, put(1, 4, LEFT_OUT), source="UPDATE t SET n = 4, v = 'new' WHERE id = 1")
    assert (rig.rows()[0], rig.log.snapshots) == ((1, 4, "new"), 2)
    assert rig.receipt().changes is None


def test_after_a_gap_nothing_of_the_tail_is_kept(rig):
    start(rig, **HISTORY)
    counts = tell(rig, put(7), Gap("the slot is gone"), source="DELETE FROM t WHERE id = 1")
    assert counts == {"read": 1, "unchanged": 1, "deleted": 1}
    assert "because the slot is gone. Versions that came and went" in rig.notes


def test_changes_that_change_nothing_make_no_commit_and_still_move_on(rig):
    start(rig)
    rig.log.told = [put(1, 1, "a"), delete(8)]
    assert not rig.run().committed
    assert rig.log.reported[-1] == (1, 2)


def test_an_attempt_that_finds_its_work_done_still_reports_the_position(rig):
    class Healed(Notes):
        def heal(self, receipt):
            return True

    start(rig)
    rig.log.told = [put(3)]
    assert not rig.run(Healed()).committed
    assert rig.log.reported == [(1, 1), (1, 1)]


def test_one_changed_word_keeps_the_table(each_engine):
    rig = each_engine
    start(rig, pattern="incremental_by_watermark", watermark="n", lookback=5)
    rig.spec(pattern="cdc_merge")
    assert rig.preview().rereads
    assert tell(rig, source="DELETE FROM t WHERE id = 1") == {
        "read": 1,
        "unchanged": 1,
        "deleted": 1,
    }
    assert rig.rows("id", "_lb_run") == [(2, 1)]
    assert "the change log" in rig.preview().reads


@pytest.mark.parametrize("facts", [{"deletes": "ignore"}, {"on_drift": "ignore"}, {"drop": "n"}])
def test_what_was_passed_over_is_read_once_it_is_wanted(rig, facts):
    start(rig, **facts)
    rig.facts.pop(*facts)
    rig.run()
    rig.run()
    assert rig.log.snapshots == 2
    rig.reset()
    rig.run()
    assert rig.log.snapshots == 3


def test_a_deleted_flag_in_the_log_deletes(rig):
    start(rig, deleted_flag="n", only={"v": "v"})
    tell(rig, put(3), put(4), put(3, 1), delete(9))
    assert rig.rows("id") == [(4,)]
