"""A project with a real control database, whose loads are whatever a test makes them."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime

from loadbook.control.store import open_control
from loadbook.engine.due import run_due
from loadbook.engine.executors import Executor
from loadbook.engine.operations import operate
from loadbook.engine.run import RunRequest, run_batch
from loadbook.model.attempt import Outcome
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.receipt import Receipt, Watermark
from loadbook.secrets import open_secrets
from loadbook.spec.connections import connection_from
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, SecretStore, Settings, Site, Specs, Stage
from loadbook.spec.tasks import Task, is_task

DAY = "2026-10-01"
THREE_ROWS = Outcome(Counts(read=3, inserted=3), committed=True)
CONNECTIONS = {
    "shop": {"type": "sqlite", "path": "shop.db"},
    "lake": {"type": "delta", "path": "lake"},
}


def specs_of(jobs, *, batches=None, connections=None, disabled_stages=(), **settings):
    """`jobs` is names with spaces between, or each name's fields."""
    jobs = {name: {} for name in jobs.split()} if isinstance(jobs, str) else jobs
    usual = {"stage": "1", "source": "shop", "target": "lake"}
    loads = {
        name: Task(**{"stage": "1", "name": name, **own})
        if is_task(own)
        else Load(**{**usual, "name": name, "table": name, **own})
        for name, own in jobs.items()
    }
    stages = sorted({load.stage for load in loads.values()})
    return Specs(
        connections={
            name: connection_from(fields)
            for name, fields in {**CONNECTIONS, **(connections or {})}.items()
        },
        stages=tuple(Stage(name=name, enabled=name not in disabled_stages) for name in stages),
        batches={
            name: Batch(**{"name": name, "stages": stages, **own})
            for name, own in (batches or {"default": {}}).items()
        },
        jobs=loads,
        settings=Settings(**settings),
    )


def site_of(control, name="music", environment="dev"):
    return Site(name, environment, False, connection_from(control), SecretStore())


def receipt_of(of, /, **changes):
    """What the attempt would have committed."""
    facts = {
        "sequence": 1,
        "project": of.project,
        "environment": of.environment,
        "job": "a",
        "batch": of.batch,
        "business_date": of.business_date,
        "run": of.run,
        "attempt": of.id,
        "loaded_since": of.run_started_at.isoformat(),
        "counts": Counts(read=7, inserted=7),
        "watermark": Watermark("number", "7"),
    }
    return Receipt(**{**facts, **changes})


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


class World(ExitStack):
    def __init__(self, folder, server):
        super().__init__()
        self.folder, self.server = folder, server
        self.address = server.connection if server else {"type": "sqlite", "path": "control.db"}
        self.secrets = open_secrets(SecretStore(), folder)
        self.loads = {}  # by job: an exception, or a function of attempt, supervisor and cancel
        self.attempts = []  # job and Attempt, as the loads were given them
        self.events = []
        self._control = None
        self._threads = ThreadPoolExecutor(16)
        self._stop = Cancel()

    def __exit__(self, *details):
        self._stop.fire("The test is over.")
        self._threads.shutdown()
        return super().__exit__(*details)

    @property
    def control(self):
        self._control = self._control or self.open()
        return self._control

    def open(self, **names):
        site = site_of(self.address, **names)
        return self.enter_context(open_control(site, self.folder, self.secrets))

    def publish(self, jobs, *, restore=False, **options):
        specs = specs_of(jobs, **options)
        return self.control.catalog.publish(specs, self.folder, restore=restore)

    def run(self, batch=None, *, date=DAY, control=None, stop=None, real=False, **request):
        control = control or self.control
        return run_batch(
            control,
            control.catalog.current(),
            self.folder,
            self.secrets,
            RunRequest(batch, date, **request),
            on_event=self.events.append,
            stop=stop or self._stop,
            executor=None if real else self.executor,
        )

    def due(self, now, batch=None):
        where = (self.control, self.control.catalog.current(), self.folder, self.secrets)
        options = {"on_event": self.events.append, "stop": self._stop, "executor": self.executor}
        return run_due(*where, RunRequest(batch), now=datetime.fromisoformat(now), **options)

    def start(self, *batch, **request):
        return self._threads.submit(self.run, *batch, **request)

    def reset(self, job, real=False):
        from loadbook.engine.load import reset_load  # which imports Arrow

        where = (self.control, self.control.catalog.current(), self.folder, self.secrets)
        work = reset_load if real else self.executor
        return operate(*where, job, "reset", work, on_event=self.events.append, stop=self._stop)

    def background(self, function, *arguments):
        return self._threads.submit(function, *arguments)

    @property
    def executor(self):
        return Executor(lambda load: f"{load.target}/{load.lands_in}", self._work)

    def _work(self, load, attempt, supervisor, cancel):
        self.attempts.append((load.name, attempt))
        act = self.loads.get(load.name)
        if isinstance(act, BaseException):
            raise act
        return (act and act(attempt, supervisor, cancel)) or THREE_ROWS

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def sql(self, statement):
        """As a person would send it: on a plain connection of its own."""
        if not self.server:
            with closing(sqlite3.connect(self.folder / "control.db", timeout=30)) as db, db:
                return db.execute(statement).fetchall()
        import psycopg

        server = self.server
        login = {"user": server.user, "password": server.password, "dbname": server.database}
        where = {"host": server.host, "port": server.port, "options": "-c search_path=loadbook"}
        with psycopg.connect(**login, **where) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def log(self, columns="job, attempt, status"):
        return self.sql(f"SELECT {columns} FROM attempts ORDER BY job, serial")


class Held:
    """A load that stays at work until it is let go or cancelled, and then does `then`."""

    def __init__(self, then=None):
        self.entered, self.let_go = threading.Semaphore(0), threading.Event()
        self._then = then

    def __call__(self, attempt, supervisor, cancel):
        self.entered.release()
        while not self.let_go.is_set():
            cancel.sleep(0.005)
        return self._then and self._then(attempt, supervisor, cancel)

    def wait(self, count=1):
        assert all(self.entered.acquire(timeout=60) for _ in range(count))
