"""Install loadbook into a clean environment outside the checkout, and use it there."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("/", "/runs", "/runs/1", "/graph", "/catalog", "/reports", "/metrics", "/static/base.css")
_MIGRATE = """
import sqlalchemy
from loadbook.control.schema import metadata
from loadbook.control.upgrade import migrate
with sqlalchemy.create_engine("sqlite://").begin() as db:
    migrate(db)
    assert set(sqlalchemy.inspect(db).get_table_names()) >= set(metadata.tables)
"""


def call(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-6000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def uv(*arguments):
    return call(sys.executable, "-m", "uv", "--quiet", *arguments)


def wheel(folder):
    """By way of the source archive, as a release is built."""
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@dataclass(frozen=True)
class Environment:
    folder: Path

    @classmethod
    def holding(cls, folder, *requirements, python=sys.executable):
        uv("venv", "--python", python, folder / "venv")
        made = cls(folder)
        uv("pip", "install", "--python", made.program("python"), *requirements)
        return made

    def program(self, name):
        return self.folder / "venv" / "bin" / name

    def python(self, *arguments):
        return call(self.program("python"), *arguments, cwd=self.folder)

    def try_out(self):
        """The demo, the migrations and the web pages: all that needs files besides Python's."""
        call(self.program("loadbook"), "demo", cwd=self.folder)
        self.python("-c", _MIGRATE)
        (site,) = self.folder.glob("*/loadbook.yaml")
        command = [self.program("loadbook"), "ui", "--port", "0", "--json"]
        quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, cwd=site.parent, **quiet) as server:
            try:
                url = _first_document(server.stdout)["url"].rstrip("/")
                direct = build_opener(ProxyHandler({}))
                pages = {page: direct.open(url + page, timeout=60).read() for page in PAGES}
                job = re.search(rb'href="(/jobs/[^"]+)"', pages["/"])[1].decode()
                assert b"<h1" in direct.open(url + job, timeout=60).read()
            finally:
                server.terminate()


def _first_document(lines):
    text = ""
    for line in lines:
        text += line
        if line.rstrip().endswith("}"):
            return json.loads(text)
    raise AssertionError(f"The console did not start: {text}")
