import gzip
import io
import json
import pickle
import uuid
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from loadbook.errors import LoadbookError
from loadbook.model.attempt import Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.model.feed import Ask
from loadbook.sources.files import json_records, unpack
from loadbook.sources.files.blocks import Unfinished
from loadbook.sources.files.workbooks import open_workbook
from loadbook.spec.formats import Format
from tests.files.drop import parquet, workbook, zipped

RECORDS = [
    {"id": 1, "code": "12", "to": {"town": "Århus"}, "tags": [1, 2], "day": "2024-03-14"},
    {"id": 2**70, "code": "13", "day": "15 Mar 2024"},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps(RECORDS, ensure_ascii=False).encode("utf-16")),
        ("a.json", json.dumps({"count": 2, "errors": [], "result": {"orders": RECORDS}})),
        ("a.json", LINES),
        ("a.json", "".join(json.dumps(record, indent=1) for record in RECORDS)),
        ("a.jsonl", json.dumps(RECORDS)),
        ("a.ndjson", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("a.txt", LINES),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
@pytest.mark.parametrize("read_size", [3, 1 << 20])
def test_json_in_any_wrapping_loads_alike(drop, monkeypatch, name, content, read_size):
    monkeypatch.setattr(json_records, "_READ_SIZE", read_size)
    assert drop.loaded(content, name) == [
        (1, "12", "Århus", "[1,2]", date(2024, 3, 14)),
        (2**70, "13", None, None, date(2024, 3, 15)),
    ]
    assert list(drop.types()) == ["id", "code", "to_town", "tags", "day"]


def test_a_document_with_two_lists_names_the_setting(drop):
    drop.put("a.json", '{"orders": [{"n": 1}], "returns": [{"n": 2}]}')
    assert "records: orders" in drop.failure()
    drop.spec(format={"records": "retruns"})
    assert "Did you mean 'returns'" in drop.failure()
    drop.spec(format={"records": "returns"})
    drop.run()
    assert drop.rows() == [(2,)]


@pytest.mark.parametrize("lines", ["[]", '[{"n": 1}]'])
def test_a_document_that_may_be_one_record_says_what_is_left_out(drop, lines):
    drop.put("a.json", f'{{"order": 5, "lines": {lines}}}')
    drop.run()
    assert "such as 'order', is not loaded" in drop.notes


def test_bad_json_is_named_by_its_line(drop):
    drop.spec(expect={"max_rejected": 2}, cast={"n": "int"})
    assert drop.loaded('{"n": 1}\n\n{"n": \n{"n": "x"}\n{"n": 2}\n', "a.jsonl") == [(1,), (2,)]
    for line in (3, 4):
        assert sum(f"a.jsonl, line {line}" in reason for reason in drop.reasons()) == 1
    drop.put("b.json", '[\n{"n": 1},\n{"n": oops, "and": "some more"}\n]')
    assert "b.json, line 3 is not valid JSON" in drop.failure()
    drop.put("b.json", '[{"n": ' + "[" * 5000 + "]" * 5000 + "}]")
    assert "b.json: The JSON is nested more than" in drop.failure()


def test_clashing_json_names_never_swap(drop):
    drop.loaded('{"a": {"b": 1}}\n', "a.jsonl")
    drop.loaded('{"a_b": 2, "a": {"b": 3}}\n', "b.jsonl")
    assert drop.rows("a_b", "a_b_2") == [(1, None), (3, 2)]


def test_a_workbook_keeps_its_types_and_reads_what_was_typed_as_text(drop):
    rows = [
        [None, "Stock"],
        [],
        [None, "sku", "n", "price", "day", "at", "ok"],
        [None, "007", 5, 1.234, date(2024, 3, 4), datetime(2024, 3, 4, 10, 30), True],
        [],
        [None, 8, " 6", "2,5", "13/04/2024", date(2024, 3, 5), False],
        [None, "Total", 11],
    ]
    assert drop.loaded(workbook(Notes=[["Read me"]], Stock=rows), "a.xlsx") == [
        ("007", 5, Decimal("1.234"), date(2024, 3, 4), datetime(2024, 3, 4, 10, 30), True),
        ("8", 6, Decimal("2.5"), date(2024, 4, 13), datetime(2024, 3, 5), False),
    ]
    drop.put("b.xlsx", workbook(Stock=[["n", "sku"], [1, "a"], [], ["many", "b"]]))
    assert "b.xlsx, sheet Stock, row 4" in drop.failure()


@pytest.mark.parametrize(
    ("sheet", "read"), [(None, [1]), ("south", [2]), ("2", [2]), ("*", [1, 2])]
)
def test_sheets_are_chosen_by_name_number_or_pattern(drop, sheet, read):
    drop.spec(format={"sheet": sheet})
    book = workbook(North=[["n", "v"], [1, "a"]], South=[["n", "v"], [2, "b"]])
    assert [row[0] for row in drop.loaded(book, "a.xlsx")] == read
    assert ("only 'North' is loaded" in drop.notes) == (sheet is None)


def test_a_sheet_stays_when_another_is_put_before_it(drop):
    drop.loaded(workbook(Data=[["n", "v"], [1, "a"]]), "a.xlsx")
    book = workbook(Summary=[["n", "v"], [9, "z"]], Data=[["n", "v"], [2, "b"]])
    assert drop.loaded(book, "b.xlsx") == [(1, "a"), (2, "b")]
    assert "only 'Data' is loaded, not 'Summary'" in drop.notes
    drop.spec(format={"sheet": "Dta"})
    assert "Did you mean 'Data'" in drop.failure()


def test_an_error_cell_is_null_and_says_so(drop):
    book = workbook(one=[["n", "v"], [1, 5], [2, "#N/A"]])
    assert drop.loaded(book, "a.xlsx") == [(1, 5), (2, None)]
    assert "first at B3" in drop.notes


def test_a_stray_cell_far_away_is_refused_before_it_takes_all_memory(drop):
    drop.put("a.xlsx", workbook(one=[["n"], *[[]] * 20_000, [*[None] * 16_000, 1]]))
    assert "past the limit" in drop.failure()


MOMENT = datetime(2024, 3, 4, 10, tzinfo=UTC)
PARQUET_VALUES = {
    "u8": (pa.array([255], pa.uint8()), 255),
    "u64": (pa.array([2**64 - 1], pa.uint64()), Decimal(2**64 - 1)),
    "half": (pa.array([1.5], pa.float32()).cast(pa.float16()), 1.5),
    "wide": (pa.array([Decimal("1" * 40)], pa.decimal256(50, 0)), "1" * 40),
    "narrow": (pa.array([Decimal("1.50")], pa.decimal256(10, 2)), Decimal("1.5")),
    "coded": (pa.array(["007"]).dictionary_encode(), "007"),
    "large": (pa.array(["03/04/2024"], pa.large_string()), "03/04/2024"),
    "fixed": (pa.array([b"ab"], pa.binary(2)), b"ab"),
    "uuid": (pa.array([uuid.UUID(int=5).bytes], pa.uuid()), str(uuid.UUID(int=5))),
    "zoned": (pa.array([MOMENT], pa.timestamp("ms", "Asia/Tokyo")), MOMENT),
    "nanos": (pa.array([1_000_001_999], pa.timestamp("ns")), datetime(1970, 1, 1, 0, 0, 1, 1)),
    "clock": (pa.array([time(10, 30)], pa.time64("us")), "10:30:00.000000"),
    "span": (pa.array([timedelta(days=2)], pa.duration("s")), 172_800),
    "list": (pa.array([[1, None]], pa.large_list(pa.uint8())), [1, None]),
    "struct": (
        pa.array([{"d": date(2024, 3, 4), "n": [Decimal("1.10")]}]),
        '{"d":"2024-03-04","n":[1.10]}',
    ),
    "map": (pa.array([[("k", 1.5)]], pa.map_(pa.string(), pa.float64())), '{"k":1.5}'),
    "nothing": (pa.nulls(1), None),
}


def test_parquet_values_arrive_exact_or_by_a_rule_that_plan_shows(drop):
    drop.put("a.parquet", parquet(**{name: given for name, (given, _) in PARQUET_VALUES.items()}))
    rules = " ".join(drop.preview().rules)
    assert all(name in rules for name in ("wide", "nanos", "clock", "span", "struct"))
    drop.run()
    (row,) = drop.table().select(list(PARQUET_VALUES)).to_pylist()
    assert row == {name: read for name, (_, read) in PARQUET_VALUES.items()}
    assert "microsecond" in drop.notes


def test_parquet_files_of_other_widths_share_a_column(drop):
    drop.put("a.parquet", parquet(n=pa.array([1], pa.int16()), v=[1]))
    assert drop.loaded(parquet(n=[2**40], v=["x"]), "b.parquet") == [(1, "1"), (2**40, "x")]
    assert drop.loaded(parquet(n=[2.5], v=[3]), "c.parquet")[-1] == (Decimal("2.5"), "3")


@pytest.mark.parametrize("pattern", ["sales/orders", "sales/*", "**/*.parquet"])
def test_a_delta_table_is_one_file_whose_content_is_its_version(drop, pattern):
    drop.spec(files=pattern)
    folder = drop.incoming / "sales/orders"
    write_deltalake(folder, pa.table({"n": [1, 2], "part": ["a", "b"]}), partition_by="part")
    drop.run()
    assert not drop.run().committed
    DeltaTable(folder).delete("n = 1")
    drop.run()
    assert drop.rows("n", "part", "_lb_file") == [(2, "b", "sales/orders")]


def test_a_zip_gives_its_data_files_and_is_corrected_as_a_whole(drop):
    members = {"x/a.csv": "n\n1\n", "../b.xlsx": workbook(one=[["n"], [2]]), "README.txt": "Hi"}
    assert drop.loaded(zipped(members | {"__MACOSX/a.csv": "?"}), "a.zip") == [(1,), (2,)]
    drop.spec(format={"member": "*.csv"})
    drop.run()
    assert drop.rows("n", "_lb_file") == [(1, "a.zip")]


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"a.csv": data})])
def test_an_archive_that_grows_past_the_limit_is_refused(drop, monkeypatch, pack):
    monkeypatch.setattr(unpack, "GROWTH_ALLOWED_UP_TO", 1 << 20)
    drop.put("a.bin", pack(b"n\n" + b"1\n" * (2 << 20)))
    assert "250 times its size" in drop.failure()


