"""A retry of a big load keeps the slices that are still right, and only those."""

import os
import signal
import time
from datetime import UTC, datetime

import psutil
import pyarrow.parquet as pq
import pytest

from loadbook.engine.events import RunStopping
from loadbook.errors import Interrupted
from loadbook.model.cancel import Cancel
from loadbook.sources.sql import split
from tests import servers
from tests.control.world import until
from tests.scale.rig import (
    ALL,
    BY_WATERMARK,
    CUT,
    DAY,
    NEXT_DAY,
    RELOAD,
    ROWS,
    SLICES,
    Rig,
    fill,
    is_exact,
    reading,
    scanning,
)
from tests.targets.places import open_place


@pytest.mark.parametrize(
    "load",
    [
        RELOAD,
        {**CUT, "pattern": "append"},
        {**CUT, "pattern": "snapshot_merge", "keys": ["id"]},
        {**CUT, "pattern": "scd2_merge", "keys": ["id"]},
    ],
    ids=lambda load: load["pattern"],
)
def test_only_slices_that_are_owed_or_changed_are_read_again(rig, postgres, load):
    rig.load(**load)
    rig.run(fail_after=18)
    assert "18 of 20" in rig.notes
    postgres.execute("UPDATE items SET v = 'new' WHERE id = 150")
    postgres.execute("DELETE FROM items WHERE id = 450")
    postgres.execute("UPDATE items SET id = 5000 WHERE id = 750")  # from a kept slice to the last
    job = rig.run()
    assert rig.read == [1, 4, 7, 18, 19]
    assert "15 of 20, with 1,500 rows, each proved unchanged" in rig.notes
    assert "3 changed in the source" in rig.notes
    assert is_exact(rig, postgres)
    assert job.counts.read == job.counts.inserted == ROWS - 1
    assert len(set(rig.rows("_lb_run", "_lb_loaded_at"))) == 1
    assert rig.litter() == []
    rig.run(again=True)
    assert is_exact(rig, postgres)


def test_rows_that_move_between_blocks_are_neither_lost_nor_doubled(rig, postgres, monkeypatch):
    monkeypatch.setattr(split, "MOST_SLICE_ROWS", 1000)
    monkeypatch.setattr("loadbook.engine.load.intake.READERS", 2)
    postgres.execute("INSERT INTO items SELECT n, n, 'x' FROM generate_series(2000, 19999) n")
    postgres.execute("DELETE FROM items WHERE id = 5")
    postgres.execute("VACUUM ANALYZE items")
    rig.load(table="items", pattern="full_reload")
    rig.run(fail_after=15)
    postgres.execute("UPDATE items SET v = 'moved' WHERE id IN (3000, 19000)")
    postgres.execute("INSERT INTO items SELECT n, n, 'x' FROM generate_series(20000, 23000) n")
    postgres.execute("VACUUM (FREEZE, ANALYZE) items")
    rig.run()
    assert 5 < len(rig.read) < 10
    assert is_exact(rig, postgres)


@pytest.mark.parametrize(
    "change",
    [
        "VACUUM FULL items",
        "TRUNCATE items; INSERT INTO items SELECT n, n, '', 'calm' FROM generate_series(0, 1999) n",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
        "ALTER TABLE items DROP m, ADD m mood DEFAULT 'calm'",
    ],
)
def test_a_change_that_leaves_no_mark_on_the_rows_proves_nothing(rig, postgres, change):
    postgres.execute("CREATE TYPE mood AS ENUM ('sad', 'calm')")
    postgres.execute("ALTER TABLE items ADD m mood DEFAULT 'sad'")
    rig.load(**RELOAD)
    rig.run(fail_after=3)
    postgres.execute(change)
    rig.run()
    assert rig.read == ALL
    assert set(rig.rows("m")) == set(postgres.query("SELECT m::text FROM items"))


def test_a_transaction_that_was_open_during_the_first_read_is_noticed(rig, postgres):
    rig.load(**RELOAD)
    with postgres.connect(autocommit=False) as writer:
        writer.execute("SAVEPOINT inner_one")
        writer.execute("UPDATE items SET v = 'late' WHERE id = 250")
        postgres.execute("UPDATE items SET v = 'later' WHERE id = 1999")
        rig.run(fail_after=18)
    rig.run()
    assert rig.read == [2, 18, 19]
    assert is_exact(rig, postgres)


