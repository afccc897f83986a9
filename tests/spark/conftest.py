import importlib.util

import pytest

from tests.servers import Missing
from tests.servers.databases import PostgresDatabase
from tests.servers.programs import in_ci
from tests.servers.spark import java_environment, spark_server
from tests.servers.stores import SECRET_KEY
from tests.spark.rig import ITEMS, LAKE_KEY, MASK_KEY, MASK_KEY_VALUE, Rig


@pytest.fixture(scope="session")
def java():
    """The variables that pyspark needs to start a JVM."""
    try:
        if importlib.util.find_spec("pyspark") is None:
            raise Missing("pyspark is not installed: see docs/contributing.md")
        return java_environment()
    except Missing as missing:
        if in_ci():
            raise
        pytest.skip(str(missing))


@pytest.fixture(scope="module")
def spark(java):
    """The executors' own secrets are wrong, so whatever works has been sent to them."""
    wrong = {PostgresDatabase.secret: "not-the-password", LAKE_KEY: SECRET_KEY}
    with spark_server(**wrong) as cluster:
        yield cluster


@pytest.fixture
def rig(tmp_path, postgres, postgres_server, minio, monkeypatch):
    monkeypatch.setenv(LAKE_KEY, minio.secret_key)
    monkeypatch.setenv(MASK_KEY, MASK_KEY_VALUE)
    postgres.execute(ITEMS)
    with postgres_server.fresh() as control:
        yield Rig(tmp_path, postgres, minio, control)
