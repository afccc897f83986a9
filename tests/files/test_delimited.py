import csv
import io
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loadbook.sources.files import delimited
from loadbook.sources.files.dialect import open_delimited
from loadbook.spec.formats import Format

CLEAN = "sku,town,price,day\n007,Århus,1234.50,2024-03-14\n8,Köln,2.5,2024-04-03\n"
ROWS = [
    ("007", "Århus", Decimal("1234.5"), date(2024, 3, 14)),
    ("8", "Köln", Decimal("2.5"), date(2024, 4, 3)),
]
ALIKE = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{f"by {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ")},
    **{
        f"ends {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",\n")
    },
    "no last line end": CLEAN.rstrip(),
    "DOS end": CLEAN + "\x1a",
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaced and quoted": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "title": "Prices\n" + CLEAN,
    "title with a comma": "Prices, March 2024\n\n" + CLEAN,
    "title as wide as the table": "Acme, 1 High St, Leeds, UK\n" + CLEAN,
    "padded title": "Prices,,,\nExported:,2024-05-01,,\n,,,\n" + CLEAN,
    "comments": "# made by a script, nightly\n# do not edit\n" + CLEAN,
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n8", "\n,,,\n  \n8") + ",,,\n,,,\n",
    "total": CLEAN + "Total,,1237.00,\n",
    "total of every column": CLEAN + "Total,2,1237.00,2\n",
    "padded remark": CLEAN + "Exported on 1 May,,,\n",
    "remarks": CLEAN + "\n2 rows\nThank you for your order\n",
    "joined exports": CLEAN.replace("\n8", "\n\ufeffsku,town,price,day\n8"),
    "German": "sku;town;price;day\n007;Århus;1.234,50;14.03.2024\n8;Köln;2,5;03.04.2024\n",
    "American": 'sku,town,price,day\n007,Århus,"1,234.50",3/14/2024\n8,Köln,2.5,4/3/2024\n',
}


@pytest.mark.parametrize("name", ALIKE)
def test_the_usual_ways_to_save_a_table_load_alike(drop, name):
    assert drop.loaded(ALIKE[name]) == ROWS
    assert list(drop.types()) == ["sku", "town", "price", "day"]


def test_what_was_detected_is_logged(drop):
    drop.loaded(("Preise\n" + ALIKE["German"]).encode("cp1252"))
    assert "a.csv as type csv, encoding cp1252, delimiter ';', header_row 2" in drop.notes
    assert "with a decimal comma: price" in drop.notes
    assert "day first: day" in drop.notes


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("amount\n1,5\n2,25\n", [(Decimal("1.5"),), (Decimal("2.25"),)]),
        ("name\nSmith, J\nBob\n", [("Bob",), ("Smith, J",)]),
        ("a;b\n1,5;x, y\n2,5;z, w\n", [(Decimal("1.5"), "x, y"), (Decimal("2.5"), "z, w")]),
        ("a,b,c\n1,x;y,2\n", [(1, "x;y", 2)]),
        ("name,2023,2024\nx,1,2\n", [("x", 1, 2)]),
        ("firm,staff\nShell,4\nTotal,5\n", [("Shell", 4), ("Total", 5)]),
        ("a,b,c\nx,y,z\nReport server,,\n", [("Report server", None, None), ("x", "y", "z")]),
        ("firm,land,n\nA,,4\nTotal,,5\n", [("A", None, 4), ("Total", None, 5)]),
        ("firm,n\nA,4\nB,3\nTotal,9\n", [("A", 4), ("B", 3), ("Total", 9)]),
        ("k,v\nA,1\n\nB,n/a\nC,3\n", [("A", "1"), ("B", "n/a"), ("C", "3")]),
        ("Customer numbers\n\nid\n1\n2\n", [(1,), (2,)]),
        ("id\n\n1\n2\n", [(1,), (2,)]),
        ("a,b\n\nx,y\nz,w\n", [("x", "y"), ("z", "w")]),
        ('a,b\n1,5" pipe\n2,"x\n\nTotal: y"\n', [(1, '5" pipe'), (2, "x\n\nTotal: y")]),
        ("a,b\nNULL,NULL\n1,NA\n", [(1, "NA"), (None, "NULL")]),
    ],
)
def test_data_is_not_taken_for_layout(drop, content, rows):
    assert drop.loaded(content) == rows


def test_repeated_and_empty_headers_get_names_of_their_own(drop):
    assert drop.loaded(",a,A,a_2,\n0,1,2,3,\n") == [(0, 1, 2, 3)]
    assert list(drop.types()) == ["column_1", "a", "A_3", "a_2"]
    assert "repeats the header 'A'" in drop.notes


def test_a_file_without_a_header_names_the_setting(drop):
    drop.put("a.csv", "1,x,2024-01-02\n2,y,2024-01-03\n")
    assert "header_row: 0" in drop.failure()
    drop.spec(format={"header_row": 0})
    drop.run()
    assert drop.rows("column_1") == [(1,), (2,)]


