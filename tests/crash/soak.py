"""Kill real processes at random moments, and check that no row is ever lost or doubled.

    python -m tests.crash.soak [--kills 1000] [--seed 1]

Eight loads, which cover every pattern but cdc_merge, read PostgreSQL. Each project in turn has
another target and control database. After every round each table, and the ledger's counts, must
equal the model. tests/changes/proof.py does the like for change logs.
Filling a disk needs root, to mount a small one; otherwise a limit on file size stands in.
"""

import argparse
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, timedelta
from itertools import cycle
from pathlib import Path
from random import Random

from tests import servers
from tests.crash.model import LOADS, Expected, World, adds_up, landed
from tests.targets.places import DeltaPlace, DuckdbPlace, PostgresPlace

PROJECTS = [
    *[("delta", "sqlite"), ("postgres", "sqlite"), ("delta", "postgres")],
    *[("duckdb", "sqlite"), ("postgres", "postgres"), ("duckdb", "postgres")],
]
ROUNDS_PER_PROJECT = 8
LEASE_SECONDS = 2
IN_WINDOW = "kills between a staged file and the ledger"
# Workers fork from a server that has done the imports, so that kills land in the work.
PRELOAD = [
    *("loadbook.engine.run", "loadbook.engine.planning.publish", "loadbook.engine.load.writing"),
    *("loadbook.sources.sql.postgres", "loadbook.targets.delta.target", "loadbook.project"),
    *("loadbook.targets.duckdb", "loadbook.targets.postgres", "tests.crash.model"),
]
processes = multiprocessing.get_context("forkserver")


def work(folder, day, exposed, largest_file):
    """One `loadbook run`. `exposed` marks the jobs with staged rows that the ledger lacks."""
    from loadbook import Project
    from loadbook.control.ledger import Ledger
    from loadbook.engine.load.loading import Loading
    from loadbook.errors import LoadbookError

    jobs = list(LOADS)
    worth_committing, end = Loading._worth_committing, Ledger.end

    def note_staged(self, change, receipt):
        exposed[jobs.index(receipt.job)] = bool(change.staged or change.ends)
        return worth_committing(self, change, receipt)

    def note_recorded(self, claim, *rest):
        recorded = end(self, claim, *rest)
        exposed[jobs.index(claim.job)] = False
        return recorded

    Loading._worth_committing, Ledger.end = note_staged, note_recorded
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    try:
        sys.exit(Project.open(folder).run(date=day).status != "succeeded")
    except LoadbookError:
        sys.exit(2)


