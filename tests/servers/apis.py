"""Two API servers that others wrote: Datasette over a SQLite file, and json-server."""

import json
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from tests.servers.process import HOST, server_folder, serving
from tests.servers.programs import find


@dataclass(frozen=True)
class Api:
    port: int
    file: Path  # its data

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def send(self, method, path, body=None):
        with closing(HTTPConnection(HOST, self.port, timeout=30)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request(method, path, body and json.dumps(body), headers)
            status = connection.getresponse().status
        assert status < 300, status

    def execute(self, script):
        with closing(sqlite3.connect(self.file)) as database:
            database.executescript(script)


@contextmanager
def datasette_server():
    """Serves the database `shop`, which starts empty."""
    program = find("datasette", "datasette")
    with server_folder("datasette") as folder:
        file = folder / "shop.db"
        with serving(
            lambda port: [program, "serve", file, "--create", "-h", HOST, "-p", port],
            lambda port: Api(port, file).send("GET", "/shop.json"),
            folder,
        ) as port:
            yield Api(port, file)


@contextmanager
def json_server():
    """Serves the collections `posts` and `comments`, which start empty."""
    command = [find("json_server", "node"), find("json_server", "json-server")]
    with server_folder("json-server") as folder:
        file = folder / "db.json"
        file.write_text('{"posts": [], "comments": []}')
        with serving(
            lambda port: [*command, file, "--quiet", "--host", HOST, "--port", port],
            lambda port: Api(port, file).send("GET", "/posts"),
            folder,
            env={"NO_UPDATE_NOTIFIER": "1"},
        ) as port:
            yield Api(port, file)
