"""MariaDB through a SQLAlchemy URL. Its driver cannot end a running query."""

from dataclasses import replace

import pytest

from tests.sources.harnesses import mariadb
from tests.sources.harnesses.url_postgres import by_url


def quote(name):
    if "`" in name:
        pytest.skip("SQLAlchemy misreads a MySQL column whose name holds a backtick")
    return mariadb.quote(name)


def harness(request, tmp_path):
    db = by_url(mariadb.harness(request, tmp_path), "mysql+pymysql")
    return replace(db, quote=quote, endless=None)