@pytest.mark.parametrize("beside", [{}, {"a.csv": "n\n2\n"}])
def test_an_archive_inside_another_is_refused(drop, beside):
    drop.put("a.zip", zipped({"b.zip": zipped({"c.csv": "n\n1\n"}), **beside}))
    assert "holds another archive" in drop.failure()


def test_a_damaged_archive_is_named(drop):
    data = bytearray(gzip.compress(b"n\n1\n"))
    data[-6] ^= 1
    drop.put("a.csv.gz", bytes(data))
    assert "a.csv.gz is damaged" in drop.failure()


def test_slices_are_plain_values(drop):
    drop.put(
        "a.zip", zipped({"a.csv": "n\n1\n", "b.json": '[{"n": 2}]', "c.parquet": parquet(n=[3])})
    )
    drop.put("d.xlsx", workbook(one=[["n"], [4]]))
    ask = Ask(drop.load, drop.folder, Cancel(), Unsupervised())
    with drop.ports() as ports, ports.source.fetch(ask) as delivery:
        (piece,) = pickle.loads(pickle.dumps(delivery.reading.slices))
        chunks = list(ports.source.read(piece, ask.cancel))
    assert [chunk.rows["n"].to_pylist() for chunk in chunks] == [[1], [2], [3], [4]]
    assert json.loads(json.dumps(delivery.memory)) == delivery.memory


