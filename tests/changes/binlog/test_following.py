"""What a binary log must get right beyond the conformance suite, on MariaDB and on MySQL."""

import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.sources.changes.mysql import images, joining, sorting
from tests.changes.binlog.checks import as_reader, equal_after, gap, said
from tests.changes.logged import Logged
from tests.changes.test_conformance import followed, table
from tests.servers.databases import mariadb_server


@pytest.mark.parametrize("image", ["MINIMAL", "NOBLOB"])
def test_partial_row_images(db, image):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, n int, big text, d char(5) DEFAULT 'x')")
    db.execute("INSERT INTO t VALUES (1, 1, 'one', 'a'), (2, 2, 'two', 'b'), (3, 3, NULL, 'c')")
    copy = db.follow("t")
    db.execute(
        f"SET binlog_row_image = {image}; UPDATE t SET n = NULL WHERE id = 1;"
        " UPDATE t SET id = 20 WHERE id = 2; DELETE FROM t WHERE id = 3;"
        " INSERT INTO t (id, d) VALUES (4, 'given'); UPDATE t SET big = 'new' WHERE id = 4"
    )
    equal_after(copy, 5)
    assert copy.applied[0].unsent["big"].to_pylist() == [True, True, False, False, False]
    db.execute("SET binlog_row_image = MINIMAL; INSERT INTO t (id) VALUES (5)")
    gap(copy, "default of 'd'")


def test_a_key_that_a_minimal_image_lacks_is_a_gap(db):
    table(db)
    copy = db.follow("t", ["v"])
    db.execute("SET binlog_row_image = MINIMAL; DELETE FROM t WHERE id = 1")
    gap(copy, "without its key 'v'")


def test_rotations_with_and_without_checksums(db):
    copy = followed(db)
    for step, checksum in enumerate(["NONE", "CRC32", "NONE"]):
        db.execute(f"INSERT INTO t VALUES ({10 + step}, 'x'); FLUSH BINARY LOGS")
        db.set("binlog_checksum", checksum)
    equal_after(copy, 3)
    db.execute("DELETE FROM t")
    equal_after(copy, 6)


def test_a_crash_in_mid_transaction_a_restart_and_another_server(maria, tmp_path):
    """The second server takes over the first one's log, and is given its rows unlogged."""
    log = f"--log-bin={tmp_path}/binlog"
    made = "SET sql_log_bin = 0; CREATE DATABASE d; CREATE TABLE d.t (id int PRIMARY KEY, v text)"

    @contextmanager
    def started(*flags):
        with mariadb_server(log, *flags) as server:
            server.admin.execute(made)
            with closing(Logged(replace(server.admin, database="d"), tmp_path)) as db:
                yield db

    with started() as db:
        copy = db.follow("t")
        db.execute("INSERT INTO t VALUES (1, 'whole'); INSERT INTO t VALUES (2, 'torn')")
        file = copy.position.text.partition(":")[0]
        last_commit = db.query(f"SHOW BINLOG EVENTS IN '{file}'")[-1][1]
    os.truncate(tmp_path / file, last_commit)
    with started("--binlog-ignore-db=mysql") as copy.logged:
        copy.logged.execute("INSERT INTO t VALUES (3, 'after')")
        copy.catch_up()
        assert copy.values("v") == {1: "whole", 3: "after"}
        assert "filtered by database" in said(copy.logged.inspect("t"))
        with pytest.raises(LoadbookError, match="binlog_ignore_db"):
            copy.logged.follow("mysql.db")
    table(maria)
    copy.logged = maria
    gap(copy, "another server|purged")


def test_a_damaged_event_is_refused(db):
    copy = followed(db)
    db.execute("INSERT INTO t VALUES (9, 'to be damaged'); FLUSH BINARY LOGS")
    file = Path(db.query("SELECT @@datadir")[0][0]) / copy.position.text.partition(":")[0]
    sound = file.read_bytes()
    file.write_bytes(sound.replace(b"to be damaged", b"to be DAMAGED"))
    try:
        with pytest.raises(LoadbookError, match="fails its checksum"):
            copy.catch_up()
    finally:
        file.write_bytes(sound)


