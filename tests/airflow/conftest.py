import pytest

from tests.airflow.music import Music
from tests.servers.airflow import airflow_server as migrated
from tests.servers.mail import mail_server
from tests.servers.programs import Missing, in_ci


@pytest.fixture(scope="session")
def airflow_server():
    try:
        with migrated() as server:
            yield server
    except Missing as missing:
        if in_ci():
            raise
        pytest.skip(str(missing))


@pytest.fixture
def airflow(airflow_server):
    return airflow_server.clear()


@pytest.fixture
def mail():
    with mail_server() as server:
        yield server


@pytest.fixture
def music(tmp_path):
    return Music(tmp_path / "music")
