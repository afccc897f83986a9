"""The slot, the join of snapshot and log, and servers that lose their past."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pytest

from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Gap
from loadbook.sources.changes.postgres import checks, facts, joining, slot
from loadbook.sources.changes.postgres.server import lsn_number, tries
from tests import servers
from tests.changes.logged import Logged
from tests.changes.test_conformance import followed, table


def until(condition):
    assert any(condition() for _ in tries(60, Cancel()))


def slots(pg, what="slot_name::text"):
    found = pg.query(f"SELECT {what} FROM pg_replication_slots WHERE database = current_database()")
    return [value for (value,) in found]


def watching_locks(pg):
    return pg.query(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
        " AND pid <> pg_backend_pid() AND query LIKE '%DISTINCT virtualtransaction%'"
    )


def test_many_tables_at_once_share_one_slot_and_one_publication(pg, tmp_path):
    names = [f"t{n}" for n in range(4)]
    for name in names:
        table(pg, name)
    with closing(Logged(pg.database, tmp_path)) as rival, ThreadPoolExecutor(4) as pool:
        copies = list(pool.map(Logged.follow, [pg, rival] * 2, names))
    assert slots(pg) == [pg.name]
    pg.execute(";".join(f"DELETE FROM {name}" for name in names))
    stretch = pg.read(*copies)
    assert [copy.catch_up(stretch) for copy in copies] == [3] * 4
    assert len(pg.log.release()) == 2
    assert (slots(pg), pg.query("SELECT 1 FROM pg_publication"), pg.log.release()) == ([], [], [])


def test_two_databases_of_one_server_can_use_one_name(pg, postgres_server, tmp_path):
    copy = followed(pg)
    with postgres_server.fresh() as second, closing(Logged(second, tmp_path, pg.name)) as other:
        twin = followed(other)
        pg.log.release()
        other.execute("DELETE FROM t")
        assert twin.catch_up() == 3
    assert twin.position.log != copy.position.log


@pytest.mark.parametrize("old_release", [False, True])
def test_a_transaction_open_while_its_table_is_published_is_not_lost(pg, monkeypatch, old_release):
    if old_release:
        monkeypatch.setattr(checks, "_MENDED", dict.fromkeys(range(12, 99), 990000))
    followed(pg, "first")
    table(pg)
    with ThreadPoolExecutor() as pool, pg.transaction() as run:
        run("INSERT INTO t VALUES (10, 'before')")
        joined = pool.submit(pg.follow, "t")
        until(lambda: watching_locks(pg))
        pg.execute("BEGIN; SET lock_timeout = '5s'; DELETE FROM t; ROLLBACK")  # is not held up
        run("INSERT INTO t VALUES (12, 'after')")
    copy = joined.result()
    pg.execute("INSERT INTO t VALUES (13, 'later')")
    assert copy.catch_up() == 1
    assert {10, 12, 13} <= set(copy.values("v"))


@pytest.mark.parametrize("prepared", [False, True])
def test_a_writer_that_stays_open_is_named(pg, monkeypatch, prepared):
    followed(pg, "first")
    table(pg)
    monkeypatch.setattr(slot, "OPEN_TRANSACTION_SECONDS", 0.05)
    with pg.transaction() as run:
        run("DELETE FROM t" + f"; PREPARE TRANSACTION '{pg.name}'" * prepared)
        with pytest.raises(PassingError, match="a prepared" if prepared else r"process \d+"):
            pg.follow("t")
    if prepared:
        pg.execute(f"COMMIT PREPARED '{pg.name}'")
    assert pg.follow("t").rows == {}


def test_making_the_slot_names_the_transaction_that_it_waits_for(pg, monkeypatch):
    table(pg)
    monkeypatch.setattr(slot, "OPEN_TRANSACTION_SECONDS", 0.5)
    with pg.transaction() as run:
        run("DELETE FROM t")
        with pytest.raises(PassingError, match=r"make the slot .*process \d+"):
            pg.follow("t")
    assert slots(pg) == []


def test_commits_between_the_position_and_the_snapshot_are_not_repeated(pg, monkeypatch):
    table(pg)
    publish = joining.Joining.publish
    with closing(pg.database.connect(autocommit=False)) as slow:

        def then_write(*given):
            published = publish(*given)
            slow.execute("DELETE FROM t WHERE id = 0")  # older than the next, and unseen
            pg.execute("DELETE FROM t WHERE id = 1")
            return published

        monkeypatch.setattr(joining.Joining, "publish", then_write)
        copy = pg.follow("t")
        slow.commit()
    assert set(copy.values("v")) == {0, 2}
    assert copy.catch_up() == 1
    assert (set(copy.values("v")), copy.position.facts["seen"]) == ({2}, None)


def test_transactions_are_compared_across_the_wrap_of_their_numbers():
    wrap = 3 << 32
    seen = facts.seen_by(f"{wrap - 5}:{wrap + 5}:{wrap - 5},{wrap + 3}", until=100)
    xids = pa.array([2**32 - 6, 2**32 - 5, 2**32 - 1, 3, 4, 5, 4])
    commits = pa.array([1, 2, 3, 4, 5, 6, 100])
    expected = [True, False, True, False, True, False, False]
    assert facts.was_seen(seen, xids, commits).to_pylist() == expected


def test_a_commit_that_was_not_flushed_yet_is_read(pg):
    copy = followed(pg)
    pg.execute("SET synchronous_commit = off; DELETE FROM t")
    assert copy.catch_up() == 3


def test_writes_to_other_tables_do_not_keep_the_log(pg):
    copy = followed(pg)
    pg.execute("CREATE TABLE noise AS SELECT generate_series(1, 50000)")
    held = pg.log.backlog(copy.position).held_bytes
    assert held > 1 << 20
    old = copy.position
    for _ in range(2):
        pg.execute("CHECKPOINT")
        assert copy.catch_up() == 0
        pg.log.acknowledge(copy.position)
    pg.log.acknowledge(old)
    assert list(map(lsn_number, slots(pg, "confirmed_flush_lsn::text"))) == [copy.position.at]
    assert pg.log.backlog(copy.position).held_bytes < held / 10


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        ("SELECT pg_drop_replication_slot('NAME')", "no longer exists"),
        (
            "SELECT pg_drop_replication_slot('NAME'); DELETE FROM t WHERE id = 1; "
            "SELECT pg_create_logical_replication_slot('NAME', 'pgoutput')",
            "made again",
        ),
        ("SELECT pg_replication_slot_advance('NAME', pg_current_wal_lsn())", "moved past"),
        ("DROP PUBLICATION NAME; DELETE FROM t WHERE id = 1", "publication no longer"),
        (
            "DROP PUBLICATION NAME; DELETE FROM t WHERE id = 1; "
            "CREATE PUBLICATION NAME FOR TABLE t",
            "publication was",
        ),
    ],
)
def test_a_lost_slot_or_publication_is_a_gap_for_every_table(pg, mishap, why):
    copy, other = followed(pg), followed(pg, "u")
    pg.execute("DELETE FROM t WHERE id = 0; DELETE FROM u WHERE id = 0")
    for statement in mishap.replace("NAME", pg.name).split("; "):
        pg.execute(statement)
    with pytest.raises(Gap, match=why):
        copy.catch_up()
    pg.log.acknowledge(copy.position)
    copy.snapshot()
    pg.execute("DELETE FROM t WHERE id = 2")
    stretch = pg.read(copy, other)
    assert copy.catch_up(stretch) == 1
    with pytest.raises(Gap):
        other.catch_up(stretch)


def test_a_backlog_that_the_server_may_not_collect_is_skipped_by_a_snapshot(postgres, tmp_path):
    for setting in ("temp_file_limit = '100kB'", "work_mem = '64kB'"):
        postgres.execute(f"ALTER DATABASE {postgres.database} SET {setting}")
    with closing(Logged(postgres, tmp_path)) as pg:
        copy = followed(pg, rows=5000)
        pg.execute("UPDATE t SET v = 'new'")
        with pytest.raises(Gap, match="temp_file_limit"):
            copy.catch_up()
        copy.snapshot()
        pg.execute("DELETE FROM t WHERE id = 0")
        assert copy.catch_up() == 1


def test_a_busy_slot_is_waited_for_and_the_wait_can_be_ended(pg, monkeypatch):
    copy = followed(pg)
    pg.execute("DELETE FROM t")
    replication = pg.database.connect()
    options = replication.info.get_parameters() | {"password": pg.database.password}
    with replication, type(replication).connect(**options, replication="database") as holder:
        holder.pgconn.send_query(
            f"START_REPLICATION SLOT {pg.name} LOGICAL 0/0"
            f" (proto_version '1', publication_names '{pg.name}')".encode()
        )
        until(lambda: slots(pg, "active") == [True])
        with monkeypatch.context() as patched:
            patched.setattr(slot, "BUSY_SECONDS", 0.05)
            with pytest.raises(PassingError, match=r"pg_terminate_backend\(\d+\)"):
                pg.read(copy)
        cancel = Cancel()
        threading.Timer(0.1, cancel.fire, ["stopped"]).start()
        with pytest.raises(Interrupted):
            pg.read(copy, cancel=cancel)
        threading.Timer(0.2, holder.close).start()
        assert copy.catch_up() == 3


def test_a_position_past_the_server_s_end_is_a_gap(pg):
    copy = followed(pg)
    copy.position = replace(copy.position, at=copy.position.at + (1 << 40))
    assert "restored" in pg.log.backlog(copy.position).lost
    with pytest.raises(Gap, match="restored"):
        copy.catch_up()


def test_places_written_anew_since_a_restart_are_a_gap(pg):
    """As a server started from a copy of its disk would show."""
    copy = followed(pg)
    pg.execute("DELETE FROM t WHERE id = 0")
    copy.catch_up()
    copy.position.facts["server"][0] -= 1
    with pytest.raises(Gap, match="restored"):
        copy.catch_up()


def test_a_slot_that_the_server_gave_up_is_replaced(postgres_server, tmp_path):
    settings = {"max_slot_wal_keep_size": "1MB", "max_replication_slots": 1}
    with (
        servers.postgres_server(**settings) as server,
        closing(Logged(server.admin, tmp_path)) as pg,
        closing(Logged(server.admin, tmp_path, "second")) as second,
    ):
        copy = followed(pg)
        with pytest.raises(LoadbookError, match="SET max_replication_slots = 6"):
            second.follow("t")
        for n in range(3):
            pg.execute(f"DELETE FROM t WHERE id = {n}; SELECT pg_switch_wal()")
        pg.execute("CHECKPOINT")
        assert "gave up" in pg.log.backlog(copy.position).lost
        with pytest.raises(Gap, match="max_slot_wal_keep_size"):
            copy.catch_up()
        copy.snapshot()
        pg.execute("INSERT INTO t VALUES (5)")
        assert copy.catch_up() == 1


def test_a_server_without_a_logical_log_is_told_what_to_set(postgres_server, tmp_path):
    with (
        servers.postgres_server(wal_level="replica") as server,
        closing(Logged(server.admin, tmp_path)) as pg,
    ):
        table(pg)
        (finding,) = [finding for finding in pg.inspect("t") if finding.blocks]
        assert finding.message.endswith("ALTER SYSTEM SET wal_level = logical;")
        with pytest.raises(LoadbookError, match="wal_level"):
            pg.follow("t")
        assert pg.query("SELECT 1 FROM pg_publication") == []


@pytest.mark.slow
def test_a_promoted_standby_is_another_log_even_at_the_same_place(postgres_server, tmp_path):
    with (
        servers.postgres_server(hot_standby="on") as server,
        closing(Logged(server.admin, tmp_path)) as pg,
    ):
        copy = followed(pg)
        with servers.standby_of(pg.database) as standby, closing(Logged(standby, tmp_path)) as heir:
            assert "is a standby" in heir.inspect("t")[0].message
            heir.execute("SELECT pg_promote()")
            other = followed(heir, "u")
            pg.execute("DELETE FROM t WHERE id = 0")  # which the standby never got
            copy.catch_up()
            copy.logged, copy.position = heir, replace(copy.position, at=other.position.at)
            with pytest.raises(Gap, match="promoted"):
                copy.catch_up()


def test_a_commit_that_is_logged_but_not_yet_visible_brings_its_partition(tmp_path, monkeypatch):
    absent = {"synchronous_standby_names": "absent", "synchronous_commit": "local"}
    with (
        servers.postgres_server(**absent) as server,
        closing(Logged(server.admin, tmp_path)) as pg,
        ThreadPoolExecutor() as pool,
    ):
        pg.execute("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)")
        copy, waiting = pg.follow("t"), "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

        def held(statements):
            pool.submit(pg.execute, f"SET synchronous_commit = on; {statements}")
            until(lambda: pg.query(f"SELECT 1 {waiting}"))

        def let_go():
            pg.query(f"SELECT pg_cancel_backend(pid) {waiting}")

        try:
            held("CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)")
            with monkeypatch.context() as patch:
                patch.setattr(slot, "OPEN_TRANSACTION_SECONDS", 0)
                with pytest.raises(PassingError, match="standby"):
                    pg.read(copy)
            with monkeypatch.context() as patch:
                patch.setattr(joining, "tries", lambda *given: (let_go(), tries(*given))[1])
                assert copy.catch_up() == 1
            held("INSERT INTO t VALUES (2)")  # a plain write is not waited for
            assert copy.catch_up() == 1
        finally:
            let_go()
        assert copy.values("id") == {1: 1, 2: 2}
