"""A value from the log is the value that a snapshot gives."""

from contextlib import closing
from dataclasses import replace

import pytest

from loadbook.model.changes import Gap
from loadbook.sources.sql.values import quoted_text
from tests.changes.logged import Logged
from tests.sources.test_postgres_types import OWN_TEXT

LONG = "(SELECT string_agg(md5(n::text || '{}'), '') FROM generate_series(1, {}) n)"
VALUES = {
    **{kind: [value] for kind, value in OWN_TEXT.items()},
    "boolean": ["t", "f"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "0"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "real": ["NaN", "Infinity", "-Infinity", "-0", "0.1", "1e-45", "3.4028235e38"],
    "float8": ["NaN", "-Infinity", "0.30000000000000004", "5e-324", "1.7976931348623157e308"],
    "numeric": ["7", "0.000000000000000000000123", "1e45", "NaN"],
    "numeric(38,10)": ["-" + "9" * 28 + "." + "9" * 10, "NaN", "0"],
    "text": ["", "NULL", "Århus 東京 🙂", "a\nb\\", "x" * 300, "y" * 70_000],
    "bytea": ["", "\\x00ff10", "\\x" + "ab" * 300],
    "date": [
        *("2024-02-29", "0001-01-01", "0001-12-31 BC", "0300-02-01 BC", "4713-01-01 BC"),
        *("20310-02-01", "294246-12-31", "294247-01-01", "infinity", "-infinity"),
    ],
    "timestamp": [
        *("2024-03-04 08:00:00.12", "1969-12-31 23:59:59.999999", "0005-02-29 01:02:03.5 BC"),
        *("20310-02-01", "294246-12-31 23:59:59.999999", "294270-01-01", "infinity", "-infinity"),
    ],
    "timestamptz": ["2024-03-04 08:00:00.000001+05:45", "1800-01-01", "0300-02-01 BC", "infinity"],
    "amount": ["12.30"],
    "amount[]": ["{1.5,NULL,NaN}"],
    "integer[]": ["{}", "{1,NULL,3}", "[-2:-1]={7,8}"],
    "boolean[]": ["{t,f,NULL}"],
    "float8[]": ["{NaN,-Infinity,0.1}"],
    "text[]": ['{"",NULL,"NULL","a,b","q\\"r","s\\\\"," {x} ",é}', "{}", '[0:0]={"a=b"}'],
    "varchar(9)[]": ["{a,b=c}", "{NULL}", "{}"],
    "char(3)[]": ["{a}"],
    "bytea[]": ['{"\\\\x00ff",NULL,""}'],
    "date[]": ['{2024-03-04,infinity,"0300-02-01 BC"}'],
    "timestamptz[]": ['{"2024-03-04 08:00:00.5+02",-infinity,NULL}'],
    "mood[]": ["{calm}"],
    "pair[]": ['{"(1,2)",NULL}'],
    "jsonb[]": ['{"{\\"a\\": [1, 2]}"}'],
}


def filled(values):
    """A row for each value, which is null in every other column."""
    for number, (kind, value) in enumerate((k, v) for k in values for v in values[k]):
        yield f'INSERT INTO t (id, "{kind}") VALUES ({number}, {quoted_text(value)})'


@pytest.mark.parametrize("as_text", [False, True])
def test_every_type_whatever_the_database_s_settings(postgres, tmp_path, as_text):
    postgres.execute(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b int);"
        "CREATE EXTENSION citext; CREATE DOMAIN amount AS numeric(6,2);"
        f"""CREATE TABLE t (id int PRIMARY KEY, {", ".join(f'"{k}" {k}' for k in VALUES)})"""
    )
    for setting in (
        *("timezone = 'Asia/Tokyo'", "datestyle = 'German'", "intervalstyle = 'iso_8601'"),
        *("extra_float_digits = -5", "bytea_output = 'escape'", "client_encoding = 'LATIN1'"),
    ):
        postgres.execute(f"ALTER DATABASE {postgres.database} SET {setting}")
    with closing(Logged(postgres, tmp_path)) as pg:
        copy = pg.follow("t", as_text=VALUES if as_text else ())
        with pg.transaction() as run:
            run("SET client_encoding = 'UTF8'")
            run(";".join(filled(VALUES)))
        assert copy.catch_up() == sum(map(len, VALUES.values()))
        copy.assert_equal()
        (changes,) = copy.applied
        endless = {"date": 3, "timestamp": 3, "timestamptz": 1, "date[]": 1, "timestamptz[]": 1}
        not_numbers = {"numeric(38,10)": 1, "amount[]": 1}
        assert changes.chunk.nulled == ({} if as_text else endless | not_numbers)
        pg.execute("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET id = -id - 1")
        copy.catch_up()
        copy.assert_equal()