@pytest.mark.parametrize("first", ["2024-01-02", "02.01.2024", "2001", "12024"])
def test_a_year_in_the_first_row_does_not_make_it_a_header(drop, first):
    drop.put("a.csv", f"{first},x\n{first},y\n")
    assert "header_row: 0" in drop.failure()


def test_a_later_file_without_a_header_is_named(drop):
    drop.put("b.csv", "B,York\nC,Hull\n")
    drop.loaded("sku,town\nA,Leeds\n")
    assert "b.csv shares no column" in drop.notes


@pytest.mark.parametrize("last", ["Page,Leeds", "#1003,Leeds", "#1003,5"])
def test_a_ragged_last_row_is_rejected_even_if_it_starts_like_a_remark(drop, last):
    drop.put("a.csv", f"name,town,n\nAl,York,1\n{last}\n")
    assert "a.csv, line 3 cannot be read" in drop.failure()


@pytest.mark.parametrize("count", [2, 500])
def test_a_total_with_no_gap_is_told_by_its_sum(drop, count):
    rows = drop.loaded("item;price\n" + "x;1,5\n" * count + f"Summe;{count * 3 // 2},00\n")
    assert rows == [("x", Decimal("1.5"))] * count
    assert "the last row is a total" in drop.notes


def test_settings_override_what_would_be_detected(drop):
    given = {"delimiter": "~", "header_row": 2, "encoding": "cp1250", "quote": "none", "nulls": "-"}
    drop.spec(format=given)
    assert drop.loaded('a,b\nn~town\n-~"Łódź\n'.encode("cp1250")) == [(None, '"Łódź')]


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1250", "Łódź"), ("cp850", "Müller"), ("mac-roman", "Zürich")]
)
def test_another_code_page_is_not_misread_as_the_western_one(drop, encoding, word):
    drop.put("a.csv", f"n,word\n1,{word}\n".encode(encoding))
    assert "encoding:" in drop.failure()


BAD_ROWS = 'n,text\n1,"two\nlines"\n\n2\n3,a,b\n4,"open\n5,ok\n6,"x"y\nseven,ok\n8,é\n9,é@\n'


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_bad_row_is_rejected_with_its_file_and_line(drop, monkeypatch, block_bytes, end):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    drop.spec(cast={"n": "int"})
    drop.put("x/a.csv", ("Title\n" + BAD_ROWS).replace("\n", end).encode().replace(b"@", b"\xff"))
    assert "x/a.csv, line " in drop.failure()
    drop.spec(expect={"max_rejected": 9})
    assert drop.counts() == {"read": 9, "inserted": 3, "rejected": 6}
    assert drop.rows("n") == [(1,), (5,), (8,)]
    for line in (6, 7, 8, 10, 11, 13):
        assert sum(f"x/a.csv, line {line}" in reason for reason in drop.reasons()) == 1


def test_a_line_is_true_after_many_well_formed_blocks(drop, small_blocks):
    drop.loaded("n,text\n0,a\n")
    drop.put("b.csv", "n,text\n" + '1,"x\ny"\n,\n\n' * 200 + "oops,z\n2,z\n")
    assert "b.csv, line 802" in drop.failure()


def test_a_row_past_the_limit_is_refused(drop, small_blocks, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2000)
    drop.put("a.csv", "a,b\n1,2\n3," + "x" * 9000 + "\n")
    assert "a.csv, line 3 is longer than the limit" in drop.failure()


def test_a_value_may_be_larger_than_a_block(drop):
    long = "some, text\n" * 500_000
    assert drop.loaded(f'a,b\n1,"{long}"\n2,x\n') == [(1, long), (2, "x")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (bytes(range(256)) * 4, "is not text"),
        (b"%PDF-1.7\n", "a PDF file"),
        (b"<!DOCTYPE html><p>Please sign in", "a web page"),
        (",".join(f"c{n}" for n in range(5000)) + "\n", "the limit is 4,096"),
    ],
    ids=["bytes", "pdf", "html", "wide"],
)
def test_what_is_no_table_is_refused_by_name(drop, content, words):
    drop.put("a.csv", content)
    assert words in drop.failure()


CELLS = st.text(alphabet=['"', ",", ";", "\n", "\r", " ", "é", "x"], max_size=5)


@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.integers(1, 60), st.sampled_from(",;"))
def test_blocks_of_any_size_give_what_was_written(tmp_path, monkeypatch, cells, size, mark):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    text = io.StringIO()
    rows = [(str(number), *pair) for number, pair in enumerate(cells)]
    csv.writer(text, delimiter=mark).writerows([("n", "a", "b"), *rows])
    (file := tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    sheet = open_delimited(file, "a.csv", "utf-8", Format(delimiter=mark, header_row=1), ())
    blocks = list(sheet.blocks())
    read = [
        row
        for b in blocks
        for row in zip(*(c.to_pylist() for c in b.written.values()), strict=True)
    ]
    assert read == [tuple(cell or None for cell in row) for row in rows]
    assert not sheet.cut_short
