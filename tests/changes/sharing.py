"""A project whose loads follow one server's log, driven through the command line."""

import json
import sqlite3
from contextlib import closing

from loadbook.sources.changes import log_name
from tests.cli.driver import Folder

SLOT = log_name("shop", "dev", "crm")
CONTROL = ".loadbook/control.db"


class Followed:
    def __init__(self, path, database, tables="abc"):
        self.cli, self.database = Folder(path), database
        self.loads = {name: {"table": name} for name in tables}
        self.site = {"connections": {"crm": database.connection}, "stages": ["raw", "detail"]}
        self.site["connections"]["lake"] = {"type": "delta", "path": "lake"}
        for name in tables:
            database.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, v int)")
        self.change(*tables)
        self.save()

    def save(self):
        usual = {"source": "crm", "target": "lake", "stage": "raw", "keys": ["id"], "retries": 0}
        loads = {name: usual | {"pattern": "cdc_merge"} | its for name, its in self.loads.items()}
        self.cli.write("loadbook.yaml", json.dumps({"name": "shop", **self.site, "loads": loads}))

    def change(self, *tables):
        for name in tables:
            self.database.execute(f"INSERT INTO {name} SELECT count(*) + 1, 0 FROM {name}")

    def run(self, more="", status=0):
        return self.cli(f"run --again {more}", status)

    def is_copied(self, *tables):
        assert tables
        return all(
            sorted(self.cli.table(name)["id"].to_pylist())
            == [key for (key,) in self.database.query(f"SELECT id FROM {name} ORDER BY id")]
            for name in tables
        )

    def log(self, more=""):
        (only,) = self.cli(f"status --json {more}").json["change_logs"]
        return only

    def control(self, sql):
        with closing(sqlite3.connect(self.cli.path / CONTROL)) as control, control:
            return control.execute(sql).fetchall()

    def lose_control(self):
        for file in self.cli.path.glob(f"{CONTROL}*"):
            file.unlink()

    def slots(self):
        ours = "SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots"
        return dict(self.database.query(f"{ours} WHERE database = current_database()"))

    def confirmed(self):
        (position,) = self.slots().values()
        return position

    def drop_slots(self):
        for name in self.slots():
            self.database.query("SELECT pg_drop_replication_slot(%s)", [name])


def spy(monkeypatch, kind, method):
    """The arguments of each call from now on."""
    seen, real = [], getattr(kind, method)

    def watched(self, *arguments):
        seen.append(arguments)
        return real(self, *arguments)

    monkeypatch.setattr(kind, method, watched)
    return seen
