"""A program written against one release keeps working in every later one."""

import pytest

from tests.promises import surface


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    return surface.offered(tmp_path_factory.mktemp("surface"))


def test_nothing_that_was_promised_is_gone(offered):
    assert sorted(surface.promised() - offered) == []


def test_all_that_is_offered_is_promised(offered):
    assert sorted(offered - surface.promised()) == [], "run: python -m tests.promises.surface"
