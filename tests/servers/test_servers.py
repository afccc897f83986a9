import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.servers.process import HOST


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_database_runs_several_statements(server, request):
    database = request.getfixturevalue(server)
    database.execute("CREATE TABLE t (note text); INSERT INTO t VALUES ('100%')")
    assert database.query("SELECT note FROM t") == [("100%",)]


def test_postgres_asks_for_the_password(postgres):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        replace(postgres, password="wrong").connect()


def test_a_bucket_starts_empty(minio):
    from pyarrow.fs import FileSelector

    assert minio.filesystem().get_file_info(FileSelector(minio.bucket)) == []


def test_a_container_is_fresh(azurite, azurite_server):
    with azurite_server.fresh() as other:
        assert other.container != azurite.container


@pytest.mark.usefixtures("postgres_server")
def test_a_server_ends_with_a_killed_owner():
    script = (
        "from tests.servers import postgres_server\n"
        "with postgres_server() as server: print(server.admin.port, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as owner:
        port = int(owner.stdout.readline())
        (guard,) = psutil.Process(owner.pid).children()
        (server,) = guard.children()
        owner.kill()
    server.wait(60)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, port))
