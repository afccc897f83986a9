"""Files made of copied column chunks, as four readers see them."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loadbook.model.target import PLACE, Change, Ends, Scope
from loadbook.targets.delta import edits, rewriting, staging, thrift
from loadbook.targets.delta.splicing import Donor
from tests.delta import clickhouse
from tests.targets.bench import Bench, commit, scan
from tests.targets.places import open_place

START = datetime(2024, 1, 1, tzinfo=UTC)
VALUES = {
    "small": (pa.int16(), lambda n: n % 100 - 50),
    "price": (pa.decimal128(12, 2), lambda n: Decimal(n) / 100),
    "long": (pa.decimal128(30, 2), lambda n: Decimal(n) * 10**20),
    "f": (pa.float64(), lambda n: [0.0, -0.0, n / 7, float("inf")][n % 4]),
    "yes": (pa.bool_(), lambda n: n % 2 == 0),
    "day": (pa.date32(), lambda n: date(2024, 1, 1) + timedelta(n % 900)),
    "seen": (pa.timestamp("us", "UTC"), lambda n: START + timedelta(microseconds=n * 999)),
    "a.b": (pa.string(), lambda n: f"é{n % 5}"),
    "raw": (pa.binary(), lambda n: bytes([n % 256]) * 3),
    "tags": (pa.list_(pa.int64()), lambda n: [n, None][: n % 3]),
}
SCHEMA = pa.schema({"id": pa.int64()} | {name: kind for name, (kind, _) in VALUES.items()})


@pytest.fixture
def bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(rewriting, "SPLICED_FROM_BYTES", 0)
    return Bench(open_place(getattr(request, "param", "delta"), request), tmp_path)


def fill(bench, count, group):
    rows = [
        {"id": n} | {name: make(n) if n % 11 else None for name, (_, make) in VALUES.items()}
        for n in range(count)
    ]
    table = pa.Table.from_pylist(rows, SCHEMA)
    bench.add(pa.Table.from_batches(table.to_batches(group)))
    return {row["id"]: row for row in rows}


def change(bench, replaced=(), removed=(), closed=(), closing=None):
    with bench.open() as table:
        places = dict(zip(*scan(table, ["id"]).to_pydict().values(), strict=True))

        def ends(name, rows, schema, **more):
            placed = [row | {PLACE: places[row["id"]]} for row in rows]
            schema = schema.append(pa.field(PLACE, pa.int64()))
            pq.write_table(pa.Table.from_pylist(placed, schema), bench.folder / name)
            return Ends(bench.folder / name, len(placed), ("id",), **more)

        keys = pa.schema({"id": pa.int64()})
        every = [
            ends("a", replaced, SCHEMA, successors=True),
            ends("b", [{"id": id} for id in removed], keys),
            ends("c", [{"id": id} for id in closed], keys, closing=closing or {}),
        ]
        commit(table, Change(SCHEMA, ends=[end for end in every if end.rows]))


def the_file(bench):
    (uri,) = bench.place.delta_table("t").file_uris()
    return uri.removeprefix("file://")


def chunks_of(path):
    with pa.OSFile(path) as source:
        donor = Donor.of(source)
        groups = range(pq.read_metadata(path).num_row_groups)
        return [[chunk.read().to_pybytes() for chunk in donor.chunks(group)] for group in groups]


def same(table, rows):
    return repr(table.cast(SCHEMA).to_pylist()) == repr(
        pa.Table.from_pylist(rows, SCHEMA).to_pylist()
    )


def test_only_the_changed_columns_of_touched_groups_are_decoded_and_encoded(bench, monkeypatch):
    rows, encoded, encoding = fill(bench, 300, 100), [], Donor.encoding
    before = chunks_of(the_file(bench))
    monkeypatch.setattr(Donor, "encoding", lambda rows: encoded.append(rows) or encoding(rows))
    change(bench, [rows[140] | {"f": -0.0, "a.b": "new"}])
    assert [(t.num_rows, t.column_names) for t in encoded if t] == [(100, ["f", "a.b", "tags"])]
    after = chunks_of(the_file(bench))
    assert (after[0], after[2], after[1][:4]) == (before[0], before[2], before[1][:4])
    assert str(bench.place.read("t")["f"][140]) == "-0.0"


@pytest.mark.slow
def test_every_reader_agrees_on_rows_and_statistics_after_any_edits(bench, monkeypatch):
    luck, rows = random.Random(1), fill(bench, 1700, 100)
    monkeypatch.chdir(bench.place.root)  # chdb reads only below the current folder
    for turn in range(6):
        ids = luck.sample(sorted(rows), 12)
        gone = [*ids[8 : 8 + turn % 3], *(range(100) if turn == 4 else ())]
        ids = [id for id in ids[:8] if id not in gone]
        for id in ids[:5]:
            for name in luck.sample(sorted(VALUES), 2):
                rows[id][name] = luck.choice([None, VALUES[name][1](luck.randrange(-900, 9000))])
        closing = {"seen": START - timedelta(turn), "yes": False}
        for id in ids[5:]:
            rows[id] |= closing
        gone = [id for id in set(gone) if rows.pop(id, None)]
        change(bench, [rows[id] for id in ids[:5]], gone, ids[5:], closing)

        path, wanted = the_file(bench), list(rows.values())
        assert same(pq.ParquetFile(path).read(), wanted)
        assert same(duckdb.read_parquet(path).to_arrow_table(), wanted)
        delta = bench.place.delta_table("t")
        assert same(pa.table(delta.scan()).cast(SCHEMA).sort_by("id"), wanted)
        (facts,) = pa.table(delta.get_add_actions(flatten=False)).to_pylist()
        assert facts["num_records"] == len(rows)
        for name in ("id", "small", "price", "day", "a.b", "seen"):
            values = [row[name] for row in wanted if row[name] is not None]
            assert facts["null_count"][name] == len(rows) - len(values)
            low, high = facts["min"][name], facts["max"][name]
            if name == "seen":  # the log has milliseconds
                assert low <= min(values) <= max(values) <= high
            else:
                assert (low, high) == (min(values), max(values))
        top = max(row["price"] for row in wanted if row["price"] is not None)
        meant = [row["id"] for row in wanted if row["price"] == top]
        query = f"SELECT id FROM {{}} WHERE price >= CAST('{top}' AS Decimal(12, 2)) ORDER BY id"
        assert duckdb.sql(query.format(f"'{path}'")).fetchall() == [(id,) for id in meant]
        found = clickhouse.query(query.format(f"deltaLakeLocal('{bench.place.root / 't'}')"), "CSV")
        assert list(map(int, found.bytes().split())) == meant
        sums = f"SELECT count(), sum(small), sum(length(tags)) FROM file('{path}')"
        assert list(
            map(int, json.loads(clickhouse.query(sums, "JSONCompact").bytes())["data"][0])
        ) == [
            len(rows),
            sum(row["small"] or 0 for row in wanted),
            sum(len(row["tags"] or ()) for row in wanted),
        ]


@pytest.mark.parametrize("bench", ["delta", "minio"], indirect=True)
def test_a_file_whose_rows_all_go_has_no_successor(bench):
    rows = fill(bench, 20, 10)
    change(bench, [rows[15] | {"small": 1}], removed=range(10))
    assert same(
        bench.place.read("t"), [rows[n] | ({"small": 1} if n == 15 else {}) for n in range(10, 20)]
    )
    change(bench, removed=range(10, 20))
    assert bench.place.delta_table("t").file_uris() == []


def test_a_file_with_other_parquet_types_is_decoded_whole(bench):
    rows = fill(bench, 20, 10)
    path = the_file(bench)
    pq.write_table(pq.ParquetFile(path).read(), path, store_decimal_as_integer=False)
    rows[3]["price"] = Decimal("9.99")
    change(bench, [rows[3]])
    assert same(bench.place.read("t"), list(rows.values()))


@pytest.mark.parametrize("spliced_from", [0, 1 << 30])
def test_successors_too_large_for_their_group_are_added_instead(bench, monkeypatch, spliced_from):
    monkeypatch.setattr(rewriting, "SPLICED_FROM_BYTES", spliced_from)
    monkeypatch.setattr(edits, "MOST_BYTES_IN_PLACE", 5000)
    rows = fill(bench, 20, 10)
    rows[3]["a.b"], rows[15]["a.b"] = "x" * 6000, "y"
    change(bench, [rows[3], rows[15]])
    held = bench.place.read("t").cast(SCHEMA)
    assert held["id"].to_pylist() != list(range(20))
    assert same(held.sort_by("id"), list(rows.values()))


def test_a_scan_passes_over_row_groups_that_cannot_hold_its_scope(bench):
    fill(bench, 300, 100)
    with bench.open() as table:
        assert scan(table, ["id"], Scope(keys=pa.table({"id": [150]}))).num_rows == 100
        assert scan(table, ["id"], Scope(since=("id", pa.scalar(199)))).num_rows == 200
        late = pa.scalar(START + timedelta(1), SCHEMA.field("seen").type)
        assert scan(table, ["id"], Scope(since=("seen", late))).num_rows == 300  # for their nulls


def test_a_footer_survives_a_round_trip_and_a_broken_one_is_refused():
    sink = pa.BufferOutputStream()
    wide = pa.table({f"c{n}": [-(2**63), None, 2**63 - 1] for n in range(40)})
    pq.write_table(wide, sink, 1, write_page_index=True, sorting_columns=[pq.SortingColumn(0)])
    data = sink.getvalue().to_pybytes()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    assert thrift.encode(thrift.decode(footer)) == footer
    for broken in (
        footer[:-1],
        footer[: len(footer) // 2],
        b"",
        b"\x1c" * 5000,
        b"\x19\xf8\xff\x7f",
    ):
        with pytest.raises(ValueError, match="Thrift"):
            thrift.decode(broken)
