"""Random streams of changes, against a model that applies them one at a time."""

import hmac
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import groupby
from random import Random

import pyarrow as pa
import pytest

from loadbook.model.changes import Changes, Emptied
from loadbook.model.source import Chunk

ROW = pa.schema([("a", pa.int64()), ("b", pa.string()), ("v", pa.int64()), ("big", pa.string())])
KEYS = [(a, b) for a in range(3) for b in "xy"]
WRITES = {
    "hard": {"pattern": "cdc_merge"},
    "soft": {"pattern": "cdc_merge", "deletes": "soft"},
    "ignore": {"pattern": "cdc_merge", "deletes": "ignore"},
    "history": {"pattern": "scd2_merge", "changes": "log"},
    "history, ignore": {"pattern": "scd2_merge", "changes": "log", "deletes": "ignore"},
}
# Each run costs far more than its changes, so a few are chosen: how many changes, and whether they
# are plain, with no change of key, truncation or value left out.
ROUNDS = [(30, False), (5, True), (1, False), (30, False), (3, False)]


class Model:
    """A source table, its log, and the target as [row, is it live] in the order of writing."""

    def __init__(self, random, write, passes):
        self.random, self.write, self.passes = random, write, passes
        self.source, self.target, self.log = {}, [], []
        self.clock = datetime(2024, 1, 1, tzinfo=UTC)

    def change(self, plain):
        random, source = self.random, self.source
        key, other = random.sample(KEYS, 2)
        luck = random.random()
        if luck < 0.03 and not plain:
            for held in list(source):
                self._leave(held)
            self.log.append(None)
        elif key in source and luck < 0.25:
            self._leave(key)
            self._tell((*key, None, None), deleted=True)
        else:
            unsent = key in source and not plain and random.random() < 0.6
            big = source[key][3] if unsent else random.choice(["p", "q", "r", None])
            former = None
            if key in source and other not in source and luck < 0.55 and not plain:
                self._leave(key)
                former, key = key, other
            elif key in source and luck > 0.8:
                former = key
            row = source[key] = (*key, random.randrange(3), big)
            self._put(row)
            self._tell((*row[:3], None if unsent else big), former=former, unsent=unsent)

    def _tell(self, row, deleted=False, former=None, unsent=False):
        self.clock += timedelta(seconds=1)
        self.log.append((row, deleted, former, unsent, self.clock))

    def _leave(self, key):
        del self.source[key]
        self._end(key)

    def _end(self, key):
        if "ignore" not in self.write:
            for held in self._held(key):
                held[1] = False
            if self.write == "hard":
                self.target = [held for held in self.target if held[1]]

    def _put(self, row):
        if not self.passes(row):
            self._end(row[:2])
        elif [row, True] not in self.target:
            for held in self._held(row[:2]):
                held[1] = False
            if "history" not in self.write:
                self.target = [held for held in self.target if held[0][:2] != row[:2]]
            self.target.append([row, True])

    def _held(self, key):
        return [held for held in self.target if held[0][:2] == key]

    def tail(self):
        log, self.log = self.log, []
        for emptied, group in groupby(log, lambda change: change is None):
            waiting = list(group)
            while waiting:
                size = self.random.randint(1, 9)
                part, waiting = waiting[:size], waiting[size:]
                yield Emptied() if emptied else as_changes(part)

    def script(self):
        values = [str(row).replace("None", "NULL") for row in self.source.values()]
        return "DELETE FROM t;" + "".join(f"INSERT INTO t VALUES {row};" for row in values)


def as_changes(part):
    rows, deleted, former, unsent, clock = zip(*part, strict=True)
    return Changes(
        Chunk(pa.record_batch(list(zip(*rows, strict=True)), ROW)),
        pa.array(deleted),
        pa.record_batch(
            list(zip(*(key or (None, None) for key in former), strict=True)), pa.schema([*ROW][:2])
        ),
        {"big": pa.array(unsent)},
        pa.array(clock),
    )


def follow(rig, write, seed, *, passes=lambda row: True, stored=lambda row: row, **facts):
    random = Random(f"{write} {seed}")
    model = Model(random, write, passes)
    rig.sql("CREATE TABLE t (a INT, b TEXT, v INT, big TEXT, PRIMARY KEY (a, b))")
    rig.spec(keys=["a", "b"], **WRITES[write], **facts)
    rig.log.told = []
    rig.run()
    for size, plain in ROUNDS:
        for _ in range(size):
            model.change(plain)
        rig.sql(model.script())
        read, snapshots = sum(map(bool, model.log)), rig.log.snapshots
        rig.log.told = list(model.tail())
        counts = rig.run().counts
        rows = rig.table().to_pylist()
        rows.sort(key=lambda row: (row["_lb_run"], row.get("_lb_sequence", 0)))
        landed = [
            [
                tuple(value for name, value in row.items() if not name.startswith("_lb_")),
                not (row.get("_lb_valid_to") or row.get("_lb_deleted_at")),
            ]
            for row in rows
        ]
        expected = [[stored(row), live] for row, live in model.target]
        if rig.log.snapshots > snapshots:  # which knows nothing of rows that came and went
            assert "only" in facts
            assert "left out a large value" in rig.notes
            assert Counter(r for r, live in landed if live) == Counter(
                r for r, live in expected if live
            )
            model.target = landed
            continue
        assert counts.read == read
        assert min(vars(counts).values()) >= 0
        for key in KEYS:
            ours, theirs = ([one for one in s if one[0][:2] == key] for s in (landed, expected))
            assert ours == theirs
        assert rig.receipt().live_rows == sum(live for _, live in expected)


@pytest.mark.parametrize("write", WRITES)
def test_the_target_equals_the_model(each_engine, write):
    follow(each_engine, write, each_engine.place.connection["type"])


@pytest.mark.parametrize("write", ["hard", "soft", "history"])
def test_rows_enter_and_leave_a_filter(rig, write):
    follow(rig, write, "only", passes=lambda row: row[2] != 2, only={"v": [0, 1]})


@pytest.mark.parametrize("write", ["hard", "history"])
def test_a_value_that_was_left_out_is_masked_once(rig, write, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "pepper")

    def stored(row):
        big = row[3] and hmac.digest(b"pepper", row[3].encode(), "sha256").hex()
        return (*row[:2], str(row[2]), big)

    rules = {"mask": ["big"], "cast": {"v": "string"}, "rename": {"a": "A 1", "big": "large"}}
    follow(rig, write, "mask", stored=stored, **rules)


def test_long_rows_are_completed_in_parts_and_compared_by_digest(rig, monkeypatch):
    monkeypatch.setattr("loadbook.compare.changes.unsent._PART_BYTES", 200)
    monkeypatch.setattr("loadbook.compare.changes.effect._LONG_ROW_BYTES", 0)
    follow(rig, "history", "long")
