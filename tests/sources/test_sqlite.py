"""SQLite's loose typing, spellings of time, keys and files."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path, PureWindowsPath

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadbook.errors import LoadbookError, PassingError
from loadbook.shaping.convert import convert
from loadbook.sources.sql import rows, split, sqlite
from loadbook.sources.sql.sqlite_types import column_of, to_array


def one_column(lite, declared, values, **asked):
    lite.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    lite.execute(f"INSERT INTO t (v) VALUES {', '.join(f'({value})' for value in values)}")
    return lite.read("t", **asked)


def quoted(texts):
    return [f"'{text}'" for text in texts]


@pytest.mark.parametrize(
    ("declared", "kind"),
    [
        ("UNSIGNED BIG INT", pa.int64()),
        ("NVARCHAR(70)", pa.string()),
        ("Double Precision", pa.float64()),
        ("numeric ( 10 , 2 )", pa.decimal128(10, 2)),
        ("DECIMAL(5)", pa.decimal128(5, 0)),
        ("DECIMAL(50,2)", pa.string()),
        ("DATETIME(3)", pa.timestamp("us")),
        ("TIMESTAMPTZ", pa.timestamp("us", "UTC")),
        ("BOOLEAN", pa.bool_()),
        ("POINT", pa.string()),
        ("INTERVAL", pa.string()),
        ("", pa.string()),
    ],
)
def test_the_declared_type_decides(lite, declared, kind):
    assert one_column(lite, declared, ["NULL"]).column("v").type == kind


@pytest.mark.parametrize("declared", ["NUMERIC", ""])
def test_a_column_without_a_real_type_keeps_every_value_as_text(lite, declared):
    read = one_column(lite, declared, ["NULL", "4", "4.5", "'n/a'", "0.1 + 0.2"])
    assert read.values("v") == [None, "4", "4.5", "n/a", "0.30000000000000004"]
    assert read.column("v").rule


@pytest.mark.parametrize(
    ("declared", "values", "arrive", "misfits"),
    [
        ("INTEGER", ["4", "4.5", "'n/a'", "x'34'"], [4, None, None, None], [0, 1, 1, 1]),
        ("FLOAT", ["0.1", "'n/a'", "9e999"], [0.1, None, float("inf")], [0, 1, 0]),
        ("BOOLEAN", ["1", "0", "5"], [True, False, None], [0, 0, 1]),
        ("NUMERIC(5,2)", ["0.1 + 0.2", "1.005"], [Decimal("0.3"), None], [0, 1]),
        ("DATE", ["'2024-03-04'", "1709510400"], [date(2024, 3, 4), None], [0, 1]),
    ],
)
def test_a_misfit_is_handed_over_for_its_row_to_be_rejected(
    lite, declared, values, arrive, misfits
):
    read = one_column(lite, declared, values)
    converted = convert(read.chunks[0].rows["v"], read.column("v").type)
    assert converted.values.to_pylist() == arrive
    assert converted.misfits.to_pylist() == misfits


@given(
    st.sampled_from([(5, 2), (15, 0), (18, 4), (38, 15), (38, 30)]),
    st.one_of(
        st.integers(-(2**63), 2**63 - 1),
        st.floats(allow_nan=False),
        st.builds(
            lambda n, scale: n / 10**scale, st.integers(-(10**16), 10**16), st.integers(0, 5)
        ),
    ),
)
def test_a_decimal_is_the_same_whether_or_not_a_misfit_is_beside_it(size, number):
    column = column_of("v", f"decimal{size}", nullable=True)
    alone, beside = (
        convert(to_array([number, other], column, False), column.type).values[0]
        for other in (None, "n/a")
    )
    assert alone == beside


def test_plain_amounts_are_typed_without_becoming_text(lite):
    (chunk,) = one_column(lite, "NUMERIC(5,2)", ["-999.99", "0.07", "4", "NULL"]).chunks
    assert chunk.rows["v"].to_pylist() == [Decimal("-999.99"), Decimal("0.07"), 4, None]


@pytest.mark.parametrize("value", ["x'73656372ff'", "CAST(x'73656372ff' AS TEXT)"])
def test_bytes_that_are_no_text_are_misfits_unless_cast_to_binary(lite, value):
    (chunk,) = one_column(lite, "TEXT", ["'é'", value]).chunks
    converted = convert(chunk.rows["v"], pa.string())
    assert converted.values.to_pylist() == ["é", None]
    assert converted.misfits.to_pylist() == [False, True]
    read = lite.read("t", fields={"cast": {"v": "binary"}})
    assert read.values("v") == ["é".encode(), b"secr\xff"]


def test_nul_in_text_survives_as_a_value_and_as_a_bound(lite):
    values = ["'a'", "'p' || char(0) || 'q'"]
    read = one_column(lite, "TEXT", values, watermark=("v",), since="p\x00q")
    assert (read.values("v"), read.reading.cap) == (["p\x00q"], "p\x00q")


NOT_EARLIER = [
    "2024-03-04 08:00:00",
    "2024-03-04T08:00",
    "2024-03-04T08:00:00.0000004Z",
    "2024-03-03 23:00:00-09:00",
    "2024-03-05",
]
EARLIER = ["2024-03-04", "2024-03-04T07:59:59", "2024-03-04 09:00:00+02:00"]
NO_DATES = ["", "03/04/2020", "2020-02-31", "12:00", "now", "2020-01-01 25:61"]


def test_a_window_goes_by_the_instant_however_it_is_spelled_and_returns_what_is_no_date(lite):
    values = [*quoted(NOT_EARLIER + NO_DATES), "2450000", *quoted(EARLIER)]
    read = one_column(lite, "DATETIME", values, watermark=("v",), since=datetime(2024, 3, 4, 8))
    assert read.raw("v") == [*NOT_EARLIER, *NO_DATES, "2450000"]


def test_so_does_the_window_of_a_text_column(lite):
    read = one_column(lite, "TEXT", quoted(NOT_EARLIER), watermark=("v",), since="2024-03-04T08:00")
    assert read.raw("v") == NOT_EARLIER


def test_an_offset_is_not_compared_with_local_time_as_if_that_were_utc(lite):
    values = quoted(["2024-03-04T00:00:00Z", "2024-03-04 07:00:00", "2024-03-01T00:00:00Z"])
    source = lite.source(timezone="Asia/Tokyo")
    since = datetime(2024, 3, 4, 8)
    assert one_column(
        lite, "DATETIME", values, source=source, watermark=("v",), since=since
    ).ids == [1]


def test_a_future_text_in_another_spelling_does_not_become_the_cap(lite):
    soon = datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=10)
    values = quoted(["2024-03-04 08:00:00", f"{soon:%F %T}", "2199-01-01T00:00:00"])
    read = one_column(lite, "TEXT", values, source=lite.source(timezone="UTC"), watermark=("v",))
    assert read.reading.cap == "2024-03-04 08:00:00"


def test_numbers_in_an_untyped_watermark_are_compared_as_numbers(lite):
    read = one_column(lite, "", ["8", "9", "10"], watermark=("v",), since="9")
    assert (read.values("v"), read.reading.cap) == (["9", "10"], "10")


def test_a_float_that_is_read_as_the_bound_is_inside_the_window(lite):
    values = ["0.7 + 0.1", "0.79"]
    read = one_column(lite, "NUMERIC(5,2)", values, watermark=("v",), since=Decimal("0.80"))
    assert read.values("v") == [Decimal("0.8")]


def test_misfits_neither_set_the_cap_nor_fall_between_slices(lite):
    fields = {"partition": {"column": "v", "count": 3}}
    values = ["1", "50", "99", "'n/a'", "x'00'", "NULL", "2.5"]
    read = one_column(lite, "INTEGER", values, fields=fields, watermark=("v",))
    assert (read.ids, len(read.sizes), read.reading.cap) == (list(range(1, 8)), 3, 99)


def test_only_keys_that_hold_on_every_row_are_unique(lite):
    lite.execute(
        """CREATE TABLE t (code TEXT PRIMARY KEY, a, b, c, d AS (a + 1), UNIQUE (b, a));
        CREATE UNIQUE INDEX partial ON t (c) WHERE c > 0;
        CREATE UNIQUE INDEX computed ON t (a, lower(c));
        CREATE TABLE by_rowid (id INTEGER PRIMARY KEY);
        CREATE VIEW broken AS SELECT * FROM missing"""
    )
    by_rowid, table = lite.source().discover()
    assert table.unique == (("code",), ("b", "a"))
    assert [column.name for column in table.columns] == ["code", "a", "b", "c", "d"]
    assert (table.columns[0].nullable, by_rowid.columns[0].nullable) == (True, False)


def test_a_big_table_is_estimated_without_counting_it_and_read_in_one_piece(lite, monkeypatch):
    monkeypatch.setattr(split, "MIN_SLICE_ROWS", 10)
    monkeypatch.setattr(sqlite, "_COUNTED_ROWS", 20)
    lite.create("t", {"id": "INTEGER"}, [(n * 3,) for n in range(100)], key=["id"])
    read = lite.read("t", readers=2)
    assert 95 <= read.table.estimated_rows <= 105
    assert read.sizes == [100]


def test_wide_rows_come_in_small_chunks(lite):
    read = one_column(lite, "BLOB", ["zeroblob(100000)"] * 200)
    assert sum(read.sizes) == 200
    assert max(chunk.rows.nbytes for chunk in read.chunks) <= rows.CHUNK_BYTES


def test_a_missing_file_is_named_and_not_created(lite):
    (lite.folder / "chinook.sqlite").touch()
    with pytest.raises(LoadbookError, match=r"does not exist\. Did you mean 'chinook\.sqlite'"):
        lite.source(path="chinok.sqlite").discover()
    assert not (lite.folder / "chinok.sqlite").exists()


def test_a_file_that_is_no_database_is_refused_for_good(lite):
    (lite.folder / "notes.txt").write_text("not a database " * 100)
    with pytest.raises(LoadbookError, match="unencrypted SQLite file") as raised:
        lite.source(path="notes.txt").discover()
    assert not isinstance(raised.value, PassingError)


def test_a_locked_file_is_worth_another_try(lite, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_SECONDS", 0)
    with closing(sqlite3.connect(lite.folder / lite.connection["path"])) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(PassingError, match="locked"):
            lite.source().discover()


def test_a_file_is_named_as_sqlite_takes_it_on_windows_too(tmp_path):
    uri = sqlite.read_only_uri
    assert uri(PureWindowsPath(r"C:\a b.db")) == "file:///C:/a%20b.db?mode=ro"
    assert uri(PureWindowsPath(r"\\nas\share\a.db")) == "file:////nas/share/a.db?mode=ro"
    file = tmp_path / "é ?#%41.db"
    sqlite3.connect(file).close()
    sqlite3.connect(uri(Path(f"/{file}")), uri=True).close()  # two slashes, as a share has
