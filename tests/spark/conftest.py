import pytest

from tests.spark.rig import ITEMS, LAKE_KEY, MASK_KEY, MASK_KEY_VALUE, Rig


@pytest.fixture
def rig(tmp_path, postgres, postgres_server, minio, monkeypatch):
    monkeypatch.setenv(LAKE_KEY, minio.secret_key)
    monkeypatch.setenv(MASK_KEY, MASK_KEY_VALUE)
    postgres.execute(ITEMS)
    with postgres_server.fresh() as control:
        yield Rig(tmp_path, postgres, minio, control)
