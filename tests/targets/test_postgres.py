import random
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest

from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.target import Change, Scope
from loadbook.targets.postgres import catalog, server
from loadbook.targets.postgres import table as table_module
from tests.targets.bench import adding, commit, numbers, scan, target_for

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


def staged_tables(pg):
    return pg.place.query("SELECT count(*) FROM pg_tables WHERE tablename ~ '^_lb_staged'")[0][0]


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@contextmanager
def role(pg, options=""):
    name = f"role_{uuid.uuid4().hex[:8]}"
    pg.place.execute(f"CREATE ROLE {name} {options}")
    try:
        yield name
    finally:
        pg.place.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def test_readers_see_the_old_rows_during_a_reload_and_in_an_older_snapshot(pg, postgres):
    pg.add(numbers(1))
    with closing(postgres.connect()) as reader, pg.open() as table:
        reader.execute("SET lock_timeout = '5s'")
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        seen = []
        change = adding(table, numbers(2), replace=True)
        commit(table, change, lambda: seen.extend(pg.ids()))
        assert seen == [1]
        assert reader.execute("SELECT id FROM t").fetchall() == [(1,)]
    assert pg.ids() == [2]


def test_a_retyped_column_keeps_grants_and_views_upon_views(pg):
    pg.add(pa.table({"id": pa.array([1], pa.int32())}))
    with role(pg) as reader, role(pg) as owner, role(pg) as stranger:
        pg.place.execute(f"""
            CREATE VIEW "V 1" WITH (security_barrier) AS SELECT id, '50%\\' AS note FROM t;
            CREATE VIEW v2 AS SELECT a.id FROM "V 1" a JOIN t USING (id);
            GRANT SELECT ON t, "V 1" TO {reader}, {owner}; GRANT SELECT (id) ON v2 TO {reader};
            ALTER VIEW v2 OWNER TO {owner};
            COMMENT ON VIEW v2 IS 'it''s'; COMMENT ON COLUMN v2.id IS 'key';
            ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {stranger}""")
        facts = """
            SELECT relname, relowner, reloptions, obj_description(oid), col_description(oid, 1),
                ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
                ARRAY(SELECT attacl::text FROM pg_attribute WHERE attrelid = oid AND attnum > 0)
            FROM pg_class WHERE relname IN ('t', 'V 1', 'v2') ORDER BY 1"""
        before = pg.place.query(facts)
        pg.add(numbers(2**40), replace=True)
        assert pg.place.query(facts) == before
        assert pg.ids("v2") == [2**40]


@pytest.mark.parametrize("view", ["VIEW", "MATERIALIZED VIEW"])
def test_a_view_that_cannot_be_kept_stops_the_load_and_is_named(pg, view):
    pg.add(pa.table({"id": [1], "gone": [1]}))
    pg.place.execute(f"CREATE {view} report AS SELECT id, gone FROM t")
    with pytest.raises(LoadbookError, match=r"view public\.report cannot be kept while 'gone'"):
        pg.add(numbers(2), replace=True)
    assert pg.ids("report") == pg.ids() == [1]


def test_a_cascading_foreign_key_is_never_set_off(pg):
    pg.add(numbers(1))
    pg.place.execute("""
        ALTER TABLE t ADD UNIQUE (id);
        CREATE TABLE notes (id bigint REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO notes VALUES (1)""")
    with pytest.raises(LoadbookError, match=r"would change rows of public\.notes"):
        pg.add(numbers(1), replace=True)
    assert pg.ids("notes") == [1]


def test_columns_that_the_server_fills_are_left_alone(pg):
    pg.add(numbers(1))
    pg.place.execute("ALTER TABLE t ADD twice bigint GENERATED ALWAYS AS (id * 2) STORED")
    pg.add(numbers(4), replace=True)
    assert pg.place.query("SELECT * FROM t") == [(4, 8)]


