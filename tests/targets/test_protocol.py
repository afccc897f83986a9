"""What every target promises, whatever it is made of."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from loadbook.errors import CommitRefused, LeaseLost, PassingError
from loadbook.model.target import CURRENT, PLACE, VALID_TO, Change, Scope
from tests.targets.bench import adding, commit, numbers, scan

INSTANT = pa.timestamp("us", "UTC")
DAY = 86_400_000_000
FLOATS = [float("nan"), float("inf"), float("-inf"), -0.0]
MOMENTS = [-830_000 * DAY + 1, 6_700_000 * DAY - 1, -1, 0, 1_900_000_000_123_456]  # BC to 20314
VALUES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, 127],
    pa.int16(): [-(2**15), 2**15 - 1],
    pa.int32(): [-(2**31), 2**31 - 1],
    pa.int64(): [-(2**63), 2**63 - 1],
    pa.float32(): [*FLOATS, 1e-45, 0.1],
    pa.float64(): [*FLOATS, 5e-324, 0.1 + 0.2],
    pa.decimal128(38, 0): [Decimal("9" * 38), Decimal("-" + "9" * 38), Decimal(10000)],
    pa.decimal128(38, 38): [Decimal("1E-38"), Decimal("-0." + "9" * 38), Decimal(0)],
    pa.decimal128(10, 2): [Decimal("0.10"), Decimal("-10000.01")],
    pa.decimal128(3, 1): [Decimal("-99.9")],
    pa.string(): ["", "NULL", "\\N", "a\tb\r\n'\"\\{},", " é表🙂 "],
    pa.binary(): [b"", b"\x00\xff\\x"],
    pa.date32(): [-830_000, 6_700_000, -719_163, 0],
    pa.timestamp("us"): MOMENTS,
    INSTANT: MOMENTS,
}


def exact(column):
    """Comparable with ==, where NaN, -0.0 and dates beyond Python's years would not be."""
    column = column.combine_chunks()
    if pa.types.is_list(column.type):
        return [item.is_valid and exact(pa.chunked_array([item.values])) for item in column]
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type == pa.date32() else pa.int64())
    return [repr(value) for value in column.to_pylist()]


def test_every_type_comes_back_exactly(bench):
    columns = {"id": pa.array(range(8), pa.int64())}
    for kind, values in VALUES.items():
        for each, cells in ((kind, values), (pa.list_(kind), [[*values, None], [], [None]])):
            stored = bench.target.capabilities.stored_as.get(each, each)
            columns[f"c{len(columns)}"] = pa.array((cells + [None] * 8)[:8], stored)
    rows = pa.table(columns)
    bench.add(rows)
    with bench.open() as table:
        assert table.schema == rows.schema
        found = scan(table).sort_by("id")
    for field in rows.schema:
        assert exact(found[field.name]) == exact(rows[field.name]), field.type


def test_a_missing_table_has_nothing_and_an_empty_change_makes_it(bench):
    with bench.open() as table:
        assert (table.schema, table.receipt, table.count()) == (None, None, 0)
        assert table.staging(numbers().schema).write([]) == []
        receipt = commit(table, Change(numbers().schema))
        assert (table.schema, table.receipt) == (numbers().schema, receipt)
    assert bench.ids() == []
    assert bench.receipt() == receipt


def test_one_handle_commits_again_and_again(bench):
    with bench.open() as table:
        commit(table, adding(table, numbers(1)))
        commit(table, Change(table.schema))
        last = commit(table, adding(table, numbers(2, 3)))
        assert (table.count(), scan(table).num_rows) == (3, 3)
    assert bench.ids() == [1, 2, 3]
    assert bench.receipt() == last


