"""What every ChangeLog must do. The SQL here is common to all the databases."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from loadbook.errors import Interrupted, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Emptied, Gap


def table(db, name="t", rows=3):
    db.execute(f"CREATE TABLE {name} (id integer PRIMARY KEY, v varchar(40))")
    if rows:
        db.execute(f"INSERT INTO {name} VALUES " + ",".join(f"({n},'v{n}')" for n in range(rows)))


def followed(db, name="t", rows=3, **asked):
    table(db, name, rows)
    return db.follow(name, **asked)


def test_inserts_updates_deletes_and_key_changes_arrive_once(logged):
    copy = followed(logged)
    assert copy.catch_up() == 0
    logged.execute("INSERT INTO t VALUES (3, NULL), (4, '')")
    logged.execute("UPDATE t SET v = 'Århus' WHERE id = 0")
    logged.execute("UPDATE t SET id = 10 WHERE id = 1")
    logged.execute("DELETE FROM t WHERE id = 2")
    assert copy.catch_up() == 5
    assert copy.values("v") == {0: "Århus", 3: None, 4: "", 10: "v1"}
    when = copy.applied[0].committed_at[0].as_py()
    assert abs(datetime.now(UTC) - when) < timedelta(hours=1)
    assert copy.catch_up() == 0


def test_changes_to_one_key_in_one_transaction_keep_their_order(logged):
    copy = followed(logged, rows=7)
    with logged.transaction() as run:
        run("DELETE FROM t WHERE id < 6")
        run("INSERT INTO t VALUES (5, 'brief')")
        run("DELETE FROM t WHERE id = 5")
        run("DELETE FROM t WHERE id = 6")
        run("INSERT INTO t VALUES (6, 'again')")
    copy.catch_up()
    assert copy.values("v") == {6: "again"}


def test_only_what_was_committed_arrives_and_only_whole(logged):
    copy = followed(logged)
    with logged.transaction() as run:
        run("INSERT INTO t VALUES (10, 'early')")
        run("SAVEPOINT s")
        run("INSERT INTO t VALUES (11, 'undone')")
        run("ROLLBACK TO SAVEPOINT s")
        logged.execute("INSERT INTO t VALUES (-1, 'between')")
        assert copy.catch_up() == 1
        logged.log.acknowledge(copy.position)
        run("INSERT INTO t VALUES (13, 'late')")
    assert copy.catch_up() == 2
    copy.assert_equal()


def test_a_truncate_is_carried_and_the_log_goes_on(logged):
    copy, other = followed(logged), followed(logged, "u")
    logged.execute("INSERT INTO t VALUES (10, 'before')")
    logged.execute("TRUNCATE TABLE t")
    logged.execute("INSERT INTO t VALUES (20, 'after')")
    stretch = logged.read(copy, other)
    copy.catch_up(stretch)
    assert Emptied() in copy.applied
    assert (copy.values("v"), other.catch_up(stretch), len(other.rows)) == ({20: "after"}, 0, 3)
    logged.log.acknowledge(copy.position)
    assert copy.catch_up() == 0


def test_writes_during_a_snapshot_are_in_the_log_and_not_in_its_slices(logged):
    copy = followed(logged, rows=100, readers=3, partition={"column": "id", "count": 3})
    copy.snapshot(meanwhile=lambda: logged.execute("UPDATE t SET id = id + 100"))
    assert sorted(copy.values("v")) == list(range(100))
    assert copy.catch_up() == 100
    copy.assert_equal()


def test_snapshots_taken_amid_writes_join_the_log_exactly(logged):
    """Each write moves a row on by one key, so a change lost or repeated shows."""
    followed(logged, "first")
    table(logged, rows=0)
    logged.execute("INSERT INTO t VALUES (0, 'a'), (1000000, 'b')")
    done = Cancel()

    def write(which):
        while not done.fired:
            with logged.transaction() as run:
                for _ in range(3):
                    run(f"UPDATE t SET id = id + 1 WHERE v = '{which}'")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, which) for which in "ab"]
        try:
            copies = [logged.follow("t") for _ in range(5)]
        finally:
            done.fire("enough")
    for writer in writers:
        writer.result()
    stretch = logged.read(*copies)
    assert sum(copy.catch_up(stretch) for copy in copies) > 0
    for copy in copies:
        copy.assert_equal()


def test_one_pass_serves_tables_at_different_positions_and_can_be_repeated(logged):
    behind, ahead = followed(logged), followed(logged, "u")
    logged.execute("DELETE FROM t WHERE id = 0; DELETE FROM u WHERE id = 0")
    ahead.catch_up()
    late = followed(logged, "w")
    logged.execute("DELETE FROM t WHERE id = 1; DELETE FROM u WHERE id = 1; DELETE FROM w")
    logged.read(behind, ahead, late)
    stretch = logged.read(behind, ahead, late)
    logged.execute("DELETE FROM t")
    assert [copy.catch_up(stretch) for copy in (behind, ahead, late)] == [2, 1, 3]
    assert behind.position.at == stretch.end.at
    assert not logged.read(ahead).covers(late.load, late.position)


def test_a_plain_added_column_follows_the_log(logged):
    copy = followed(logged)
    logged.execute("UPDATE t SET v = 'early' WHERE id = 0")
    logged.execute("ALTER TABLE t ADD COLUMN w integer")
    logged.execute("UPDATE t SET w = 7 WHERE id = 1")
    copy.catch_up()
    assert copy.values("w") == {0: None, 1: 7, 2: None}


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD COLUMN w integer DEFAULT 5",
        "ALTER TABLE t RENAME COLUMN v TO w",
        "ALTER TABLE t DROP COLUMN v; ALTER TABLE t ADD COLUMN v varchar(40)",
        "DROP TABLE t; CREATE TABLE t (id integer PRIMARY KEY, v varchar(40))",
        "ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t",
    ],
)
def test_what_the_log_cannot_carry_is_a_gap_for_that_table_alone(logged, change):
    copy, other = followed(logged), followed(logged, "other")
    table(logged, "u", 1)
    logged.execute(f"{change}; DELETE FROM other")
    stretch = logged.read(copy, other)
    with pytest.raises(Gap):
        copy.catch_up(stretch)
    assert other.catch_up(stretch) == 3
    copy.snapshot()
    logged.execute("INSERT INTO t (id) VALUES (50)")
    assert copy.catch_up() == 1
    copy.assert_equal()


def test_a_position_in_another_log_is_a_gap(logged):
    copy = followed(logged)
    stretch = logged.read(copy)
    copy.position = replace(copy.position, log="another")
    table_now, request = copy._described()
    with pytest.raises(Gap):
        list(stretch.tail(copy.load, table_now, request, copy.position, Cancel()).changes)


def test_random_changes_to_a_key_of_two_columns(logged):
    logged.execute("CREATE TABLE t (v integer, b varchar(9), a integer, PRIMARY KEY (a, b))")
    copy, rng, live = logged.follow("t", ["a", "b"]), random.Random(3), set()
    for _ in range(4):
        with logged.transaction() as run:
            for step in range(60):
                one, to = ((rng.randrange(4), rng.choice("xyz")) for _ in range(2))
                where = f"WHERE a = {one[0]} AND b = '{one[1]}'"
                if one not in live:
                    run(f"INSERT INTO t VALUES ({step}, '{one[1]}', {one[0]})")
                    live.add(one)
                elif to == one or to not in live:
                    run(f"UPDATE t SET a = {to[0]}, b = '{to[1]}', v = NULL {where}")
                    live = live - {one} | {to}
                else:
                    run(f"DELETE FROM t {where}")
                    live.remove(one)
        copy.catch_up()
        assert set(copy.rows) == live
        copy.assert_equal()


def test_inspect_passes_a_sound_table_and_backlog_follows_the_end(logged):
    table(logged)
    assert not [finding for finding in logged.inspect("t") if finding.blocks]
    copy = logged.follow("t")
    logged.execute("DELETE FROM t")
    copy.catch_up()
    backlog = logged.log.backlog(copy.position)
    assert (backlog.lost, backlog.end.log) == (None, copy.position.log)
    assert backlog.end.at >= copy.position.at


def test_a_pass_can_be_cancelled(logged):
    copy, cancel = followed(logged), Cancel()
    cancel.fire("stopped")
    with pytest.raises(Interrupted):
        logged.read(copy, cancel=cancel)


@pytest.mark.parametrize("step", ["catch_up", "snapshot"])
def test_a_column_added_and_filled_just_after_the_table_was_described_is_not_lost(
    logged, monkeypatch, step
):
    copy = followed(logged)
    described = logged.source.describe(copy.load)
    logged.execute("ALTER TABLE t ADD w integer")
    logged.execute("UPDATE t SET w = 5")
    with monkeypatch.context() as patch, suppress(PassingError):
        patch.setattr(logged.source, "describe", lambda _: described)
        getattr(copy, step)()
    try:
        copy.catch_up()
    except Gap:
        copy.snapshot()
    assert copy.values("w") == {0: 5, 1: 5, 2: 5}
