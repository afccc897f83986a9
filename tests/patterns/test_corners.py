"""Fields of a load that meet each other, and names that mean something to us or to a target."""

import pytest

from loadbook.errors import LoadbookError
from tests.patterns.rig import Rig
from tests.targets.places import PostgresPlace


@pytest.mark.parametrize("pattern", ["scd2_merge", "append"])
@pytest.mark.parametrize("mask", ["hash", "null"])
def test_a_mask_reaches_held_rows_of_a_column_that_is_also_dropped(rig, pattern, mask, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "k" * 32)
    rig.sql("CREATE TABLE t (id INT, pin INT); INSERT INTO t VALUES (1, 4711)")
    rig.spec(pattern=pattern, keys=["id"])
    rig.run()
    rig.spec(name="fresh", mask={"pin": mask})
    rig.run()
    masked = set(rig.rows("pin"))
    rig.spec(name="t", drop=["pin"])
    for _ in range(2):
        rig.run()
        assert masked <= set(rig.rows("pin")) <= masked | {(None,)}


def test_a_new_column_brings_no_row_from_before_start_at(rig):
    rig.sql("CREATE TABLE t (id INT, at INT); INSERT INTO t VALUES (1, 1), (2, 10), (3, 11)")
    rig.spec(pattern="incremental_by_watermark", keys=["id"], watermark="at", start_at="10")
    rig.run()
    rig.sql("ALTER TABLE t ADD c INT DEFAULT 5")
    rig.run()
    assert rig.rows("id", "c") == [(2, 5), (3, 5)]


def test_a_tables_own_file_column_is_like_any_other(rig):
    rig.sql("CREATE TABLE t (id INT, _lb_file TEXT); INSERT INTO t VALUES (1, 'a.csv')")
    rig.spec(pattern="snapshot_merge", keys=["id"])
    rig.run()
    rig.sql("UPDATE t SET _lb_file = 'b.csv'")
    rig.run()
    assert rig.rows("_lb_file") == [("b.csv",)]
    rig.spec(columns=["id"])
    rig.run()
    assert "_lb_file" not in rig.table().column_names


def test_plan_shows_the_name_that_postgres_will_store(tmp_path, postgres):
    rig = Rig(tmp_path, PostgresPlace(postgres))
    rig.sql("CREATE TABLE t (xmin INT, x INT, y INT); INSERT INTO t VALUES (1, 2, 3)")
    rig.spec(rename={"x": "xmax"})
    assert [rule for rule in rig.preview().rules if "name" in rule] == [
        "xmin: stored under the name xmin_",
        "x: stored under the name xmax_",
    ]
    rig.run()
    assert rig.rows("xmin_", "xmax_", "y") == [(1, 2, 3)]


@pytest.mark.parametrize(
    ("kind", "value", "cast"),
    [
        ("TEXT", "'01'", "int"),
        ("DATETIME", "'2024-01-01 10:00:00'", "date"),
        ("REAL", "0.1", "float"),
    ],
)
@pytest.mark.parametrize("keys", [[], ["v"]])
def test_removing_a_cast_that_had_cut_values_doubles_no_row(rig, kind, value, cast, keys):
    rig.sql(f"CREATE TABLE t (v {kind}, at INT); INSERT INTO t VALUES ({value}, 1)")
    rig.spec(pattern="incremental_by_watermark", watermark="at", keys=keys, cast={"v": cast})
    rig.run()
    rig.spec(cast={})
    if keys:
        with pytest.raises(LoadbookError, match="can no longer be matched"):
            rig.run()
    else:
        assert rig.counts() == {"read": 1, "unchanged": 1}
    assert len(rig.rows()) == 1


def test_a_keys_cast_may_widen(rig):
    rig.sql("CREATE TABLE t (id TEXT); INSERT INTO t VALUES ('01')")
    rig.spec(pattern="snapshot_merge", keys=["id"], cast={"id": "int"})
    rig.run()
    rig.spec(cast={"id": "bigint"})
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_only_looks_past_the_padding_of_char_but_not_of_varchar(rig, postgres):
    postgres.execute("""CREATE TABLE t (c char(4), v varchar(4));
        INSERT INTO t VALUES ('EU', 'a'), ('EU', 'a '), ('US', 'a')""")
    rig.source = postgres.connection
    rig.spec(only={"c": ["EU"], "v": ["a"]})
    rig.run()
    assert rig.rows() == [("EU  ", "a")]


@pytest.mark.parametrize("keys", [[], ["v"]])
def test_a_hashed_column_that_gains_a_digit_doubles_no_row(rig, keys, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "k" * 32)
    table = "CREATE TABLE t (v DECIMAL({}), at INT); INSERT INTO t VALUES (1, 1)"
    rig.sql(table.format("5,1"))
    rig.spec(pattern="incremental_by_watermark", watermark="at", keys=keys, mask=["v"])
    rig.run()
    rig.sql("DROP TABLE t;" + table.format("9,1"))
    assert rig.counts() == {"read": 1, "unchanged": 1}
    rig.sql("DROP TABLE t;" + table.format("9,2"))
    if keys:
        with pytest.raises(LoadbookError, match="can no longer be matched"):
            rig.run()
    else:
        assert rig.counts() == {"read": 1, "unchanged": 1}
