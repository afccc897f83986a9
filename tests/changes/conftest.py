from contextlib import closing

import pytest

from tests.changes.logged import Logged


@pytest.fixture(params=["postgres", "mariadb", "mysql"])
def logged(request, tmp_path):
    """Each database that has a log. To add one, name its fixture here."""
    with closing(Logged(request.getfixturevalue(request.param), tmp_path)) as opened:
        yield opened


@pytest.fixture
def pg(postgres, tmp_path):
    with closing(Logged(postgres, tmp_path)) as opened:
        yield opened