def test_rows_staged_by_threads_and_copies_show_only_with_the_commit(bench):
    bench.add(numbers(0))
    with bench.open() as table, ThreadPoolExecutor(3) as pool:
        staging = table.staging(table.schema)
        copies = [staging, staging, pickle.loads(pickle.dumps(staging))]
        parts = pool.map(lambda each, n: each.write(numbers(n).to_batches()), copies, [1, 2, 3])
        staged = pickle.loads(pickle.dumps([piece for part in parts for piece in part]))
        assert bench.ids() == [0]
        commit(table, Change(table.schema, staged))
    assert bench.ids() == [0, 1, 2, 3]


@pytest.mark.parametrize("fault", [PassingError("gone"), OSError("the source's"), KeyError("bug")])
def test_a_fault_of_the_source_passes_through_staging_as_it_is(bench, fault):
    def batches():
        yield from numbers(1).to_batches()
        raise fault

    with bench.open() as table, pytest.raises(type(fault)) as raised:
        table.staging(numbers().schema).write(batches())
    assert raised.value is fault


def test_a_failed_recheck_leaves_rows_and_receipt_as_they_were(bench):
    def lost():
        raise LeaseLost("taken")

    first = bench.add(numbers(1))
    with bench.open() as table, pytest.raises(LeaseLost):
        commit(table, adding(table, pa.table({"other": ["x"]}), replace=True), lost)
    assert (bench.ids(), bench.receipt()) == ([1], first)


def test_an_empty_commit_fences_an_older_handle(bench):
    bench.add(numbers(1))
    with bench.open() as stalled:
        change = adding(stalled, numbers(2))
        with bench.open() as successor:
            fence = commit(successor, Change(successor.schema))
        with pytest.raises(CommitRefused):
            commit(stalled, change)
    assert (bench.ids(), bench.receipt()) == ([1], fence)


@pytest.mark.parametrize("existing", [False, True])
def test_of_racing_commits_exactly_one_lands(bench, existing):
    if existing:
        bench.add(numbers(), "new.t")
    together = threading.Barrier(4, timeout=60)

    def race(number):
        with bench.open("new.t") as table:
            change = adding(table, numbers(number))
            together.wait()
            try:
                commit(table, change)
            except CommitRefused:
                return []
            return [number]

    with ThreadPoolExecutor(4) as pool:
        [winner] = [number for won in pool.map(race, range(4)) for number in won]
    assert bench.ids("new.t") == [winner]


def test_a_dropped_table_has_no_receipt_and_starts_again(bench):
    bench.add(numbers(1))
    bench.add(numbers(2))
    bench.place.drop("t")
    assert bench.receipt() is None
    receipt = bench.add(numbers(3))
    assert (bench.ids(), bench.receipt()) == ([3], receipt)


@pytest.mark.parametrize("loaded_again", [False, True])
def test_a_commit_to_a_table_dropped_meanwhile_is_refused(bench, loaded_again):
    bench.add(numbers(1))
    with bench.open() as stalled:
        bench.place.drop("t")
        if loaded_again:
            bench.add(numbers(2))  # with the very sequence that the stalled handle saw
        with pytest.raises(CommitRefused):
            commit(stalled, adding(stalled, numbers(3)))
    assert bench.ids() == [2] if loaded_again else bench.receipt() is None


def test_replace_may_bring_any_schema(bench):
    bench.add(pa.table({"id": [1], "gone": ["a"], "changed": [True]}))
    rows = pa.table({"new": [b"x"], "changed": [[1.5]], "id": ["one"]})
    bench.add(rows, replace=True)
    found = bench.place.read("t")
    assert sorted(found.column_names) == sorted(rows.column_names)
    assert found.select(rows.column_names) == rows
    assert bench.receipt().doubt is None


def test_a_new_column_is_null_in_older_rows(bench):
    bench.add(numbers(1))
    bench.add(pa.table({"id": [2], "more": ["x"]}))
    with bench.open() as table:
        assert scan(table).sort_by("id")["more"].to_pylist() == [None, "x"]


