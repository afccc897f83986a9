"""DuckDB's types, and sharing its file."""

import math
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.source import Request
from loadbook.sources.sql.rows import CHUNK_BYTES
from loadbook.storage import duckdb_lock
from tests.sources.harness import load_of
from tests.sources.projects import Lake

NOON = datetime(2024, 3, 4, 12)
# declared, written, the type that it becomes, the value
EXACT = [
    ("UTINYINT", "255", pa.int16(), 255),
    ("UINTEGER", "4000000001", pa.int64(), 4000000001),
    ("UBIGINT", str(2**64 - 1), pa.decimal128(20, 0), 2**64 - 1),
    ("UHUGEINT", f"'{2**128 - 1}'", pa.string(), str(2**128 - 1)),
    ("DECIMAL(4,3)", "-1.005", pa.decimal128(4, 3), Decimal("-1.005")),
    ("FLOAT", "'-inf'", pa.float32(), -math.inf),
    ("TIMESTAMP_S", "'2024-03-04 12:00:00'", pa.timestamp("us"), NOON),
    (
        "TIMESTAMPTZ",
        "'2024-03-04 14:00:00+02'",
        pa.timestamp("us", "UTC"),
        NOON.replace(tzinfo=UTC),
    ),
    (
        "TIMESTAMPTZ_NS",
        "'2024-03-04 14:00:00.0000004+02'",
        pa.timestamp("us", "UTC"),
        NOON.replace(tzinfo=UTC),
    ),
    ("TIME", "'24:00:00'", pa.string(), "24:00:00"),
    ("INTERVAL", "'2 months -3 days'", pa.string(), "2 months -3 days"),
    ("UUID", f"'{'0' * 31}a'", pa.string(), "00000000-0000-0000-0000-00000000000a"),
    ("ENUM('a', 'b[]')", "'b[]'", pa.string(), "b[]"),
    ("JSON", """'{"a":  1}'""", pa.string(), '{"a":  1}'),
    ("STRUCT(a INTEGER[])", "{'a': [1]}", pa.string(), "{'a': [1]}"),
    ("UBIGINT[]", "[1, NULL]", pa.list_(pa.decimal128(20, 0)), [1, None]),
    ("FLOAT[2]", "[0.5, 2]", pa.list_(pa.float32()), [0.5, 2]),
    ("BOOLEAN[2]", "[true, false]", pa.list_(pa.bool_()), [True, False]),
    ("DECIMAL(4,1)[]", "[]", pa.list_(pa.decimal128(4, 1)), []),
    ("INTEGER[][]", "[[1], [2, 3]]", pa.string(), "[[1], [2, 3]]"),
]


@contextmanager
def writer_elsewhere(duck):
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", script, duck.folder / duck.connection["path"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        yield
        writer.communicate(b"\n")


def test_every_type_arrives_exact_and_null_stays_null(duck):
    duck.create("things", {"id": "integer", **{f"c{n}": case[0] for n, case in enumerate(EXACT)}})
    duck.execute(f"INSERT INTO things VALUES (1, {', '.join(case[1] for case in EXACT)})")
    duck.execute("INSERT INTO things (id) VALUES (2)")
    read = duck.read("things")
    arrived = [
        (case[0], case[1], read.column(f"c{n}").type, *read.values(f"c{n}"))
        for n, case in enumerate(EXACT)
    ]
    assert arrived == [(*case, None) for case in EXACT]


def test_infinity_is_null_and_counted_and_a_far_date_is_exact(duck):
    duck.create("things", {"id": "integer", "d": "DATE", "t": "TIMESTAMPTZ[]"})
    duck.execute(
        "INSERT INTO things VALUES (1, 'infinity', ['-infinity'::TIMESTAMPTZ, NULL]),"
        " (2, '-infinity', NULL), (3, '20310-02-01', []), (4, '2020-01-01', NULL)"
    )
    (chunk,) = duck.read("things", watermark=("d",), since=date(2024, 1, 1)).chunks
    assert chunk.nulled == {"d": 2, "t": 1}
    assert chunk.rows["d"].cast(pa.string()).to_pylist() == [None, None, "20310-02-01"]
    assert chunk.rows["t"].to_pylist() == [[None, None], None, []]