def test_only_a_server_on_which_nothing_was_written_is_spared_the_scans(tmp_path, request):
    """It has a server to itself, since a write to any database there would count."""
    with servers.postgres_server(autovacuum="off") as server, server.fresh() as source:
        fill(source)
        rig = Rig(tmp_path / "project", source.connection, open_place("delta", request))
        rig.load(**RELOAD)

        def retry(date, between):
            rig.run(date=date, fail_after=18)
            between()
            with scanning() as scans:
                rig.run(date=date)
            assert is_exact(rig, source)
            return len(scans), rig.read

        assert retry("2026-01-01", lambda: None) == (0, [18, 19])
        assert retry("2026-01-02", lambda: source.execute("CREATE TABLE o ()")) == (18, [18, 19])
        for date, overtaken in (("2026-01-03", False), ("2026-01-04", True)):
            with source.connect(autocommit=False) as writer:  # open during the first read
                writer.execute(f"UPDATE items SET v = '{date}' WHERE id = 250")
                if overtaken:  # so its commit leaves the highest finished transaction as it was
                    source.execute("DROP TABLE o")
                assert retry(date, writer.commit) == (18, [2, 18, 19])


@pytest.mark.slow
def test_a_standby_that_lags_behind_the_first_read_proves_nothing(tmp_path, request, monkeypatch):
    monkeypatch.setattr("loadbook.engine.load.course.fingerprint", lambda *_: "one address")
    with servers.postgres_server(autovacuum="off") as server:
        primary = server.admin
        fill(primary)
        rig = Rig(tmp_path / "project", primary.connection, open_place("delta", request))
        rig.load(**RELOAD)
        with servers.standby_of(primary) as standby:
            with primary.connect(autocommit=False) as writer:
                writer.execute("SELECT txid_current()")  # which holds the snapshot's xmin back
                primary.execute("UPDATE items SET v = 'new' WHERE id IN (5, 1995)")
                rig.run(fail_after=18)
            rig.spec["connections"]["s"]["port"] = standby.port
            rig.load(**RELOAD)
            rig.run()
            assert "Resumed the read" in rig.notes
            assert rig.read == ALL
            assert is_exact(rig, standby)

            rig.run(date=NEXT_DAY, fail_after=18)
            rig.run(date=NEXT_DAY)
            assert rig.read == [18, 19]


def test_a_view_keeps_nothing(rig, postgres):
    postgres.execute("CREATE VIEW seen AS SELECT * FROM items")
    rig.load(**RELOAD | {"table": "seen"})
    rig.run(fail_after=3)
    assert rig.litter() == []


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
@pytest.mark.parametrize("keys", [["id"], []], ids=["keyed", "keyless"])
def test_a_first_load_by_watermark_stays_under_the_first_cap(server, keys, tmp_path, request):
    source = request.getfixturevalue(server)
    fill(source)
    rig = Rig(tmp_path / "project", source.connection, open_place("delta", request))
    rig.load(**BY_WATERMARK, keys=keys)
    rig.run(fail_after=18)
    source.execute("INSERT INTO items VALUES (-1, 3000, 'in a kept slice'), (2500, 3002, 'not')")
    if keys:
        source.execute("UPDATE items SET v = 'new', at = 3001 WHERE id IN (150, 1950)")
    rig.run()
    assert rig.read == [18, 19]
    assert "as they stood then" in rig.notes
    assert {entry.watermark_to for entry in rig.project.log()} == {None, str(ROWS - 1)}
    rig.run(date=NEXT_DAY)
    assert is_exact(rig, source)


def test_the_next_load_finds_a_row_that_was_deleted_from_a_kept_slice(rig, postgres):
    rig.load(**BY_WATERMARK, keys=["id"], deletes="hard", deletes_every="7d")
    rig.run(fail_after=18)
    postgres.execute("DELETE FROM items WHERE id = 150")
    rig.run()
    assert rig.read == [18, 19]
    assert rig.run(date=NEXT_DAY).counts.deleted == 1
    assert is_exact(rig, postgres)


def test_what_cannot_be_proved_or_caught_up_with_is_not_kept(mariadb, tmp_path, request):
    fill(mariadb)
    rig = Rig(tmp_path / "project", mariadb.connection, open_place("delta", request))
    for load in (RELOAD, BY_WATERMARK | {"partition": {"column": "at", "count": SLICES}}):
        rig.load(**load)
        rig.run(fail_after=3)
        assert rig.litter() == []


