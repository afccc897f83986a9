"""Every pattern on every target, judged by the rows that landed."""

from datetime import datetime
from decimal import Decimal

import pytest

from loadbook.errors import LoadbookError

PATTERNS = {
    "full_reload": {},
    "append": {},
    "incremental_by_watermark": {"keys": "id", "watermark": "at"},
    "snapshot_merge": {"keys": "id"},
    "scd2_merge": {"keys": "id"},
    "cdc_merge": {"keys": "id"},
}
TABLE = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, at DATETIME);
    INSERT INTO t VALUES (1, 'a', '2024-01-01'), (2, 'b', '2024-01-02'), (3, 'c', '2024-01-03');
"""
CHANGE = """
    UPDATE t SET v = 'B', at = '2024-01-04' WHERE id = 2;
    DELETE FROM t WHERE id = 1;
    INSERT INTO t VALUES (4, 'd', '2024-01-04');
"""
NOW_IN_SOURCE = [(2, "B"), (3, "c"), (4, "d")]


def start(rig, pattern, script=TABLE, /, **facts):
    rig.sql(script)
    rig.spec(pattern=pattern, **PATTERNS[pattern] | facts)
    return rig.counts()


def test_full_reload(anywhere):
    assert start(anywhere, "full_reload") == {"read": 3, "inserted": 3}
    anywhere.sql(CHANGE)
    assert anywhere.counts() == {"read": 3, "inserted": 3}
    assert anywhere.rows("id", "v") == NOW_IN_SOURCE
    assert set(anywhere.rows("_lb_run")) == {(2,)}


def test_append(anywhere):
    start(anywhere, "append")
    anywhere.sql(CHANGE)
    assert anywhere.counts() == {"read": 3, "inserted": 3}
    assert anywhere.rows("_lb_run", "v") == [
        (1, "a"),
        (1, "b"),
        (1, "c"),
        (2, "B"),
        (2, "c"),
        (2, "d"),
    ]


def test_append_adds_only_what_is_new_when_its_run_is_repeated(anywhere):
    start(anywhere, "append")
    anywhere.run()
    anywhere.sql("INSERT INTO t VALUES (4, 'd', NULL)")
    # As after the control database is lost: the same date, but another run number.
    assert anywhere.counts(business_date="day 2") == {"read": 4, "unchanged": 3, "inserted": 1}
    assert anywhere.counts(business_date="day 2") == {"read": 4, "unchanged": 4}
    first = {"business_date": "day 1", "run": 1, "again": True}
    first["run_started_at"] = min(anywhere.rows("_lb_loaded_at"))[0]
    assert anywhere.counts(**first) == {"read": 4, "unchanged": 3, "inserted": 1}
    assert anywhere.counts(**first) == {"read": 4, "unchanged": 4}
    assert len(anywhere.rows()) == 8


def test_incremental_with_keys(anywhere):
    start(anywhere, "incremental_by_watermark")
    anywhere.sql(CHANGE)
    assert anywhere.counts() == {"read": 3, "inserted": 1, "updated": 1, "unchanged": 1}
    assert anywhere.rows("id", "v", "_lb_run") == [
        (1, "a", 1),
        (2, "B", 2),
        (3, "c", 1),
        (4, "d", 2),
    ]
    quiet = anywhere.run()
    assert (quiet.committed, quiet.counts.unchanged) == (False, 2)
    assert quiet.watermark_to.text == "2024-01-04T00:00:00"


def test_incremental_without_keys_keeps_each_row_once_and_twins_twice(anywhere):
    table = """CREATE TABLE t (v TEXT, at DATETIME);
        INSERT INTO t VALUES ('a', '2024-01-01'), ('n', NULL)"""
    start(anywhere, "incremental_by_watermark", table, keys=())
    anywhere.sql("INSERT INTO t VALUES ('a', '2024-01-01'), ('n', NULL), ('b', '2024-01-02')")
    assert anywhere.counts() == {"read": 5, "inserted": 3, "unchanged": 2}
    assert not anywhere.run().committed
    assert anywhere.rows("v") == [("a",), ("a",), ("b",), ("n",), ("n",)]


def test_snapshot_merge(anywhere):
    start(anywhere, "snapshot_merge")
    anywhere.sql(CHANGE + "UPDATE t SET v = NULL WHERE id = 3")
    assert anywhere.counts() == {"read": 3, "inserted": 1, "updated": 2, "deleted": 1}
    assert anywhere.rows("id", "v") == [(2, "B"), (3, None), (4, "d")]
    assert not anywhere.run().committed


@pytest.mark.parametrize("watermark", [(), "at"])
def test_scd2_merge(anywhere, watermark):
    start(anywhere, "scd2_merge", watermark=watermark, deletes="hard")
    anywhere.sql(CHANGE)
    assert anywhere.counts() == {
        "read": 3,
        "inserted": 1,
        "updated": 1,
        "unchanged": 1,
        "deleted": 1,
    }
    assert not anywhere.run().committed
    anywhere.sql("INSERT INTO t VALUES (1, 'a', '2024-01-05'); UPDATE t SET v = 'b' WHERE id = 2")
    anywhere.run()
    assert anywhere.rows("id", "_lb_run", "v", "_lb_current") == [
        *[(1, 1, "a", False), (1, 4, "a", True)],
        *[(2, 1, "b", False), (2, 2, "B", False), (2, 4, "b", True)],
        *[(3, 1, "c", True), (4, 2, "d", True)],
    ]
    spans = [
        row[2:]
        for row in anywhere.rows("id", "_lb_run", "_lb_valid_from", "_lb_valid_to")
        if row[0] == 2
    ]
    assert [end for _, end in spans] == [spans[1][0], spans[2][0], None]


def test_cdc_merge(anywhere):
    assert start(anywhere, "cdc_merge") == {"read": 3, "inserted": 3}
    anywhere.sql(CHANGE)
    assert anywhere.counts() == {"read": 3, "inserted": 1, "updated": 1, "flagged": 1, "deleted": 1}
    assert anywhere.rows("id", "v") == NOW_IN_SOURCE
    assert not anywhere.run().committed
    assert anywhere.log.reported == [(1, 1), (2, 2), (2, 3)]


@pytest.mark.parametrize("pattern", ["incremental_by_watermark", "snapshot_merge", "cdc_merge"])
def test_soft_deletes_are_cleared_when_the_key_comes_back(anywhere, pattern):
    start(anywhere, pattern, deletes="soft")
    anywhere.sql(CHANGE)
    assert anywhere.counts()["deleted"] == 1
    assert [id for id, when in anywhere.rows("id", "_lb_deleted_at") if when] == [1]
    assert not anywhere.run().committed
    anywhere.sql("INSERT INTO t VALUES (1, 'back', '2024-01-05')")
    anywhere.run()
    assert anywhere.rows("id", "v", "_lb_deleted_at")[:2] == [(1, "back", None), (2, "B", None)]


def test_a_key_scan_finds_hard_deletes_by_composite_key(anywhere):
    table = """CREATE TABLE t (a TEXT, b INT, at DATETIME);
        INSERT INTO t VALUES ('x', 1, '2024-01-01'), ('x', 2, '2024-01-01'),
            ('y', 1, '2024-01-02')"""
    start(anywhere, "incremental_by_watermark", table, keys=["a", "b"], deletes="hard")
    anywhere.sql("DELETE FROM t WHERE a = 'x' AND b = 1")
    assert anywhere.counts() == {"read": 1, "unchanged": 1, "deleted": 1}
    assert anywhere.rows("a", "b") == [("x", 2), ("y", 1)]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_any_name_and_type_survives_a_second_load(each_engine, pattern):
    table = """CREATE TABLE "o'd d" ("select" TEXT PRIMARY KEY, "a b,c" NUMERIC(10,2), "Fee" REAL,
            "é.`""x" BLOB, filename BOOLEAN, id DATE, at DATETIME);
        INSERT INTO "o'd d" VALUES ('k''1', 1.5, 1e999, x'00ff', 1, '2024-02-29', '2024-01-01'),
            ('k2', NULL, NULL, NULL, NULL, NULL, '2024-01-01');"""
    keys = {"keys": "select"} if PATTERNS[pattern] else {}
    start(each_engine, pattern, table, table="o'd d", target_table="s.T é%1#", **keys)
    each_engine.sql("""UPDATE "o'd d" SET "a b,c" = 2.25 WHERE filename""")
    each_engine.run()
    day = datetime(2024, 2, 29).date()
    row = ("k'1", Decimal("2.25"), float("inf"), b"\x00\xff", True, day, datetime(2024, 1, 1))
    assert row in each_engine.rows()
    assert len(each_engine.rows()) == {"append": 4, "scd2_merge": 3}.get(pattern, 2)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_an_empty_table_gets_its_columns_and_later_its_rows(each_engine, pattern):
    assert start(each_engine, pattern, TABLE + "DELETE FROM t") == {}
    assert str(each_engine.table().schema.field("v").type) == "string"
    each_engine.sql("INSERT INTO t VALUES (1, 'a', '2024-01-01')")
    assert each_engine.counts() == {"read": 1, "inserted": 1}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_columns_come_widen_and_go(each_engine, pattern):
    table = """CREATE TABLE t (id INT, v TEXT, n NUMERIC(4,1), at DATETIME);
        INSERT INTO t VALUES (1, 'a', 1.5, '2024-01-01')"""
    start(each_engine, pattern, table)
    each_engine.sql("""DROP TABLE t;
        CREATE TABLE t (id INT, n NUMERIC(9,3), at DATETIME, born DATETIME);
        INSERT INTO t VALUES (1, 1.5, '2024-01-01', NULL),
            (2, 1234.567, '2024-01-02', '2000-01-01')""")
    counts = each_engine.counts()
    rows = each_engine.rows("id", "v", "n", "born")
    assert rows[-1] == (2, None, Decimal("1234.567"), datetime(2000, 1, 1))
    assert rows[0] == (1, None if pattern == "full_reload" else "a", Decimal("1.5"), None)
    assert "updated" not in counts
    for told in (
        "'born' is new",
        "'n' changed from decimal(4,1) to decimal(9,3)",
        "'v' has vanished",
    ):
        assert told in each_engine.notes
    each_engine.run()
    assert "drift" not in each_engine.notes


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_dropped_target_is_loaded_whole(each_engine, pattern):
    start(each_engine, pattern)
    each_engine.place.drop("t")
    assert each_engine.counts() == {"read": 3, "inserted": 3}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_failed_expectation_leaves_the_table_as_it_was(each_engine, pattern):
    start(each_engine, pattern)
    before = each_engine.rows()
    each_engine.sql(CHANGE + "INSERT INTO t VALUES (5, NULL, '2024-01-05')")
    each_engine.spec(expect={"not_null": ["v"]})
    with pytest.raises(LoadbookError, match="'v' is null"):
        each_engine.run()
    assert each_engine.rows() == before


def test_rejected_rows_land_once_beside_their_reason_and_count_as_present(anywhere):
    table = "CREATE TABLE t (id INT, n INT); INSERT INTO t VALUES (1, 1), (2, 2);"
    start(anywhere, "snapshot_merge", table, expect={"max_rejected": 2})
    anywhere.sql("UPDATE t SET n = 'n/a' WHERE id = 2; INSERT INTO t VALUES (NULL, 3)")
    for _ in range(2):
        assert anywhere.counts() == {"read": 3, "unchanged": 1, "rejected": 2}
    assert anywhere.rows() == [(1, 1), (2, 2)]
    unfit, keyless = anywhere.rows("id", "n", "_lb_reason", table="t_rejects")
    assert unfit[:2] == ("2", "n/a")
    assert "'n' holds 'n/a'" in unfit[2]
    assert keyless == (None, "3", "The key 'id' is null")


def test_another_environments_table_is_left_alone(anywhere):
    start(anywhere, "full_reload")
    with pytest.raises(LoadbookError, match="belongs to the environment 'dev'"):
        anywhere.run(environment="prod")
