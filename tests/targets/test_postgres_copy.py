"""Rows are encoded for COPY by loadbook itself, and a new table is filled where it will lie."""

import math
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.target import Change
from loadbook.targets.postgres import staging as staging_module
from loadbook.targets.postgres.session import Session
from tests.targets.bench import adding, commit, numbers
from tests.targets.test_postgres import OTHERS, staged_tables

DECIMALS = [(1, 0), (1, 1), (4, 4), (5, 1), (12, 2), (18, 3), (19, 0), (20, 7), (38, 0), (38, 18)]


def decimals(rng, precision, scale):
    most = 10**precision - 1
    whole = [0, 1, -1, most, -most, *(n for n in (2**63, -(2**63), 10_000) if abs(n) < most)]
    whole += [rng.randint(-most, most) // 10 ** rng.randrange(precision) for _ in range(30)]
    return [Decimal(f"{n}E-{scale}") for n in whole]


def samples(rng):
    moments = [datetime.min, datetime.max, datetime(2000, 1, 1), datetime(1969, 12, 31, 1, 2, 3, 4)]
    return {
        pa.bool_(): [True, False],
        **{pa.type_for_alias(f"int{n}"): [0, -1, 258, 2 ** (n - 1) - 1, -(2 ** (n - 1))]
           for n in (16, 32, 64)},
        pa.float32(): [0.5, -1.25, math.inf, -math.inf],
        pa.float64(): [0.1, 5e-324, -1.7e308, math.inf],
        pa.string(): ["", "\\N", "é\n\t😀", "x" * 3000],
        pa.binary(): [b"", b"\x00\xff", b"\xff" * 4],
        pa.date32(): [date.min, date.max, date(2000, 1, 1), date(1999, 12, 31)],
        ZONELESS: moments,
        INSTANT: [moment.replace(tzinfo=UTC) for moment in moments],
        **{pa.decimal128(*size): decimals(rng, *size) for size in [*DECIMALS, (38, 37), (38, 38)]},
    }  # fmt: skip


@pytest.mark.parametrize("nulls", [0, 0.3, 1])
@pytest.mark.parametrize("part_bytes", [20_000, 8 << 20])
def test_every_type_arrives_exact_alone_and_in_lists(pg, monkeypatch, nulls, part_bytes):
    monkeypatch.setattr(staging_module, "_COPY_BYTES", part_bytes)
    rng = random.Random(1)

    def maybe(value):
        return None if rng.random() < nulls else value

    columns = {"id": pa.array(range(90), pa.int64())}
    for n, (kind, values) in enumerate(samples(rng).items()):
        columns[f"one{n}"] = pa.array([maybe(values[at % len(values)]) for at in range(90)], kind)
        lists = [[maybe(rng.choice(values)) for _ in range(at % 4)] for at in range(90)]
        columns[f"many{n}"] = pa.array(map(maybe, lists), pa.list_(kind))
    rows = pa.table(columns).slice(3)
    pg.add(rows)
    assert pg.place.read("t").sort_by("id").to_pydict() == rows.to_pydict()


def test_nan_and_the_sign_of_zero_are_kept(pg):
    pg.add(pa.table({"x": [math.nan, -0.0]}))
    assert pg.place.query("SELECT x::text FROM t") == [("NaN",), ("-0",)]


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        (pa.date32(), -(2**31)),
        (pa.date32(), -(2**31) + 10_957),  # would read as -infinity
        (pa.date32(), 2**31 - 1),
        (ZONELESS, -(2**63)),
        (ZONELESS, -(2**63) + timedelta(10_957) // timedelta(microseconds=1)),
    ],
)
def test_a_time_beyond_the_server_s_range_is_refused(pg, kind, number):
    with pytest.raises(LoadbookError, match="cannot hold this date"):
        pg.add(pa.table({"at": pa.array([number], kind)}))


def written_by_threads(table, copy=lambda staging: staging):
    staging = table.staging(numbers().schema)
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda n: copy(staging).write(numbers(n, -n).to_batches(1)), (1, 2, 3))
        return [piece for part in parts for piece in part]


