"""Fixtures for what only a binary log has."""

from contextlib import ExitStack, closing

import pytest

from tests.changes.logged import Logged


def opened(database, tmp_path):
    """With `.set`, which changes a global variable until the test ends."""
    with closing(Logged(database, tmp_path)) as db, ExitStack() as undo:

        def set_global(variable, value):
            ((was,),) = db.query(f"SELECT @@global.{variable}")
            undo.callback(db.execute, f"SET GLOBAL {variable} = %s", [was])
            db.execute(f"SET GLOBAL {variable} = %s", [value])

        db.set = set_global
        db.is_mariadb = "MariaDB" in db.query("SELECT VERSION()")[0][0]
        yield db


@pytest.fixture(params=["mariadb", "mysql"])
def db(request, tmp_path):
    yield from opened(request.getfixturevalue(request.param), tmp_path)


@pytest.fixture
def maria(mariadb, tmp_path):
    yield from opened(mariadb, tmp_path)


@pytest.fixture
def my(mysql, tmp_path):
    yield from opened(mysql, tmp_path)
