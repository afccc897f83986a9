"""Fixtures for every test. A server starts when a test first asks for it, once per worker."""

import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import servers
from tests.servers.programs import PROGRAMS, in_ci, installed

CHINOOK = Path(__file__).resolve().parents[2] / "shared" / "data" / "chinook"

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for chosen_by_the_user in ("LOADBOOK_PROJECT", "LOADBOOK_ENV"):
    os.environ.pop(chosen_by_the_user, None)

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_configure(config):
    config.addinivalue_line("markers", "server: needs a real server; set automatically")
    config.addinivalue_line("markers", "slow: left out of `make quick`")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        # A fixture that picks its server by name, with getfixturevalue, shows only in parameters.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {value.removeprefix("url_") for value in parameters if isinstance(value, str)}
        names.update(name.removesuffix("_server") for name in getattr(item, "fixturenames", ()))
        names.update(getattr(item, "fixturenames", ()))
        if not names.isdisjoint(PROGRAMS):
            item.add_marker(pytest.mark.server)


def pytest_collection_finish():
    # Walking the collected tests again and again took a sixth of a worker's time.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_terminal_summary(terminalreporter):
    missing = [server for server in PROGRAMS if not installed(server)]
    if missing and not in_ci():
        terminalreporter.write_line(
            f"Left out: the tests that need {', '.join(missing)}. See docs/contributing.md.",
            yellow=True,
        )


def _running(server):
    with ExitStack() as stack:
        try:
            started = stack.enter_context(server())
        except servers.Missing as missing:
            if in_ci():
                raise
            pytest.skip(str(missing))
        yield started


@pytest.fixture(scope="session")
def postgres_server():
    yield from _running(servers.postgres_server)


@pytest.fixture(scope="session")
def mariadb_server():
    yield from _running(servers.mariadb_server)


@pytest.fixture(scope="session")
def mysql_server():
    yield from _running(servers.mysql_server)


@pytest.fixture(scope="session")
def minio_server():
    yield from _running(servers.minio_server)


@pytest.fixture(scope="session")
def azurite_server():
    yield from _running(servers.azurite_server)


@pytest.fixture(scope="session")
def datasette_server():
    yield from _running(servers.datasette_server)


@pytest.fixture(scope="session")
def json_server():
    yield from _running(servers.json_server)


@pytest.fixture(scope="session")
def vault_server():
    yield from _running(servers.vault_server)


@pytest.fixture
def vault(vault_server):
    with vault_server.fresh() as engine:
        yield engine


@pytest.fixture
def postgres(postgres_server):
    with postgres_server.fresh() as database:
        yield database


@pytest.fixture
def mariadb(mariadb_server):
    with mariadb_server.fresh() as database:
        yield database


@pytest.fixture
def mysql(mysql_server):
    with mysql_server.fresh() as database:
        yield database


@pytest.fixture
def minio(minio_server):
    with minio_server.fresh() as bucket:
        yield bucket


@pytest.fixture
def azurite(azurite_server):
    with azurite_server.fresh() as container:
        yield container


@pytest.fixture(scope="session")
def chinook():
    """The folder with Chinook's SQLite file and its PostgreSQL and MySQL scripts."""
    if not CHINOOK.is_dir():
        pytest.skip("the Chinook sample database is not in ../shared/data/chinook")
    return CHINOOK
