import importlib
from pathlib import Path

import pytest

DATABASES = sorted(file.stem for file in Path(__file__).with_name("harnesses").glob("[!_]*.py"))


def _opened(name, request, tmp_path):
    harness = importlib.import_module(f"tests.sources.harnesses.{name}").harness(request, tmp_path)
    with harness.opened:
        yield harness


@pytest.fixture(params=DATABASES)
def db(request, tmp_path):
    """Each database in turn."""
    yield from _opened(request.param, request, tmp_path)


@pytest.fixture
def lite(request, tmp_path):
    yield from _opened("sqlite", request, tmp_path)


@pytest.fixture
def pg(request, tmp_path, postgres):
    yield from _opened("postgres", request, tmp_path)


@pytest.fixture
def my(request, tmp_path, mariadb):
    yield from _opened("mariadb", request, tmp_path)


@pytest.fixture
def duck(request, tmp_path):
    yield from _opened("duckdb", request, tmp_path)
