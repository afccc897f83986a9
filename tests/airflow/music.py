"""A small shop in Chinook's shape, and a project that loads it."""

import sqlite3
from contextlib import closing

import yaml
from deltalake import DeltaTable

from loadbook import Project

TABLES = """
CREATE TABLE Artist (ArtistId INTEGER PRIMARY KEY, Name TEXT);
CREATE TABLE Album (AlbumId INTEGER PRIMARY KEY, Title TEXT);
CREATE TABLE Track (TrackId INTEGER PRIMARY KEY, Name TEXT);
CREATE TABLE Invoice (InvoiceId INTEGER PRIMARY KEY, InvoiceDate DATETIME NOT NULL);
INSERT INTO Artist VALUES (1, 'a'), (2, 'b');
INSERT INTO Album VALUES (1, 'a'), (2, 'b'), (3, 'c');
INSERT INTO Track VALUES (1, 'a');
INSERT INTO Invoice VALUES (1, '2026-01-01 00:00:00'), (2, '2026-01-02 00:00:00');
"""


class Music:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        with closing(sqlite3.connect(folder / "shop.db")) as db:
            db.executescript(TABLES)
        self.nightly = {"schedule": "0 3 * * *", "timezone": "Europe/London"}
        self.loads = {
            "artist": self.load("Artist", pattern="append"),
            "album": self.load("Album"),
            "track": self.load("Track", depends_on=["album"]),
            "invoice": self.load("Invoice", stage="detail"),
        }
        self.spec = {
            "name": "music",
            "connections": {
                "shop": {"type": "sqlite", "path": "shop.db"},
                "lake": {"type": "delta", "path": "lake"},
            },
            "stages": ["raw", "detail"],
            "batches": {"nightly": self.nightly},
            "loads": self.loads,
        }
        self.save()
        self.project = Project.open(folder)

    @staticmethod
    def load(table, **more):
        return {"source": "shop", "target": "lake", "table": table, **more}

    def save(self, **more):
        self.spec |= more
        (self.folder / "loadbook.yaml").write_text(yaml.safe_dump(self.spec, sort_keys=False))

    def misspell(self, *jobs):
        for job in jobs:
            self.loads[job]["table"] += "s"
        self.save()

    def mend(self):
        for load in self.loads.values():
            load["table"] = load["table"].removesuffix("s")
        self.save()

    def alert(self, mail, *outcomes):
        self.spec["connections"]["mail"] = mail.connection
        rule = {"via": "mail", "to": ["ops@example.com"], "outcomes": list(outcomes or ["failed"])}
        self.save(alerts={"on_call": rule})

    def code(self, text):
        (self.folder / "work.py").write_text(text)

    def attempts(self):
        return sorted((one.job, one.status) for one in self.project.log())

    def run(self):
        return self.project.status().runs[-1]

    def rows(self, table):
        return DeltaTable(self.folder / "lake" / table).to_pyarrow_dataset().count_rows()