def test_a_key_that_can_move_between_slices_needs_proof(rig, postgres):
    postgres.execute("ALTER TABLE items ALTER v SET NOT NULL, ADD UNIQUE (v)")
    rig.load(**BY_WATERMARK, keys=["v"])
    rig.run(fail_after=18)
    postgres.execute("DELETE FROM items WHERE id = 7; INSERT INTO items VALUES (9000, 9000, 'v7')")
    rig.run()
    assert is_exact(rig, postgres)


def test_slices_that_failed_a_check_are_read_again(rig, postgres):
    rig.load(**BY_WATERMARK, keys=["id"], expect={"min_rows": ROWS + 1})
    assert not rig.project.run(date=DAY).succeeded
    postgres.execute("INSERT INTO items VALUES (-1, 0, 'owed')")
    rig.run()
    assert is_exact(rig, postgres)


def test_a_slice_with_rejected_rows_is_read_again(rig, postgres):
    postgres.execute("UPDATE items SET v = CASE id WHEN 350 THEN 'bad' ELSE '1' END")
    rig.load(**RELOAD, cast={"v": "int32"}, expect={"max_rejected": 1})
    rig.run(fail_after=18)
    counts = rig.run().counts
    assert rig.read == [3, 18, 19]
    assert (counts.read, counts.inserted, counts.rejected) == (ROWS, ROWS - 1, 1)
    assert len(rig.place.read("big_rejects")) == 1


@pytest.mark.parametrize("rig", ["delta", "postgres"], indirect=True)
def test_rows_that_wait_to_be_compared_are_kept_on_this_machine(rig, postgres):
    rig.load(**CUT, pattern="snapshot_merge", keys=["id"], deletes="hard")
    rig.run(date="2025-12-31")
    postgres.execute("UPDATE items SET v = 'new' WHERE id IN (50, 1950)")
    rig.run(fail_after=18)
    postgres.execute("DELETE FROM items WHERE id = 450")
    counts = rig.run().counts
    assert rig.read == [4, 18, 19]
    assert (counts.read, counts.updated, counts.deleted) == (ROWS - 1, 2, 1)
    assert is_exact(rig, postgres)
    assert not list((rig.folder / ".loadbook").glob("scratch/*"))


@pytest.mark.parametrize(
    ("rig", "owed"), [("duckdb", [4, 18, 19]), ("postgres", ALL)], indirect=["rig"]
)
def test_a_first_load_into_a_database(rig, postgres, owed):
    rig.load(**RELOAD)
    rig.run(fail_after=18)
    postgres.execute("DELETE FROM items WHERE id = 450")
    for path in (rig.folder / ".loadbook").glob("scratch/kept-*/*.parquet"):
        if pq.read_table(path)[0][0].as_py() == 900:
            path.write_bytes(bytes(path.stat().st_size))
    assert rig.run().counts.inserted == ROWS - 1
    assert rig.read == sorted({*owed, 9})
    assert is_exact(rig, postgres)
    assert not list((rig.folder / ".loadbook").glob("scratch/*"))


@pytest.mark.parametrize("loaded", [False, True])
def test_after_two_kills(rig, postgres, loaded):
    rig.load(**RELOAD)
    if loaded:
        rig.run(date="2025-12-31")
    rig.kill_after(9)
    postgres.execute("UPDATE items SET v = 'new' WHERE id = 50")
    rig.kill_after(10)
    postgres.execute("UPDATE items SET v = 'newer' WHERE id = 1050")
    rig.run()
    assert rig.read == [10, 18, 19]
    assert is_exact(rig, postgres)
    assert rig.litter() == []


@pytest.mark.parametrize("rig", ["minio"], indirect=True)
def test_another_machine_goes_on_from_a_bucket(rig, postgres, postgres_server, tmp_path):
    with postgres_server.fresh() as control:
        other = Rig(tmp_path / "other", postgres.connection, rig.place)
        for one in (rig, other):
            one.spec["control"] = control.connection
            one.load(**RELOAD)
        rig.kill_after(19)
        began = datetime.now(UTC)
        other.run()
    assert other.read == [19]
    assert is_exact(other, postgres)
    assert max(other.rows("_lb_loaded_at"))[0] < began


