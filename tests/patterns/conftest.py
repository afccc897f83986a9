import pytest

from tests.patterns.rig import Rig
from tests.targets.places import KINDS, open_place


@pytest.fixture(params=KINDS)
def anywhere(request, tmp_path):
    """A rig on each kind of target in turn."""
    return Rig(tmp_path, open_place(request.param, request))


@pytest.fixture(params=["delta", "duckdb", "postgres"])
def each_engine(request, tmp_path):
    """For what cannot depend on where a lake keeps its files."""
    return Rig(tmp_path, open_place(request.param, request))


@pytest.fixture
def rig(request, tmp_path):
    return Rig(tmp_path, open_place("delta", request))