def test_a_long_value_that_did_not_change_is_marked_unsent(pg):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, body text, n int)")
    pg.execute(f"INSERT INTO t VALUES (1, {LONG.format('a', 400)}, 0), (2, 'short', 0)")
    copy = pg.follow("t")
    pg.execute("UPDATE t SET n = 1; UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET body = NULL")
    copy.catch_up()
    assert copy.applied[0].unsent["body"].to_pylist() == [True, False, True, False, False]
    copy.assert_equal()


def test_a_full_identity_supplies_long_values_and_reports_no_false_key_change(pg):
    pg.execute("CREATE TABLE t (id int, body text, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    pg.execute(f"INSERT INTO t VALUES (1, {LONG.format('a', 400)}, 0), (2, NULL, 0)")
    copy = pg.follow("t")
    pg.execute("UPDATE t SET n = 1; DELETE FROM t WHERE id = 2")
    copy.catch_up()
    assert (copy.applied[0].unsent, copy.applied[0].former) == ({}, None)
    copy.assert_equal()


def test_a_long_key_is_taken_from_the_old_tuple(pg):
    pg.execute("CREATE TABLE t (id text, part int, n int, PRIMARY KEY (id, part))")
    pg.execute("ALTER TABLE t ALTER id SET STORAGE EXTERNAL")
    pg.execute(f"INSERT INTO t VALUES ({LONG.format('k', 75)}, 1, 0)")
    copy = pg.follow("t", ["id", "part"])
    pg.execute("UPDATE t SET n = 1; UPDATE t SET part = 2")
    assert copy.catch_up() == 2
    copy.assert_equal()


def test_an_index_can_be_the_identity(pg):
    pg.execute(
        "CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL, v int);"
        "CREATE UNIQUE INDEX by_code ON t (code) INCLUDE (v);"
        "ALTER TABLE t REPLICA IDENTITY USING INDEX by_code;"
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    )
    copy = pg.follow("t", ["code"])
    pg.execute("UPDATE t SET code = 'c', id = 9 WHERE id = 1; DELETE FROM t WHERE id = 2")
    copy.catch_up()
    assert copy.values("id") == {"c": 9}


def test_an_array_of_two_dimensions_is_a_gap_that_does_not_show_it(pg):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, v text[])")
    copy = pg.follow("t")
    pg.execute("INSERT INTO t VALUES (1, '{{secret},{b}}')")
    with pytest.raises(Gap, match="column 'v'") as raised:
        copy.catch_up()
    assert "secret" not in str(raised.value)


@pytest.fixture
def encoded(postgres_server, tmp_path, request):
    admin, name = postgres_server.admin, f"encoded_{tmp_path.name[-20:].lower()}"
    admin.execute(f"CREATE DATABASE {name} ENCODING '{request.param}' TEMPLATE template0")
    with closing(Logged(replace(admin, database=name), tmp_path)) as pg:
        pg.execute(
            "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (LIKE t INCLUDING ALL)"
        )
        yield pg
    admin.drop(name)


@pytest.mark.parametrize("encoded", ["WIN1252"], indirect=True)
def test_another_encoding_is_converted_and_a_stray_byte_does_not_jam_the_slot(encoded):
    copy, other = encoded.follow("t"), encoded.follow("u")
    encoded.execute("INSERT INTO t VALUES (1, 'Århus €')")
    copy.catch_up()
    assert copy.values("v") == {1: "Århus €"}
    encoded.execute(r"INSERT INTO u VALUES (1, E'\x81'); DELETE FROM u")
    with pytest.raises(Gap, match="UTF-8"):
        other.catch_up()
    other.snapshot()
    encoded.execute("INSERT INTO u VALUES (2, 'é')")
    assert other.catch_up() == 1


@pytest.mark.parametrize("encoded", ["SQL_ASCII"], indirect=True)
def test_bad_bytes_in_an_unchecked_database_touch_only_their_table(encoded):
    copy, other = encoded.follow("t"), encoded.follow("u")
    encoded.execute(r"INSERT INTO t VALUES (1, E'\xff'); INSERT INTO u VALUES (1, E'\xc3\xa9')")
    stretch = encoded.read(copy, other)
    with pytest.raises(Gap, match="column 'v'"):
        copy.catch_up(stretch)
    other.catch_up(stretch)
    assert other.values("v") == {1: "é"}


def test_a_transaction_larger_than_a_batch_comes_in_bounded_pieces(pg):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (LIKE t INCLUDING ALL)")
    copy, other = pg.follow("t"), pg.follow("u")
    pg.execute(
        "WITH one AS (INSERT INTO t SELECT n, repeat(n::text, 300) FROM generate_series(1, 12000) n"
        " RETURNING id) INSERT INTO u SELECT id FROM one"
    )
    stretch = pg.read(copy, other)
    assert (copy.catch_up(stretch), other.catch_up(stretch)) == (12000, 12000)
    assert max(changes.chunk.rows.nbytes for changes in copy.applied) < 6 << 20
    copy.assert_equal()
