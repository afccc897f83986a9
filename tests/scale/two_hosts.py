"""Two processes that share only the control database and a bucket run batches that share jobs.

    python -m tests.scale.two_hosts [--rounds 100] [--seed 1]

Each has a project folder of its own and cannot see whether the other lives. Either is killed at
random. No table may be loaded by both at once, the source's `max_parallel` must hold, and after
every round each table must equal the model. Every other round has room for all jobs, since a tight
`max_parallel` alone keeps the two apart.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from datetime import date, timedelta
from itertools import cycle
from pathlib import Path
from random import Random
from unittest.mock import patch

import pytest

from tests import servers
from tests.crash.model import LOADS, Expected, World, adds_up, landed
from tests.scale.rig import processes
from tests.targets.places import on_minio

BATCHES = ("east", "west")
JOBS = list(LOADS)
TIGHT, ROOMY = 3, len(BATCHES) * len(JOBS)  # as max_parallel
SECONDS_A_ROUND, SECONDS_TO_MEET = 600, 60
BOTH_AT_ONCE, TOO_MANY, FOR_A_TABLE, FOR_A_SLOT = SIGHTS = range(4)


def work(folder, day, limit, inside, seen, key):
    """One `loadbook run`. `inside` has, for each batch and job, whether it is being loaded."""
    from loadbook import Project
    from loadbook.control import identity
    from loadbook.engine import load as loads
    from loadbook.engine.events import JobWaiting

    batch, run_load = folder.name, loads.run_load
    os.environ["LAKE_KEY"] = key

    def watched(load, *rest):
        number = JOBS.index(load.name)
        mine = BATCHES.index(batch) * len(JOBS) + number
        inside[mine] = True
        if inside[number] and inside[number + len(JOBS)]:
            seen[BOTH_AT_ONCE] = True
        if sum(inside) > limit:
            seen[TOO_MANY] = True
        deadline = time.monotonic() + SECONDS_TO_MEET
        while not any(seen) and time.monotonic() < deadline:  # or one may be done before the other
            time.sleep(0.005)
        try:
            return run_load(load, *rest)
        finally:
            inside[mine] = False

    def hear(event):
        if isinstance(event, JobWaiting):
            seen[FOR_A_TABLE] += "is held by" in event.reason
            seen[FOR_A_SLOT] += "max_parallel" in event.reason

    with (
        patch.object(identity, "_pid_space", lambda: batch),
        patch.object(loads, "run_load", watched),
    ):
        result = Project.open(folder).run(batch, date=day, on_event=hear)
    sys.exit(None if result.succeeded else str(result.jobs))


class Hosts:
    def __init__(self, random, folder, source, control, place):
        self.random, self.folder, self.place = random, folder, place
        self.source, self.control = source, control
        self.world, self.day, self.tally = World(), date(2026, 1, 1), Counter()
        self.expected = {name: Expected(name) for name in LOADS}
        self.inside = processes.RawArray("b", len(BATCHES) * len(JOBS))
        self.limits = cycle((TIGHT, ROOMY))

    def configure(self):
        self.limit, self.seen = next(self.limits), processes.RawArray("i", len(SIGHTS))
        spec = {
            "name": "shared",
            "control": self.control.connection,
            "lease_timeout": "10m",
            "connections": {
                "s": {**self.source.connection, "max_parallel": self.limit},
                "t": self.place.connection,
            },
            "defaults": {"source": "s", "target": "t", "retries": 0},
            "batches": {name: {} for name in BATCHES},
            "loads": LOADS,
        }
        for batch in BATCHES:
            (self.folder / batch).mkdir(exist_ok=True)
            (self.folder / batch / "loadbook.yaml").write_text(json.dumps(spec))

    def round(self, kills):
        self.configure()
        self.day += timedelta(days=1)
        self.world.change(self.random, self.random.choice([5, 50, 300]), keys=300)
        if self.random.random() < 0.3:
            self.world.drift(self.random)
        self.source.execute(self.world.script())
        workers = {batch: self.start(batch) for batch in BATCHES}
        try:
            for _ in range(kills):
                batch = self.random.choice(BATCHES)
                if self.kill(batch, workers[batch]):
                    workers[batch] = self.start(batch)
            for worker in workers.values():
                worker.join(SECONDS_A_ROUND)
                assert worker.exitcode == 0, f"a run did not succeed, in {self.folder}"
        finally:
            for worker in workers.values():
                worker.kill()
        self.check()

    def start(self, batch):
        shared = (self.limit, self.inside, self.seen, os.environ["LAKE_KEY"])
        worker = processes.Process(target=work, args=(self.folder / batch, self.day, *shared))
        worker.start()
        return worker

    def kill(self, batch, worker):
        first = BATCHES.index(batch) * len(JOBS)
        its = slice(first, first + len(JOBS))
        while worker.is_alive() and not any(self.inside[its]):
            time.sleep(0.002)
        worker.join(self.random.expovariate(1 / 0.2))
        worker.kill()
        worker.join()
        if worker.exitcode != -signal.SIGKILL:
            return False
        self.tally["kills"] += 1
        self.tally["loads cut off"] += sum(self.inside[its])
        self.inside[its] = [0] * len(JOBS)
        # The wait for lease_timeout is skipped. A short one would take a busy host for dead.
        silent = "UPDATE loadbook.calls SET expires_at = now() - interval '1s' WHERE pid = %s"
        self.control.execute(silent, [worker.pid])
        return True

    def check(self):
        from loadbook import Project

        assert not self.seen[BOTH_AT_ONCE], "both processes loaded one table at once"
        assert not self.seen[TOO_MANY], "max_parallel was exceeded"
        self.tally["waits for a table"] += self.seen[FOR_A_TABLE]
        self.tally["waits for a slot"] += self.seen[FOR_A_SLOT]
        log = [e for e in Project.open(self.folder / BATCHES[0]).log() if e.status == "succeeded"]
        assert all(map(adds_up, log))
        for name, expected in self.expected.items():
            counts = [expected.load(self.world) for _ in BATCHES]
            held = landed(self.place.read(name), self.world.types)
            wanted = expected.as_seen(self.world.types)
            assert held == wanted, (
                f"{name}, {self.day}: lost {wanted - held}, extra {held - wanted}"
            )
            its = [e for e in log if (e.job, e.business_date) == (name, str(self.day))]
            logged = [(e.rows_inserted, e.rows_updated, e.rows_deleted) for e in its]
            assert _sum(logged) == _sum(counts), f"{name}, {self.day}: {logged}"
            self.tally["tables checked"] += 1

    def check_that_it_was_a_test(self):
        for what in ("loads cut off", "waits for a table"):
            assert self.tally[what], f"there were no {what}"


def _sum(counts):
    return tuple(map(sum, zip(*counts, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with (
        servers.postgres_server() as server,
        server.fresh() as source,
        server.fresh() as control,
        servers.minio_server() as store,
        store.fresh() as bucket,
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as environment,
    ):
        place = on_minio(bucket, environment)
        hosts = Hosts(Random(arguments.seed), Path(folder), source, control, place)
        for _ in range(arguments.rounds):
            hosts.round(kills=5)
    for what, count in sorted(hosts.tally.items()):
        print(f"{count:6,} {what}")
    hosts.check_that_it_was_a_test()
    print("No table was loaded twice at once, and no row was lost or doubled.")


if __name__ == "__main__":
    main()
