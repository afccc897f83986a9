"""Column rules, names, types and drift, from the source to the rows that land."""

import hashlib
import hmac
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loadbook.errors import LoadbookError
from loadbook.shaping.convert import NULLED

PEOPLE = """CREATE TABLE t (id INT, email TEXT, born DATETIME, region TEXT, at DATETIME);
    INSERT INTO t VALUES (1, 'ann@example.com', '1990-05-06 07:08', 'EU', '2024-01-01'),
        (2, 'bo@example.com', NULL, 'US', '2024-01-02'), (3, NULL, NULL, 'EU', '2024-01-03');"""
KEYED = {"pattern": "incremental_by_watermark", "keys": ["id"], "watermark": "at"}


@pytest.fixture(autouse=True)
def mask_key(monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "a long key")


def masked(text):
    return hmac.new(b"a long key", text.encode(), hashlib.sha256).hexdigest()


def retype(rig, kind, value):
    rig.sql(
        f"DROP TABLE IF EXISTS t; CREATE TABLE t (id INT, w {kind}); INSERT INTO t VALUES {value}"
    )


def test_every_rule_at_once(rig):
    rig.sql(PEOPLE)
    rig.spec(
        **KEYED,
        drop=["region", "at"],
        only={"region": ["EU"]},
        rename={"id": "person id"},
        cast={"born": "date", "id": "varchar(10)"},
        mask={"email": "hash"},
    )
    assert rig.counts() == {"read": 3, "inserted": 2, "filtered": 1}
    assert rig.table().column_names == ["person_id", "email", "born", "_lb_run", "_lb_loaded_at"]
    assert rig.rows() == [("1", masked("ann@example.com"), date(1990, 5, 6)), ("3", None, None)]
    rig.sql("UPDATE t SET email = 'cy@example.com', at = '2024-01-04' WHERE id = 3")
    assert rig.counts() == {"read": 1, "updated": 1}


def test_a_row_that_leaves_the_filter_is_deleted(rig):
    rig.sql(PEOPLE)
    rig.spec(**KEYED, only={"region": ["EU"]}, deletes="hard")
    rig.run()
    rig.sql("UPDATE t SET region = 'US', at = '2024-02-01' WHERE id = 1")
    assert rig.counts() == {"read": 2, "filtered": 1, "unchanged": 1, "deleted": 1}


@pytest.mark.parametrize("mask", ["hash", "null"])
def test_a_masked_value_reaches_no_message_and_no_file(rig, mask):
    rig.sql(
        "CREATE TABLE t (id INT, pin INT); INSERT INTO t VALUES (1, 'hunter2'), (NULL, 987654321)"
    )
    rig.spec(keys=["id"], mask={"pin": mask})
    with pytest.raises(LoadbookError) as refusal:
        rig.run()
    rig.spec(expect={"max_rejected": 2})
    rig.run()
    seen = f"{refusal.value} {rig.notes} {rig.rows()} {rig.table('t_rejects').to_pylist()}"
    for file in filter(Path.is_file, rig.folder.rglob("*")):
        if file.suffix == ".parquet":  # whose bytes show nothing
            seen += str(pq.read_table(file).to_pylist())
        elif file.name != "source.db":
            seen += file.read_text("latin-1")
    assert "commitInfo" in seen
    assert "hunter2" not in seen
    assert "987654321" not in seen


def test_hashing_needs_its_key(rig, monkeypatch):
    monkeypatch.delenv("LOADBOOK_MASK_KEY")
    rig.sql(PEOPLE)
    rig.spec(mask={"email": "hash"})
    assert "LOADBOOK_MASK_KEY" in rig.preview().problems[0]


@pytest.mark.parametrize("facts", [KEYED, KEYED | {"keys": []}, KEYED | {"pattern": "scd2_merge"}])
def test_new_rules_reach_the_rows_already_held(each_engine, facts):
    rig = each_engine
    rig.sql(PEOPLE)
    rig.spec(**facts)
    rig.run()
    rig.sql("DELETE FROM t WHERE id = 1")
    rig.spec(mask={"email": "hash"}, rename={"id": "key", "region": "area"}, cast={"id": "string"})
    assert rig.counts() == {"read": 2, "unchanged": 2}
    assert rig.rows("key", "email", "area") == [
        ("1", masked("ann@example.com"), "EU"),
        ("2", masked("bo@example.com"), "US"),
        ("3", None, "EU"),
    ]


def test_another_mask_key_rehashes_rows_but_cannot_match_keys(rig, monkeypatch):
    rig.sql(PEOPLE + "DELETE FROM t WHERE id = 3")
    rig.spec(**KEYED, mask={"email": "hash"})
    rig.run()
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "another")
    assert rig.counts() == {"read": 2, "updated": 2}
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "a third")
    rig.spec(keys=["email"])
    with pytest.raises(LoadbookError, match="can no longer be matched"):
        rig.run()


