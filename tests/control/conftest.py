import pytest

from tests.control.world import World


@pytest.fixture(params=["sqlite", "postgres"])
def world(request, tmp_path):
    """An empty project on each kind of control database."""
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with World(tmp_path, server) as world:
        yield world


@pytest.fixture
def local(tmp_path):
    """For what does not depend on the kind of control database."""
    with World(tmp_path, None) as world:
        yield world
