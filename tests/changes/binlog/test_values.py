"""Every type gives, through the binary log, what a query for it gives."""

import json
import random
import struct

import pyarrow as pa
import pytest

from loadbook.model.cancel import Cancel
from loadbook.model.changes import Gap
from loadbook.sources.changes.mysql.images import Images
from tests.changes.binlog.checks import gap

LABELS = [f"'m{n}'" for n in range(300)]
BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
COMMON = {
    **{kind: [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 0, -1] for kind, bits in BITS.items()},
    **{f"{kind} unsigned": [0, 2**bits - 1, 7] for kind, bits in BITS.items()},
    "int(5) zerofill": [42, 1234567],
    "decimal(6,2) zerofill": [1.5, 0],
    "decimal(10,2)": [0, -0.01, 99999999.99, -99999999.99, 0.5],
    "decimal(9,9)": ["-.000000001", ".999999999", 0],
    "decimal(18,0)": [-(10**18) + 1, 10**9, 0],
    "decimal(38,11)": ["-123456789012345678901234567.00000000001", 1],
    "decimal(65,30)": [f"-{'9' * 35}.{'9' * 30}", "0.000000000000000000000000000001", 0],
    "float": [0.1, -3.4e38, 1e-38, 16777217, "-0e0"],
    "float(7,2)": [12345.67],
    "double": [0.1, 1.7976931348623157e308, 5e-324, "-0e0"],
    "bit(1)": [0, 1],
    "bit(9)": [0, 257],
    "bit(64)": [2**64 - 1, 1],
    "year": [0, 1901, 2155],
    "date": ["'0000-00-00'", "'2031-00-09'", "'0001-01-01'", "'9999-12-31'", "'2031-02-30'"],
    **{
        f"datetime({n})": [
            "'0000-00-00'",
            "'1000-01-01 00:00:00.000001'",
            "'9999-12-31 23:59:58.123456'",
        ]
        for n in (0, 1, 4, 6)
    },
    **{
        f"timestamp({n}) NULL": ["0", "'1970-01-01 05:30:01'", "'2038-01-19 03:14:07.012345'"]
        for n in (0, 3, 6)
    },
    **{
        f"time({n})": [
            "'41:15:00'",
            "'-00:10:00'",
            "'-838:59:59'",
            "'-00:00:00.25'",
            "'-1:2:3.000451'",
            "'0:0:0.123456'",
        ]
        for n in range(7)
    },
    "char(5)": ["'a  '", "''", "' é'"],
    "char(255)": ["REPEAT('😀', 255)"],
    "varchar(10)": ["'a  '", "''", "'a\\0b'"],
    "varchar(300)": ["REPEAT('é', 300)"],
    "tinytext": ["'x'"],
    "mediumtext": ["REPEAT('y', 70000)"],
    "longblob": ["X'00ff00'", "''"],
    "binary(4)": ["X'0100'", "''", "X'20202020'"],
    "varbinary(4)": ["X'0100'", "X'ff'"],
    "enum('a','é, b','it''s','😀')": [1, 2, 3, 4, "'no such'"],
    f"enum({','.join(LABELS)})": [300],
    "enum('é','€') CHARACTER SET latin1": [1, 2],
    "enum('é','x') CHARACTER SET utf16": [1],
    "set('a','b','é')": ["''", 5, 7],
    f"set({','.join(LABELS[:64])})": ["'m0,m63'"],
    "varchar(9) CHARACTER SET latin1": ["X'80818d9fe9'", "'plain'"],
    "varchar(9) CHARACTER SET ascii": ["'plain'"],
    **{
        f"char(9) CHARACTER SET {name}": [f"'{text} '", "''"]
        for name, text in {
            "cp1251": "Жук",
            "sjis": "日本\\\\~",
            "ucs2": "é",
            "utf16": "😀",
            "utf16le": "😀",
            "utf32": "😀",
            "utf8mb3": "é",
        }.items()
    },
    "json": ["""'{"b": [1, 2.50, null], "a": "é\\\\n"}'""", "'null'", "'[]'"],
    "geometry": [
        "ST_GeomFromText('POINT(1 2.5)')",
        "ST_GeomFromText('POINT(10 20)', 4326)",
        "ST_GeomFromText('MULTIPOINT(0.1 1e20, 3 4)')",
        "ST_GeomFromText('GEOMETRYCOLLECTION(POLYGON((0 0,1 0,1 1,0 0)))')",
    ],
    "int AS (id * 2) VIRTUAL": [],
    "int AS (id * 3) STORED": [],
}
MARIADB = {
    "uuid": [
        "'123e4567-e89b-12d3-a456-426655440000'",
        "'00000000-0000-0000-0000-000000000000'",
        "'018f6f3c-1a2b-7c3d-8e4f-5a6b7c8d9e00'",
    ],
    "inet6": ["'::'", "'::ffff:1.2.3.4'", "'2001:db8:0:1:1:1:1:0'", "'1::'"],
    "inet4": ["'10.0.0.0'", "'0.0.0.0'"],
    "text COMPRESSED": ["REPEAT('é', 5000)", "'short'", "''"],
    "varchar(255) COMPRESSED CHARACTER SET latin1": ["REPEAT('é', 255)", "'s'"],
}
MYSQL = {
    "vector(2)": ["STRING_TO_VECTOR('[1.5, 2]')"],
    "varchar(9) CHARACTER SET gb18030": ["'汉😀'"],
    "json ": [
        "JSON_ARRAY(1.50, -0.001, CAST(0 AS DECIMAL(5,2)), 12345678901234567890.5, TRUE)",
        "JSON_ARRAY(DATE'2020-01-02', TIME'-41:02:03.5', TIMESTAMP'2020-01-02 03:04:05')",
        "JSON_ARRAY(X'cafe', b'101', CAST(REPEAT('z', 100) AS BINARY))",
        "JSON_OBJECT('k', REPEAT('x', 70000), 'n', 70000, 'u', 18446744073709551615, 'm', -1)",
        "JSON_ARRAY(CONVERT(X'01081f7f222f5c' USING utf8mb4), -70000, -9223372036854775808)",
    ],
}


