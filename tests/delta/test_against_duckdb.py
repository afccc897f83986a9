"""Comparing in Arrow, by ranges, and splicing files give what DuckDB and plain rewriting give."""

import json
import random
from contextlib import contextmanager

import pytest

from loadbook.compare import shelves
from loadbook.compare.in_arrow import keyed, keyless, ranges
from loadbook.compare.in_duckdb import workspace
from loadbook.errors import LoadbookError
from loadbook.targets.delta import rewriting, staging
from tests.patterns.rig import Rig
from tests.targets.places import DeltaPlace

WATERMARK = {"pattern": "incremental_by_watermark", "watermark": "seq", "lookback": 3}
SPECS = {
    "upsert": WATERMARK | {"keys": ["id"]},
    "key scan": WATERMARK | {"keys": ["name", "id"], "deletes": "hard"},
    "soft flag": WATERMARK | {"keys": ["id"], "deletes": "soft", "deleted_flag": "gone"},
    "hard flag": WATERMARK | {"keys": ["id"], "deleted_flag": "gone", "target_partitions": ["v"]},
    "snapshot": {"pattern": "snapshot_merge", "keys": ["id", "name"], "watermark": "seq"},
    "soft snapshot": {"pattern": "snapshot_merge", "keys": ["name"], "deletes": "soft"},
    "history": {"pattern": "scd2_merge", "keys": ["id"]},
    "stamped history": WATERMARK | {"pattern": "scd2_merge", "keys": ["id"], "deletes": "hard"},
    "keyless": WATERMARK,
    "reload": {"pattern": "full_reload", "keys": ["id"], "watermark": "seq"},
}


@contextmanager
def going(way):
    with pytest.MonkeyPatch.context() as patch:
        if way == "plain":
            patch.setattr(keyed, "suits", lambda *_: False)
            patch.setattr(keyless, "suits", lambda *_: False)
        else:
            patch.setattr(ranges, "RANGE_BYTES", 1500)
            patch.setattr(shelves, "IN_MEMORY_BYTES", 3000)
            patch.setattr(staging, "ROW_GROUP_BYTES", 1)
            patch.setattr(rewriting, "SPLICED_FROM_BYTES", 0)
        yield


def rig_in(folder):
    folder.mkdir()
    rig = Rig(folder, DeltaPlace({"type": "delta", "path": str(folder / "lake")}, folder / "lake"))
    rig.sql("CREATE TABLE t (id INT, name TEXT, v TEXT, f REAL, seq INT, gone BOOLEAN)")
    return rig


def changes(luck, turn, versions):
    """Rows come, change, go, come back, and are sent twice; stamps tie, fall and go missing."""

    def stamp():
        return luck.choice([turn * 2, turn * 2, turn * 2 + 1, turn * 2 - 3, "NULL"])

    def some():
        return f"id % {luck.randint(5, 15)} = {luck.randrange(5)}"

    def value():
        return luck.choice(["'a'", "'b'", "'é'", "NULL"])

    steps = [f"DELETE FROM t WHERE {some()}"]
    for id in luck.sample(range(120), 15 if turn else 90):
        row = f"{id}, 'n{id * 7 % 120}', {value()}, {luck.choice(['0.5', '1e999', 'NULL'])}"
        steps += [f"DELETE FROM t WHERE id = {id}", f"INSERT INTO t VALUES ({row}, {stamp()}, 0)"]
    for column in (f"v = {value()}", f"f = {turn}, seq = {stamp()}", f"gone = 1, seq = {stamp()}"):
        steps.append(f"UPDATE t SET {column} WHERE {some()}")
    if luck.random() < 0.4:
        steps.append(f"INSERT INTO t SELECT * FROM t WHERE {some()}")
    if versions and luck.random() < 0.4:
        older = f"SELECT id, name, 'old', f, -1 - id, 0 FROM t WHERE seq >= 0 AND {some()}"
        steps.append(f"INSERT INTO t {older}")
    # Different rows under one key and one stamp would fail the load.
    same = "t.id = u.id AND (t.seq IS u.seq OR " + ("0)" if versions else "1)")
    unlike = "(t.v IS NOT u.v OR t.f IS NOT u.f OR t.gone <> u.gone OR t.seq IS NOT u.seq)"
    steps.append(
        f"DELETE FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE {same} AND {unlike} "
        "AND u.rowid < t.rowid)"
    )
    return ";".join(steps)


def outcome(rig):
    try:
        counts = rig.counts()
    except LoadbookError as error:
        return type(error)
    held = rig.table()
    times = [name for name in held.column_names if name.endswith(("_at", "_from", "_to"))]
    for name in times:
        held = held.set_column(held.column_names.index(name), name, held[name].is_null())
    live = json.loads(next(iter(rig.place.delta_table("t").history(1)))["loadbook"])["live_rows"]
    return counts, live, sorted(map(repr, held.to_pylist()))


@pytest.mark.parametrize("name", SPECS)
def test_both_ways_land_the_same_rows_and_counts(tmp_path, name):
    luck = random.Random(name)
    rigs = {way: rig_in(tmp_path / way) for way in ("plain", "quick")}
    for turn in range(5):
        script, outcomes = changes(luck, turn, "watermark" in SPECS[name]), []
        resets = luck.random() < 0.25
        for way, rig in rigs.items():
            rig.spec(**SPECS[name])
            rig.sql(script)
            if turn and resets:
                rig.reset()
            with going(way):
                outcomes.append(outcome(rig))
        assert isinstance(outcomes[0], tuple)
        assert outcomes[1] == outcomes[0], turn


@pytest.mark.parametrize("name", ["upsert", "key scan", "snapshot", "history", "keyless"])
def test_keys_that_stand_once_need_no_duckdb(tmp_path, monkeypatch, name):
    monkeypatch.delattr(workspace, "_workspace")
    rig = rig_in(tmp_path / "rig")
    rig.spec(**SPECS[name])
    rig.sql("INSERT INTO t VALUES (1, 'a', 'x', 0.5, 1, 0), (2, 'b', 'y', 1, 2, 0)")
    rig.run()
    rig.sql("INSERT INTO t VALUES (3, 'c', 'z', 1, 3, 0)")
    assert rig.counts() == {"read": 3, "unchanged": 2, "inserted": 1}


def test_one_key_sent_too_often_for_any_range_is_still_settled(tmp_path):
    rig = rig_in(tmp_path / "rig")
    rig.spec(**SPECS["upsert"])
    rig.sql(";".join(f"INSERT INTO t VALUES (1, 'a', 'x', 0, {n}, 0)" for n in range(200)))
    with going("quick"):
        assert rig.counts() == {"read": 200, "inserted": 1, "duplicate": 199}
    assert rig.rows("seq") == [(199,)]


def test_a_key_held_twice_becomes_one_row(tmp_path):
    rig = rig_in(tmp_path / "rig")
    rig.sql("INSERT INTO t (id, v) VALUES (1, 'a'), (1, 'a'), (2, 'b'), (NULL, 'c')")
    rig.run()
    rig.sql("DELETE FROM t WHERE rowid IN (1, 4)")
    rig.spec(pattern="snapshot_merge", keys=["id"])
    assert rig.counts() == {"read": 2, "updated": 1, "unchanged": 1, "deleted": 1}
    assert rig.rows("id", "v") == [(1, "a"), (2, "b"), (None, "c")]
