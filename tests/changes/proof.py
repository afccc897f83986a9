"""Kill `loadbook run` at random while an application writes, then compare every target by value.

python -m tests.changes.proof --source postgres --kills 100 --rate 300
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from loadbook import Project
from tests import servers
from tests.changes import writers

# The command, which also notes each snapshot: a second one would hide whatever the log had lost.
PROGRAM = """\
from unittest.mock import patch
from loadbook.cli import main
from loadbook.engine.load.changes.log import LogLoad

def noted(self, snapshot=LogLoad.snapshot):
    with open("snapshots", "a") as file:
        print(self.load.name, file=file)
    return snapshot(self)

with patch.object(LogLoad, "snapshot", noted):
    main()
"""
_MOST_KILLS_IN_A_ROW = 3
SELECTED = ", ".join(writers.COLUMNS)
LOADS = {
    "in_delta": {"target": "lake"},
    "in_duckdb": {"target": "mart"},
    "in_postgres": {"target": "warehouse"},
    "history": {"target": "lake", "pattern": "scd2_merge", "changes": "log"},
}


class Trial:
    def __init__(self, source, warehouse, folder):
        self.source, self.warehouse, self.folder = source, warehouse, folder
        self.day = date(2030, 1, 1)
        self.snapshotted, self.landed = set(), set()

    def configure(self, names):
        spec = {
            "name": "proof",
            "connections": {
                "app": self.source.connection,
                "lake": {"type": "delta", "path": "lake"},
                "mart": {"type": "duckdb", "path": "mart.duckdb"},
                "warehouse": self.warehouse.connection,
            },
            "defaults": {"source": "app", "pattern": "cdc_merge"},
            "loads": {name: {"table": "accounts", "keys": ["id"], **LOADS[name]} for name in names},
        }
        (self.folder / "loadbook.yaml").write_text(json.dumps(spec))

    def run(self, kill_after=None):
        """Its seconds, or None if it was killed. The next call then resumes the same date."""
        began, noted = time.monotonic(), self.folder / "snapshots"
        noted.write_text("")
        with subprocess.Popen(
            [sys.executable, "-c", PROGRAM, "run", "--date", str(self.day)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                said = process.communicate(timeout=kill_after)[0]
            except subprocess.TimeoutExpired:
                process.kill()
                said = None
        seconds = time.monotonic() - began
        self.check_snapshots(set(noted.read_text().split()))
        self.check_whole_transactions()
        if said is None:
            return None
        assert process.returncode == 0, said
        self.day += timedelta(days=1)
        return seconds

    def rows(self, name):
        """None before the first commit."""
        if name == "in_postgres":
            exists = self.warehouse.query("SELECT to_regclass(%s)", [name]) != [(None,)]
            return self.warehouse.query(f"SELECT {SELECTED} FROM {name}") if exists else None
        if name == "in_duckdb":
            if not (self.folder / "mart.duckdb").exists():
                return None
            with duckdb.connect(self.folder / "mart.duckdb") as mart:
                exists = (name,) in mart.sql("SHOW TABLES").fetchall()
                return mart.sql(f"SELECT {SELECTED} FROM {name}").fetchall() if exists else None
        if not DeltaTable.is_deltatable(str(self.folder / "lake" / name)):
            return None
        table = DeltaTable(self.folder / "lake" / name).to_pyarrow_table(engine="datafusion")
        current = [row for row in table.to_pylist() if row.get("_lb_current", True)]
        return [tuple(row[column] for column in writers.COLUMNS) for row in current]

    def check_snapshots(self, taken):
        assert not taken & self.landed, f"a second snapshot of {sorted(taken & self.landed)}"
        self.snapshotted |= taken

    def check_whole_transactions(self):
        for name in LOADS:
            if not (rows := self.rows(name)):
                assert name not in self.landed, f"{name} has lost its rows"
                continue
            self.landed.add(name)
            assert len({row[0] for row in rows}) == len(rows), f"{name} holds a key twice"
            assert sum(row[1] for row in rows) == 0, f"{name} holds part of a transaction"

    def check_equal(self):
        expected = Counter(self.source.query(f"SELECT {SELECTED} FROM accounts"))
        for name in LOADS:
            found = Counter(self.rows(name))
            wrong = sorted({row[0] for row in (expected - found) + (found - expected)})
            assert not wrong, f"{name} differs from the source in {len(wrong)} keys: {wrong[:10]}"
        assert self.snapshotted == self.landed == LOADS.keys()
        warned = [one for entry in Project.open(self.folder).log() for one in entry.warnings]
        assert not warned, warned


def prove(kind, source, warehouse, folder, *, kills, rows, rate, seed):
    """Returns how many transactions were written. One load joins when half the kills are done."""
    trial, rng = Trial(source, warehouse, folder), random.Random(seed)
    writers.create(source, rows)
    killed, in_a_row, usual = 0, 0, 3.0
    with writers.WRITERS[kind](source, rows, rate, seed):
        while killed < kills:
            trial.configure([name for name in LOADS if name != "in_duckdb" or 2 * killed >= kills])
            # The first third of a run only starts Python.
            kill_after = usual * rng.uniform(0.3, 1.0)
            # Now and then a run is left to end, or on a slow machine the backlog would only grow.
            seconds = trial.run(kill_after if in_a_row < _MOST_KILLS_IN_A_ROW else None)
            killed += seconds is None
            in_a_row = 0 if seconds else in_a_row + 1
            usual = seconds or usual
        trial.configure(LOADS)
        trial.run()
    trial.run()
    trial.check_equal()
    return source.query("SELECT version FROM accounts WHERE id = 0")[0][0]


def main():
    parser = argparse.ArgumentParser("python -m tests.changes.proof", description=__doc__)
    parser.add_argument("--source", choices=writers.WRITERS, default="postgres")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--rows", type=int, default=5000, help="at the start")
    parser.add_argument("--rate", type=int, default=100, help="transactions a second, at most")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = vars(parser.parse_args())
    kind = options.pop("source")
    print(f"Seed {options['seed']}.", flush=True)
    with ExitStack() as held:
        postgres = held.enter_context(servers.postgres_server())
        origin = postgres
        if kind != "postgres":
            origin = held.enter_context(getattr(servers, f"{kind}_server")())
        source, warehouse = (held.enter_context(one.fresh()) for one in (origin, postgres))
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        written = prove(kind, source, warehouse, folder, **options)
        cut_off = sum(entry.status != "succeeded" for entry in Project.open(folder).log())
    assert cut_off, "no kill fell inside a load"
    print(f"Every target equals the source: {written:,} transactions, {options['kills']} kills.")
    print(f"They cut off {cut_off} loads.")


if __name__ == "__main__":
    main()
