import random
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from loadbook.engine.load.intake import TableIntake
from loadbook.errors import LoadbookError
from tests.verify.checked import BY_WATERMARK

FIVE = """
    UPDATE t SET v = 'edited' WHERE id IN (2, 3, 4);
    DELETE FROM t WHERE id = 5;
    INSERT INTO t VALUES (9000, 'late', 15);
"""
LOADS = {
    "hard": BY_WATERMARK | {"deletes": "hard"},
    "soft": BY_WATERMARK | {"deletes": "soft"},
    "ignore": BY_WATERMARK,
    "history": BY_WATERMARK | {"pattern": "scd2_merge", "deletes": "hard"},
    "snapshot": {"pattern": "snapshot_merge", "keys": ["id"]},
    "reload": {"keys": ["id"]},
    "keyless reload": {},
    "keyless watermark": {"pattern": "incremental_by_watermark", "watermark": "at"},
}


def live(rig):
    rows = rig.table().to_pylist()
    ended = ("_lb_valid_to", "_lb_deleted_at")
    return [(r["id"], r["v"], r["at"]) for r in rows if not any(map(r.get, ended))]


def expected(rig):
    """Missing, extra and changed, by plain Python."""
    with closing(sqlite3.connect(rig.folder / "source.db")) as database:
        ours, theirs = Counter(database.execute("SELECT * FROM t")), Counter(live(rig))
    keeps = rig.load.watermark and not rig.load.deletes
    if not rig.load.keys:
        return (ours - theirs).total(), 0 if keeps else (theirs - ours).total(), 0
    ours, theirs = ({row[0]: row for row in side} for side in (ours, theirs))
    changed = sum(ours[key] != theirs[key] for key in ours.keys() & theirs)
    return len(ours.keys() - theirs), 0 if keeps else len(theirs.keys() - ours), changed


def edit_at_random(rig, dice):
    for _ in range(8):
        key, stamp = dice.randint(1, 60), dice.choice([dice.randint(1, 300), 900, "NULL"])
        row = f"({key}, {dice.choice(['NULL', repr(str(dice.random()))])}, {stamp})"
        add, remove = f"INSERT INTO t VALUES {row};", f"DELETE FROM t WHERE id = {key};"
        twice = remove + add + add
        edit = f"UPDATE t SET v = '{dice.random()}' WHERE id = {key}"
        rig.sql(dice.choice([remove, remove + add, twice, edit]))


@pytest.mark.parametrize("name", LOADS)
def test_it_finds_what_differs_knows_what_a_run_mends_and_repairs_the_rest(each_engine, name):
    rig, dice = each_engine, random.Random(name)
    rig.fill(40, **LOADS[name])
    edit_at_random(rig, dice)
    *counts, pending = rig.found()
    assert tuple(counts) == expected(rig) != (0, 0, 0)
    rig.run()
    assert sum(expected(rig)) == sum(counts) - pending
    edit_at_random(rig, dice)
    before = expected(rig)
    found = rig.verify(repair=True, quick=dice.random() < 0.5)
    assert (found.missing, found.extra, found.changed) == before
    assert expected(rig) == (sum(before) - found.rows_repaired, 0, 0)
    assert found.repaired or name == "keyless watermark"  # whose edited rows are left
    rows = Counter(live(rig))
    counts = rig.run().counts
    assert Counter(live(rig)) == rows
    assert rig.load.pattern == "full_reload" or not (counts.written or counts.deleted)


@pytest.mark.parametrize("name", ["hard", "keyless reload"])
@pytest.mark.parametrize("order", ["id", "random()"])
def test_a_table_of_many_ranges(rig, monkeypatch, name, order):
    monkeypatch.setattr("loadbook.compare.in_arrow.ranges.RANGE_BYTES", 40_000)
    rig.fill(5000, **LOADS[name])
    rig.sql(f"CREATE TABLE u AS SELECT * FROM t ORDER BY {order}; DELETE FROM t;")
    rig.sql(f"INSERT INTO t SELECT * FROM u; {FIVE} INSERT INTO t VALUES (4000, 'v4000', 40000)")
    assert rig.found(repair=True)[:3] == ((1, 1, 3) if rig.load.keys else (5, 4, 0))
    assert expected(rig) == (0, 0, 0)


def test_a_repair_writes_only_what_differs_and_leaves_the_watermark(each_engine):
    rig = each_engine
    rig.fill(**LOADS["hard"])
    rig.sql(f"{FIVE} INSERT INTO t VALUES (9001, 'new', 500)")
    found = rig.verify(repair=True)
    told = [(one.kind, one.key["id"], one.pending) for one in found.samples]
    assert told[:3] == [("missing", "9000", False), ("missing", "9001", True), ("extra", "5", True)]
    assert (found.samples[3].source, found.samples[3].target) == ({"v": "edited"}, {"v": "v2"})
    assert sorted(key for key, run in rig.rows("id", "_lb_run") if run == 0) == [
        2,
        3,
        4,
        9000,
        9001,
    ]
    counts = rig.outcome.counts
    assert (counts.inserted, counts.updated, counts.deleted) == (2, 3, 1)
    rig.sql("INSERT INTO t VALUES (102, 'between', 200)")
    assert rig.run().watermark_from.text == "90"
    assert rig.found() == (0, 0, 0, 0)