def test_compressed_events_are_read(db):
    copy = followed(db)
    db.set(*(("log_bin_compress", 1) if db.is_mariadb else ("binlog_transaction_compression", 1)))
    if db.is_mariadb:
        db.set("log_bin_compress_min_len", 10)
    db.execute("TRUNCATE TABLE t")
    rows = ",".join(f"({n}, REPEAT('z', 40))" for n in range(500))
    db.execute(f"INSERT INTO t VALUES {rows}; UPDATE t SET v = 'y'; DELETE FROM t WHERE id > 99")
    kinds = {
        row[2]
        for row in db.query(f"SHOW BINLOG EVENTS IN '{copy.position.text.partition(':')[0]}'")
    }
    assert kinds & {"Transaction_payload", "Update_rows_compressed_v1"}
    equal_after(copy, 1400)


def test_xa_arrives_when_it_is_committed_even_if_prepared_long_before(db):
    copy = followed(db)

    def prepare(name, key):
        session = db.database.connect()
        for sql in (f"XA START '{name}'", f"INSERT INTO t VALUES ({key}, '{name}')"):
            session.query(sql)
        for step in ("END", "PREPARE"):
            session.query(f"XA {step} '{name}'")
        return closing(session)

    with prepare("kept", 10) as kept, prepare("undone", 11) as undone:
        equal_after(copy, 0)
        db.execute("FLUSH BINARY LOGS; DELETE FROM t WHERE id = 0")
        equal_after(copy, 1)
        equal_after(followed(db, "other"), 0)
        kept.query("XA COMMIT 'kept'")
        undone.query("XA ROLLBACK 'undone'")
    with prepare("quick", 12) as quick:
        quick.query("XA COMMIT 'quick'")
    db.execute("XA START 'a'; DELETE FROM t WHERE id = 1; XA END 'a'; XA COMMIT 'a' ONE PHASE")
    equal_after(copy, 3)


def test_a_table_without_transactions_beside_one_that_rolls_back(maria, monkeypatch):
    db = maria  # with GTIDs, MySQL refuses such a mix
    monkeypatch.setattr(sorting, "_HELD_BYTES", 0)  # so that the rollback cuts a file
    db.execute("CREATE TABLE m (id int PRIMARY KEY) ENGINE = MyISAM")
    lasting, copy = db.follow("m"), followed(db)
    assert "has no snapshots" in said(db.inspect("m"))
    db.execute(
        "BEGIN; INSERT INTO t VALUES (10, 'kept'); SAVEPOINT `a b`; INSERT INTO t VALUES (11, 'x');"
        " INSERT INTO m VALUES (1); ROLLBACK TO `A B`; INSERT INTO t VALUES (12, 'kept'); COMMIT;"
        " BEGIN; INSERT INTO t VALUES (13, 'x'); INSERT INTO m VALUES (2); ROLLBACK"
    )
    equal_after(copy, 2)
    equal_after(lasting, 2)


def test_a_write_logged_as_a_statement_is_a_gap_even_through_a_trigger(db):
    table(db, "other")
    table(db)
    db.execute("CREATE TRIGGER x AFTER DELETE ON other FOR EACH ROW DELETE FROM t WHERE id = 1")
    copy = db.follow("t")
    db.execute("SET binlog_format = STATEMENT; DELETE FROM other WHERE v = 'v1'")
    gap(copy, "logged as a statement")


def test_a_temporary_table_of_the_same_name_empties_nothing(db):
    copy = followed(db)
    db.execute("CREATE TEMPORARY TABLE t (id int); TRUNCATE t; DROP TABLE t")
    equal_after(copy, 0)


def test_cascades_are_a_gap_where_they_are_not_logged(db, tmp_path):
    db.execute(
        "CREATE TABLE a (id int PRIMARY KEY, v int); INSERT INTO a VALUES (1, 1), (2, 2);"
        " CREATE TABLE b (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES a (id)"
        "  ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO b VALUES (1), (2);"
        " CREATE TABLE t (id int PRIMARY KEY, b int, FOREIGN KEY (b) REFERENCES b (id)"
        "  ON DELETE SET NULL ON UPDATE CASCADE); INSERT INTO t VALUES (1, 1), (2, 2)"
    )
    copy = db.follow("t")
    db.execute("UPDATE a SET v = 9; INSERT INTO a VALUES (3, 3)")
    equal_after(copy, 0)
    is_logged = db.query("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")
    for change in ("DELETE FROM a WHERE id = 1", "UPDATE a SET id = 7 WHERE id = 2"):
        db.execute(change)
        if is_logged:
            equal_after(copy, 1)
        else:
            gap(copy, "a change to 'a' may have cascaded")
    with as_reader(db, tmp_path) as reader:
        assert ("does not log what the foreign key" in said(reader.inspect("t"))) != bool(is_logged)


