"""Run single loads from a SQLite file into any target, with no control database in the way."""

import sqlite3
import uuid
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from loadbook.engine.load import Ports, preview, reset_load, run_load
from loadbook.model.access import Access
from loadbook.model.attempt import Attempt, Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.model.target import Opening
from loadbook.secrets import open_secrets
from loadbook.sources import open_source
from loadbook.spec.connections import connection_from
from loadbook.spec.jobs import Load
from loadbook.spec.project import SecretStore, Settings
from loadbook.targets import open_target
from tests.patterns.memory_log import MemoryLog


class Notes(Unsupervised):
    def __init__(self):
        self.lines = []

    def note(self, kind, message):
        self.lines.append(f"{kind}: {message}")


class Rig:
    def __init__(self, folder, place):
        self.folder, self.place = folder, place
        self.source = {"type": "sqlite", "path": "source.db"}
        self.facts = {"name": "t", "table": "t"}
        self.log = MemoryLog()
        self.runs = 0
        self.notes = ""

    def sql(self, script):
        with closing(sqlite3.connect(self.folder / "source.db")) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.executescript(script)

    def spec(self, **facts):
        self.facts |= facts

    @property
    def load(self):
        return Load.model_validate({"stage": "1", "source": "s", "target": "t", **self.facts})

    @contextmanager
    def ports(self):
        secrets = open_secrets(SecretStore(), self.folder)
        connection = connection_from(self.source)
        with (
            closing(open_source(connection, Access("s", self.folder, secrets))) as source,
            closing(
                open_target(
                    connection_from(self.place.connection), Access("t", self.folder, secrets)
                )
            ) as target,
        ):
            self.log.source, scratch = source, self.folder / "scratch"
            yield Ports(
                source, target, connection, secrets, Settings(), scratch, following=self.log
            )

    def attempt(self, **facts):
        self.runs += 1
        usual = {
            "id": uuid.uuid4().hex,
            "project": "p",
            "environment": "dev",
            "batch": "default",
            "business_date": f"day {self.runs}",
            "run": self.runs,
            "run_started_at": datetime.now(UTC),
        }
        return Attempt(**usual | facts)

    def run(self, supervisor=None, action=run_load, **attempt):
        supervisor = supervisor or Notes()
        try:
            with self.ports() as ports:
                return action(self.load, self.attempt(**attempt), ports, supervisor, Cancel())
        finally:
            self.notes = "\n".join(supervisor.lines)

    def reset(self):
        return self.run(action=reset_load)

    def preview(self):
        with self.ports() as ports:
            return preview(self.load, ports, "p", "dev")

    def receipt(self):
        opening = Opening(self.load.lands_in, uuid.uuid4().hex, self.folder, Cancel())
        with self.ports() as ports, ports.target.open(opening) as table:
            return table.receipt

    def counts(self, **attempt):
        """Run, and give the counts that are not zero."""
        counts = self.run(**attempt).counts
        return {name: count for name, count in vars(counts).items() if count}

    def table(self, name=None):
        return self.place.read(name or self.load.lands_in)

    def rows(self, *columns, table=None):
        """Sorted tuples. By default, of the columns that came from the source."""
        held = self.table(table)
        columns = columns or [name for name in held.column_names if not name.startswith("_lb_")]
        return sorted(zip(*(held[name].to_pylist() for name in columns), strict=True), key=repr)