@pytest.mark.parametrize("kind", ["TIMESTAMP", "DATE", "TEXT"])
def test_a_deleted_row_may_be_all_that_differs(rig, kind):
    rig.sql(f"CREATE TABLE t (id INTEGER, at {kind})")
    rig.sql("INSERT INTO t VALUES (1, '2024-01-02'), (2, '2024-01-03')")
    rig.spec(**LOADS["hard"], start_at="2024-01-01")
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 1")
    assert rig.trace("1").reason == "waiting"
    assert rig.found(quick=True) == rig.found(repair=True) == (0, 1, 0, 1)
    assert rig.rows("id") == [(2,)]


def test_an_equal_table_gets_no_commit(rig):
    rig.fill(**LOADS["hard"])
    assert not rig.verify(repair=True).repaired
    assert rig.place.delta_table("t").version() == 0


def test_a_repair_keeps_history_and_the_versions_between(each_engine):
    rig = each_engine
    rig.fill(5, **LOADS["history"])
    rig.sql(f"{FIVE} INSERT INTO t VALUES (1, 'second', 70), (1, 'third', 80)")
    assert rig.found(repair=True)[:3] == (1, 1, 4)
    closed = [(key, v) for key, v, current in rig.rows("id", "v", "_lb_current") if not current]
    assert closed == [(1, "second"), (1, "v1"), (2, "v2"), (3, "v3"), (4, "v4"), (5, "v5")]
    assert rig.found() == (0, 0, 0, 0)


def test_ignored_deletes_are_neither_counted_nor_removed(rig):
    rig.fill(**BY_WATERMARK)
    rig.sql("DELETE FROM t WHERE id = 1")
    found = rig.verify(repair=True)
    assert (found.status, found.extra, found.kept, len(rig.rows())) == ("equal", 0, 1, 9)


def test_only_the_flag_deletes_where_there_is_one(rig):
    rig.sql("CREATE TABLE t (id INTEGER, gone BOOLEAN, at INTEGER)")
    rig.sql("INSERT INTO t VALUES (1, 0, 1), (2, 0, 2), (3, 1, 3), (4, 0, 4)")
    rig.spec(**BY_WATERMARK, deleted_flag="gone")
    rig.run()
    rig.sql("UPDATE t SET gone = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert (rig.trace("2").reason, rig.trace("3").reason) == ("kept", "deleted")
    assert rig.found(repair=True) == (0, 1, 0, 0)
    assert rig.rows("id") == [(2,), (4,)]


def test_rows_before_the_start_are_neither_missing_nor_extra(rig):
    rig.fill(**LOADS["hard"], start_at="40")
    rig.sql("UPDATE t SET at = 5 WHERE id = 5; DELETE FROM t WHERE id = 6")
    assert rig.found() == rig.found(quick=True) == (0, 1, 0, 1)
    assert rig.trace("2").reason == "before_start"


def test_column_rules_apply_and_masks_hold_in_samples(rig, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "a long random text")
    rules = {"mask": ["v"], "rename": {"id": "key"}, "only": {"id": [1, 2, 3, 9]}}
    rig.fill(**LOADS["hard"], **rules, cast={"at": "decimal(9,2)"})
    assert rig.found() == (0, 0, 0, 0)
    rig.sql(FIVE)
    found = rig.verify()
    assert [one.key for one in found.samples] == [{"id": "2"}, {"id": "3"}]
    assert len(found.samples[0].source["v"]) == 64
    assert "edited" not in f"{found} {rig.trace('2')}"


@pytest.mark.parametrize("name", ["hard", "reload"])
def test_values_that_are_yet_to_be_masked_are_not_shown(rig, monkeypatch, name):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "a long random text")
    rig.fill(**LOADS[name])
    rig.spec(mask=["v"])
    with pytest.raises(LoadbookError, match=r"rules of 'v' have changed.*Run t first"):
        rig.verify()


def test_a_column_that_comes_back_masked_is_not_shown_from_old_rows(rig, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "a long random text")
    rig.fill(**LOADS["history"])
    rig.spec(drop=["v"])
    rig.run()
    rig.spec(drop=[], mask=["v"])
    with pytest.raises(LoadbookError, match="rules of 'v' have changed"):
        rig.verify()


def test_long_values_are_shown_where_they_differ(rig):
    rig.fill(1, keys=["id"])
    rig.sql(f"UPDATE t SET v = '{'-' * 300}old'")
    rig.run()
    rig.sql("UPDATE t SET v = replace(v, 'old', 'new')")
    (sample,) = rig.verify().samples
    assert (sample.source["v"][-4:], sample.target["v"][-4:]) == ("-new", "-old")


