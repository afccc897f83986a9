"""The files and log that a load leaves, as other readers see them."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from loadbook.errors import LoadbookError
from loadbook.targets.delta import staging
from tests.delta import clickhouse


def table(rig):
    return rig.place.delta_table("t")


def fill(rig, rows):
    rig.sql(f"""DELETE FROM t;
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
        INSERT INTO t (id, v, seq) SELECT i, 'v' || i, i FROM n""")


@pytest.fixture
def small_files(monkeypatch):
    def in_groups(batches, _):  # whatever the size of the source's batches
        for batch in batches:
            for start in range(0, len(batch), 30_000):
                yield pa.Table.from_batches([batch.slice(start, 30_000)])

    monkeypatch.setattr(staging, "gathered", in_groups)
    monkeypatch.setattr(staging, "FILE_BYTES", 1)


def test_the_protocol_stays_as_low_as_the_types_allow(rig):
    rig.run()
    assert (table(rig).protocol().min_reader_version, table(rig).protocol().min_writer_version) == (
        1,
        2,
    )
    rig.spec(pattern="full_reload")
    rig.sql("ALTER TABLE t ADD at DATETIME DEFAULT '2024-01-01'")
    rig.run()
    assert table(rig).protocol().reader_features == ["timestampNtz"]
    assert len(rig.rows("at")) == 3


def test_a_merge_rewrites_only_the_files_that_hold_a_changed_key(rig, small_files):
    fill(rig, 150_000)
    rig.run()
    before = set(table(rig).file_uris())
    rig.sql("UPDATE t SET v = 'new', seq = 1e6 WHERE id IN (1, 150000)")
    rig.run()
    assert len(before) > 2
    assert len(before - set(table(rig).file_uris())) == 2


def test_a_failed_load_leaves_no_files(rig, small_files):
    fill(rig, 150_000)
    rig.sql("UPDATE t SET seq = 'bad' WHERE id = 150000")
    with pytest.raises(LoadbookError, match="'seq' holds 'bad'"):
        rig.run()
    assert list(rig.place.root.rglob("*.parquet")) == []


def test_a_successor_sweeps_what_a_dead_attempt_staged(rig):
    rig.run()
    orphan = rig.place.root / "t" / f"part-{'d' * 16}-1.parquet"
    orphan.write_bytes(b"half a file")
    rig.run(taken_from="d" * 32)
    assert not orphan.exists()
    assert len(rig.rows()) == 3


def test_rows_move_between_partitions_with_any_value(rig):
    rig.spec(target_partitions=["v"], deletes="soft")
    rig.sql("UPDATE t SET v = 'a/b c%=é' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 3")
    rig.run()
    rig.sql("UPDATE t SET v = 'b', seq = 4 WHERE id = 3; DELETE FROM t WHERE id = 1")
    assert rig.counts() == {"read": 1, "updated": 1, "deleted": 1}
    assert table(rig).metadata().partition_columns == ["v"]
    assert rig.rows("id", "v") == [(1, "a/b c%=é"), (2, "b"), (3, "b")]
    rig.sql("UPDATE t SET v = '', seq = 5 WHERE id = 2")
    with pytest.raises(LoadbookError, match="empty text"):
        rig.run()
    rig.spec(target_partitions=["seq"])
    with pytest.raises(LoadbookError, match="partitioned by v"):
        rig.run()


@pytest.mark.slow
def test_an_independent_reader_agrees_on_filters_after_merges(rig, small_files, monkeypatch):
    rig.sql("""ALTER TABLE t ADD at DATETIME; ALTER TABLE t ADD price NUMERIC(12,2);
        ALTER TABLE t ADD day DATE; ALTER TABLE t ADD f REAL""")
    rig.spec(deletes="hard")
    rig.source["timezone"] = "UTC"
    long = "é" + "z" * 80
    for change in (
        "UPDATE t SET at = '2024-01-01 00:00:00.000999', price = 0.07, day = '2024-01-01', f = 1",
        f"INSERT INTO t VALUES ({2**62 + 1}, '{long}', 4, '1969-12-31 23:59:59.999001', "
        "1234567890.12, '1899-12-31', 1e999)",
        "UPDATE t SET v = NULL, price = -0.29, seq = 5 WHERE id = 2; DELETE FROM t WHERE id = 1",
    ):
        rig.sql(change)
        rig.run()
    big = 2**62 + 1
    monkeypatch.chdir(rig.place.root)  # chdb reads only below the current folder
    for condition, ids in {
        "true": [2, 3, big],
        f"id = {big}": [big],
        f"v = '{long}'": [big],
        "v IS NULL": [2],
        "v <= 'c'": [3],
        "at > toDateTime64('2024-01-01 00:00:00.000998', 6, 'UTC')": [2, 3],
        "at <= toDateTime64('1969-12-31 23:59:59.999001', 6, 'UTC')": [big],
        "price = toDecimal64('-0.29', 2)": [2],
        "price >= toDecimal64('0.07', 2)": [3, big],
        "day >= '2024-01-01'": [2, 3],
        "f > 1": [big],
    }.items():
        query = f"SELECT id FROM deltaLakeLocal('{rig.place.root / 't'}') WHERE {condition}"
        found = json.loads(clickhouse.query(query, "JSONCompact").bytes())["data"]
        assert sorted(int(id) for (id,) in found) == ids, condition
    for row in rig.table().to_pylist():
        for name in ("id", "v", "at", "price", "day"):
            if row[name] is not None:
                found = table(rig).to_pyarrow_dataset().to_table(filter=pc.field(name) == row[name])
                assert row["id"] in found["id"].to_pylist(), name
