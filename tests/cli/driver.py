"""Drive the real command line: in this process for speed, or in its own where that matters."""

import io
import json
import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from loadbook.cli.app import execute

SITE = """\
name: shop
connections:
  shop: {type: sqlite, path: shop.sqlite}
  lake: {type: delta, path: lake}
stages: [raw, detail]
"""
JOBS = """\
defaults: {source: shop, target: lake, stage: raw}
loads:
  people: {table: people, tags: [crm]}
  orders: {table: orders, pattern: incremental_by_watermark, keys: [id], watermark: updated_at}
  lines: {table: lines, stage: detail}
"""
TABLES = """
CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, birth_date DATE);
CREATE TABLE orders (id INTEGER PRIMARY KEY, total DECIMAL(8,2), updated_at DATETIME NOT NULL);
CREATE TABLE lines (id INTEGER PRIMARY KEY, item TEXT);
INSERT INTO people VALUES (1, 'a', '1990-01-01'), (2, 'b', NULL);
INSERT INTO orders VALUES
    (1, 1.5, '2024-01-01 00:00:00'), (2, 2, '2024-01-02 00:00:00'), (3, 3, '2024-01-03 00:00:00');
INSERT INTO lines VALUES (1, 'x');
"""
PROTECTED = """\
environments:
  prod: {protected: true, connections: {lake: {path: lake_prod}}}
"""


@dataclass(frozen=True)
class Said:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err


@dataclass(frozen=True)
class Folder:
    path: Path

    def __call__(self, command, status=0):
        out, err = io.StringIO(), io.StringIO()
        with chdir(self.path), redirect_stdout(out), redirect_stderr(err):
            said = Said(execute(shlex.split(command)), out.getvalue(), err.getvalue())
        assert said.status == status, said.text
        assert 'File "' not in said.text, "a traceback was shown"
        return said

    def start(self, command, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "loadbook", *shlex.split(command)],
            cwd=self.path,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def apart(self, command, **variables):
        with self.start(command, **variables) as process:
            out, err = process.communicate()
        return Said(process.returncode, out, err)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text, encoding="utf-8")

    def read(self, name):
        return (self.path / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def sql(self, script, file="shop.sqlite"):
        with closing(sqlite3.connect(self.path / file)) as database:
            database.executescript(script)

    def table(self, name):
        from deltalake import DeltaTable, QueryBuilder
        from pyarrow import table

        query = QueryBuilder().register("t", DeltaTable(self.path / "lake" / name))
        return table(query.execute("SELECT * FROM t").read_all())


def make_shop(path):
    folder = Folder(path)
    folder.write("loadbook.yaml", SITE)
    folder.write("jobs/shop.yaml", JOBS)
    folder.sql(TABLES)
    return folder
