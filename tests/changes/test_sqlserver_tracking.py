"""Change Tracking, against a stand-in. No real SQL Server has run these queries."""

from contextlib import closing

import pytest

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.changes import Emptied, Gap
from loadbook.sources.sql.sqlserver import SqlServer
from tests.changes.logged import Logged
from tests.changes.tracking import Tracking

KEYS = ("id", "part")


@pytest.fixture
def db(tmp_path, monkeypatch):
    server = Tracking(tmp_path)
    monkeypatch.setattr(SqlServer, "connect", lambda _: server.session())
    with closing(Logged(server, tmp_path)) as logged:
        yield logged
        assert not any(session.isolated for session in server.sessions)


def test_each_changed_row_arrives_once_as_it_now_is(db):
    copy = db.follow("t", KEYS)
    assert (copy.catch_up(), copy.applied) == (0, [])
    db.execute(
        "INSERT INTO t VALUES (3, 'a', 'new'); UPDATE t SET v = 'newer' WHERE id = 3;"
        " DELETE FROM t WHERE part = 'b'; UPDATE t SET id = 9 WHERE id = 1"
    )
    assert copy.catch_up() == 4
    assert copy.values("v") == {2: "two", 3: "newer", 9: "one"}
    assert (copy.catch_up(), copy.position.text) == (0, "4")


def test_a_snapshot_joins_the_changes_exactly(db):
    copy = db.follow("t", KEYS)
    copy.snapshot(meanwhile=lambda: db.execute("DELETE FROM t WHERE id = 2"))
    assert (len(copy.rows), copy.catch_up(), len(copy.rows)) == (3, 2, 1)


def test_a_truncate_is_seen_even_if_it_leaves_the_version_valid(db):
    copy = db.follow("t", KEYS)
    db.database.truncate()
    db.execute("INSERT INTO t VALUES (1, 'a', 'again')")
    copy.catch_up()
    assert (copy.applied[0], copy.values("v")) == (Emptied(), {1: "again"})


def test_a_plain_added_column_follows(db):
    copy = db.follow("t", KEYS)
    db.execute("ALTER TABLE t ADD w int; UPDATE t SET w = 5 WHERE id = 1")
    assert copy.catch_up() == 1
    copy.assert_equal()


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        (Tracking.clean_up, "CHANGE_RETENTION"),
        (Tracking.truncate, "truncated"),
        (lambda s: setattr(s, "fork", "fork-2"), "restored"),
        (lambda s: s.execute("UPDATE state SET version = 0"), "restored"),
        (lambda s: setattr(s, "identity", 78), "made again"),
        (lambda s: setattr(s, "begun", 1), "tracking was off"),
        (lambda s: s.execute("ALTER TABLE t ADD w int DEFAULT 3"), "'w' was added with values"),
        (lambda s: s.execute("ALTER TABLE t RENAME v TO w"), "'v' was dropped or renamed"),
    ],
)
def test_what_tracking_cannot_tell_is_a_gap(db, mishap, why):
    db.execute("DELETE FROM t WHERE id = 1")
    copy = db.follow("t", KEYS)
    db.execute("UPDATE t SET v = 'changed'")
    mishap(db.database)
    assert bool(db.log.backlog(copy.position).lost) == (why == "restored")
    with pytest.raises(Gap, match=why):
        copy.catch_up()


def test_inspect_prints_the_sql_and_a_snapshot_refuses_without_it(db):
    assert db.inspect("t", KEYS) == []
    server = db.database
    server.retention = (True, 6, 2)
    assert [(f.blocks, "6 hours" in f.message) for f in db.inspect("t", KEYS)] == [(False, True)]
    server.snapshots, server.retention, server.begun, server.allowed = 0, [None] * 3, None, 0
    assert [finding.message.rpartition(". ")[2] for finding in db.inspect("t", ["v"])] == [
        "Run: ALTER DATABASE [e]]rp] SET CHANGE_TRACKING = ON"
        " (CHANGE_RETENTION = 7 DAYS, AUTO_CLEANUP = ON);",
        "Run: ALTER DATABASE [e]]rp] SET ALLOW_SNAPSHOT_ISOLATION ON;",
        "Write `keys: [id, part]`.",
        "Run: ALTER TABLE [dbo].[t] ENABLE CHANGE_TRACKING;",
        "Run: GRANT VIEW CHANGE TRACKING ON [dbo].[t] TO [reader];",
    ]
    with pytest.raises(LoadbookError, match="ENABLE CHANGE_TRACKING"):
        db.follow("t", KEYS)


@pytest.mark.parametrize("step", ["catch_up", "snapshot"])
def test_a_column_added_just_after_the_table_was_described_is_not_passed(db, monkeypatch, step):
    copy = db.follow("t", KEYS)
    described = db.source.describe(copy.load)
    db.execute("ALTER TABLE t ADD w int; UPDATE t SET w = 5")
    monkeypatch.setattr(db.source, "describe", lambda _: described)
    with pytest.raises(PassingError, match="altered during the load"):
        getattr(copy, step)()
