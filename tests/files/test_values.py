from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest


def column(*values):
    return "n;v\n" + "".join(f"{number};{value}\n" for number, value in enumerate(values))


def values_of(drop, *values, name="a.csv"):
    drop.loaded(column(*values), name)
    return [v for _, v, file in sorted(drop.rows("n", "v", "_lb_file")) if file == name]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["1.234", "2,5"], [1234, Decimal("2.5")]),
        (["1.234", "0.125"], [Decimal("1.234"), Decimal("0.125")]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1 234,5", "1\u00a0234\u00a0567"], [Decimal("1234.5"), 1234567]),
        (["1'234.5", "12,34,567.25"], [Decimal("1234.5"), Decimal("1234567.25")]),
        (["(12.50)", "3.5-", "\u22124", " 5 "], [Decimal("-12.5"), Decimal("-3.5"), -4, 5]),
        (["12345678901234567890.123456789"], [Decimal("12345678901234567890.123456789")]),
        (["03/04/2024", "13/04/2024"], [date(2024, 4, 3), date(2024, 4, 13)]),
        (["3/4/24", "4/13/24"], [date(2024, 3, 4), date(2024, 4, 13)]),
        (["03.04.2024", "2024/4/3", "04/04/2024"], [*[date(2024, 4, 3)] * 2, date(2024, 4, 4)]),
        (["3 Apr 2024", "03-APR-24", "April 3rd, 2024", "3. April 2024"], [date(2024, 4, 3)] * 4),
        (
            ["4/13/2024 12:05 AM", "4/13/2024 1:05:09 PM"],
            [datetime(2024, 4, 13, 0, 5), datetime(2024, 4, 13, 13, 5, 9)],
        ),
        (["Wed, 03 Apr 2024 10:00:00 GMT"], [datetime(2024, 4, 3, 10, tzinfo=UTC)]),
    ],
)
def test_numbers_and_dates_are_read_as_their_writer_meant(drop, written, read):
    assert values_of(drop, *written) == read


@pytest.mark.parametrize(
    "written",
    [
        ["007", "8"],
        ["10.100.200.101", "10.100.200.102"],
        ["1.2.10", "1.234"],
        ["612 345 678", "+4412345678"],
        ["03/04/2024", "soon"],
        ["13/04/2024", "04/13/2024"],
        ["12 Main 2024"],
        ["$5", "5%"],
    ],
)
def test_what_only_looks_like_them_stays_text(drop, written):
    assert values_of(drop, *written) == written


def test_a_word_that_makes_a_column_text_is_named(drop):
    assert values_of(drop, "1", "2", "n/a") == ["1", "2", "n/a"]
    assert "'v' is loaded as text, since a.csv, line 4 holds 'n/a'" in drop.notes


@pytest.mark.parametrize(
    ("written", "setting", "choice", "read"),
    [
        ("03/04/2024", "dates", "day_first", date(2024, 4, 3)),
        ("03/04/2024", "dates", "%m/%d/%Y", date(2024, 3, 4)),
        ("03/04/05", "dates", "ymd", date(2003, 4, 5)),
        ("24-03-14", "dates", "year_first", date(2024, 3, 14)),
        ("24-03-14", "dates", "day_first", date(2014, 3, 24)),
        ("1.234", "decimal", "comma", 1234),
        ("1,234", "decimal", ",", Decimal("1.234")),
    ],
)
def test_a_value_with_two_readings_names_its_setting(drop, written, setting, choice, read):
    drop.put("a.csv", column(written))
    message = drop.failure()
    assert f"a.csv, line 2: 'v' holds '{written}'" in message
    assert f"format: {{{setting}:" in message
    drop.spec(format={setting: choice})
    assert values_of(drop, written) == [read]


def test_a_masked_value_is_not_shown_and_a_dropped_one_is_no_question(drop):
    drop.spec(mask="v")
    drop.put("a.csv", column("03/04/2024"))
    assert "2024" not in drop.failure()
    drop.spec(mask={}, drop="v")
    assert drop.counts()["inserted"] == 1


def test_a_comma_between_values_makes_the_point_a_decimal_mark(drop):
    assert drop.loaded("n,v\n1,1.234\n") == [(1, Decimal("1.234"))]


def test_another_column_or_file_settles_it(drop):
    drop.put("a.csv", "from;to\n03/04/2024;13/04/2024\n")
    drop.loaded("from;to\n05/06/2024;07/06/2024\n", "b.csv")
    assert drop.rows("from") == [(date(2024, 4, 3),), (date(2024, 6, 5),)]


@pytest.mark.parametrize(
    ("first", "later", "read", "contrary"),
    [("13/04/2024", "03/04/2024", date(2024, 4, 3), "04/13/2024"), ("2,5", "1.234", 1234, "2.5")],
)
def test_a_reading_stays_and_is_not_overturned_by_one_value(drop, first, later, read, contrary):
    values_of(drop, first)
    assert values_of(drop, later, name="b.csv") == [read]
    drop.put("c.csv", column(later, contrary))
    assert "earlier files" in drop.failure()