def test_a_seventh_digit_tells_rows_apart(duck):
    duck.create("things", {"id": "integer", "t": "TIMESTAMP_NS"}, [(1, f"{NOON}.0000004")])
    load = {"table": "things", "pattern": "incremental_by_watermark", "watermark": "t"}
    lake = Lake(duck, {"things": load})
    lake.run()
    duck.insert("things", [(2, f"{NOON}.0000009")])
    lake.run()
    assert lake.run()["things"].watermark_to == "2024-03-04T12:00:00.0000009"
    assert lake.rows("things", "id") == [(1,), (2,)]


def test_the_file_is_free_while_its_rows_are_handed_over(duck):
    duck.execute("CREATE TABLE things AS SELECT repeat('x', 10000) AS v FROM range(2000)")
    source, load = duck.source(), load_of("things")
    with source.plan(load, source.describe(load), Request(("v",)), Cancel()) as reading:
        chunks = source.read(reading.slices[0], Cancel())
        first = next(chunks)
        with writer_elsewhere(duck):
            assert len(first.rows) + sum(len(chunk.rows) for chunk in chunks) == 2000
    assert first.rows.nbytes <= CHUNK_BYTES * 1.1
    assert list((duck.folder / ".loadbook" / "scratch").iterdir()) == []


def test_a_file_can_be_loaded_into_itself_by_several_jobs_at_once(duck):
    duck.create("things", {"id": "integer"}, [(1,), (2,)])
    load = {"table": "things", "target": "shop", "pattern": "snapshot_merge", "keys": ["id"]}
    lake = Lake(duck, {f"copy_{n}": load for n in range(3)})
    lake.run()
    duck.execute("UPDATE things SET id = id + 1")
    assert [attempt.error for attempt in lake.run().values()] == [None] * 3
    assert [duck.read(f"copy_{n}", columns=("id",)).ids for n in range(3)] == [[2, 3]] * 3
    assert [table.table for table in duck.source().discover()] == [
        *(f"copy_{n}" for n in range(3)),
        "things",
    ]


def test_waiting_for_a_writer_can_be_cancelled_and_ends_as_a_passing_fault(duck, monkeypatch):
    duck.create("things", {"id": "integer"}, [(1,)])
    source, cancel = duck.source(), Cancel()
    (piece,) = duck.read("things", source=source).reading.slices
    with writer_elsewhere(duck):
        threading.Timer(0.1, cancel.fire, ["stopped"]).start()
        with pytest.raises(Interrupted, match="stopped"):
            list(source.read(piece, cancel))
        monkeypatch.setattr(duckdb_lock, "LOCK_WAIT_SECONDS", 0.1)
        with pytest.raises(PassingError, match="close it there"):
            source.discover()
    assert duck.read("things", source=source).ids == [1]


def test_a_session_is_bounded_and_downloads_nothing(duck):
    names = ("memory_limit", "autoinstall_known_extensions", "temp_directory")
    settings = ", ".join(f"current_setting('{name}') AS {name}" for name in names)
    duck.execute(f"CREATE VIEW settings AS SELECT {settings}")
    ((limit, installs, spill),) = duck.read("settings").rows
    assert (limit, installs) == ("488.2 MiB", False)
    assert spill.startswith(str(duck.folder / ".loadbook" / "scratch"))


@pytest.mark.parametrize("stem", ["sales", "main", "memory"])
def test_a_file_may_be_named_like_a_schema(duck, stem):
    duck.execute("CREATE SCHEMA sales; CREATE TABLE sales.things AS SELECT 1 AS id")
    (duck.folder / duck.connection["path"]).rename(duck.folder / f"{stem}.db")
    assert duck.read("sales.things", source=duck.source(path=f"{stem}.db")).ids == [1]


@pytest.mark.parametrize("path", ["absent.duckdb", "notes.txt", "."])
def test_a_bad_path_is_explained_and_no_file_is_made(duck, path):
    (duck.folder / "notes.txt").write_text("no database " * 2000)
    with pytest.raises(LoadbookError, match="its path") as raised:
        duck.source(path=path).discover()
    assert not isinstance(raised.value, PassingError)
    assert not (duck.folder / "absent.duckdb").exists()
