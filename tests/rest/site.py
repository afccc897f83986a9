"""A project with one API, driven through the command line."""

import json
from itertools import count

from tests.cli.driver import Folder

_DAYS = count(1)


class Site:
    def __init__(self, path, url):
        self.cli = Folder(path)
        self.url = url
        self.connection = {}

    def declare(self, endpoint=None, *, others=None, **load):
        """The load `t`, and any others by name."""
        loads = {"t": {"endpoint": endpoint or "t", **load}, **(others or {})}
        project = {
            "name": "p",
            "connections": {
                "api": {"type": "rest", "base_url": self.url, **self.connection},
                "lake": {"type": "delta", "path": "lake"},
            },
            "defaults": {"retries": 0},
            "loads": loads,
        }
        self.cli.write("loadbook.yaml", json.dumps(project, indent=1))
        return self

    def run(self, status=0):
        """The last attempt's line in the log."""
        self.said = self.cli(f"run --date {2000 + next(_DAYS)}-01-01", status)
        return self.log()[-1]

    def fails(self):
        return self.run(1)["error"]

    def log(self):
        return self.cli("log --json").json

    def problems(self, command="validate"):
        return " ".join(p["message"] for p in self.cli(f"{command} --json", 2).json["problems"])

    def rows(self, *columns, table="t"):
        held = self.cli.table(table).select(columns).to_pylist()
        values = (tuple(row.values()) if len(columns) > 1 else row[columns[0]] for row in held)
        return sorted(values, key=lambda value: (value is None, value))

    def has_table(self, table="t"):
        return (self.cli.path / "lake" / table / "_delta_log").exists()