def test_ends_remove_held_rows_only_and_find_null_keys(bench):
    bench.add(pa.table({"a": [1, 1, 2, None, None], "b": ["x", "y", "x", "x", None]}))
    keys = pa.table({"a": [1, None], "b": ["y", "x"]})
    with bench.open() as table:
        commit(table, adding(table, keys.slice(0, 1), ends=[bench.ends(table, keys)]))
    left = [tuple(row.values()) for row in bench.place.read("t").to_pylist()]
    assert sorted(left, key=str) == [(1, "x"), (1, "y"), (2, "x"), (None, None)]
    assert bench.receipt().doubt is None


def test_closing_touches_open_versions_only(bench):
    then, now = datetime(2030, 1, 1, tzinfo=UTC), datetime(2031, 2, 3, 4, 5, 6, 7, tzinfo=UTC)
    ended = pa.array([then, None, None], INSTANT)
    bench.add(pa.table({"id": [1, 1, 2], VALID_TO: ended, CURRENT: [False, True, True]}))
    with bench.open() as table:
        ends = bench.ends(
            table,
            numbers(1),
            lambda row: row[VALID_TO] is None,
            open_while_null=VALID_TO,
            closing={VALID_TO: now, CURRENT: False},
        )
        commit(table, Change(table.schema, ends=[ends]))
    rows = {tuple(row.values()) for row in bench.place.read("t").to_pylist()}
    assert rows == {(1, then, False), (1, now, False), (2, None, True)}


def test_a_key_of_any_type_finds_its_rows(bench):
    kinds = [kind for kind in VALUES if kind not in bench.target.capabilities.stored_as]
    rows = pa.table(
        {f"k{n}": pa.array([VALUES[kind][0], None], kind) for n, kind in enumerate(kinds)}
    )
    bench.add(rows)
    with bench.open() as table:
        for name in rows.column_names:
            found = scan(table, [name], Scope(keys=rows.select([name]).slice(0, 1)))
            assert exact(rows[name])[0] in exact(found[name]), rows[name].type


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1, 2, 3], INSTANT),
        pa.array([1, 2, 3], pa.timestamp("us")),
        pa.array([Decimal("9.5"), Decimal("10.0"), Decimal("10.1")]),
        pa.array(["A", "Z", "a"]),
    ],
    ids=lambda values: str(values.type),
)
def test_a_scan_since_has_the_bound_what_follows_and_nulls(bench, values):
    at = pa.concat_arrays([values, pa.nulls(1, values.type)])
    bench.add(pa.table({"id": [1, 2, 3, 4], "at": at}))
    with bench.open() as table:
        found = scan(table, ["id"], Scope(since=("at", values[1])))
    assert found.column_names == ["id", PLACE]
    assert {2, 3, 4} <= set(found["id"].to_pylist())


@pytest.mark.parametrize("name", ["Order", "my schema.a b#c%d", "é表'\"?:$1"])
def test_any_table_and_column_name_works_through_a_merge(bench, name):
    keys = ["select", 'a"b', "it's", "c0", "x.y", "%s", "$1", "?", "xmin", "xmin_", "held", "\\"]
    rows = pa.table({key: [n, -1] for n, key in enumerate(keys)} | {"given": ["old", "old"]})
    bench.add(rows, name)
    with bench.open(name) as table:
        changed = rows.slice(0, 1).set_column(len(keys), "given", [["new"]])
        commit(table, adding(table, changed, ends=[bench.ends(table, changed.select(keys))]))
        found = scan(table).drop_columns(PLACE).sort_by("given")
    assert found == pa.concat_tables([changed, rows.slice(1)])
    assert bench.place.read(name).num_rows == 2


def test_sweeping_an_attempt_spares_what_it_committed_and_what_others_staged(bench):
    with bench.open(attempt="a" * 32) as table:
        commit(table, adding(table, numbers(1)))
    with bench.open() as table:
        change = adding(table, numbers(2))
        table.sweep("a" * 32)
        commit(table, change)
    assert bench.ids() == [1, 2]
