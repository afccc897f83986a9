import sys
from textwrap import dedent

import pytest

from loadbook.spec.files import read_specs

BASE = """\
name: music
connections:
  shop: {type: sqlite, path: shop.sqlite}
  lake: {type: delta, path: lake}
"""


class Files:
    """A project on disk. `top` continues loadbook.yaml from line 5, inside `connections`."""

    def __init__(self, folder):
        self.folder = folder
        self.top("")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return self

    def top(self, text):
        return self.write("loadbook.yaml", BASE + text)

    def loads(self, *lines):
        """The first of them is on line 2."""
        return self.write("jobs/a.yaml", "loads:\n" + "".join(f"  {line}\n" for line in lines))

    def check(self, env=None, read_table=None):
        return read_specs(self.folder, env, read_table)

    def specs(self, env=None, read_table=None):
        checked = self.check(env, read_table)
        assert checked.problems == []
        return checked.specs

    def problem(self, env=None, read_table=None):
        checked = self.check(env, read_table)
        assert checked.specs is None
        assert len(checked.problems) == 1, "\n".join(map(str, checked.problems))
        return checked.problems[0]


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "project")


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package with a source and two patterns, one of them broken."""
    site = tmp_path / "site"
    about = site / "extra-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(
        "[loadbook.patterns]\nlatest = extra_patterns:Latest\nbroken = extra_missing:Nothing\n"
        "[loadbook.sources]\nledger = extra_missing:open_ledger\n"
    )
    (site / "extra_patterns.py").write_text("class Latest:\n    needs = ('keys',)\n")
    monkeypatch.syspath_prepend(site)
    yield
    sys.modules.pop("extra_patterns", None)