def test_a_new_column_waits_for_a_run(rig):
    rig.fill(**LOADS["hard"])
    rig.sql("ALTER TABLE t ADD w TEXT; UPDATE t SET w = 'x' WHERE id = 1")
    assert rig.found() == (0, 0, 1, 1)
    with pytest.raises(LoadbookError, match="a repair changes none"):
        rig.verify(repair=True)


@pytest.mark.parametrize(("allowed", "status"), [(0, "differs"), (5, "equal")])
def test_a_rejected_row_counts_as_present(rig, allowed, status):
    rig.fill(**LOADS["hard"], expect={"not_null": ["v"], "max_rejected": allowed})
    rig.sql("UPDATE t SET v = NULL WHERE id = 1")
    found = rig.verify(repair=True)
    assert (found.status, found.differences, found.rejected) == (status, 0, 1)
    assert len(rig.rows()) == 9


def test_a_repair_respects_what_is_expected_of_the_size(rig):
    rig.fill(**LOADS["hard"], expect={"max_shrink": 0.2})
    rig.sql("DELETE FROM t WHERE id > 2")
    with pytest.raises(LoadbookError, match="would shrink from 9 to 2"):
        rig.verify(repair=True)
    assert len(rig.rows()) == 9


def test_an_append_is_left_what_it_would_add_again(rig):
    rig.fill(3, pattern="append")
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4, 'new', 40)")
    found = rig.verify(repair=True)
    assert (found.missing, found.extra, found.pending, found.rows_repaired) == (1, 0, 1, 0)
    assert not found.succeeded
    assert len(rig.rows()) == 6


def test_a_table_that_was_never_loaded_lacks_every_row(rig):
    rig.sql("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1), (2)")
    assert rig.found() == rig.found(quick=True) == (2, 0, 0, 2)
    with pytest.raises(LoadbookError, match="no table to repair yet"):
        rig.verify(repair=True)


def test_edits_of_the_target_are_found_and_mended(rig):
    from deltalake import write_deltalake

    rig.fill(**LOADS["hard"])
    rig.place.delta_table("t").update({"v": "'by hand'"}, predicate="id = 1")
    twin = rig.table().sort_by("id").slice(1, 1)
    write_deltalake(rig.place.uri("t"), twin, mode="append")
    found = rig.verify(repair=True)
    assert [(one.key["id"], one.copies) for one in found.samples] == [("1", 1), ("2", 2)]
    assert rig.rows() == [(n, f"v{n}", n * 10) for n in range(1, 10)]


def test_records_sent_twice_under_other_keys_are_not_missing(rig):
    rig.sql("CREATE TABLE t (id INTEGER, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'a')")
    rig.spec(pattern="snapshot_merge", keys=["id"], dedupe_keys=["v"])
    rig.run()
    assert rig.found() == (0, 0, 0, 0)
    rig.sql("INSERT INTO t VALUES (3, 'b'), (4, 'b')")
    assert rig.found(repair=True) == (1, 0, 0, 1)
    assert rig.rows() == [(1, "a"), (3, "b")]


def test_a_row_that_a_shifting_read_missed_is_not_extra(rig, monkeypatch):
    rig.fill(**LOADS["hard"])
    rig.sql("DELETE FROM t WHERE id IN (1, 2)")
    rows = TableIntake.rows

    @contextmanager
    def shifting(self):
        with rows(self) as (course, delivery):
            unsteady = replace(delivery.reading, one_snapshot=False)
            yield course, replace(delivery, reading=unsteady)
        rig.sql("INSERT INTO t VALUES (1, 'v1', 10)")

    monkeypatch.setattr(TableIntake, "rows", shifting)
    assert [one.key for one in rig.verify().samples] == [{"id": "2"}]


@pytest.mark.parametrize("keys", [["id"], ["x"], []])
def test_lists_and_odd_floats(rig, keys):
    import duckdb

    def run(sql):
        with duckdb.connect(rig.folder / "source.duckdb") as database:
            database.execute(sql)

    rig.source = {"type": "duckdb", "path": "source.duckdb"}
    run("CREATE TABLE t (id INT, x DOUBLE, l INT[], b BLOB)")
    run(
        "INSERT INTO t VALUES (1, 'nan', [1, NULL], 'a'), (2, -0.0, [], ''), (3, 'inf', NULL, NULL)"
    )
    rig.spec(keys=keys)
    rig.run()
    assert rig.found() == (0, 0, 0, 0)
    run("UPDATE t SET l = [1, 2] WHERE id = 1")
    assert rig.found(repair=True)[:3] == ((0, 0, 1) if keys else (1, 1, 0))
    assert rig.found() == (0, 0, 0, 0)


def test_times_as_text_are_ordered_by_their_meaning(rig):
    rig.sql("CREATE TABLE t (id INTEGER, at TEXT)")
    rig.sql("INSERT INTO t VALUES (1, '2024-01-05T00:00:00Z')")
    rig.spec(**BY_WATERMARK)
    rig.run()
    rig.sql("INSERT INTO t VALUES (2, '2024-01-05 01:00:00'), (3, '2024-01-04T00:00:00Z')")
    assert {one.key["id"]: one.pending for one in rig.verify().samples} == {"2": True, "3": False}
