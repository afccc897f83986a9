"""PostgreSQL's catalog, clock, snapshots, connections and faults."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.source import Request
from loadbook.sources.sql import pool, rows, split
from tests.sources.harness import load_of
from tests.sources.waiting import wait_until

READERS = "pg_stat_activity WHERE datname = current_database() AND application_name ^@ 'loadbook'"
HALVES = {"partition": {"column": "id", "count": 2}}


def numbers(pg, count, filler=0):
    pg.execute(
        f"""CREATE TABLE t AS SELECT id, repeat('x', {filler}) AS filler
        FROM generate_series(1, {count}) id; ANALYZE t"""
    )


@contextmanager
def planned(source, cancel=None, readers=1, **fields):
    load, request = load_of("t", **fields), Request(("id", "filler"), readers=readers)
    with source.plan(load, source.describe(load), request, cancel or Cancel()) as reading:
        yield reading


def ids(chunks):
    return [n for chunk in chunks for n in chunk.rows["id"].to_pylist()]


def readers(postgres, where="true"):
    return postgres.query(f"SELECT count(*) FROM {READERS} AND {where}")[0][0]


@pytest.fixture
def guest(postgres, monkeypatch):
    """The fields of a connection for a user without rights."""
    name, password = f"guest_{postgres.database}", "it's a \\ pass=word"
    postgres.execute(f"CREATE ROLE {name} LOGIN PASSWORD $${password}$$")
    monkeypatch.setenv("GUEST_PASSWORD", password)
    return {"user": name, "password": {"secret": "GUEST_PASSWORD"}}


def test_names_resolve_by_schema_search_path_quotes_and_case(pg):
    pg.execute(
        """CREATE SCHEMA "Sales.EU"; CREATE TABLE "Sales.EU".orders AS SELECT 1 AS id;
        CREATE TABLE "Twin" AS SELECT 2 AS id; CREATE TABLE twin AS SELECT 3 AS id"""
    )
    source = pg.source()
    names = ["Sales.EU.orders", '"Sales.EU"."orders"', "sales.eu.ORDERS", "Twin", "twin"]
    assert [pg.read(name, source=source).ids for name in names] == [[1], [1], [1], [2], [3]]
    with pytest.raises(LoadbookError, match=r"'public\.Twin' and 'public\.twin'"):
        pg.read("TWIN", source=source)
    with pytest.raises(LoadbookError, match=r"Did you mean 'Sales\.EU\.orders'"):
        pg.read("orders", source=source)
    with pytest.raises(LoadbookError, match=r"no schema 'Sales\.US'.*Did you mean 'Sales\.EU'"):
        source.discover("Sales.US")


def test_a_name_that_is_too_long_does_not_match_its_first_63_bytes(pg):
    pg.create("t" * 63, {"id": "integer"})
    with pytest.raises(LoadbookError, match="no table"):
        pg.read("t" * 64)


def test_only_keys_that_hold_on_every_row_read_are_unique(pg):
    pg.execute(
        """CREATE TABLE t (id int PRIMARY KEY, a int, b int, c text, UNIQUE (b, a) INCLUDE (c));
        CREATE UNIQUE INDEX ON t (a) WHERE a > 0; CREATE UNIQUE INDEX ON t (b, lower(c));
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF parted DEFAULT"""
    )
    assert {table.table: table.unique for table in pg.source().discover()} == {
        "t": (("id",), ("b", "a")),
        "parent": (),
        "child": (),
        "parted": (("id",),),
    }


def test_the_cap_waits_for_the_oldest_open_transaction_but_not_for_other_readers(pg, postgres):
    numbers(pg, 10)
    pg.create("stamped", {"id": "integer", "at": "timestamptz"})
    with planned(pg.source(), **HALVES), closing(postgres.connect(autocommit=False)) as late:
        (reader_began,) = postgres.query(f"SELECT max(xact_start) FROM {READERS}")[0]
        wait_until(lambda: datetime.now(UTC) > reader_began + timedelta(seconds=1))
        (stamp,) = late.execute("INSERT INTO stamped VALUES (1, now()) RETURNING at").fetchone()
        wait_until(lambda: datetime.now(UTC) > stamp + timedelta(seconds=1))
        reading = pg.read("stamped", watermark=("at",)).reading
        late.commit()
    assert reader_began < reading.cap <= stamp < reading.clock
    assert (reading.cap.utcoffset(), reading.warnings) == (timedelta(0), ())
    assert pg.read("stamped", watermark=("at",), since=reading.cap).ids == [1]


def test_hidden_transactions_are_warned_of_once(pg, postgres, guest):
    pg.execute("CREATE TABLE t (id int, at timestamptz); GRANT SELECT ON t TO PUBLIC")
    source = pg.source(**guest)
    with closing(postgres.connect()):
        first, second = (pg.read("t", source=source, watermark=("at",)).reading for _ in "12")
    assert "pg_read_all_stats" in first.warnings[0]
    assert second.warnings == ()


@pytest.mark.parametrize(("zone", "hours"), [("Etc/GMT+6", -6), ("Asia/Tokyo", 0), ("XYZ+3", -3)])
def test_without_a_named_zone_the_clock_is_the_earlier_of_local_time_and_utc(pg, zone, hours):
    pg.execute(f"ALTER DATABASE {pg.connection['database']} SET timezone = '{zone}'")
    pg.create("t", {"id": "integer", "at": "timestamp"})
    clock = pg.read("t", watermark=("at",)).reading.clock
    assert round((clock.replace(tzinfo=UTC) - datetime.now(UTC)) / timedelta(hours=1)) == hours


def test_a_window_on_fallback_columns_uses_their_indexes(pg, postgres):
    pg.execute(
        """CREATE TABLE t AS SELECT id, at AS u, at AS c FROM generate_series(1, 20000) id,
        LATERAL (SELECT timestamp '2020-01-01' + id * interval '1 min' AS at) x;
        CREATE INDEX ON t (u); CREATE INDEX ON t (c); ANALYZE t"""
    )
    read = pg.read("t", watermark=("u", "c"), since=datetime(2020, 1, 14, 21))
    steps = str(postgres.query(f"EXPLAIN {read.reading.slices[0].sql}"))
    assert sum(read.sizes) == 21
    assert "Index Scan" in steps
    assert "Seq Scan" not in steps


def test_block_slices_share_one_snapshot_on_one_connection(pg, postgres, monkeypatch):
    monkeypatch.setattr(split, "MIN_SLICE_ROWS", 100)
    numbers(pg, 2000, filler=100)
    source, parts = pg.source(), []
    with planned(source, readers=2) as reading:
        for piece in reading.slices:
            parts.append(ids(source.read(piece, Cancel())))
            pg.execute("UPDATE t SET id = -id")
        assert readers(postgres) == 1
    assert [n for part in parts for n in part] == list(range(1, 2001))
    assert (len(parts), reading.one_snapshot) == (4, True)
    assert min(map(len, parts)) > 400
    assert readers(postgres, "state <> 'idle'") == 0


def test_a_table_of_many_bytes_gets_more_slices_in_whole_rounds(pg, monkeypatch):
    monkeypatch.setattr(split, "MIN_SLICE_ROWS", 100)
    monkeypatch.setattr(split, "SLICE_BYTES", 40_000)
    numbers(pg, 2000, filler=100)
    read = pg.read("t", readers=3)
    assert (len(read.sizes), read.ids) == (9, list(range(1, 2001)))


def test_a_big_table_without_blocks_of_its_own_is_split_by_its_key(pg, monkeypatch):
    monkeypatch.setattr(split, "MIN_SLICE_ROWS", 10)
    pg.execute(
        """CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF t DEFAULT;
        INSERT INTO t SELECT generate_series(1, 100); ANALYZE t"""
    )
    assert pg.read("t", readers=2).sizes == [25, 25, 25, 25]
    assert pg.read("t").sizes == [100]


def test_a_reader_beside_the_holder_joins_its_snapshot(pg, postgres):
    numbers(pg, 10)
    source = pg.source()
    with planned(source, **HALVES) as reading:
        pg.execute("DELETE FROM t")
        first = source.read(reading.slices[0], Cancel())
        held = ids([next(first)])
        assert held + ids(source.read(reading.slices[1], Cancel())) == list(range(1, 11))
        assert ids(first) == []
    assert (readers(postgres), readers(postgres, "state = 'idle'")) == (2, 2)
    with pytest.raises(PassingError, match="snapshot"):
        list(source.read(reading.slices[0], Cancel()))


def test_a_slice_left_half_read_holds_no_lock_and_cannot_pass_for_whole(pg, postgres):
    numbers(pg, 200, filler=100_000)
    source = pg.source()
    with planned(source, **HALVES) as reading:
        chunks = source.read(reading.slices[0], Cancel())
        next(chunks)
    wait_until(lambda: not readers(postgres))
    with pytest.raises(PassingError, match="snapshot"):
        ids(chunks)


def test_a_materialized_view_can_be_split(pg):
    pg.execute("CREATE MATERIALIZED VIEW m AS SELECT generate_series(1, 10) AS id")
    assert pg.read("m", fields=HALVES).sizes == [5, 5]


@pytest.mark.parametrize("fields", [{}, HALVES])
def test_a_table_that_is_truncated_and_refilled_is_never_seen_empty(pg, postgres, fields):
    numbers(pg, 10)
    name = pg.connection["database"]
    with ThreadPoolExecutor(1) as thread, closing(postgres.connect(autocommit=False)) as writer:
        pg.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
        writer.execute("TRUNCATE t; INSERT INTO t VALUES (77), (99)")
        read = thread.submit(pg.read, "t", fields=fields)
        wait_until(lambda: readers(postgres, "wait_event_type = 'Lock'"))
        writer.commit()
        assert read.result().ids == [77, 99]


def test_cancel_ends_a_plan_that_waits_for_a_lock(pg, postgres):
    numbers(pg, 10)
    source, cancel = pg.source(), Cancel()
    with ThreadPoolExecutor(1) as thread, closing(postgres.connect(autocommit=False)) as writer:
        writer.execute("LOCK TABLE t")
        plan = thread.submit(planned(source, cancel, **HALVES).__enter__)
        wait_until(lambda: readers(postgres, "wait_event_type = 'Lock'"))
        cancel.fire("stopped")
        with pytest.raises(Interrupted, match="stopped"):
            plan.result()
        wait_until(lambda: not readers(postgres))


@pytest.mark.parametrize("fields", [{}, HALVES])
def test_a_read_streams_in_small_chunks_and_frees_the_server_when_given_up(pg, postgres, fields):
    pg.execute(
        """CREATE VIEW t AS SELECT a * 1000 + b AS id, repeat('x', 100000) AS filler
        FROM generate_series(1, 500) a, generate_series(1, 500) b"""
    )
    source = pg.source()
    with planned(source, **fields) as reading:
        chunks = source.read(reading.slices[0], Cancel())
        assert next(chunks).rows.nbytes < 2 * rows.CHUNK_BYTES
        chunks.close()
    wait_until(lambda: not readers(postgres))


def test_one_connection_serves_many_tables_and_is_replaced_if_it_died(pg, postgres, monkeypatch):
    numbers(pg, 1)
    source = pg.source()
    for _ in range(3):
        pg.read("t", source=source, watermark=("id",))
    assert readers(postgres) == 1
    postgres.query(f"SELECT pg_terminate_backend(pid, 60000) FROM {READERS}")
    monkeypatch.setattr(pool, "_TRUSTED_IDLE_SECONDS", 0)
    assert pg.read("t", source=source).ids == [1]
    source.close()
    wait_until(lambda: not readers(postgres))


def test_a_column_whose_type_changes_after_planning_is_not_read_as_the_old_one(pg):
    numbers(pg, 1)
    source = pg.source()
    with planned(source) as reading:
        pg.execute("ALTER TABLE t ALTER id TYPE real")
        with pytest.raises(PassingError, match=r"'id' .* changed its type"):
            list(source.read(reading.slices[0], Cancel()))


def test_a_session_that_is_killed_in_mid_read_is_a_passing_error(pg, postgres):
    pg.execute(
        "CREATE VIEW t AS SELECT id, repeat('x', 10000) filler FROM generate_series(1, 99999) id"
    )
    source = pg.source()
    with planned(source) as reading:
        chunks = source.read(reading.slices[0], Cancel())
        next(chunks)
        postgres.query(f"SELECT pg_terminate_backend(pid) FROM {READERS}")
        with pytest.raises(PassingError, match=r"Could not read 'public\.t' from 'shop'"):
            ids(chunks)


@contextmanager
def line_cut_after(limit, postgres):
    """A port that leads to the server, and hangs up on a client after so many bytes."""

    def carry(origin, end):
        with suppress(OSError):
            left = limit
            while left > 0 and (data := origin.recv(min(left, 65536))):
                end.sendall(data)
                left -= len(data)
            end.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while True:
                ends = (
                    listener.accept()[0],
                    socket.create_connection((postgres.host, postgres.port)),
                )
                opened.extend(ends)
                for way in (ends, ends[::-1]):
                    threading.Thread(target=carry, args=way, daemon=True).start()

    opened = []
    with socket.create_server((postgres.host, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
    for end in opened:
        end.close()


def test_a_line_that_is_cut_in_mid_read_does_not_pass_for_the_end_of_the_table(pg, postgres):
    numbers(pg, 5000, filler=1000)
    with line_cut_after(2_000_000, postgres) as port, pytest.raises(PassingError, match="read"):
        pg.read("t", source=pg.source(port=port))


def test_an_error_in_the_middle_of_a_view_is_not_worth_a_retry(pg):
    pg.execute("CREATE VIEW t AS SELECT 1 / (5000 - n) AS id FROM generate_series(1, 9000) n")
    with pytest.raises(LoadbookError, match=r"'shop': division by zero\. Check") as raised:
        pg.read("t")
    assert not isinstance(raised.value, PassingError)


def test_a_big_table_is_read_with_rights_on_its_columns_alone(pg, guest, monkeypatch):
    numbers(pg, 1000, filler=100)
    pg.execute("GRANT SELECT (id, filler) ON t TO PUBLIC")
    monkeypatch.setattr(split, "automatic_count", lambda rows, readers: readers)
    monkeypatch.setattr(split, "count_for_size", lambda size, count, readers: count)
    source = pg.source(**guest)
    with planned(source, readers=2) as reading:
        assert sum(len(ids(source.read(piece, Cancel()))) for piece in reading.slices) == 1000


def test_a_table_without_rights_says_what_to_grant(pg, guest):
    numbers(pg, 1)
    source = pg.source(**guest)
    with pytest.raises(LoadbookError, match=r"permission denied for table t\. Grant"):
        pg.read("t", source=source)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"password": {"secret": "WRONG"}}, "password authentication failed.*secret"),
        ({"user": {"secret": "WRONG"}}, "password authentication failed"),
        ({"database": "nowhere"}, "does not exist.*database"),
        ({"options": {"sslmod": "require"}}, "sslmod.*libpq"),
        ({"options": {"a b": "c"}}, "'a b'.*libpq"),
    ],
)
def test_a_wrong_connection_is_refused_for_good_without_its_secret(pg, monkeypatch, fields, words):
    monkeypatch.setenv("WRONG", "hunter2-hunter2")
    with pytest.raises(LoadbookError, match=words) as raised:
        pg.source(**fields).discover()
    assert not isinstance(raised.value, PassingError)
    assert "hunter2" not in str(raised.value)


def test_a_server_that_is_down_is_worth_another_try(pg, postgres):
    with socket.socket() as reserved:
        reserved.bind((postgres.host, 0))
        with pytest.raises(PassingError, match=r"connect to 'shop'.*refused.*host and port"):
            pg.source(port=reserved.getsockname()[1]).discover()