class Soak:
    def __init__(self, random, tally, folder, source, place, control, can_fill):
        self.random, self.tally, self.folder = random, tally, folder
        self.source, self.place, self.can_fill = source, place, can_fill
        self.world, self.day = World(), date(2026, 1, 1)
        self.expected = {name: Expected(name) for name in LOADS}
        self.databases = [
            source.database,
            place.connection.get("database"),
            control.get("database"),
        ]
        spec = {
            "name": "soak",
            "control": control,
            "lease_timeout": f"{LEASE_SECONDS}s",
            "connections": {"s": source.connection, "t": place.connection},
            "defaults": {"source": "s", "target": "t", "retries": 0},
            "loads": LOADS,
        }
        (folder / "loadbook.yaml").write_text(json.dumps(spec))

    def round(self):
        self.day += timedelta(days=1)
        self.world.change(self.random, self.random.choice([5, 50, 300]), keys=300)
        if self.random.random() < 0.3:
            self.world.drift(self.random)
        self.source.execute(self.world.script())
        mishaps = [self.kill] * 21 + [self.freeze, self.drop_connections, self.fill_disk]
        for _ in range(12):
            if self.random.choice(mishaps)() == 0:
                break
        assert self.finish(self.start()) == 0, f"the run did not recover, in {self.folder}"
        self.check()

    def start(self, largest_file=None):
        self.exposed = processes.RawArray("b", len(LOADS))
        worker = processes.Process(
            target=work, args=(self.folder, self.day, self.exposed, largest_file)
        )
        worker.start()
        return worker

    def finish(self, worker):
        worker.join(300)
        assert worker.exitcode is not None, "a worker hangs"
        return worker.exitcode

    def wait_a_while(self, worker):
        """Mostly until just after some job has staged its rows; else for any time at all."""
        if self.random.random() < 0.25:
            worker.join(self.random.uniform(0, 0.6))
            return
        while worker.is_alive() and not any(self.exposed):
            time.sleep(0.001)
        time.sleep(self.random.expovariate(1 / 0.015))

    def kill(self):
        worker = self.start()
        self.wait_a_while(worker)
        worker.kill()
        if self.finish(worker) == -signal.SIGKILL:
            self.tally["kills"] += 1
            self.tally[IN_WINDOW] += any(self.exposed)
        return worker.exitcode

    def freeze(self):
        frozen = self.start()
        self.wait_a_while(frozen)
        if frozen.is_alive():
            os.kill(frozen.pid, signal.SIGSTOP)
            time.sleep(LEASE_SECONDS + 0.2)
            successor = self.start()
            successor.join(self.random.uniform(0.2, 3))
            with suppress(ProcessLookupError):
                os.kill(frozen.pid, signal.SIGCONT)
            self.finish(successor)
            self.tally["workers frozen, replaced and thawed"] += 1
        return self.finish(frozen)

    def drop_connections(self):
        worker = self.start()
        self.wait_a_while(worker)
        dropped = self.source.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = ANY(%s) AND pid <> pg_backend_pid()",
            [self.databases],
        )
        self.tally["runs whose connections were dropped"] += bool(dropped)
        return self.finish(worker)

    def fill_disk(self):
        room = self.random.randrange(1, 60_000)
        if not self.can_fill:
            self.tally["runs with a limit on file size"] += 1
            return self.finish(self.start(largest_file=room))
        ballast = self.folder / "ballast"
        free = os.statvfs(self.folder)
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, free.f_bavail * free.f_frsize - room)
        status = self.finish(self.start())
        ballast.unlink()
        self.tally["runs that failed on a full disk"] += status != 0
        return status

    def check(self):
        from loadbook import Project

        log = [e for e in Project.open(self.folder).log() if e.status == "succeeded"]
        assert all(map(adds_up, log))
        for name, expected in self.expected.items():
            where = f"{name} on {self.day}, in {self.folder}"
            counts = expected.load(self.world)
            held = landed(self.place.read(name), self.world.types)
            wanted = expected.as_seen(self.world.types)
            assert held == wanted, f"{where}: lost {wanted - held}, extra {held - wanted}"
            its = [e for e in log if (e.job, e.business_date) == (name, str(self.day))]
            logged = [(e.rows_inserted, e.rows_updated, e.rows_deleted) for e in its]
            assert tuple(map(sum, zip(*logged, strict=True))) == counts, f"{where}: {logged}"
            self.tally["tables checked"] += 1


@contextmanager
def small_disk():
    """A folder, and whether it is a disk of its own that can be filled. That takes root."""
    with tempfile.TemporaryDirectory() as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder]
        mounted = subprocess.run(mount, capture_output=True, check=False).returncode == 0
        try:
            yield Path(folder), mounted
        finally:
            if mounted:
                subprocess.run(["umount", "--lazy", folder], check=True)


def soak(kills, seed):
    random, tally = Random(seed), Counter()
    processes.set_forkserver_preload(PRELOAD)
    with servers.postgres_server() as server:
        for target, control in cycle(PROJECTS):
            with ExitStack() as stack:
                folder, can_fill = stack.enter_context(small_disk())
                source, mart, ledger = (stack.enter_context(server.fresh()) for _ in range(3))
                place = {
                    "delta": DeltaPlace({"type": "delta", "path": "lake"}, folder / "lake"),
                    "duckdb": DuckdbPlace(folder / "mart.duckdb"),
                    "postgres": PostgresPlace(mart),
                }[target]
                store = (
                    ledger.connection
                    if control == "postgres"
                    else {"type": "sqlite", "path": "c.db"}
                )
                project = Soak(random, tally, folder, source, place, store, can_fill)
                for _ in range(ROUNDS_PER_PROJECT):
                    project.round()
                    if tally["kills"] >= kills:
                        return tally
            print(f"{target} with control in {control}: {tally['kills']} kills so far", flush=True)
    raise AssertionError("unreachable")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    began = time.monotonic()
    tally = soak(arguments.kills, arguments.seed)
    for what, count in sorted(tally.items()):
        print(f"{count:6,} {what}")
    print(f"No row was lost or doubled. It took {(time.monotonic() - began) / 60:.0f} minutes.")
    assert tally[IN_WINDOW] * 2 >= tally["kills"], "too few kills fell where they matter"


if __name__ == "__main__":
    main()