def test_a_stalled_holder_that_wakes_does_no_harm(rig, postgres):
    rig.spec["lease_timeout"] = "2s"
    rig.load(**RELOAD)
    stalled = rig.start(signal.SIGSTOP, 12)
    try:
        until(lambda: psutil.Process(stalled.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(2.1)
        rig.run()
        assert rig.read == ALL[12:]
    finally:
        os.kill(stalled.pid, signal.SIGCONT)
        stalled.join(120)
    assert stalled.exitcode
    assert is_exact(rig, postgres)
    assert rig.litter() == []


def test_files_are_kept_by_their_content(tmp_path, request, monkeypatch):
    monkeypatch.setattr("loadbook.sources.files.tabling._SLICE_BYTES", 1)
    inbox = tmp_path / "inbox"
    inbox.mkdir()

    def write(number, text):
        path = inbox / f"part_{number:02}.csv"
        path.write_text(f"id,v\n{number},{text}\n")
        os.utime(path, (1e9, 1e9))

    for number in ALL:
        write(number, "old")
    rig = Rig(tmp_path / "p", {"type": "files", "path": str(inbox)}, open_place("delta", request))
    rig.load(files="*.csv", pattern="append")
    rig.run(fail_after=18)
    write(3, "new")
    write(5, "old")
    (inbox / "part_00.csv").unlink()
    rig.run()
    assert rig.read == [2, 17, 18]
    assert rig.rows("id", "v") == [(n, "new" if n == 3 else "old") for n in ALL[1:]]
    assert rig.litter() == []


@pytest.mark.parametrize(("rows", "slices"), [(15_000_000, 4), (40_000_000, 40), (10**10, 1024)])
def test_a_huge_table_is_cut_finely(rows, slices):
    assert split.automatic_count(rows, 2) == slices


def test_a_change_logs_snapshot_is_that_of_the_last_attempt(rig, postgres):
    rig.load(**CUT, pattern="cdc_merge", keys=["id"])
    rig.run(fail_after=18)
    postgres.execute("UPDATE items SET v = 'between' WHERE id IN (150, 1950)")
    rig.run()
    assert rig.read == [1, 18, 19]
    assert is_exact(rig, postgres)
    postgres.execute("UPDATE items SET v = 'after' WHERE id = 250")
    counts = rig.run(date=NEXT_DAY).counts
    assert (counts.read, counts.updated) == (1, 1)
    assert is_exact(rig, postgres)


def test_a_stopped_load_of_partitions_goes_on(rig, postgres):
    postgres.execute("UPDATE items SET v = CASE WHEN id % 3 > 0 THEN concat('a/', id % 3) END")
    rig.load(**RELOAD, target_partitions=["v"])
    stop = Cancel()

    def ask_to_stop():
        stop.fire("Enough.")
        until(lambda: any(isinstance(event, RunStopping) for event in events))
        raise Interrupted(stop.reason)

    events = []
    with reading(ask_to_stop, 12):
        assert rig.project.run(date=DAY, stop=stop, on_event=events.append).status == "stopped"
    rig.run()
    assert rig.read == ALL[12:]
    assert is_exact(rig, postgres)
    assert rig.litter() == []


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_source_that_was_emptied_and_refilled_is_not_caught_up_with(server, tmp_path, request):
    """PostgreSQL tells of it. Elsewhere only a watermark that has gone back does."""
    source = request.getfixturevalue(server)
    fill(source)
    rig = Rig(tmp_path / "project", source.connection, open_place("delta", request))
    rig.load(**BY_WATERMARK, keys=["id"])
    rig.run(fail_after=3)
    source.execute("TRUNCATE TABLE items")
    highest = ROWS if server == "postgres" else 7
    source.execute(f"INSERT INTO items VALUES (0, 0, 'restored'), ({ROWS}, {highest}, 'too')")
    rig.run()
    assert "emptied, restored or rewritten" in rig.notes
    assert is_exact(rig, source)


def test_a_row_that_is_replaced_in_its_place_is_noticed(rig, postgres):
    """Each slice has as many rows as it had, and freezing has hidden nothing."""
    rig.load(**RELOAD)
    rig.run(fail_after=18)
    postgres.execute("DELETE FROM items WHERE id = 150; INSERT INTO items VALUES (150, 0, 'again')")
    postgres.execute("UPDATE items SET v = 'hot' WHERE id = 350")
    postgres.execute("SELECT * FROM items WHERE id = 550 FOR UPDATE")
    postgres.execute("BEGIN; UPDATE items SET v = 'undone' WHERE id = 750; ROLLBACK")
    postgres.execute("VACUUM (FREEZE) items")
    rig.run()
    assert rig.read == [1, 3, 18, 19]
    assert is_exact(rig, postgres)
