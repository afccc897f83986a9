"""Keys of every type, in any order, meet their held rows when a comparison is cut into ranges."""

import random
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from loadbook.compare import shelves
from loadbook.compare.in_arrow import keyed, keyless, ranges
from loadbook.compare.in_arrow.arrays import distinct
from loadbook.compare.in_arrow.fates import Judge
from loadbook.compare.matching import Matching, Presence
from loadbook.compare.spool import Pile, spool
from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.rows import numbered
from loadbook.model.target import PLACE
from loadbook.model.writes import Upsert

KEYS = {
    "close": lambda n: {"k": n},
    "far apart": lambda n: {"k": (n - 300) * (2**63 // 301)},
    "text": lambda n: {"k": "é" * (n % 3) + str(n)},
    "binary": lambda n: {"k": n.to_bytes(2, "little")},
    "decimal": lambda n: {"k": Decimal(n - 300) / 4},
    "date": lambda n: {"k": date(1969, 1, 1) + timedelta(n)},
    "time": lambda n: {"k": datetime(2024, 1, 1) + timedelta(microseconds=n)},
    "few, then many": lambda n: {"yes": n % 2 == 0, "k": n // 2},
    "all few": lambda n: {"a": n % 9, "b": str(n // 9 % 9), "c": n // 81},
}


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 4000)
    monkeypatch.setattr(ranges, "_MOST_RANGES", 6)  # so that ranges are cut again
    monkeypatch.setattr(ranges, "_MOST_RANGES_IN_NO_ORDER", 4)
    monkeypatch.setattr(shelves, "IN_MEMORY_BYTES", 2000)


def piled(folder, table):
    with spool(folder, "rows", 0) as file:
        for batch in table.to_batches(25):
            file.add(batch)
    return Pile.of(file.files, table.schema)


def scanned(table, columns):
    return iter(table.select(columns).append_column(PLACE, numbered(len(table))).to_batches(20))


@pytest.mark.parametrize("order", ["rising", "mixed"])
@pytest.mark.parametrize("kind", KEYS)
def test_each_key_gets_its_fate(tmp_path, kind, order):
    luck, key = random.Random(kind), KEYS[kind]
    old, new = list(range(500)), [n for n in range(600) if n % 50]
    if order == "mixed":
        luck.shuffle(old), luck.shuffle(new)
    fresh = pa.Table.from_pylist([key(n) | {"v": n % 7 == 0} for n in new])
    held = pa.Table.from_pylist([key(n) | {"v": False} for n in old], fresh.schema)
    matching = Matching(tuple(fresh.column_names), tuple(key(0)), presence=Presence([]))
    judge = Judge(fresh.schema, matching, Upsert("hard"), by_value=order == "rising")
    pile = piled(tmp_path, fresh)
    with keyed.merged(judge, pile, lambda c, _: scanned(held, c), tmp_path, Cancel()) as found:
        assert found.difference.counts == Counts(inserted=98, updated=70, unchanged=420, deleted=10)
        added = pa.Table.from_batches(found.adds.take(0)).drop_columns("v").to_pylist()
    assert all(key(n) in added for n in new if n >= 500)
    assert not list(tmp_path.glob("shelves-*"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_scratch_disk_is_named(tmp_path):
    (tmp_path / "rows-0.arrow").symlink_to("/dev/full")
    with pytest.raises(LoadbookError, match="ran out of room"):
        piled(tmp_path, pa.table({"k": [1]}))


def test_equal_rows_are_counted_with_their_nulls_and_nans(tmp_path):
    luck, floats = random.Random(1), [0.0, -0.0, float("nan"), -float("nan"), 1.5, None]

    def rows():
        made = [(luck.choice([*range(60), None]), luck.choice(floats)) for _ in range(500)]
        table = pa.table(list(zip(*made, strict=True)), names=["n", "f"])
        return table, counted(table)

    def counted(table):
        return Counter((r["n"], r["f"] is not None and str(abs(r["f"]))) for r in table.to_pylist())

    (fresh, read), (held, kept) = rows(), rows()
    sides = piled(tmp_path, fresh), scanned(held, ["n", "f"])
    with keyless.missing(fresh.schema, ["n", "f"], *sides, tmp_path, Cancel()) as found:
        assert counted(pa.Table.from_batches(found.adds.take(0))) == read - kept


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_any_nan_equals_any_nan_and_zeros_differ(kind):
    one = pa.array([0.0, float("nan"), None, None, 1.0], kind)
    other = pa.array([-0.0, -float("nan"), None, 1.0, 1.0], kind)
    assert distinct(one, other).to_pylist() == [True, False, False, True, False]
