"""The change-log benchmark at a tiny size."""

import json
import sys

import pytest

from bench.__main__ import main


@pytest.mark.slow
def test_it_prints_changes_a_second_and_judges_them(postgres_server, tmp_path, capsys):
    figures = tmp_path / "figures.json"
    options = ["--rows", "2400", "--rounds", "1", "--loadbook", sys.prefix, "--json", str(figures)]
    assert main(["cdc", *options]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if "PostgreSQL" in line)
    (cost,) = json.loads(figures.read_text())["jobs"]["cdc"]["loadbook"]
    assert line.startswith("| PostgreSQL, 100 a transaction | 1,200 | ")
    assert line.endswith(f"| {1200 / cost['wall']:,.0f} | 50,000 a second: **missed** |")
