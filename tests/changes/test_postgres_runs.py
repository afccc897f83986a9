"""Whole runs: faults that other tools have had with change logs, and the proof made short."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tests.changes.proof import prove
from tests.sources.projects import Lake

FOLLOWED = {"table": "t", "pattern": "cdc_merge", "keys": ["id"]}


def started(db, columns, rows):
    db.execute(f"CREATE TABLE t (id integer PRIMARY KEY, {columns}); INSERT INTO t VALUES {rows}")
    lake = Lake(db.harness, {"t": FOLLOWED})
    ran(lake)
    return lake


def ran(lake):
    attempts = lake.run()
    assert [attempt.error for attempt in attempts.values()] == [None] * len(attempts)
    return attempts["t"]


def test_a_truncate_between_two_inserts_leaves_the_second_and_the_log_moves_on(logged):
    lake = started(logged, "v integer", "(0, 0)")
    logged.execute("INSERT INTO t VALUES (1, 1); TRUNCATE TABLE t; INSERT INTO t VALUES (2, 2)")
    ran(lake)
    assert lake.rows("t", "id") == [(2,)]
    if logged.database.type == "postgres":
        ((name,),) = logged.query("SELECT pubname FROM pg_publication")
        held = "pg_logical_slot_peek_binary_changes(%s, NULL, NULL, 'proto_version', '1', %s, %s)"
        assert logged.query(f"SELECT 1 FROM {held}", [name, "publication_names", name]) == []
    assert ran(lake).rows_read == 0


def test_the_log_s_order_settles_an_insert_and_a_delete_of_one_moment(logged):
    lake = started(logged, "v integer", "(6, 0), (7, 0)")
    with logged.transaction() as run:
        run("INSERT INTO t VALUES (5, 1)")
        run("DELETE FROM t WHERE id IN (5, 6)")
        run("INSERT INTO t VALUES (6, 1)")
    ran(lake)
    assert lake.rows("t", "id", "v") == [(6, 1), (7, 0)]


def test_a_column_that_is_added_and_filled_between_runs_arrives(logged):
    lake = started(logged, "v integer", "(1, 0), (2, 0)")
    logged.execute("ALTER TABLE t ADD COLUMN w integer; UPDATE t SET w = 9 WHERE id = 1")
    assert ran(lake).rows_read == 1
    assert lake.rows("t", "id", "w") == [(1, 9), (2, None)]


def test_dates_beyond_python_s_years_agree_by_query_and_by_log(pg):
    far = "'0300-02-01 BC', '20310-02-01', 'infinity'"
    lake = started(pg, "d date, t timestamp, z timestamptz", f"(1, {far})")
    pg.execute(f"INSERT INTO t VALUES (2, {far})")
    assert ran(lake).rows_read == 1
    landed = DeltaTable(lake.folder / "lake" / "t").to_pyarrow_table(engine="datafusion")
    ((days, seconds),) = pg.query(
        "SELECT DISTINCT d - '1970-01-01', extract(epoch FROM t)::bigint FROM t"
    )
    assert landed["d"].cast(pa.int32()).to_pylist() == [days] * 2
    assert landed["t"].cast(pa.int64()).to_pylist() == [seconds * 10**6] * 2
    assert landed["z"].null_count == 2


def test_a_long_value_follows_its_row_through_key_changes(pg):
    lake = started(pg, "body text, n int", "(1, NULL, 0)")
    pg.execute("ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    pg.execute("UPDATE t SET body = repeat('x', 9000)")
    ran(lake)
    pg.execute("UPDATE t SET id = 2; INSERT INTO t VALUES (1); UPDATE t SET n = 1, id = id + 2")
    ran(lake)
    assert lake.rows("t", "id", "body", "n") == [(3, None, 1), (4, "x" * 9000, 1)]


def test_a_rewritten_column_and_a_lost_slot_each_end_in_the_right_rows(pg):
    lake = started(pg, "v integer", "(1, 2), (2, 3)")
    pg.execute("ALTER TABLE t ALTER v TYPE integer USING v * 10")
    ran(lake)
    assert lake.rows("t", "v") == [(20,), (30,)]
    pg.execute("DELETE FROM t WHERE id = 1")
    pg.execute("SELECT pg_drop_replication_slot(pubname) FROM pg_publication")
    assert ran(lake).rows_deleted == 1
    assert lake.rows("t", "v") == [(30,)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_runs_killed_amid_writes_leave_every_target_equal(request, kind, postgres_server, tmp_path):
    with postgres_server.fresh() as warehouse:
        source = request.getfixturevalue(kind)
        assert prove(kind, source, warehouse, tmp_path, kills=3, rows=200, rate=30, seed=1) > 10