def columns_of(chunks):
    """As they leave the source, before any shaping."""
    rows = pa.Table.from_batches([chunk.rows for chunk in chunks])
    return {name: (rows[name].type, [*map(repr, _exact(rows[name]))]) for name in rows.column_names}


def _exact(values):
    return (values.cast(pa.string()) if pa.types.is_temporal(values.type) else values).to_pylist()


def both_ways(db, copy):
    table, request = copy._described()
    tail = db.read(copy).tail(copy.load, table, request, copy.position, Cancel())
    logged = columns_of([changes.chunk for changes in tail.changes])
    with db.source.plan(copy.load, table, request, Cancel()) as reading:
        return logged, columns_of(db.source.read(reading.slices[0], Cancel()))


@pytest.mark.parametrize("as_text", [False, True])
def test_every_type_arrives_as_in_a_snapshot(db, as_text):
    types = COMMON | (MARIADB if db.is_mariadb else MYSQL)
    if db.query("SELECT VERSION()")[0][0].startswith("8."):
        del types["vector(2)"]
    names = {f"c{n}": kind for n, kind in enumerate(types)}
    declared = ", ".join(f"{name} {kind}" for name, kind in names.items())
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, {declared})")
    copy = db.follow("t", as_text=names if as_text else ())
    filled = {name: types[kind] for name, kind in names.items() if types[kind]}
    rows = ", ".join(
        f"({n}, {', '.join(str(v[n]) if n < len(v) else 'NULL' for v in filled.values())})"
        for n in range(7)
    )
    db.execute(
        "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+05:30';"
        f" INSERT INTO t (id, {', '.join(filled)}) VALUES {rows}"
    )
    logged, queried = both_ways(db, copy)
    for name, kind in names.items():
        assert logged[name] == queried[name], kind


def test_random_numbers_times_and_json_doubles_are_spelled_as_the_server_does(db):
    rng = random.Random(1)
    db.execute("CREATE TABLE t (id int PRIMARY KEY, d decimal(50,20), c time(5), j json)")
    copy = db.follow("t")

    def row(n):
        anything = struct.unpack("<d", struct.pack("<Q", rng.getrandbits(62)))[0]
        round_ones = [float(f"{digits}e{n % 44 - 22}") for digits in (1, -1.5, 1.2345678901234567)]
        clock = f"{rng.randint(-838, 837)}:{rng.randrange(60)}:{rng.random() * 59:.5f}"
        number = f"{rng.randint(-(10 ** (n % 30)), 10 ** (n % 30))}.{rng.getrandbits(60)}"
        return f"({n}, {number}, '{clock}', '{json.dumps([anything, 0.0, -0.0, *round_ones])}')"

    db.execute(f"INSERT INTO t VALUES {', '.join(map(row, range(400)))}")
    copy.catch_up()
    copy.assert_equal()


def test_a_value_longer_than_a_packet(db):
    db.set("max_allowed_packet", 64 << 20)
    db.execute("CREATE TABLE t (id int PRIMARY KEY, v longtext, w int)")
    copy = db.follow("t")
    db.execute("INSERT INTO t VALUES (1, REPEAT('x', 17000000), 5), (2, 'y', 6)")
    assert copy.catch_up() == 2
    assert [(len(row["v"]), row["w"]) for row in copy.rows.values()] == [(17_000_000, 5), (1, 6)]


def test_a_value_that_the_server_refuses_is_not_quoted(maria):
    with pytest.raises(Gap, match=r"^the server refused a value \(error 1105\)$"):
        maria.log._client.evaluate(
            "EXTRACTVALUE('<a/>', CONVERT({} USING utf8))", [b"!x"], Cancel()
        )


@pytest.mark.parametrize("table", ["t", "parent"])
def test_a_row_that_cannot_be_decoded_is_a_gap_that_quotes_nothing(maria, monkeypatch, table):
    maria.execute(
        "CREATE TABLE parent (id int PRIMARY KEY, v text); CREATE TABLE t (id int PRIMARY KEY,"
        " v text, p int, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE)"
    )
    copy = maria.follow("t")
    maria.execute(f"INSERT INTO {table} (id, v) VALUES (1, 'hidden')")
    monkeypatch.setattr(Images, "add", lambda self, kind, micros, rows: int(rows))
    gap(copy, r"^a row in the log could not be decoded \(ValueError\)$")
