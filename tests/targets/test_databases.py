"""What the DuckDB and PostgreSQL targets both do beyond the protocol."""

import pyarrow as pa
import pytest

from loadbook.errors import CommitRefused, LoadbookError
from loadbook.model.target import Change, Scope
from tests.targets.bench import adding, commit, numbers, scan


@pytest.mark.parametrize(
    ("outside", "doubt"),
    [
        ("TRUNCATE t", "holds 0 rows where the last load left 2"),
        ("DELETE FROM t WHERE id = 1", "holds 1 rows"),
        ("INSERT INTO t VALUES (9)", "holds 3 rows"),
        ("DROP TABLE t; CREATE TABLE t (id bigint); INSERT INTO t VALUES (8), (9)", "made again"),
    ],
)
def test_a_change_from_outside_casts_doubt_until_a_load_has_dealt_with_it(database, outside, doubt):
    database.add(numbers(1, 2))
    with database.open() as stalled:
        database.place.execute(outside)
        if outside.startswith(("TRUNCATE", "DROP")):
            with pytest.raises(CommitRefused):
                commit(stalled, Change(stalled.schema))
    assert doubt in database.receipt().doubt
    database.add(numbers(3))
    assert database.receipt().doubt is None


@pytest.mark.parametrize(
    "upkeep",
    ["VACUUM", "ANALYZE", "CHECKPOINT", "COMMENT ON TABLE t IS 'ours'", "CREATE INDEX i ON t (id)"],
)
def test_upkeep_casts_no_doubt(database, upkeep):
    receipt = database.add(numbers(1, 2))
    database.place.execute(upkeep)
    assert database.receipt() == receipt


def test_a_table_that_someone_else_made_has_no_receipt_and_can_be_taken_over(database):
    database.place.execute("CREATE TABLE t (id uuid, n int); INSERT INTO t VALUES (NULL, 1)")
    with database.open() as table:
        assert (table.receipt, table.count(), scan(table).num_rows) == (None, 1, 1)
        with pytest.raises(LoadbookError, match=r"(?i)'id' of .* has the type uuid"):
            commit(table, adding(table, pa.table({"id": ["x"]})))
    receipt = database.add(numbers(2), replace=True)
    assert (database.ids(), database.receipt()) == ([2], receipt)


@pytest.mark.parametrize("kind", [pa.int64(), pa.float64()], ids=str)
def test_replace_keeps_views_and_indexes(database, kind):
    database.add(pa.table({"id": [1], "a b": [1], "gone": [1]}))
    database.place.execute(
        'CREATE VIEW v AS SELECT id FROM t; CREATE UNIQUE INDEX kept ON t (id, "a b");'
        "CREATE INDEX lost ON t (gone)"
    )
    database.add(pa.table({"id": pa.array([2], kind), "a b": [2]}), replace=True)
    assert database.ids("v") == [2]
    with pytest.raises(LoadbookError, match="drop the constraint"):
        database.add(pa.table({"id": pa.array([2], kind), "a b": [2]}))


def test_a_reload_of_the_same_keys_passes_a_unique_index(database):
    database.add(numbers(1, 2))
    database.place.execute("CREATE UNIQUE INDEX i ON t (id)")
    database.add(numbers(2, 3), replace=True)
    with database.open() as table:
        commit(table, adding(table, numbers(3), ends=[database.ends(table, numbers(3))]))
    assert database.ids() == [2, 3]


def test_a_scan_returns_only_what_was_asked_for(database):
    database.add(numbers(*range(100)))
    with database.open() as table:
        assert scan(table, scope=Scope(keys=numbers(5, 5, 500)))["id"].to_pylist() == [5]
        assert scan(table, scope=Scope(keys=numbers())).num_rows == 0
        assert scan(table, scope=Scope(since=("id", pa.scalar(99))))["id"].to_pylist() == [99]


def test_an_unfinished_scan_keeps_nobody_out(database):
    database.add(numbers(*range(20_000)))
    with database.open() as table:
        batches = table.scan(["id"], Scope())
        next(batches)
        commit(table, adding(table, numbers(-1), replace=True))
        batches.close()
        assert scan(table)["id"].to_pylist() == [-1]


def test_a_view_is_not_loaded_into(database):
    database.place.execute("CREATE VIEW t AS SELECT 1 AS id")
    with pytest.raises(LoadbookError, match="is not a table"):
        database.add(numbers(1))


@pytest.mark.parametrize("name", [".t", "s.", "a\x00", "_loadbook_receipts"])
def test_a_name_that_cannot_be_a_table_is_refused(database, name):
    with pytest.raises(LoadbookError, match=r"TABLE|target_table"):
        database.target.address(name)


def test_the_receipt_can_be_queried_beside_the_table(database):
    database.add(numbers(1), "raw.t")
    database.add(numbers(2, 3), "raw.t")
    query = "SELECT table_name, sequence, table_rows FROM raw._loadbook_receipts"
    assert database.place.query(query) == [("t", 2, 3)]
