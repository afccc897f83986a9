import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadbook.compare.sums import Sums
from tests.verify.checked import BY_WATERMARK

CHANGES = {
    "i": "i + 1",
    "d": "d + 0.01",
    "f": "f + 0.001",
    "b": "NOT b",
    "s": "replace(s, 'é', 'è')",
    "dt": "'2001-01-01'",
    "ts": "'2001-01-01 00:00:00'",
    "n": "0",
}


def source_of(kind, rig, request):
    """Gives a way to run SQL in it."""
    if kind == "sqlite":
        return rig.sql
    if kind == "duckdb":
        import duckdb

        def run(sql):
            with duckdb.connect(rig.folder / "source.duckdb") as database:
                database.execute(sql)

        rig.source = {"type": "duckdb", "path": "source.duckdb"}
        return run
    database = request.getfixturevalue(kind)
    rig.source = database.connection
    return database.execute


def check_every_type(kind, rig, request):
    request.getfixturevalue("monkeypatch").setattr(
        "loadbook.engine.verification.quick.ROWS_PER_RANGE", 5
    )
    run, stamp = source_of(kind, rig, request), "DATETIME" if kind == "mariadb" else "TIMESTAMP"
    run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, i BIGINT, d DECIMAL(12, 2), f FLOAT8, b BOOLEAN, "
        f"s VARCHAR(30), dt DATE, ts {stamp}, n INTEGER)"
    )
    rows = (
        f"({n}, {n * 10**16}, {n * 1.01:.2f}, {n / 7}, true, 'é{n}', '1960-01-02', "
        f"'2024-03-04 05:06:{abs(n) % 60:02}', NULL)"
        for n in range(-100, 100)
    )
    run(f"INSERT INTO t VALUES {', '.join(rows)}")
    rig.spec(pattern="snapshot_merge", keys=["id"], rename={"s": "a name"}, deletes="soft")
    rig.run()
    found = rig.verify(quick=True)
    assert (found.status, found.quick, found.rows_read) == ("equal", True, 0)
    for number, (column, value) in enumerate(CHANGES.items()):
        run(f"UPDATE t SET {column} = {value} WHERE id = {number * 20 - 80}")
    run("UPDATE t SET id = 5000 WHERE id = 99")
    run("DELETE FROM t WHERE id = 5000 OR id = 90")
    run("INSERT INTO t (id) VALUES (-101)")
    found = rig.verify(quick=True, repair=True)
    assert (found.missing, found.extra, found.changed, found.quick) == (1, 2, 8, True)
    assert found.rows_read < 80
    assert (rig.verify(quick=True).rows_read, rig.verify().status) == (0, "equal")
    assert rig.trace("-80").explanation.startswith("Source and target agree")


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "mariadb"])
def test_each_source_sums_as_the_lake_does(kind, rig, request):
    check_every_type(kind, rig, request)


def test_each_target_sums_as_sqlite_does(each_engine, request):
    check_every_type("sqlite", each_engine, request)


@pytest.mark.parametrize("kind", ["sqlite", "duckdb", "postgres", "mariadb"])
def test_every_engine_drops_the_fraction_of_a_second_alike(kind, rig, request):
    run, stamp = source_of(kind, rig, request), "DATETIME(6)" if kind == "mariadb" else "TIMESTAMP"
    run(f"CREATE TABLE t (id BIGINT PRIMARY KEY, ts {stamp})")
    for number, year in enumerate((1500, 1960, 2024, 9999)):
        run(f"INSERT INTO t VALUES ({number}, '{year}-12-31 23:59:59.999999')")
    rig.spec(pattern="snapshot_merge", keys=["id"])
    rig.run()
    found = rig.verify(quick=True)
    assert (found.status, found.quick, found.rows_read) == ("equal", True, 0)


def test_it_says_what_it_can_miss_and_does_miss_it(rig):
    rig.fill(**BY_WATERMARK, cast={"v": "binary"})
    rig.sql("UPDATE t SET v = 'xx' WHERE id = 1")
    found = rig.verify(quick=True)
    assert (found.status, rig.verify().changed) == ("equal", 1)
    assert "any change but to or from null in v" in found.notes[0]


def test_what_arrives_as_text_is_digested_as_it_is_spelt(rig, request):
    run = source_of("postgres", rig, request)
    run("""
        CREATE TABLE t (id int, u uuid, c char(5), j jsonb, n numeric, a inet, f float8, s date);
        INSERT INTO t VALUES (1, gen_random_uuid(), 'a', '{"b":1}', 1.50, '10.0.0.1', 'NaN', NULL),
            (2, NULL, NULL, NULL, 'NaN', NULL, 'Infinity', 'infinity')
    """)
    rig.spec(keys=["id"])
    rig.run()
    assert rig.verify(quick=True).rows_read == 0
    run("UPDATE t SET u = gen_random_uuid() WHERE id = 1")
    assert rig.found(quick=True) == (0, 0, 1, 1)


def test_values_that_change_places_are_found(rig):
    rig.fill(**BY_WATERMARK)
    rig.sql("UPDATE t SET at = 30 - at WHERE id < 3")
    assert rig.verify(quick=True).changed == 2


def test_filters_are_applied_inside_the_source(rig):
    rig.fill(**BY_WATERMARK, only={"v": ["v5", "v6", "it's"]}, start_at="60")
    assert rig.verify(quick=True).rows_read == 0


@pytest.mark.parametrize(
    ("facts", "why"),
    [({}, "one row for each key"), ({"keys": ["v"]}, "none of its keys is an integer")],
)
def test_it_falls_back_and_says_why(rig, facts, why):
    rig.fill(**facts)
    found = rig.verify(quick=True)
    assert (found.quick, found.rows_read) == (False, 9)
    assert why in found.notes[0]


def test_a_source_that_cannot_sum_is_read(rig, monkeypatch):
    monkeypatch.setattr("loadbook.sources.sql.sqlite.SQLITE_DIGEST", "another_name")
    rig.fill(**BY_WATERMARK)
    found = rig.verify(quick=True)
    assert (found.status, found.quick, found.rows_read) == ("equal", False, 9)
    assert "could not sum" in found.notes[0]


@given(st.integers(-(2**63), 2**63 - 1), st.integers(1, 2**62))
def test_a_key_lies_in_its_own_range_and_in_no_neighbour(key, width):
    sums, number = Sums("id", width, ()), abs(key) // width * (1 if key > 0 else -1)
    assert [key in sums.keys_of(number + step) for step in (-1, 0, 1)] == [False, True, False]


def test_a_key_that_is_no_integer_is_not_overlooked(rig):
    rig.fill(**BY_WATERMARK)
    rig.sql("INSERT INTO t VALUES ('abc', 'x', 1)")
    found = rig.verify(quick=True)
    assert (found.status, found.unloadable, found.quick) == ("differs", 1, False)


def test_of_several_keys_the_widest_cuts_and_weighs(rig):
    rig.sql("CREATE TABLE t (firm INTEGER, id INTEGER, n INTEGER)")
    rig.sql("INSERT INTO t VALUES (1, 1, 10), (1, 2, 20)")
    rig.spec(pattern="snapshot_merge", keys=["firm", "id"])
    rig.run()
    rig.sql("UPDATE t SET n = 30 - n")
    assert rig.verify(quick=True).changed == 2
