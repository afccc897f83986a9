import pytest

from loadbook.sources.files import delimited, places
from tests.files.drop import Drop
from tests.targets.places import open_place


@pytest.fixture
def no_settling(monkeypatch):
    """Long enough for the file system's clock to tick. Tests of waiting use the real thing."""
    monkeypatch.setattr(places, "SETTLE_SECONDS", 0.012)
    monkeypatch.setattr(places, "_open_for_writing", set)


@pytest.fixture
def drop(request, tmp_path, no_settling):
    return Drop(tmp_path, open_place("delta", request))


@pytest.fixture(params=["delta", "duckdb", "postgres"])
def each_target(request, tmp_path, no_settling):
    return Drop(tmp_path, open_place(request.param, request))


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few hundred rows are a large file, of which only the start is sampled."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)


@pytest.fixture
def long_ago(monkeypatch):
    """Every file has lain untouched for too long to be still on its way."""
    monkeypatch.setattr(places, "PATIENCE_SECONDS", -60)