def test_a_new_table_is_its_staged_table_renamed_and_an_older_snapshot_sees_no_part_of_it(
    pg, postgres
):
    with closing(postgres.connect()) as reader, pg.open() as table:
        staging = table.staging(numbers().schema)
        staged = staging.write(numbers(1).to_batches())
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        staged += staging.write(numbers(2).to_batches())
        commit(table, Change(numbers().schema, staged))
        assert reader.execute("SELECT id FROM t").fetchall() in ([], [(1,), (2,)])
    made = (
        "SELECT relpersistence, reloptions, c.xmin = (SELECT xmin FROM t LIMIT 1) FROM pg_class c"
    )
    # Logged, with no options, and filled by another transaction than the one that named it.
    assert pg.place.query(f"{made} WHERE relname = 't'") == [("p", None, False)]
    assert (pg.ids(), staged_tables(pg), pg.receipt().doubt) == ([1, 2], 0, None)


@pytest.mark.parametrize("copy", [lambda s: s, lambda s: pickle.loads(pickle.dumps(s))])
def test_threads_and_other_processes_fill_a_new_table(pg, copy):
    with pg.open() as table:
        commit(table, Change(numbers().schema, written_by_threads(table, copy)))
        assert table.count() == 6
    assert (pg.ids(), staged_tables(pg)) == ([-3, -2, -1, 1, 2, 3], 0)


@pytest.mark.parametrize("wanted", [True, False])
def test_a_slice_ends_before_the_server_has_taken_its_rows(pg, monkeypatch, wanted):
    entered, taking, copy, senders = threading.Event(), threading.Event(), Session.copy, set()

    def held_copy(*arguments):
        senders.add(threading.current_thread())
        entered.set()
        assert taking.wait(60), "the slice waited for its rows"
        copy(*arguments)

    monkeypatch.setattr(Session, "copy", held_copy)
    with pg.open() as table:
        staged = written_by_threads(table)
        assert entered.wait(60)
        taking.set()
        if wanted:
            commit(table, Change(numbers().schema, staged))
    assert [sender.is_alive() for sender in senders] == [False]
    left_open = f"SELECT count(*) {OTHERS} AND state LIKE 'idle in%'"
    assert (staged_tables(pg), pg.place.query(left_open)) == (0, [(0,)])
    assert pg.ids() == [-3, -2, -1, 1, 2, 3] if wanted else pg.receipt() is None


def test_rows_that_the_commit_does_not_name_never_land(pg):
    with pg.open() as table:
        with pytest.raises(PassingError, match="staged rows"):
            commit(table, Change(numbers().schema, written_by_threads(table)[1:]))
        commit(table, adding(table, numbers(9)))
    assert (pg.ids(), staged_tables(pg)) == ([9], 0)


def test_subscribers_are_never_sent_a_staged_table_s_rows(pg):
    pg.place.execute("SET client_min_messages = error; CREATE PUBLICATION every FOR ALL TABLES")
    with pg.open() as table:
        published = []
        listed = "SELECT tablename FROM pg_publication_tables WHERE tablename ~ 'staged'"
        commit(table, adding(table, numbers(1)), lambda: published.extend(pg.place.query(listed)))
    assert (pg.ids(), published) == ([1], [])


def test_a_decoder_without_a_publication_is_sent_the_rows_under_the_table_s_name(pg):
    pg.place.query("SELECT pg_create_logical_replication_slot('follower', 'test_decoding')")
    try:
        with pg.open() as table:
            commit(table, adding(table, numbers(1)))
        sent = pg.place.query(
            "SELECT data FROM pg_logical_slot_get_changes('follower', NULL, NULL)"
        )
    finally:
        pg.place.query("SELECT pg_drop_replication_slot('follower')")
    inserts = [change for (change,) in sent if "INSERT: id" in change]
    assert len(inserts) == 1
    assert "staged" not in inserts[0]
