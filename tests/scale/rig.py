"""A big load that can be made to fail, die or stall after some of its slices."""

import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from loadbook import Project
from loadbook.engine.events import JobNoted
from loadbook.engine.load.slices import SliceWork
from loadbook.errors import LoadbookError
from loadbook.sources.sql.source import SqlSource
from tests.crash.soak import PRELOAD

DAY = "2026-01-01"
SLICES, ROWS = 20, 2000
CUT = {"table": "items", "partition": {"column": "id", "count": SLICES}}
RELOAD = {**CUT, "pattern": "full_reload"}
BY_WATERMARK = {**CUT, "pattern": "incremental_by_watermark", "watermark": "at"}
ALL = list(range(SLICES))
NEXT_DAY = "2026-01-02"
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([*PRELOAD, "tests.scale.rig"])


def fill(database):
    database.execute("CREATE TABLE items (id INT PRIMARY KEY, at BIGINT, v VARCHAR(20))")
    values = ", ".join(f"({n}, {n}, 'v{n}')" for n in range(ROWS))
    database.execute(f"INSERT INTO items VALUES {values}")


def source_rows(database):
    return [tuple(row) for row in database.query("SELECT id, at, v FROM items ORDER BY id")]


def is_exact(rig, database):
    return rig.rows("id", "at", "v") == source_rows(database)


@contextmanager
def reading(then=None, after=None):
    """Gives the numbers of the slices that are read. `then` is done in the middle of one."""
    numbers, turn, read = [], count(), SliceWork.read

    def counted(self, source, piece, number, *rest, **options):
        seen = read(self, source, piece, number, *rest, **options)
        if next(turn) == after:
            then()
        numbers.append(number)
        return seen

    with patch.object(SliceWork, "read", counted):
        yield numbers


@contextmanager
def scanning():
    """Gives the seconds of each scan that the source is asked for as proof."""
    seconds, read = [], SqlSource.read

    def timed(self, piece, cancel):
        began = time.monotonic()
        yield from read(self, piece, cancel)
        if piece.sql.startswith("SELECT CONCAT(COUNT"):
            seconds.append(time.monotonic() - began)

    with patch.object(SqlSource, "read", timed):
        yield seconds


def fail():
    raise LoadbookError("The source went away.")


def run_until_signalled(folder, number, after, environment):
    os.environ.update(environment)
    with reading(lambda: os.kill(os.getpid(), number), after):
        sys.exit(not Project.open(folder).run(date=DAY).succeeded)


class Rig:
    """With `max_parallel: 1`, so that the slices are read in order."""

    def __init__(self, folder, source, place, **settings):
        self.folder, self.place = folder, place
        self.spec = {
            "name": "big",
            "connections": {"s": {**source, "max_parallel": 1}, "t": place.connection},
            "defaults": {"source": "s", "target": "t", "retries": 0},
            **settings,
        }

    def load(self, **load):
        self.spec["loads"] = {"big": load}
        self.folder.mkdir(exist_ok=True)
        (self.folder / "loadbook.yaml").write_text(json.dumps(self.spec))

    @property
    def project(self):
        return Project.open(self.folder)

    def run(self, *, fail_after=None, date=DAY, **request):
        """The job's result. `read` and `notes` then tell what it did."""
        events = []
        with reading(fail, fail_after) as self.read:
            (job,) = self.project.run(date=date, on_event=events.append, **request).jobs
        self.notes = " ".join(one.message for one in events if isinstance(one, JobNoted))
        assert (job.status == "succeeded") == (fail_after is None), job.error
        return job

    def start(self, number, after):
        secrets = {name: os.environ[name] for name in os.environ.keys() & {"LAKE_KEY"}}
        worker = processes.Process(
            target=run_until_signalled, args=(self.folder, number, after, secrets)
        )
        worker.start()
        return worker

    def kill_after(self, slices):
        worker = self.start(signal.SIGKILL, slices)
        worker.join(120)
        assert worker.exitcode == -signal.SIGKILL

    def rows(self, *columns):
        assert columns
        return sorted(
            zip(*self.place.read("big").select(columns).to_pydict().values(), strict=True)
        )

    def files(self, pattern="part-*.parquet"):
        return sorted((self.place.root / "big").rglob(pattern))

    def litter(self):
        """What lies in the table's folder or in scratch, and belongs to no version."""
        log = "".join(path.read_text() for path in self.files("_delta_log/*.json"))
        strays = [path for path in self.files() if path.name not in log]
        return [*strays, *self.files("kept/*"), *(self.folder / ".loadbook").glob("scratch/*")]