def merge(pg, rows):
    with pg.open() as table:
        commit(table, adding(table, rows, ends=[pg.ends(table, rows)]))


def test_after_the_first_merge_a_merge_reads_no_more_than_it_changes(pg, monkeypatch):
    def rows_read():
        pg.target.close()  # a session reports its counts as it ends
        until(lambda: not pg.place.query(f"SELECT {OTHERS} AND backend_type = 'client backend'"))
        return pg.place.query("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 't'")

    monkeypatch.setattr(catalog, "COUNTED_UP_TO_BYTES", 0)
    pg.add(numbers(*range(50_000)))
    merge(pg, numbers(1))
    [(before,)] = rows_read()
    merge(pg, numbers(7, 30_000, 60_000))
    assert rows_read()[0][0] - before < 100
    assert pg.place.query("SELECT count(*) FROM pg_indexes WHERE tablename = 't'") == [(1,)]


def test_keys_too_long_for_an_index_still_merge(pg):
    long = pa.table({"id": [random.Random(1).randbytes(4000).hex()]})
    pg.add(pa.table({"id": ["a"]}))
    for rows in (pa.table({"id": ["a"]}), long, long):
        merge(pg, rows)
    assert pg.ids() == sorted(["a", long["id"][0].as_py()])


@pytest.mark.parametrize(
    ("outside", "doubted"),
    [
        ("VACUUM FULL", False),
        ("DELETE FROM t", True),
        ("TRUNCATE t; INSERT INTO t VALUES (1)", True),
        (  # as restoring a dump of the database does
            "ALTER TABLE t RENAME TO a; ALTER TABLE _loadbook_receipts RENAME TO b;"
            "CREATE TABLE t AS TABLE a; CREATE TABLE _loadbook_receipts AS TABLE b",
            False,
        ),
    ],
)
def test_doubt_about_a_table_too_large_to_count_each_time(pg, monkeypatch, outside, doubted):
    monkeypatch.setattr(catalog, "COUNTED_UP_TO_BYTES", 0)
    pg.add(numbers(1, 2))
    merge(pg, numbers(2, 3))
    pg.place.execute(outside)
    assert bool(pg.receipt().doubt) == doubted


def test_staged_rows_lost_in_a_restart_are_not_committed(pg):
    first = pg.add(numbers(1))
    with pg.open() as table:
        change = adding(table, numbers(2), replace=True)
        pg.place.execute(f"TRUNCATE {change.staged[0].name.sql}")  # as recovery does
        with pytest.raises(PassingError, match="0 of 1 staged rows"):
            commit(table, change)
    assert (pg.ids(), pg.receipt(), staged_tables(pg)) == ([1], first, 0)


def test_sweep_removes_a_dead_attempt_s_tables_and_ends_its_sessions(pg):
    pg.add(pa.table({"id": pa.repeat("x" * 1000, 40_000)}))
    with pg.open(attempt="dead") as frozen:
        adding(frozen, numbers(1))
        stuck = frozen.scan(["id"], Scope())
        next(stuck)
        with pg.open() as table:
            table.sweep("dead")
            assert staged_tables(pg) == 0
            commit(table, adding(table, numbers(2), replace=True))  # needs the table to itself
        with pytest.raises(PassingError):
            list(stuck)
    assert pg.ids() == [2]


def test_a_worker_frozen_in_its_commit_gives_way_and_cannot_commit_late(pg, monkeypatch):
    pg.add(numbers(1))

    def freeze():
        monkeypatch.undo()
        pg.add(numbers(3))

    with pg.open() as frozen:
        change = adding(frozen, numbers(2))
        monkeypatch.setattr(table_module, "FROZEN_AFTER", "1s")
        with pytest.raises(PassingError):
            commit(frozen, change, freeze)
    assert pg.ids() == [1, 3]