SUMS = [["what", "n"], ["a", 1], ["b", 2], [], ["Total", 3]]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize(("given", "kept"), [(None, 2), (0, 3), (1, 2), (2, 1)])
def test_the_footer_can_be_given_or_turned_off(drop, name, given, kept):
    text = "".join(",".join(map(str, row)) + "\n" for row in SUMS) + "\n"
    drop.facts["format"] = {"footer_rows": given}
    rows = drop.loaded(text if name == "a.csv" else workbook(S=SUMS), name)
    assert sorted(rows) == sorted([("a", 1), ("b", 2), ("Total", 3)][:kept])
    assert ("footer_rows" in drop.notes) == (given is None)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_each_content_in_a_zip_is_loaded_once_whatever_its_name(drop):
    data = io.BytesIO(zipped({"a.csv": "n\n1\n", "b.csv": "n\n1\n", "in\\README.txt": "Hello"}))
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr("a.csv", "n\n2\n")
    assert sorted(drop.loaded(data.getvalue(), "z.zip")) == [(1,), (2,)]
    assert "z.zip/b.csv (as z.zip/a.csv)" in drop.notes


@pytest.mark.parametrize(
    "good", [workbook(S=SUMS), zipped({"a.csv": "n\n1\n2\n"})], ids=["xlsx", "zip"]
)
def test_damage_anywhere_in_a_zip_is_told_in_words(tmp_path, good):
    told, file = 0, tmp_path / "a"
    for place in range(4, len(good), len(good) // 200 + 1):
        file.write_bytes(good[:place] + bytes([good[place] ^ 0xFF]) + good[place + 1 :])
        try:
            for part in unpack.Unpacker(tmp_path, Cancel(), None).parts(file, "a"):
                if not part.was_packed:
                    open_workbook(part, Format(), None, (), tmp_path, Cancel())
        except (LoadbookError, Unfinished):
            told += 1
    assert told > 20
