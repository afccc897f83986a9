"""The watermark rules, with the faults that other tools have had."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from loadbook.errors import LoadbookError
from loadbook.targets.delta.table import LakeTable

with_and_without_keys = pytest.mark.parametrize("keys", [["id"], []])


def start(rig, rows, kind="DATETIME", key="", **facts):
    rig.sql(
        f"CREATE TABLE t (id INT {key}, at {kind}, v TEXT); INSERT INTO t (id, at) VALUES {rows}"
    )
    rig.spec(**{"pattern": "incremental_by_watermark", "watermark": "at", "keys": ["id"]} | facts)
    return rig.run()


def add(rig, rows):
    rig.sql(f"INSERT INTO t (id, at) VALUES {rows}")


def ids(rig):
    return [id for (id,) in rig.rows("id")]


@with_and_without_keys
@pytest.mark.parametrize("late", ["'2024-03-04'", "NULL"])
def test_a_tie_or_a_null_arrives_once(rig, keys, late):
    start(rig, "(1, '2024-03-04')", keys=keys)
    add(rig, f"(2, {late})")
    assert rig.run().counts.written == 1
    last = rig.run()
    assert (ids(rig), last.committed, last.watermark_to.text) == (
        [1, 2],
        False,
        "2024-03-04T00:00:00",
    )


@with_and_without_keys
def test_the_watermark_keeps_a_seventh_digit(rig, keys):
    start(rig, "(1, '2024-03-04 08:00:00.0000004')", keys=keys)
    add(rig, "(2, '2024-03-04 08:00:00.0000009')")
    assert rig.run().watermark_to.text == "2024-03-04T08:00:00.0000009"
    assert "values cut to the microsecond: 2" in rig.notes
    assert not rig.run().committed
    assert ids(rig) == [1, 2]


@with_and_without_keys
@pytest.mark.parametrize("kind", ["DATETIME", "TEXT", "DATE"])
def test_a_row_from_the_future_does_not_carry_the_watermark(rig, keys, kind):
    first = start(rig, "(1, '2024-01-01'), (2, '2199-01-01')", kind, keys=keys)
    assert first.watermark_to.text.startswith("2024-01-01")
    assert "Rows dated in the future by 'at': 1." in rig.notes
    add(rig, "(3, '2024-06-01')")
    rig.run()
    assert ids(rig) == [1, 2, 3]


def test_a_future_date_can_be_corrected(rig):
    start(rig, "(1, '2024-01-01'), (2, '2199-01-01')")
    rig.sql("UPDATE t SET at = '2024-02-01', v = 'mended' WHERE id = 2")
    rig.run()
    assert rig.rows("id", "v") == [(1, None), (2, "mended")]


@with_and_without_keys
def test_a_transaction_that_commits_late_is_not_missed(rig, postgres, keys):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, at timestamptz DEFAULT now())")
    postgres.execute("INSERT INTO t VALUES (0)")
    rig.source = postgres.connection
    rig.spec(pattern="incremental_by_watermark", watermark="at", keys=keys)
    with closing(postgres.connect(autocommit=False)) as slow:
        slow.execute("INSERT INTO t VALUES (1)")
        postgres.execute("INSERT INTO t VALUES (2)")
        rig.run()
        slow.commit()
    rig.run()
    assert ids(rig) == [0, 1, 2]


def test_a_late_commit_replaces_a_version_with_a_later_stamp(rig, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz DEFAULT now())")
    postgres.execute("INSERT INTO t VALUES (0), (1)")
    rig.source = postgres.connection
    rig.spec(pattern="incremental_by_watermark", watermark="at", keys=["id"])
    with closing(postgres.connect(autocommit=False)) as slow:
        slow.execute("SELECT 1")
        postgres.execute("UPDATE t SET v = 'quick', at = now() WHERE id = 1")
        rig.run()
        slow.execute("UPDATE t SET v = 'slow', at = now() WHERE id = 1")
        slow.commit()
    rig.run()
    assert rig.rows("id", "v") == [(0, None), (1, "slow")]


@with_and_without_keys
@pytest.mark.parametrize(
    ("kind", "lookback", "top", "inside", "outside"),
    [
        ("DATETIME", "2h", "'2024-03-04 12:00'", "'2024-03-04 10:00'", "'2024-03-04 09:59'"),
        (
            "TEXT",
            "2h",
            "'2024-03-04T12:00:00Z'",
            "'2024-03-04T10:00:00Z'",
            "'2024-03-04T09:59:00Z'",
        ),
        ("DATE", "2d", "'2024-03-04'", "'2024-03-02'", "'2024-03-01'"),
        ("INT", 10, "100", "90", "89"),
        ("NUMERIC(6,2)", 1, "10.5", "9.5", "9.49"),
    ],
)
def test_lookback_finds_late_rows(rig, keys, kind, lookback, top, inside, outside):
    start(rig, f"(1, {top})", kind, keys=keys, lookback=lookback)
    add(rig, f"(2, {inside}), (3, {outside})")
    rig.run()
    assert not rig.run().committed
    assert ids(rig) == [1, 2]


def test_a_lookback_of_the_wrong_kind_is_refused_before_anything_is_written(rig):
    with pytest.raises(LoadbookError, match="`lookback` does not suit"):
        start(rig, "(1, 5)", "INT", lookback="2h")
    assert "`lookback` does not suit" in rig.preview().problems[0]


def test_a_text_cursor_follows_the_sources_own_order(rig):
    first = start(rig, "(1, 'a'), (2, 'B')", "TEXT COLLATE NOCASE")
    assert first.watermark_to.text == "B"
    rig.sql("UPDATE t SET at = 'c' WHERE id = 1")
    rig.run()
    rig.sql("UPDATE t SET at = 'D' WHERE id = 1")
    assert rig.run().watermark_to.text == "D"
    assert rig.rows("id", "at") == [(1, "D"), (2, "B")]


def test_start_at_bounds_the_first_load(rig):
    start(rig, "(1, '2023-12-31'), (2, '2024-01-01')", start_at="2024-01-01", lookback="9d")
    rig.run()
    assert ids(rig) == [2]
    rig.spec(start_at="soon")
    with pytest.raises(LoadbookError, match="`start_at` is 'soon'"):
        rig.run()


def test_the_first_watermark_column_that_is_not_null_counts(rig):
    rig.sql("""CREATE TABLE t (id INT, updated DATETIME, created DATETIME);
        INSERT INTO t VALUES (1, NULL, '2024-01-01'), (2, NULL, '2024-01-02')""")
    rig.spec(pattern="incremental_by_watermark", keys=["id"], watermark=["updated", "created"])
    rig.run()
    rig.sql("UPDATE t SET updated = '2024-01-05' WHERE id = 1")
    assert rig.counts() == {"read": 2, "updated": 1, "unchanged": 1}
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_the_hour_that_a_clock_change_repeats_is_read_again(rig):
    rig.source["timezone"] = "America/Chicago"
    start(rig, "(1, '2024-11-03 01:50')")
    rig.sql("UPDATE t SET at = '2024-11-03 01:10', v = 'after the change'")
    add(rig, "(2, '2024-11-03 01:05')")
    rig.run()
    assert rig.rows("id", "v") == [(1, "after the change"), (2, None)]
    assert rig.rows("at")[0][0] == datetime(2024, 11, 3, 6, 10, tzinfo=UTC)


def test_an_older_version_never_replaces_a_newer_one(rig):
    start(rig, "(1, '2024-03-04')", lookback="9d")
    rig.sql("UPDATE t SET at = '2024-03-01', v = 'stale'")
    assert rig.counts() == {"read": 1, "unchanged": 1}
    rig.sql("UPDATE t SET at = '2024-03-04', v = 'tied'")
    assert rig.counts() == {"read": 1, "updated": 1}


def test_a_version_without_a_stamp_is_old_only_where_the_source_keeps_versions(rig):
    start(rig, "(1, NULL), (1, '2024-01-01'), (2, '2024-02-01')")
    add(rig, "(3, '2024-03-01')")
    assert rig.counts() == {"read": 3, "inserted": 1, "unchanged": 2}


def test_a_read_of_nothing_leaves_rows_and_watermark(rig):
    first = start(rig, "(1, '2024-01-01'), (2, '2024-01-02')")
    rig.sql("DELETE FROM t")
    again = rig.run()
    assert (ids(rig), again.watermark_to, again.committed) == ([1, 2], first.watermark_to, False)


@with_and_without_keys
def test_an_unchanged_table_is_not_read_from_the_target(rig, keys, monkeypatch):
    many = ", ".join(f"({n}, datetime('2024-01-01', '+{n} seconds'))" for n in range(3000))
    start(rig, f"{many}, (-1, NULL)", keys=keys, lookback="5s")
    monkeypatch.setattr(LakeTable, "scan", None)
    assert rig.counts() == {"read": 7, "unchanged": 7}


@with_and_without_keys
def test_more_ties_than_a_digest_covers_are_compared(rig, keys):
    start(rig, ", ".join(f"({n}, '2024-01-01')" for n in range(3000)), keys=keys)
    add(rig, "(-1, '2024-01-01')")
    assert rig.counts() == {"read": 3001, "unchanged": 3000, "inserted": 1}


def test_a_changed_fingerprint_reads_everything_once_and_keeps_what_the_source_has_purged(rig):
    start(rig, "(1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-03')", only={"id": ["1", "3"]})
    rig.sql("DELETE FROM t WHERE id = 1")
    rig.spec(only={})
    assert rig.preview().rereads
    assert rig.counts() == {"read": 2, "inserted": 1, "unchanged": 1}
    assert rig.counts() == {"read": 1, "unchanged": 1}
    assert ids(rig) == [1, 2, 3]


def test_a_renamed_job_goes_on_with_its_table_and_position(rig):
    start(rig, "(1, '2024-01-01'), (2, '2024-01-02')")
    rig.spec(name="new", renamed_from="t")
    assert rig.counts() == {"read": 1, "unchanged": 1}


def test_a_reset_forgets_the_position_and_keeps_the_rows(rig):
    start(rig, "(1, '2024-01-01'), (2, '2024-01-02')")
    rig.sql("UPDATE t SET v = 'unstamped' WHERE id = 1")
    rig.reset()
    assert ids(rig) == [1, 2]
    assert rig.counts() == {"read": 2, "updated": 1, "unchanged": 1}


def test_keys_are_scanned_at_most_once_per_deletes_every(rig):
    start(rig, "(1, '2024-01-01'), (2, '2024-01-02')", deletes="hard", deletes_every="1d")
    rig.sql("DELETE FROM t WHERE id = 1")
    now = datetime.now(UTC)
    assert not rig.run(keys_scanned_at=now - timedelta(hours=23)).keys_scanned
    assert ids(rig) == [1, 2]
    assert rig.run(keys_scanned_at=now - timedelta(hours=25)).keys_scanned
    assert ids(rig) == [2]