def test_a_connection_lost_at_the_commit_is_a_passing_error(pg):
    pg.add(numbers(1))
    with pg.open() as table, pytest.raises(PassingError):
        commit(
            table,
            adding(table, numbers(2)),
            lambda: pg.place.query(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}"),
        )
    assert (pg.ids(), staged_tables(pg)) == ([1], 0)


def test_a_connection_lost_while_staging_is_a_passing_error(pg):
    def batches():
        for _ in range(3):
            yield from numbers(*range(1000)).to_batches()
            pg.place.query(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")

    with pg.open() as table, pytest.raises(PassingError):
        table.staging(numbers().schema).write(batches())


@pytest.mark.parametrize("work", ["commit", "scan"])
def test_cancel_ends_a_statement_and_a_lock_is_not_waited_for_for_ever(
    pg, postgres, monkeypatch, work
):
    def do(table):
        return commit(table, Change(table.schema)) if work == "commit" else scan(table)

    pg.add(numbers(1))
    cancel = Cancel()
    with (
        pg.open(cancel=cancel) as told_to_stop,
        pg.open() as impatient,
        ThreadPoolExecutor(1) as pool,
        closing(postgres.connect()) as other,
    ):
        other.execute("BEGIN; LOCK TABLE t")
        waiting = pool.submit(do, told_to_stop)
        until(lambda: pg.place.query(f"SELECT {OTHERS} AND wait_event_type = 'Lock'"))
        cancel.fire("timed out")
        with pytest.raises(Interrupted, match="timed out"):
            waiting.result(30)
        monkeypatch.setattr(server, "LOCK_WAIT", "50ms")
        with pytest.raises(PassingError, match="Another session holds the table"):
            do(impatient)


def test_loads_in_turn_share_one_connection(pg):
    for name in "abc":
        pg.add(numbers(1), name)
    assert len(pg.place.query(f"SELECT {OTHERS} AND backend_type = 'client backend'")) == 1


def test_a_user_needs_only_rights_on_the_schema(pg, monkeypatch):
    monkeypatch.setenv("ITS_PASSWORD", "a b'c\\d")
    with role(pg, "LOGIN PASSWORD 'a b''c\\d'") as user:
        pg.place.execute(f"CREATE SCHEMA raw; GRANT USAGE, CREATE ON SCHEMA raw TO {user}")
        fields = pg.place.connection | {"user": user, "password": {"secret": "ITS_PASSWORD"}}
        pg.target = target_for(fields, pg.folder)
        with closing(pg.target):
            pg.add(numbers(1), "raw.t")
            with pytest.raises(LoadbookError, match="needs USAGE and CREATE"):
                pg.add(numbers(1), "other.t")
        assert pg.ids("raw.t") == [1]


@pytest.mark.parametrize(
    "wrong",
    [{"password": {"secret": "WRONG"}}, {"database": "none"}, {"options": {"sslmod": "x"}}],
    ids=str,
)
def test_a_wrong_setting_is_not_retried(pg, monkeypatch, wrong):
    monkeypatch.setenv("WRONG", "not-the-password")
    pg.target = target_for(pg.place.connection | wrong, pg.folder)
    with pytest.raises(LoadbookError, match="Check `database`") as raised:
        pg.receipt()
    assert not isinstance(raised.value, PassingError)
    assert "not-the-password" not in str(raised.value)


def test_a_server_that_is_down_is_a_passing_error(pg):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        pg.target = target_for(pg.place.connection | {"port": ours.getsockname()[1]}, pg.folder)
        with pytest.raises(PassingError, match="that the server is up"):
            pg.receipt()


def test_addresses(tmp_path):
    one = target_for({"type": "postgres", "database": "d"}, tmp_path)
    fields = {"type": "postgres", "database": "d", "host": "127.0.0.1", "port": 5432, "user": "u"}
    assert one.address("t") == target_for(fields, tmp_path).address("public.t") != one.address("T")
    assert one.address("é" * 31 + "x")
    with pytest.raises(LoadbookError, match="shorter `target_table`"):
        one.address("é" * 32)
