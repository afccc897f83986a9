"""Rows that change with no event of their own must never pass unnoticed."""

import pytest

from loadbook.errors import LoadbookError
from tests.changes.binlog.checks import equal_after, gap, said


def test_rows_that_a_new_list_of_partitions_leaves_out_are_a_gap(db):
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 2));"
        " INSERT INTO t VALUES (1), (2)"
    )
    copy = db.follow("t")
    db.execute("ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))")
    gap(copy, "ALTER TABLE")


def test_a_table_whose_rows_are_kept_elsewhere_is_refused(db):
    db.execute("CREATE TABLE part (id int PRIMARY KEY) ENGINE = MyISAM")
    db.execute("CREATE TABLE t (id int PRIMARY KEY) ENGINE = MERGE UNION = (part)")
    assert "without the log" in said(one for one in db.inspect("t") if one.blocks)
    with pytest.raises(LoadbookError, match="without the log"):
        db.follow("t")


@pytest.mark.parametrize(
    ("column", "options", "change"),
    [
        ("ID", "", "UPDATE parent SET id = id * 2"),
        ("id", "WITH SYSTEM VERSIONING", "DELETE FROM parent"),
    ],
)
def test_a_cascade_is_seen_however_its_parent_is_spelled_or_kept(maria, column, options, change):
    maria.execute(
        "SET foreign_key_checks = 0; CREATE TABLE t (id int PRIMARY KEY, p int, FOREIGN KEY (p)"
        f" REFERENCES parent ({column}) ON UPDATE CASCADE ON DELETE CASCADE);"
        f" CREATE TABLE parent (id int PRIMARY KEY) {options};"
        " INSERT INTO parent VALUES (1); INSERT INTO t VALUES (1, 1)"
    )
    copy = maria.follow("t")
    maria.execute("INSERT INTO parent VALUES (7)")
    equal_after(copy, 0)
    maria.execute(change)
    gap(copy, "cascaded")
