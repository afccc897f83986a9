"""Watermarks that arrive as text, but mean numbers or times."""

import pytest

from loadbook.errors import LoadbookError

KEYED = {"pattern": "incremental_by_watermark", "keys": ["id"], "watermark": "at"}
TIMES = [
    ("2024-01-01T10:00:00Z", "2024-01-01T10:00:00.5Z"),
    ("2024-01-01T10:00:00", "2024-01-01 11:00:00"),
    ("2024-10-27T02:30:00+02:00", "2024-10-27T02:10:00+01:00"),
    ("2024-01-01 10:10-00:15", "2024-01-01 10:00-0030"),
    ("2024-01-01 10:00:00.0000004Z", "2024-01-01 10:00:00.00000041Z"),
    ("2024-01-01", "2024-01-01 00:00:01"),
    ("2024-01-01T11:00:00.25+01:00", "2024-01-01T10:00:00.30Z"),
]
OTHERS = [
    ("9", "10"),
    ("-2", "-1.5"),
    ("1" + "0" * 30 + "1", "1" + "0" * 30 + "2"),
    ("19a", "200"),
    ("1e5", "200"),
    ("", "2024-01-01"),
]


def table(rig, kind, rows):
    rig.sql(f"CREATE TABLE t (id INT, v TEXT, at {kind}); INSERT INTO t VALUES {rows}")


@pytest.mark.parametrize(("earlier", "later"), TIMES + OTHERS)
def test_of_two_versions_the_later_one_wins(rig, earlier, later):
    table(rig, "TEXT", f"(1, 'new', '{later}'), (1, 'old', '{earlier}'), (1, 'older', NULL)")
    rig.spec(**KEYED)
    rig.run()
    assert rig.rows("v") == [("new",)]


@pytest.mark.parametrize(("earlier", "later"), TIMES)
def test_an_update_is_not_taken_for_an_old_version_by_its_spelling(rig, earlier, later):
    table(rig, "TEXT", f"(1, 'old', '{earlier}')")
    rig.spec(**KEYED, lookback="2d")
    rig.run()
    rig.sql(f"UPDATE t SET v = 'new', at = '{later}'")
    assert rig.counts() == {"read": 1, "updated": 1}
    rig.sql(f"UPDATE t SET v = 'stale', at = '{earlier}'")
    rig.run()
    assert rig.rows("v") == [("new",)]


def test_history_keeps_the_versions_from_9_to_11_once(rig):
    table(rig, "NUMERIC", "(1, 'a', 9)")
    rig.spec(**KEYED | {"pattern": "scd2_merge"}, lookback=5)
    rig.run()
    rig.sql("INSERT INTO t VALUES (1, 'b', 10), (1, 'c', 11)")
    rig.run()
    assert rig.counts() == {"read": 3, "unchanged": 3}
    assert rig.rows("v", "_lb_current") == [("a", False), ("b", False), ("c", True)]


def test_a_bare_numeric_takes_a_number_as_lookback(rig, postgres):
    postgres.execute("CREATE TABLE t (id int, at numeric); INSERT INTO t VALUES (1, 8), (2, 101)")
    rig.source = postgres.connection
    rig.spec(**KEYED, lookback=3, start_at="9")
    rig.run()
    postgres.execute("INSERT INTO t VALUES (3, 97), (4, 98)")
    assert rig.counts() == {"read": 2, "inserted": 1, "unchanged": 1}
    rig.spec(lookback=100)
    rig.run()
    assert rig.rows("id") == [(2,), (3,), (4,)]


def test_digits_in_a_text_column_take_no_lookback(rig):
    table(rig, "TEXT", "(1, 'a', '0010')")
    rig.spec(**KEYED, lookback=2)
    with pytest.raises(LoadbookError, match="`lookback` does not suit"):
        rig.run()