@pytest.mark.parametrize(("pattern", "stays"), [("snapshot_merge", False), ("scd2_merge", True)])
def test_a_dropped_column_stays_only_in_history(rig, pattern, stays):
    rig.sql(PEOPLE)
    rig.spec(pattern=pattern, keys=["id"])
    rig.run()
    rig.spec(drop=["email"])
    assert rig.counts() == {"read": 3, "unchanged": 3}
    assert ("email" in rig.table().column_names) == stays


def test_each_wrong_column_is_named_with_the_nearest(rig):
    rig.sql(PEOPLE)
    rig.spec(keys=["Id"], mask={"emial": "hash"})
    first, second = rig.preview().problems
    assert "Did you mean 'id'?" in first
    assert "Did you mean 'email'?" in second


def test_names_that_clash_keep_their_columns_whatever_the_order(each_engine, postgres):
    rig = each_engine
    rig.source = postgres.connection
    values = {"fee=": 1, "fee;": 2, "Fee": 3, "fee": 4, "_lb_run": 5}
    rig.spec(table="src", pattern="snapshot_merge", keys=["Fee"])
    seen = []
    for names in (list(values), list(values)[::-1]):
        listed = ", ".join(f'{values[name]} AS "{name}"' for name in names)
        postgres.execute(f"DROP TABLE IF EXISTS src; CREATE TABLE src AS SELECT {listed}")
        rig.run()
        seen += rig.table().to_pylist()
    assert seen[0] == seen[1]
    assert [seen[0][name] for name in ("Fee", "fee_2", "_lb_run_2", "_lb_run")] == [3, 4, 5, 1]


def test_a_change_of_type_widens_or_stops_before_writing(each_engine):
    rig = each_engine
    rig.spec(pattern="snapshot_merge", keys=["id"], deletes="ignore")
    retype(rig, "INT", "(1, 2)")
    rig.run()
    retype(rig, "NUMERIC(5,2)", "(2, 2.75)")
    rig.run()
    retype(rig, "TEXT", "(3, '02')")
    with pytest.raises(LoadbookError, match=r"'w' changed from decimal\(21,2\) to string.*cast"):
        rig.run()
    assert rig.rows("w") == [(Decimal("2.00"),), (Decimal("2.75"),)]
    rig.spec(cast={"w": "string"})
    rig.run()
    assert rig.rows() == [(1, "2.00"), (2, "2.75"), (3, "02")]


@pytest.mark.parametrize("pattern", ["full_reload", "snapshot_merge"])
@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD x INT",
        "ALTER TABLE t DROP w",
        "DROP TABLE t; CREATE TABLE t (id INT, w NUMERIC(30,2))",
    ],
)
def test_on_drift_fail_stops_at_any_change(rig, pattern, change):
    rig.spec(pattern=pattern, keys=["id"], on_drift="fail")
    retype(rig, "INT", "(1, 2)")
    rig.run()
    rig.sql(change)
    with pytest.raises(LoadbookError, match="`on_drift` is fail"):
        rig.run()
    assert rig.rows() == [(1, 2)]


@pytest.mark.parametrize("pattern", ["full_reload", "snapshot_merge"])
def test_on_drift_ignore_keeps_the_targets_columns_and_never_cuts_a_value(rig, pattern):
    rig.spec(pattern=pattern, keys=["id"], on_drift="ignore", expect={"max_rejected": 1})
    retype(rig, "INT", "(1, 2)")
    rig.run()
    retype(rig, "REAL, x INT", "(1, 3.0, 9), (2, 2.75, 9)")
    assert rig.counts()["rejected"] == 1
    assert rig.rows() == [(1, 3)]
    assert "'x' is ignored" in rig.notes


def test_a_new_column_is_filled_behind_the_watermark(rig):
    rig.sql(PEOPLE)
    rig.spec(**KEYED)
    rig.run()
    rig.sql("ALTER TABLE t ADD x INT; UPDATE t SET x = 5 WHERE id = 1")
    assert rig.counts() == {"read": 2, "updated": 1, "unchanged": 1}


def test_a_new_column_with_a_default_doubles_no_keyless_row(rig):
    rig.sql(PEOPLE)
    rig.spec(**KEYED | {"keys": []})
    rig.run()
    rig.sql("ALTER TABLE t ADD x INT DEFAULT 5")
    rig.run()
    rig.sql("INSERT INTO t VALUES (4, NULL, NULL, NULL, '2024-01-03', 6)")
    assert rig.counts() == {"read": 2, "inserted": 1, "unchanged": 1}


def test_sqlites_loose_values_are_kept_or_rejected_but_never_cut(rig):
    rig.sql(
        "CREATE TABLE t (qty NUMERIC, n INT);"
        "INSERT INTO t VALUES (NULL, 1), (4, 2), (4.5, 3), ('n/a', 4)"
    )
    rig.run()
    assert set(rig.rows()) == {(None, 1), ("4", 2), ("4.5", 3), ("n/a", 4)}
    rig.sql("INSERT INTO t VALUES (1, 2.5)")
    with pytest.raises(LoadbookError, match=r"'n' holds '2.5', which is not a valid bigint"):
        rig.run()


