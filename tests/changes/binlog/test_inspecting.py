"""What `plan` says of a server and its tables."""

from contextlib import closing

import pytest

from loadbook.errors import LoadbookError
from loadbook.sources.changes.mysql.server import Head, Server
from tests.changes.binlog.checks import as_reader, equal_after, said
from tests.changes.logged import Logged
from tests.changes.test_conformance import table


def test_views_and_versioned_tables_are_refused(maria):
    maria.execute("CREATE TABLE t (id int PRIMARY KEY) WITH SYSTEM VERSIONING")
    maria.execute("CREATE VIEW v AS SELECT 1 AS id")
    for name, why in {"t": "system-versioned", "v": "is a view"}.items():
        assert why in said(maria.inspect(name))
        with pytest.raises(LoadbookError, match=why):
            maria.follow(name)


def test_the_sql_that_inspect_prints_is_all_that_is_needed(db, tmp_path):
    table(db)
    wrong = {"binlog_format": "MIXED", "binlog_row_metadata": "MINIMAL"}
    wrong |= {"binlog_row_image": "MINIMAL", "binlog_expire_logs_seconds": 7200}
    for variable, value in wrong.items():
        db.set(variable, value)
    with as_reader(db, tmp_path) as reader:
        findings = reader.inspect("t")
        blocking = [True, True, False, False, True] + [True] * (not db.is_mariadb)
        assert [finding.blocks for finding in findings] == blocking
        for finding in findings:
            db.execute(finding.message.partition("Run: ")[2].partition(";")[0])
        with closing(Logged(reader.database, tmp_path)) as again:
            assert again.inspect("t") == []
            copy = again.follow("t")
            db.execute("DELETE FROM t")
            equal_after(copy, 3)


def test_a_log_that_is_off_filtered_or_not_passed_on_is_found():
    class Replica:
        def rows(self, sql):
            return [("running",)]

    sound = {"version": "8.4.0", "binlog_row_metadata": "FULL", "binlog_row_image": "FULL"}
    found = said(Server({**sound, "log_replica_updates": "OFF"}, "u").findings(Replica()))
    assert "keeps no binary log" in found
    assert "is a replica" in found
    assert "binlog_do_db" in Head(None, ("a",), ()).left_out("b")
    assert "binlog_ignore_db" in Head(None, (), ("b",)).left_out("b")
    assert Head(None, ("b",), ("b",)).left_out("b") is Head(None, (), ()).left_out("b") is None
