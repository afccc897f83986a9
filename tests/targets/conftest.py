from contextlib import closing

import pytest

from tests.targets.bench import Bench
from tests.targets.places import KINDS, open_place


def _bench(kind, request, tmp_path):
    bench = Bench(open_place(kind, request), tmp_path)
    with closing(bench.target):
        yield bench


@pytest.fixture(params=KINDS)
def bench(request, tmp_path):
    yield from _bench(request.param, request, tmp_path)


@pytest.fixture(params=["duckdb", "postgres"])
def database(request, tmp_path):
    yield from _bench(request.param, request, tmp_path)


@pytest.fixture
def duck(request, tmp_path):
    yield from _bench("duckdb", request, tmp_path)


@pytest.fixture
def pg(postgres, request, tmp_path):
    yield from _bench("postgres", request, tmp_path)