def test_a_purged_log_is_a_gap_for_those_behind_it(db):
    behind, ahead = followed(db), followed(db, "u")
    db.execute("DELETE FROM t; FLUSH BINARY LOGS")
    ahead.catch_up()
    db.execute("DELETE FROM u")
    while len(files := db.query("SHOW BINARY LOGS")) > 1:  # MariaDB lets go a moment later
        db.execute(f"PURGE BINARY LOGS TO '{files[-1][0]}'")
    stretch = db.read(behind, ahead)
    assert ahead.catch_up(stretch) == 3
    assert "purged" in db.log.backlog(behind.position).lost
    gap(behind, "purged")


def test_a_reset_log_is_a_gap_even_where_the_place_exists_again(db):
    is_old = db.is_mariadb or db.query("SELECT VERSION()")[0][0].startswith("8.0")
    reset = "RESET MASTER" if is_old else "RESET BINARY LOGS AND GTIDS"
    db.execute(f"FLUSH BINARY LOGS; {reset}")
    early = followed(db)
    db.execute("FLUSH BINARY LOGS")
    late = db.follow("t")
    time.sleep(1.1)  # files are told apart by the second in which they were begun
    db.execute(f"{reset}; " + "UPDATE t SET id = id + 10; " * 20)
    gap(early, "was reset")
    gap(late, "was reset")


def test_a_snapshot_newer_than_the_pass_keeps_its_place(db):
    copy = followed(db)
    stretch = db.read(copy)
    db.execute("DELETE FROM t; FLUSH BINARY LOGS")
    copy.snapshot()
    position = copy.position
    assert (copy.catch_up(stretch), copy.position) == (0, position)


def test_columns_changed_behind_the_logs_back_are_a_gap(db):
    copy = followed(db)
    for change in ("ADD w int DEFAULT 4", "MODIFY w bigint", "DROP w"):
        db.execute(f"SET sql_log_bin = 0; ALTER TABLE t {change}")
        gap(copy, "column 'w'")


def test_rows_logged_without_names_are_a_gap(db):
    copy = followed(db)
    db.set("binlog_row_metadata", "MINIMAL")
    db.execute("DELETE FROM t")
    with pytest.raises(LoadbookError, match="binlog_row_metadata = 'FULL'"):
        copy.catch_up()
    db.set("binlog_row_metadata", "FULL")
    gap(copy, "binlog_row_metadata was not FULL")


def test_a_json_edit_logged_in_part_is_a_gap(my):
    my.execute("CREATE TABLE t (id int PRIMARY KEY, j json)")
    my.execute("INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'b', REPEAT('x', 200)))")
    copy = my.follow("t")
    my.execute(
        "SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET j = JSON_SET(j, '$.a', 2)"
    )
    gap(copy, "binlog_row_value_options")


def test_a_snapshot_waits_out_an_open_write_and_lets_others_write(my, monkeypatch):
    monkeypatch.setattr(joining, "_POLITE_SECONDS", 1)
    monkeypatch.setattr(joining, "_TRIES", 2)
    table(my)
    with my.transaction() as run, ThreadPoolExecutor() as pool:
        run("DELETE FROM t WHERE id = 0")
        taking = pool.submit(my.follow, "t")
        while not taking.done():
            my.execute("SET lock_wait_timeout = 1; UPDATE t SET v = RAND() WHERE id = 1")
        with pytest.raises(PassingError, match="stayed open"):
            taking.result()
    equal_after(my.follow("t"), 0)


def test_a_huge_transaction_is_read_in_bounded_memory_and_can_be_stopped(maria, monkeypatch):
    monkeypatch.setattr(sorting, "_HELD_BYTES", 1 << 18)
    monkeypatch.setattr(images, "CHUNK_BYTES", 1 << 18)
    maria.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    copy = maria.follow("t")
    maria.execute("INSERT INTO t SELECT seq, REPEAT('x', 2000) FROM seq_1_to_10000")
    described, cancel = copy._described(), Cancel()
    tracemalloc.start()
    try:
        tail = maria.read(copy).tail(copy.load, *described, copy.position, cancel)
        assert sum(len(changes.chunk.rows) for changes in tail.changes) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(sorting.Sorter, "_flush", lambda _: cancel.fire("stopped"))
    with pytest.raises(Interrupted):
        maria.read(copy, cancel=cancel)


def test_a_missing_table_holds_back_only_itself(db):
    copy, gone = followed(db), followed(db, "u")
    db.execute("DROP TABLE u; DELETE FROM t")
    assert copy.catch_up(db.read(copy, gone)) == 3
