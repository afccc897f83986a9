"""Repeated keys, flags, deletes and versions."""

import pytest

from loadbook.errors import LoadbookError

VERSIONS = "CREATE TABLE t (id INT, v INT, seq INT, gone TEXT);"
FOLLOWED = {"pattern": "incremental_by_watermark", "keys": ["id"], "watermark": "seq"}


def add(rig, rows):
    rig.sql(f"INSERT INTO t VALUES {rows}")


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("apart", [0, 70_000])
def test_of_repeated_keys_the_highest_watermark_wins(each_engine, held, apart):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(**FOLLOWED)
    if held:
        add(rig, "(7, 0, 0, NULL)")
        rig.run()
    add(rig, "(7, 2, 2, NULL)")
    rig.sql(f"""WITH RECURSIVE n(i) AS
        (SELECT 1 WHERE {apart} UNION ALL SELECT i + 1 FROM n WHERE i < {apart})
        INSERT INTO t SELECT 100 + i, 0, 1, NULL FROM n""")
    add(rig, "(7, 1, 1, NULL), (7, 2, 2, NULL)")
    assert rig.counts()["duplicate"] == 2 + held
    assert [row for row in rig.rows("id", "v") if row[0] == 7] == [(7, 2)]


@pytest.mark.parametrize("pattern", ["full_reload", "append", "snapshot_merge", "scd2_merge"])
def test_repeats_are_duplicates_if_identical_and_an_error_if_not(rig, pattern):
    rig.sql(VERSIONS)
    rig.spec(pattern=pattern, keys=["id"])
    add(rig, "(7, 1, 1, NULL), (7, 1, 1, NULL)")
    assert rig.counts() == {"read": 2, "inserted": 1, "duplicate": 1}
    add(rig, "(7, 2, 1, NULL)")
    with pytest.raises(LoadbookError, match="different rows for the key id=7"):
        rig.run()
    assert rig.rows("v") == [(1,)]


def test_dedupe_keys_tell_one_record_under_two_keys(rig):
    rig.sql(VERSIONS)
    rig.spec(pattern="snapshot_merge", keys=["id"], dedupe_keys=["v"])
    add(rig, "(2, 5, 1, NULL), (1, 5, 1, NULL), (3, NULL, 1, NULL), (4, NULL, 1, NULL)")
    assert rig.counts() == {"read": 4, "inserted": 3, "duplicate": 1}
    assert rig.rows("id") == [(1,), (3,), (4,)]
    assert not rig.run().committed


def test_keys_that_a_cast_makes_equal_are_not_doubled(rig):
    rig.sql("CREATE TABLE t (id TEXT PRIMARY KEY); INSERT INTO t VALUES ('01'), ('1')")
    rig.spec(pattern="snapshot_merge", keys=["id"], cast={"id": "int"})
    assert rig.counts() == {"read": 2, "inserted": 1, "duplicate": 1}


@pytest.mark.parametrize(
    ("facts", "left"),
    [
        ({}, [(2, True)]),
        ({"deletes": "soft"}, [(1, False), (2, True)]),
        ({"pattern": "scd2_merge"}, [(1, False), (2, True)]),
    ],
)
def test_a_flag_deletes_and_a_replay_changes_nothing(each_engine, facts, left):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(**FOLLOWED | facts, deleted_flag="gone", lookback=10)
    add(rig, "(1, 1, 1, 'N'), (2, 1, 1, NULL), (3, 1, 1, 'Y')")
    assert rig.counts() == {"read": 3, "inserted": 2, "flagged": 1}
    rig.sql("UPDATE t SET gone = 'true', seq = 2 WHERE id = 1")
    assert rig.counts() == {"read": 3, "unchanged": 1, "flagged": 2, "deleted": 1}
    held = rig.table().to_pylist()
    live = [(row["id"], not (row.get("_lb_deleted_at") or row.get("_lb_valid_to"))) for row in held]
    assert sorted(live) == left
    add(rig, "(2, 1, 1, NULL)")
    assert rig.counts() == {"read": 4, "unchanged": 1, "flagged": 2, "duplicate": 1}


def test_order_decides_between_an_insert_and_a_delete_of_one_key(rig):
    rig.sql(VERSIONS)
    rig.spec(**FOLLOWED, deleted_flag="gone")
    add(rig, "(5, 0, 1, '0'), (5, 0, 2, '1'), (6, 0, 3, '1'), (6, 0, 4, '0')")
    rig.run()
    assert rig.rows("id") == [(6,)]


