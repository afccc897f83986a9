"""What MySQL's values become, in the source's chunks and in a lake."""

import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from loadbook.errors import LoadbookError
from tests.sources.projects import Lake


def single(number):
    return struct.unpack("f", struct.pack("f", number))[0]


# declared, written, the type that it becomes, the value
EXACT = [
    ("tinyint(1)", "5", pa.int8(), 5),
    ("boolean", "-3", pa.int8(), -3),
    ("tinyint unsigned", "255", pa.int16(), 255),
    ("smallint unsigned", "65535", pa.int32(), 65535),
    ("mediumint unsigned", "16777215", pa.int32(), 16777215),
    ("int unsigned", "4000000001", pa.int64(), 4000000001),
    ("int(6) zerofill", "10", pa.int64(), 10),
    ("bigint", "-9223372036854775808", pa.int64(), -(2**63)),
    ("bigint unsigned", "18446744073709551614", pa.decimal128(20, 0), 2**64 - 2),
    ("decimal(6,2) zerofill", "1.5", pa.decimal128(6, 2), Decimal("1.5")),
    ("decimal(38,30)", "-1e-30", pa.decimal128(38, 30), Decimal("-1e-30")),
    ("decimal(65,1)", "9" * 64 + ".5", pa.string(), "9" * 64 + ".5"),
    ("FLOAT", "16777216", pa.float32(), 16777216),
    ("FLOAT", "1.2345678", pa.float32(), single(1.2345678)),
    ("float(7,2) unsigned", "1.1", pa.float32(), single(1.1)),
    ("double", "0.1e0 + 0.2e0", pa.float64(), 0.1 + 0.2),
    ("double", "1.7976931348623157e308", pa.float64(), 1.7976931348623157e308),
    ("bit(1)", "1", pa.bool_(), True),
    ("bit(9)", "b'100110000'", pa.int64(), 304),
    ("bit(64)", "18446744073709551615", pa.decimal128(20, 0), 2**64 - 1),
    ("time", "'41:15:00'", pa.string(), "41:15:00"),
    ("time(3)", "'-00:10:00'", pa.string(), "-00:10:00.000"),
    ("year", "2155", pa.int16(), 2155),
    ("year", "0", pa.int16(), 0),
    ("set('a','b unsigned')", "'b unsigned,a'", pa.string(), "a,b unsigned"),
    ("enum('0','x')", "'0'", pa.string(), "0"),
    ("json", """'{"n": 12345678901234567890}'""", pa.string(), '{"n": 12345678901234567890}'),
    ("varchar(9) character set latin1", "'Århus €'", pa.string(), "Århus €"),
    ("text", "'p\\0q'", pa.string(), "p\x00q"),
    ("binary(3)", "X'ff'", pa.binary(), b"\xff\x00\x00"),
    ("longblob", "''", pa.binary(), b""),
    ("point", "ST_GeomFromText('POINT(0.1 2)')", pa.string(), "POINT(0.1 2)"),
    ("geometry", "ST_GeomFromText('POINT(1 2)', 4326)", pa.string(), "SRID=4326;POINT(1 2)"),
    ("date", "'9999-12-31'", pa.date32(), date(9999, 12, 31)),
    (
        "datetime(3)",
        "'1000-01-01 00:00:00.001'",
        pa.timestamp("us"),
        datetime(1000, 1, 1, 0, 0, 0, 1000),
    ),
]


def test_every_type_arrives_exact_and_null_stays_null(my):
    my.create("things", {"id": "int", **{f"c{n}": case[0] for n, case in enumerate(EXACT)}})
    my.execute(f"INSERT INTO things VALUES (1, {', '.join(case[1] for case in EXACT)})")
    my.execute("INSERT INTO things (id) VALUES (2)")
    read = my.read("things")
    arrived = [
        (case[0], case[1], read.column(f"c{n}").type, *read.raw(f"c{n}"))
        for n, case in enumerate(EXACT)
    ]
    assert arrived == [(*case, None) for case in EXACT]


