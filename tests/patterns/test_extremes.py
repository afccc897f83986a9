"""Tables that are very wide, rows that are very long, and folders with odd names."""

import subprocess
import sys

import pytest

from loadbook.compare.in_duckdb import workspace
from loadbook.errors import LoadbookError
from tests.patterns.rig import Rig
from tests.targets.places import DeltaPlace

MERGED = {"pattern": "snapshot_merge", "keys": ["id"]}
KEYLESS = {"pattern": "incremental_by_watermark", "watermark": "id", "lookback": 10_000}


def numbers(count):
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"


@pytest.mark.slow
@pytest.mark.parametrize("facts", [MERGED, KEYLESS])
@pytest.mark.parametrize(
    ("values", "rows"),
    [([f"i + {n}" for n in range(1200)], 300), (["hex(randomblob(100000))"], 1500)],
    ids=["1200 columns", "200 KB each"],
)
def test_big_rows_are_compared(rig, facts, values, rows):
    columns = ", ".join(f"c{n} TEXT" for n in range(len(values)))
    rig.sql(f"""CREATE TABLE t (id INT, {columns});
        {numbers(rows)} INSERT INTO t SELECT i, {", ".join(values)} FROM n""")
    rig.spec(**facts)
    rig.run()
    rig.sql("INSERT INTO t (id) VALUES (0)")
    assert rig.counts() == {"read": rows + 1, "unchanged": rows, "inserted": 1}


def test_a_comparison_gets_more_memory_only_when_it_needs_it(rig, monkeypatch):
    rig.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (1)")  # repeats go to DuckDB
    rig.spec(**MERGED)
    monkeypatch.setattr(workspace, "MEMORY_LIMITS", ("100KB",))
    with pytest.raises(LoadbookError, match="cannot be compared in 100KB"):
        rig.run()
    monkeypatch.setattr(workspace, "MEMORY_LIMITS", ("100KB", "100MB"))
    assert rig.counts() == {"read": 2, "inserted": 1, "duplicate": 1}


def test_a_project_folders_name_is_no_pattern_and_no_column(tmp_path):
    folder, lake = tmp_path / "id=7" / "it's [a] *copy? é", tmp_path / "lake"
    folder.mkdir(parents=True)
    rig = Rig(folder, DeltaPlace({"type": "delta", "path": str(lake)}, lake))
    rig.sql("CREATE TABLE t (id INT, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    rig.spec(**MERGED)
    rig.run()
    rig.sql("UPDATE t SET v = 'B' WHERE id = 2")
    rig.run()
    assert rig.rows() == [(1, "a"), (2, "B")]


def test_minus_zero_is_a_change(each_engine, postgres):
    postgres.execute("CREATE TABLE src AS SELECT 1 AS id, 0::float8 AS f")
    each_engine.source = postgres.connection
    each_engine.spec(**MERGED, table="src")
    each_engine.run()
    postgres.execute("UPDATE src SET f = '-0'")
    assert each_engine.counts() == {"read": 1, "updated": 1}
    assert str(each_engine.rows("f")) == "[(-0.0,)]"


def test_a_comparison_draws_no_progress_bar_on_a_scripts_output(tmp_path):
    script = """if True:
        import pathlib, pyarrow
        from loadbook.compare.in_duckdb.workspace import in_workspace
        from loadbook.model.cancel import Cancel
        ask = lambda space: space.row("SELECT current_setting('enable_progress_bar')")
        print(in_workspace(pyarrow.schema([]), [], pathlib.Path(), Cancel(), ask))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"(False,)\n"
