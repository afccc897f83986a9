import pytest

from tests.cli.driver import Folder
from tests.importers.erp import ERP, PROJECT
from tests.importers.foreign import Site


@pytest.fixture
def here(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def erp(here):
    here.sql(ERP, "erp.sqlite")
    here.write("loadbook.yaml", PROJECT)
    return here


@pytest.fixture
def lake(here):
    return Site(here)


@pytest.fixture(params=["delta", "duckdb", "postgres"])
def site(request, here):
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return Site(here, request.param, server)