def test_a_cast_comes_before_inference_and_still_reads_spellings(drop):
    drop.spec(cast={"a": "string", "b": "decimal(6,2)", "c": "date", "d": "int"})
    read = drop.loaded("a;b;c;d\n03/04/2024;1.234,5;20240304;007\n")
    assert read == [("03/04/2024", Decimal("1234.5"), date(2024, 3, 4), 7)]


def test_a_remembered_type_widens_without_loss(each_target):
    each_target.loaded("n,day,later\n1,2024-03-04,\n")
    assert each_target.loaded("n,day,later\n2.75,2024-03-05 10:30,5\n", "b.csv") == [
        (Decimal(1), datetime(2024, 3, 4), None),
        (Decimal("2.75"), datetime(2024, 3, 5, 10, 30), 5),
    ]


@pytest.mark.parametrize(
    ("first", "misfit"),
    [
        ("1", "n/a"),
        ("1", "02"),
        ("1.5", "+4412345678"),
        ("2024-03-04", "2024-02-30"),
        ("2024-03-04 10:00", "2024-03-04 10:00+02:00"),
        ("2024-03-04 10:00Z", "2024-03-04 10:00"),
    ],
)
def test_any_other_misfit_is_a_rejected_row(drop, first, misfit):
    drop.spec(expect={"max_rejected": 1})
    (value,) = values_of(drop, first)
    assert values_of(drop, first, misfit, name="b.csv") == [value]
    (reason,) = drop.reasons()
    assert "b.csv, line 3" in reason
    assert "'v'" in reason


@pytest.mark.parametrize(("first", "later"), [("1e-05", "9007199254740993"), ("5", "12E3")])
def test_a_value_that_its_columns_type_would_alter_is_rejected(drop, first, later):
    drop.loaded(column(first))
    drop.put("b.csv", column("7", later))
    assert "b.csv, line 3: 'v' holds a code" in drop.failure()


def test_text_stays_text_when_a_later_file_has_only_numbers(drop):
    values_of(drop, "007")
    assert values_of(drop, "1.50", name="b.csv") == ["1.50"]


@pytest.mark.parametrize(
    ("usual", "late", "first", "last"),
    [
        ("1", "2.5", 1, Decimal("2.5")),
        ("1", "2,5", 1, Decimal("2.5")),
        ("1", "007", "1", "007"),
        ("1", "0x1F", "1", "0x1F"),
        ("1", "1'000", 1, 1000),
        ("1", "9" * 25, 1, Decimal("9" * 25)),
        ("1.50", "n/a", "1.50", "n/a"),
        ("true", "1", "true", "1"),
        ("", "5", None, 5),
        ("03/04/2024", "04/13/2024", date(2024, 3, 4), date(2024, 4, 13)),
        ("04/04/2024", "13/04/2024", date(2024, 4, 4), date(2024, 4, 13)),
        ("2024-03-04", "2024-03-04 10:00", datetime(2024, 3, 4), datetime(2024, 3, 4, 10)),
    ],
)
def test_the_last_row_of_a_large_file_counts_like_the_first(
    drop, small_blocks, usual, late, first, last
):
    assert values_of(drop, *[usual] * 300, late) == [*[first] * 300, last]


def test_a_late_doubt_is_not_guessed(drop, small_blocks):
    drop.put("a.csv", column(*["1"] * 300, "1.234"))
    assert "a.csv, line 302" in drop.failure()


def test_a_late_value_under_no_header_is_kept(drop, small_blocks):
    drop.loaded("a,b,\n" + "1,2,\n" * 300 + "3,4,x\n")
    assert drop.table()["column_3"].drop_null().to_pylist() == ["x"]


def test_columns_are_matched_by_name_across_files_and_formats(drop):
    drop.put("a.csv", "id,Name\n1,x\n")
    drop.put("b.jsonl", '{"extra": true, "id": 2.5}\n')
    read = drop.loaded(" NAME ;id\ny;3\n", "c.csv")
    assert read == [(1, "x", None), (Decimal("2.5"), None, True), (3, "y", None)]
    assert drop.types()["extra"] == pa.bool_()


@pytest.mark.parametrize(
    "long",
    [
        "0.123456789012345678",
        "-12345678901234567.8",
        "1.23456789012345678e5",
        "1.234567890123456789012345678",
    ],
)
def test_a_double_column_rounds_no_long_number(drop, long):
    drop.facts["expect"] = {"max_rejected": 1}
    values_of(drop, "1e-05", "2.5")
    fitting = ["0.00012345678901234567", "1.5000000000000000000", "-0.30000000000000004"]
    assert values_of(drop, *fitting, long, name="b.csv") == [*map(float, fitting)]
    assert "too many digits" in drop.reasons()[0]
