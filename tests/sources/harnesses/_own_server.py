"""A server of your own, for a database that the tests cannot start."""

import os

import pytest
from sqlalchemy import make_url


def connection_from_variable(kind, request):
    """The connection that LOADBOOK_TEST_<KIND> gives as a URL, or a skip."""
    variable = f"LOADBOOK_TEST_{kind.upper()}"
    if variable not in os.environ:
        pytest.skip(f"{variable} names no server: see docs/databases.md")
    url = make_url(os.environ[variable])
    request.getfixturevalue("monkeypatch").setenv(f"{variable}_PASSWORD", url.password)
    connection = {
        "type": kind,
        "host": url.host,
        "port": url.port,
        "database": url.database,
        "user": url.username,
        "password": {"secret": f"{variable}_PASSWORD"},
        "options": dict(url.query),
    }
    return connection, url.password
