import pytest

from loadbook.engine import policy
from tests.control.conftest import local, world  # noqa: F401


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(policy, "FIRST_PAUSE_SECONDS", 0.01)
