import pytest

from tests.cli.driver import Folder, make_shop


@pytest.fixture(autouse=True)
def _plain_output(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def empty(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path / "shop")
