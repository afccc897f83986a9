"""Choosing a source by type: built in, behind an extra, or from another package."""

import subprocess
import sys

import pytest

from loadbook import sources
from loadbook.errors import LoadbookError
from loadbook.sources import open_source, read_rows
from loadbook.spec.connections import connection_from

PLUGIN = """
from loadbook.plugins import LoadbookError

def works(connection, access):
    raise LoadbookError(f"{access.name} has {connection.model_extra}")

def breaks(connection, access):
    raise KeyError("region")
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    (tmp_path / "other_sources.py").write_text(PLUGIN)
    about = tmp_path / "other_sources-1.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: other-sources\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[loadbook.sources]\nledger = other_sources:works\nbroken = other_sources:breaks\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_a_plugin_is_called_with_its_connection(lite, plugins):
    connection = connection_from({"type": "ledger", "region": "EU"})
    with pytest.raises(LoadbookError, match=r"^shop has {'region': 'EU'}$"):
        open_source(connection, lite.access)


@pytest.mark.parametrize(
    ("kind", "words"),
    [("broken", "other_sources:breaks .*KeyError"), ("leger", "Did you mean 'ledger'")],
)
def test_a_broken_or_unknown_type_is_explained(lite, plugins, kind, words):
    with pytest.raises(LoadbookError, match=words):
        open_source(connection_from({"type": kind}), lite.access)


def test_a_missing_driver_gives_the_install_command(lite, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("loadbook.sources.sql.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "adbc_driver_manager", None)
    with pytest.raises(LoadbookError, match=r'pip install "path/to/loadbook\[postgres\]"'):
        open_source(connection_from({"type": "postgres", "database": "d"}), lite.access)


def test_the_registry_imports_nothing_heavy():
    check = "import sys, loadbook.sources; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_a_table_too_big_to_hold_jobs_is_refused(lite, monkeypatch):
    monkeypatch.setattr(sources, "MAX_JOB_ROWS", 2)
    lite.create("orders", {"id": "integer"}, [(1,), (2,), (3,)])
    with pytest.raises(LoadbookError, match="more than 2 rows"):
        read_rows(connection_from(lite.connection), lite.access, "orders")