def test_a_timestamp_is_an_instant_whatever_zone_wrote_it_or_is_named(my):
    my.create("things", {"id": "int", "t": "timestamp(6) NULL"})
    my.execute(
        "SET time_zone = '+05:30', sql_mode = '';"
        " INSERT INTO things VALUES (1, '2024-03-04 12:00:00.5'), (2, '2024-03-04 11:00'), (3, 0)"
    )
    instant = datetime(2024, 3, 4, 6, 30, 0, 500000, UTC)
    source = my.source(timezone="America/Chicago")
    read = my.read("things", source=source, watermark=("t",), since=instant)
    assert read.rows == [(1, instant), (3, None)]
    assert read.raw("t")[0].endswith("+00:00")


def test_known_faults_load_with_no_settings(my):
    columns = {"id": "int", "d": "date", "b": "tinyint(1)", "u": "bigint unsigned", "t": "time"}
    my.create("things", columns)
    my.execute(
        "SET sql_mode = ''; INSERT INTO things VALUES (1, '0000-00-00', 5, 0, '41:15:00'),"
        " (2, '2031-00-09', -3, 4000000001, '-00:10:00'),"
        " (3, '2031-05-09', 1, 18446744073709551614, NULL), (4, '2031-05-00', 0, NULL, NULL)"
    )
    asked = {
        "table": "things",
        "cast": {"b": "boolean", "d": "string"},
        "expect": {"max_rejected": 2},
    }
    lake = Lake(my, {"plain": {"table": "things"}, "asked": asked})
    attempts = lake.run()
    assert lake.rows("plain", *columns) == [
        (1, None, 5, 0, "41:15:00"),
        (2, None, -3, 4000000001, "-00:10:00"),
        (3, date(2031, 5, 9), 1, 18446744073709551614, None),
        (4, None, 0, None, None),
    ]
    assert any("3" in note and "zero-date" in note for note in attempts["plain"].warnings)
    assert lake.rows("asked", "id", "d", "b") == [(3, "2031-05-09", True), (4, "2031-05-00", False)]


def test_an_impossible_date_or_broken_text_rejects_only_its_row(my):
    my.create("things", {"id": "int", "d": "date", "b": "blob"})
    my.execute(
        "SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO things VALUES"
        " (1, '2031-02-30', 'a'), (2, '2031-02-28', 'b'), (3, NULL, X'ff')"
    )
    load = {"table": "things", "cast": {"b": "string"}, "expect": {"max_rejected": 2}}
    lake = Lake(my, {"things": load})
    assert lake.run()["things"].rows_rejected == 2
    assert lake.rows("things", "id", "d", "b") == [(2, date(2031, 2, 28), "b")]


def test_a_value_that_the_server_would_null_for_its_length_stops_the_read(my):
    my.execute("CREATE VIEW huge AS SELECT REPEAT('x', 100000000) AS words")
    with pytest.raises(LoadbookError, match="Raise the server's max_allowed_packet"):
        my.read("huge")


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        ("year", ["0", "1901", "1999", "2050", "2155"]),
        ("date", ["'0000-00-00'", "'2020-00-01'", "'2020-05-05'", "'2031-01-01'", "'2032-01-00'"]),
        ("bigint unsigned", ["0", str(2**63), str(2**64 - 2), str(2**64 - 1), "NULL"]),
        ("bit(9)", ["0", "48", "49", "300", "511"]),
    ],
)
def test_odd_values_lie_in_one_slice_each(my, declared, values):
    my.create("things", {"id": "int", "part": declared})
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
    my.execute(f"SET sql_mode = ''; INSERT INTO things VALUES {rows}")
    read = my.read("things", fields={"partition": {"column": "part", "count": 64}})
    assert (read.ids, len(read.sizes)) == ([0, 1, 2, 3, 4], 64)