def test_nul_is_kept_or_replaced_and_counted(each_engine):
    rig = each_engine
    rig.sql(
        "CREATE TABLE t (id INT, v TEXT);INSERT INTO t VALUES (1, 'p' || char(0) || 'q'), (2, 'ok')"
    )
    rig.spec(pattern="snapshot_merge", keys=["id"])
    rig.run()
    replaced = rig.place.connection["type"] == "postgres"
    assert rig.rows("v") == [("ok",), ("p\ufffdq" if replaced else "p\x00q",)]
    assert ("became U+FFFD: 1." in rig.notes) == replaced
    assert not rig.run().committed


def test_odd_postgres_values_load_with_no_settings_and_are_no_change_the_next_time(
    each_engine, postgres
):
    rig = each_engine
    postgres.execute("""CREATE TABLE src (id int, f float8, bare numeric, d numeric(9,2),
            at timestamptz, span interval, clock time, tags int[]);
        INSERT INTO src VALUES
            (1, 'NaN', 1e45, 'NaN', 'infinity', '2 mons -3 days', '24:00', '{1,NULL}'),
            (2, '-Infinity', 0.000000000000000000000123, 1.5, '2024-01-01Z', NULL, NULL, '{}')""")
    rig.source = postgres.connection
    rig.spec(table="src", pattern="scd2_merge", keys=["id"])
    rig.run()
    for column in ("d", "at"):
        assert f"In '{column}', {NULLED}: 1." in rig.notes
    assert rig.counts() == {"read": 2, "unchanged": 2}
    one, two = rig.rows()
    assert math.isnan(one[1])
    assert (one[2], one[3], one[4], one[7]) == ("1" + "0" * 45, None, None, [1, None])
    assert one[6].startswith("24:00")
    assert two[1:5] == (
        -math.inf,
        "0.000000000000000000000123",
        Decimal("1.5"),
        datetime(2024, 1, 1, tzinfo=UTC),
    )
    postgres.execute("UPDATE src SET tags = '{2}' WHERE id = 2")
    assert rig.counts() == {"read": 2, "unchanged": 1, "updated": 1}


def test_years_that_python_lacks_pass_through_a_merge(rig, postgres):
    postgres.execute("""CREATE TABLE t (id int, day date, at timestamp);
        INSERT INTO t VALUES (1, '0300-02-01 BC', '20310-02-01'), (2, NULL, '0300-02-01 BC')""")
    rig.source = postgres.connection
    rig.spec(**KEYED)
    rig.run()
    postgres.execute("INSERT INTO t VALUES (3, NULL, '2024-01-01')")
    assert rig.counts() == {"read": 3, "inserted": 1, "unchanged": 2}
    held = rig.table().sort_by("id")
    days, seconds = postgres.query(
        "SELECT day - '1970-01-01', extract(epoch FROM at) FROM t WHERE id = 1"
    )[0]
    assert held["day"].cast(pa.int32())[0].as_py() == days
    assert held["at"].cast(pa.int64())[0].as_py() == seconds * 1_000_000


def test_mysql_zero_dates_become_null_and_are_counted(rig, mariadb):
    mariadb.execute("""SET sql_mode = ''; CREATE TABLE t (id INT, day DATE);
        INSERT INTO t VALUES (1, '0000-00-00'), (2, '2031-00-09'), (3, '2031-05-09')""")
    rig.source = mariadb.connection
    rig.run()
    assert rig.rows() == [(1, None), (2, None), (3, date(2031, 5, 9))]
    assert f"In 'day', {NULLED}: 2." in rig.notes


def test_a_servers_error_does_not_quote_a_masked_value(rig, postgres):
    postgres.execute("""CREATE TABLE raw AS SELECT 'hun"ter2' AS pin;
        CREATE VIEW t AS SELECT pin::int AS pin FROM raw""")
    rig.source = postgres.connection
    rig.spec(mask={"pin": "hash"})
    with pytest.raises(LoadbookError, match="invalid input syntax") as refusal:
        rig.run()
    assert "hun" not in str(refusal.value)
    assert "ter2" not in str(refusal.value)


def test_an_offset_that_a_zoneless_column_loses_is_counted(rig):
    rig.sql("""CREATE TABLE t (at DATETIME); INSERT INTO t VALUES
        ('2024-01-01 10:00+02:00'), ('2024-01-01 08:00:00Z'), ('2024-01-01 08:00:00+00:00')""")
    rig.run()
    assert set(rig.rows()) == {(datetime(2024, 1, 1, 8),)}
    assert "as the type has no zone: 1." in rig.notes
