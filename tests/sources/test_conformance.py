"""What every database source must do. `harness.py` says how to add a database."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.source import Request
from loadbook.sources import read_rows
from loadbook.spec.connections import connection_from
from tests.sources.harness import load_of
from tests.sources.waiting import wait_until

KINDS = ("decimal", "float", "text", "binary", "date", "timestamp")
EVERY_KIND = {"id": "integer", **{f"a_{kind}": kind for kind in KINDS}}
NOON = datetime(2024, 3, 4, 12)
# For each kind of column, the value for a number: rising with it.
RISING = {
    "integer": lambda n: n * 1000 - 7000,
    "decimal": lambda n: Decimal(n - 5) / 100,
    "date": lambda n: date(2024, 2, 20) + timedelta(days=n),
    "timestamp": lambda n: NOON + timedelta(seconds=n, microseconds=250_000),
    "text": lambda n: f"it's {n:03}% \\",
    "binary": lambda n: bytes([0, n, 39]),
}


def test_declared_types_and_values_arrive_exactly(db):
    text = "Ünï 'q' \"d\" \\ % 🎵"
    moment = datetime(2024, 2, 29, 23, 59, 59, 123456)
    rows = [
        (-(2**63) + 1, *[None] * len(KINDS)),
        (2**63 - 1, Decimal("-9999999999.99"), 0.1, text, b"\x00\xff'", date(1900, 1, 1), moment),
    ]
    db.create("things", EVERY_KIND, rows, key=["id"])
    read = db.read("things")
    assert read.rows == rows
    assert [column.type for column in read.table.columns[1:]] == [
        pa.decimal128(12, 2),
        pa.float64(),
        pa.string(),
        pa.binary(),
        pa.date32(),
        pa.timestamp("us"),
    ]
    assert [column.nullable for column in read.table.columns[:2]] == [False, True]


def test_an_empty_table_has_the_types_of_a_full_one(db):
    db.create("empty", EVERY_KIND)
    db.create("filled", EVERY_KIND, [(1, Decimal(4), 4.0, "4", b"4", NOON.date(), NOON)])
    read = db.read("empty", watermark=("id",), fields={"partition": {"column": "id", "count": 3}})
    assert (read.rows, read.reading.cap) == ([], None)
    assert read.table.columns == db.read("filled").table.columns


def test_only_the_requested_columns_come_in_order_and_as_text_if_asked(db):
    db.create("things", {"id": "integer", "a": "text", "b": "decimal"}, [(7, "x", Decimal("1.25"))])
    read = db.read("things", columns=("b", "id"), as_text=frozenset({"b", "id"}))
    assert read.chunks[0].rows.schema.names == ["b", "id"]
    assert read.rows == [("1.25", "7")]


@pytest.mark.parametrize("name", ["a.b", "it's 100%", 'q"`]x; --', "select", "é :p ? %s \\ {x}"])
def test_any_name_works_for_a_table_and_a_column(db, name):
    db.create(name, {"id": "integer", name: "integer"}, [(1, 10), (2, 20), (3, 30)])
    fields = {"partition": {"column": name, "count": 2}}
    read = db.read(name, watermark=(name,), since=20, fields=fields)
    assert (read.rows, read.reading.cap) == ([(2, 20), (3, 30)], 30)
    if db.schema:
        assert db.read(name, fields={"schema": db.schema}).ids == [1, 2, 3]
        assert db.read(f"{db.schema}.{name}").ids == [1, 2, 3]


def test_a_name_in_another_case_resolves_and_a_slip_is_told_the_near_name(db):
    db.create("Invoice", {"id": "integer"}, [(1,)])
    assert db.read("INVOICE").table.table == "Invoice"
    with pytest.raises(
        LoadbookError, match=r"'Invoices'. Did you mean '(\w+\.)?Invoice'"
    ) as raised:
        db.read("Invoices")
    assert not isinstance(raised.value, PassingError)


def test_views_are_read_and_discovered_with_the_tables_and_their_keys(db):
    db.create("lines", {"id": "integer", "part": "integer"}, [(1, 2)], key=["part", "id"])
    db.execute(f"CREATE VIEW {db.quote('seen')} AS SELECT * FROM {db.quote('lines')}")
    assert db.read("seen").rows == [(1, 2)]
    lines, seen = db.source().discover(db.schema)
    assert (lines.table, lines.is_view, seen.table, seen.is_view) == ("lines", False, "seen", True)
    if db.knows_keys:
        assert (lines.primary_key, lines.unique) == (("part", "id"), (("part", "id"),))
    assert seen.unique == ()


def test_one_source_sees_a_table_and_a_column_that_came_since_it_last_looked(db):
    source = db.source()
    with pytest.raises(LoadbookError, match="no table"):
        db.read("late", source=source)
    db.create("late", {"id": "integer"}, [(1,)])
    assert db.read("late", source=source).rows == [(1,)]
    db.execute(f"ALTER TABLE {db.quote('late')} ADD {db.quote('more')} INTEGER")
    assert db.read("late", source=source).rows == [(1, None)]


def test_a_column_dropped_after_planning_fails_the_read(db):
    db.create("things", {"id": "integer", "gone": "text"}, [(1, "x")])
    source, load = db.source(), load_of("things")
    with source.plan(load, source.describe(load), Request(("id", "gone")), Cancel()) as reading:
        db.execute(f"ALTER TABLE {db.quote('things')} DROP COLUMN {db.quote('gone')}")
        with pytest.raises(LoadbookError, match="gone"):
            list(source.read(reading.slices[0], Cancel()))


@pytest.mark.parametrize("kind", RISING)
def test_a_window_holds_ties_and_nulls_but_nothing_earlier(db, kind):
    value = RISING[kind]
    rows = [(1, value(1)), (2, value(2)), (3, value(2)), (4, None), (5, value(3))]
    db.create("things", {"id": "integer", "mark": kind}, rows)
    read = db.read("things", watermark=("mark",), since=value(2))
    assert read.ids == [2, 3, 4, 5]
    if kind not in ("date", "timestamp"):
        assert (read.reading.cap, read.reading.clock) == (value(3), None)


def test_a_window_falls_back_to_later_columns_and_takes_filled_ones(db):
    old, new = NOON - timedelta(days=9), NOON + timedelta(hours=1)
    rows = [
        (1, old, new.date(), None),
        (2, new, old.date(), None),
        (3, None, old.date(), None),
        (4, None, new.date(), None),
        (5, None, None, None),
        (6, old, old.date(), "filled"),
    ]
    db.create("things", {"id": "integer", "u": "timestamp", "c": "date", "f": "text"}, rows)
    assert db.read("things", watermark=("u", "c"), since=NOON, filled=("f",)).ids == [2, 4, 5, 6]


def test_the_cap_of_fallback_numbers_is_the_highest_in_any_column(db):
    db.create("things", {"id": "integer", "u": "integer"}, [(1, 5), (9, None)])
    assert db.read("things", watermark=("u", "id")).reading.cap == 9


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_a_future_row_does_not_carry_the_cap_past_the_clock_in_the_named_zone(db, zone):
    future = datetime(2199, 1, 1)
    db.create("things", {"id": "integer", "t": "timestamp", "d": "date"}, [(1, future, None)])
    source = db.source(timezone=zone)
    before = datetime.now(ZoneInfo(zone)).replace(tzinfo=None) - timedelta(seconds=2)
    times, days = (db.read("things", source=source, watermark=(c,)).reading for c in "td")
    after = datetime.now(ZoneInfo(zone)).replace(tzinfo=None) + timedelta(seconds=2)
    assert before <= times.cap <= times.clock <= after
    assert before.date() <= days.cap <= days.clock <= after.date()


def test_a_text_cursor_is_capped_below_dates_that_are_yet_to_come(db):
    marks = ["2024-03-04T08:00:00.0000004Z", "2024-03-04T08:00:00.0000009Z"]
    db.create("things", {"id": "integer", "mark": "text"}, enumerate(marks))
    reading = db.read("things", watermark=("mark",)).reading
    assert (reading.cap, reading.clock) == (marks[1], None)
    db.insert("things", [(2, "2199-01-01T00:00:00.0000000Z"), (3, "n/a")])
    reading = db.read("things", watermark=("mark",)).reading
    assert reading.cap == marks[1]
    assert len(reading.clock) == len(marks[1])
    assert abs(datetime.fromisoformat(reading.clock) - datetime.now(UTC)) < timedelta(hours=1)


@pytest.mark.parametrize("kind", ["integer", "decimal", "date", "timestamp"])
def test_slices_hold_each_row_once_and_share_the_work(db, kind):
    rows = [(n, RISING[kind](n)) for n in range(40)] + [(40, None)]
    db.create("things", {"id": "integer", "part": kind}, rows, key=["id"])
    read = db.read("things", fields={"partition": {"column": "part", "count": 4}})
    assert read.rows == rows
    assert len(read.sizes) == 4
    assert min(read.sizes) >= 8
    assert read.reading.one_snapshot == db.shares_snapshot


def test_slices_are_plain_values_that_other_sources_read_at_once(db):
    db.create("things", {"id": "integer"}, [(n,) for n in range(30)], key=["id"])
    source, elsewhere = db.source(), db.source()
    load = load_of("things", partition={"column": "id"})

    def ids(piece):
        chunks = elsewhere.read(pickle.loads(pickle.dumps(piece)), Cancel())
        return [int(n) for chunk in chunks for n in chunk.rows["id"].to_pylist()]

    with source.plan(load, source.describe(load), Request(("id",), readers=3), Cancel()) as reading:
        db.insert("things", [(-50,), (50,)])
        with ThreadPoolExecutor(3) as threads:
            parts = list(threads.map(ids, reading.slices))
    outside = [] if db.shares_snapshot else [-50, 50]
    assert sorted(n for part in parts for n in part) == sorted([*range(30), *outside])
    assert len(parts) == 3
    assert reading.one_snapshot or not db.knows_keys


def test_a_partition_column_must_be_there_and_be_a_number_or_a_time(db):
    db.create("things", {"id": "integer", "name": "text"})
    with pytest.raises(LoadbookError, match=r"'name' is .*Use one of id"):
        db.read("things", fields={"partition": {"column": "name"}})
    with pytest.raises(LoadbookError, match=r"no column 'idd'\. Did you mean 'id'"):
        db.read("things", fields={"partition": {"column": "idd"}})


def test_cancel_ends_a_running_query_and_the_source_still_works(db):
    if not db.endless:
        pytest.skip("this harness has no endless query")
    db.execute(f"CREATE VIEW {db.quote('endless')} AS {db.endless}")
    db.create("things", {"id": "integer"}, [(1,)])
    source, load, cancel = db.source(), load_of("endless"), Cancel()
    table = source.describe(load)
    with (
        source.plan(load, table, Request((table.columns[0].name,)), cancel) as reading,
        ThreadPoolExecutor(1) as thread,
    ):
        reader = thread.submit(lambda: list(source.read(reading.slices[0], cancel)))
        if db.running:
            wait_until(db.running)
        threading.Timer(0.2, cancel.fire, ["timed out"]).start()
        with pytest.raises(Interrupted, match="timed out"):
            reader.result()
    if db.running:
        wait_until(lambda: not db.running())
    assert db.read("things", source=source).ids == [1]


def test_a_table_of_jobs_is_read_as_rows(db):
    db.create("loads", {"name": "text", "keys": "text"}, [("raw_a", None)])
    rows = read_rows(connection_from(db.connection), db.access, "loads")
    assert rows == [{"name": "raw_a", "keys": None}]