def test_history_keeps_each_version_of_one_read_and_a_replay_adds_none(each_engine):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(**FOLLOWED | {"pattern": "scd2_merge"}, lookback=100)
    add(rig, "(1, 10, 1, NULL), (1, 20, 2, NULL)")
    assert rig.counts() == {"read": 2, "inserted": 1, "updated": 1}
    add(rig, "(1, 10, 3, NULL), (1, 30, 4, NULL)")
    assert rig.counts() == {"read": 4, "updated": 2, "unchanged": 2}
    rig.reset()
    assert rig.counts() == {"read": 4, "unchanged": 4}
    assert rig.rows("seq", "v", "_lb_current") == [
        (1, 10, False),
        (2, 20, False),
        (3, 10, False),
        (4, 30, True),
    ]


def test_a_table_can_start_keeping_history_but_not_stop(each_engine):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(pattern="snapshot_merge", keys=["id"], deletes="soft")
    add(rig, "(1, 1, 1, NULL), (2, 1, 1, NULL), (3, 1, 1, NULL)")
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 3")
    rig.run()
    rig.sql("UPDATE t SET v = 2 WHERE id = 1")
    rig.spec(pattern="scd2_merge")
    assert rig.counts() == {"read": 2, "updated": 1, "unchanged": 1}
    assert rig.rows("id", "v", "_lb_current") == [
        (1, 1, False),
        (1, 2, True),
        (2, 1, True),
        (3, 1, False),
    ]
    rig.spec(pattern="full_reload", deletes=None)
    with pytest.raises(LoadbookError, match="holds the history of its rows"):
        rig.run()


def test_an_appended_table_can_become_keyed(each_engine):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(pattern="append")
    add(rig, "(1, 1, 1, NULL)")
    rig.run()
    rig.run()
    rig.spec(pattern="snapshot_merge", keys=["id"])
    assert rig.counts() == {"read": 1, "updated": 1, "deleted": 1}
    assert rig.rows("id") == [(1,)]


@pytest.mark.parametrize("facts", [{}, {"pattern": "snapshot_merge", "keys": ["id"]}])
def test_an_emptied_database_table_is_believed_with_a_warning(each_engine, facts):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(**facts)
    add(rig, "(1, 1, 1, NULL), (2, 1, 1, NULL)")
    rig.run()
    rig.sql("DELETE FROM t")
    for expect, told in [({"min_rows": 1}, "min_rows"), ({"max_shrink": 0.5}, "from 2 to 0 rows")]:
        rig.spec(expect=expect)
        with pytest.raises(LoadbookError, match=told):
            rig.run()
        assert len(rig.rows()) == 2
    rig.spec(expect={})
    rig.run()
    assert rig.rows() == []
    assert "warning: The source has no rows left" in rig.notes


def test_a_merge_of_many_unique_keys_finds_no_false_duplicates(each_engine):
    rig = each_engine
    rig.sql("""CREATE TABLE t (id TEXT PRIMARY KEY, v INT);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 210000)
        INSERT INTO t SELECT 'k' || i, i FROM n""")
    rig.spec(pattern="snapshot_merge", keys=["id"])
    rig.run()
    rig.sql("UPDATE t SET v = -v WHERE v % 2 = 0")
    assert rig.counts() == {"read": 210_000, "updated": 105_000, "unchanged": 105_000}
    held = rig.table()
    assert (held.num_rows, sum(held["v"].to_pylist())) == (210_000, -105_000)


def test_a_flag_that_says_neither_yes_nor_no_deletes_nothing(rig):
    rig.sql(VERSIONS)
    rig.spec(**FOLLOWED, deleted_flag="gone")
    add(rig, "(1, 1, 1, NULL), (2, 1, 1, '0.0'), (3, 1, 1, '2024-01-01'), (4, 1, 1, ' Deleted')")
    assert rig.counts() == {"read": 4, "inserted": 2, "flagged": 2}
    rig.sql("UPDATE t SET gone = 'active', seq = 2")
    with pytest.raises(LoadbookError, match="'gone' holds a word that says neither"):
        rig.run()
    assert rig.rows("id") == [(1,), (2,)]


def test_a_whole_read_keeps_the_rows_that_a_flagging_source_has_purged(rig):
    rig.sql(VERSIONS)
    rig.spec(**FOLLOWED, deleted_flag="gone")
    add(rig, "(1, 1, 1, NULL), (2, 1, 2, NULL)")
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 1")
    rig.reset()
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_hard_deletes_remove_what_soft_ones_had_marked(each_engine):
    rig = each_engine
    rig.sql(VERSIONS)
    rig.spec(pattern="snapshot_merge", keys=["id"], deletes="soft")
    add(rig, "(1, 1, 1, NULL), (2, 1, 1, NULL)")
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 1")
    rig.run()
    rig.spec(deletes="hard", expect={"max_shrink": 0})
    assert rig.counts() == {"read": 1, "unchanged": 1, "deleted": 1}
    assert rig.rows("id") == [(2,)]
