"""Keep what this release stores, for later ones to open: python -m tests.promises.store"""

import getpass
import shutil
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import loadbook
from tests.promises import story
from tests.servers import postgres_server
from tests.servers.programs import find

STORED = Path(__file__).with_name("stored")
DUMP = "server.sql"
SAID = ("log", "history")  # what these printed is kept, as NAME.json


def on_server(server, program, *arguments):
    url = f"postgresql://{server.user}@{server.host}:{server.port}/{server.database}"
    command = [find("postgres", program), "--dbname", url, *arguments]
    subprocess.run(command, env={"PGPASSWORD": server.password}, check=True, capture_output=True)


def _store(control, server=None):
    path = Path(tempfile.gettempdir()) / "shop"  # the ledger keeps each table's address
    path.mkdir()
    try:
        folder = story.tell(path, server)
        for command in SAID:
            folder.write(f"{command}.json", folder(f"{command} --json").out)
        if server:
            on_server(server, "pg_dump", "--no-owner", "--no-publications", "--file", path / DUMP)
        with tarfile.open(STORED / f"{loadbook.__version__}-{control}.tar.xz", "x:xz") as archive:
            archive.add(path, ".")
    finally:
        shutil.rmtree(path)


def main():
    with (
        postgres_server() as running,
        running.fresh() as server,
        patch.object(socket, "gethostname", lambda: "host"),
        patch.object(getpass, "getuser", lambda: "loader"),
        patch("loadbook.control.identity._pid_space", lambda: "host"),
    ):
        _store("sqlite")
        _store("postgres", server)


if __name__ == "__main__":
    main()
