"""A source that changes at random, and what each pattern must then hold, worked out in memory."""

import copy
import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

BY_WATERMARK = {"pattern": "incremental_by_watermark", "watermark": "at"}
LOADS = {
    "reload": {"table": "items", "pattern": "full_reload"},
    "append": {"table": "items", "pattern": "append"},
    "keyless": {"table": "events", **BY_WATERMARK},
    "upsert": {"table": "items", **BY_WATERMARK, "keys": ["id"], "deletes": "hard"},
    "soft": {"table": "items", **BY_WATERMARK, "keys": ["id"], "deletes": "soft"},
    "snapshot": {"table": "items", "pattern": "snapshot_merge", "keys": ["id"]},
    "history": {"table": "items", "pattern": "scd2_merge", "keys": ["id"]},
    "history_by_watermark": {
        "table": "items",
        "pattern": "scd2_merge",
        "keys": ["id"],
        "watermark": "at",
        "deletes": "hard",
    },
}
FROM_A_LOG = {
    "log": {"table": "items", "pattern": "cdc_merge", "keys": ["id"]},
    "history_from_log": {
        "table": "items",
        "pattern": "scd2_merge",
        "keys": ["id"],
        "changes": "log",
    },
}


@dataclass
class World:
    """`items` has a key and changes in every way. `events` has none, and only grows."""

    types: dict = field(
        default_factory=lambda: {"id": "INT", "at": "TIMESTAMP", "v": "TEXT", "n": "NUMERIC(4,1)"}
    )
    items: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    clock: datetime = datetime(2024, 1, 1)
    added: int = 0

    def change(self, random, steps, keys=12):
        for _ in range(steps):
            self.clock += timedelta(seconds=random.choice([0, 0, 1]))  # often a tie
            key = random.randrange(keys)
            row = {"id": key, "at": random.choice([self.clock] * 5 + [None])}
            row |= {name: self._value(random, name) for name in self.types if name not in row}
            if random.random() < 0.25:
                self.items.pop(key, None)
            else:
                self.items[key] = row
                self.events += [dict(row)] * random.choice([0, 1, 1, 2])

    def drift(self, random):
        extras = [name for name in self.types if name.startswith("x")]
        kind = random.choice(["add", "add", "widen", "drop"])
        if kind == "widen":
            self.types["n"] = "NUMERIC(9,3)"
        elif kind == "drop" and extras:
            del self.types[random.choice(extras)]
        else:
            self.added += 1
            self.types[f"x{self.added}"] = "INT"
            for row in self.items.values():  # as a default would, leaving the stamp alone
                row[f"x{self.added}"] = random.choice([None, 7])

    def _value(self, random, name):
        if name == "v":
            return random.choice(["a", "b", "it's", None])
        if name == "n":
            return Decimal(random.choice(["1.5", "12345.678" if "9" in self.types["n"] else "2"]))
        return random.choice([None, 1, 2])

    def script(self):
        """SQL, for SQLite or PostgreSQL, that makes the tables so."""
        columns = ", ".join(f"{name} {kind}" for name, kind in self.types.items())
        statements = []
        for table, rows, key in (
            ("items", self.items.values(), ", PRIMARY KEY (id)"),
            ("events", self.events, ""),
        ):
            statements += [
                f"DROP TABLE IF EXISTS {table}",
                f"CREATE TABLE {table} ({columns}{key})",
            ]
            values = [f"({', '.join(_literal(row.get(n)) for n in self.types)})" for row in rows]
            statements += [f"INSERT INTO {table} VALUES {', '.join(values)}"] if values else []
        return ";\n".join(statements)


def _literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


class Expected:
    """One load's target, as (row, is it live) pairs."""

    def __init__(self, name):
        self.name = name
        self.rows = []

    def load(self, world):
        """Gives the rows inserted, updated and deleted."""
        world = copy.deepcopy(world)
        if self.name in ("reload", "append", "keyless"):
            self.rows = [] if self.name == "reload" else self.rows
            new = world.events[len(self.rows) :] if self.name == "keyless" else world.items.values()
            self.rows += [[row, True] for row in new]
            return len(new), 0, 0
        history = self.name.startswith("history")
        inserted = updated = 0
        held = {pair[0]["id"]: pair for pair in self.rows if pair[1] or not history}
        for key, row in world.items.items():
            old = held.pop(key, None)
            if old and old[1] and all(old[0].get(name) == row.get(name) for name in world.types):
                continue
            inserted, updated = inserted + (not old), updated + bool(old)
            if old:
                self._end(old, keep=history)
            self.rows.append([row, True])
        gone = [pair for pair in held.values() if pair[1]]
        for pair in gone:
            self._end(pair, keep=history or self.name == "soft")
        return inserted, updated, len(gone)

    def _end(self, pair, keep):
        pair[1] = False
        if not keep:
            self.rows = [other for other in self.rows if other is not pair]

    def as_seen(self, columns):
        return Counter((*(row.get(name) for name in columns), live) for row, live in self.rows)


def landed(table, columns):
    """A target table in the form of `Expected.as_seen`."""
    if "_lb_valid_from" in table.column_names:
        _check_history(table.to_pylist())
    return Counter(
        (
            *(row.get(name) for name in columns),
            not (row.get("_lb_valid_to") or row.get("_lb_deleted_at")),
        )
        for row in table.to_pylist()
    )


def _check_history(rows):
    """The model has no times, but those of one key's versions must follow each other."""
    ends = {}
    for row in sorted(rows, key=_times):
        start, end = _times(row)
        assert row["_lb_current"] == (row["_lb_valid_to"] is None), f"flag and end differ: {row}"
        assert ends.get(row["id"], start) <= start <= end, f"versions overlap: {row}"
        ends[row["id"]] = end


def _times(version):
    end = version["_lb_valid_to"]
    return version["_lb_valid_from"].timestamp(), end.timestamp() if end else math.inf


def adds_up(entry):
    parts = ("inserted", "updated", "unchanged", "duplicate", "rejected", "filtered", "flagged")
    return entry.rows_read == sum(getattr(entry, f"rows_{part}") for part in parts)
