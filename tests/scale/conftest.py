import pytest

from tests.scale.rig import Rig, fill
from tests.targets.places import open_place


@pytest.fixture(scope="module")
def shared_postgres(postgres_server):
    with postgres_server.fresh() as database:
        yield database


@pytest.fixture
def postgres(shared_postgres):
    """Emptied, which costs far less than a database of its own."""
    shared_postgres.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return shared_postgres


@pytest.fixture
def rig(postgres, tmp_path, request):
    fill(postgres)
    place = open_place(getattr(request, "param", "delta"), request)
    return Rig(tmp_path / "project", postgres.connection, place)
