"""A real database, from MariaDB into every target through the command line."""

import json
import subprocess
import sys

import pytest

from tests.delta import clickhouse
from tests.targets.places import KINDS, open_place


def loadbook(folder, *words):
    command = [sys.executable, "-m", "loadbook", *words, "--project", folder, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def shop(mariadb_server, chinook):
    script = (chinook / "Chinook_MySql.sql").read_text(encoding="utf-8-sig")
    with mariadb_server.fresh() as database:
        database.execute(script.partition("USE `Chinook`;")[2])
        yield database


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_chinook_arrives_value_for_value_and_follows_a_change(
    kind, shop, request, tmp_path, monkeypatch
):
    def rows_compared():
        total = 0
        for table in tables:
            columns = [row[0] for row in shop.query(f"SHOW COLUMNS FROM {table}")]
            landed = place.read(table).select(columns).to_pylist()
            # By repr, so that 1.98 as a float would not pass for the decimal.
            expected = sorted(map(repr, shop.query(f"SELECT * FROM {table}")))
            assert sorted(repr(tuple(row.values())) for row in landed) == expected, table
            total += len(expected)
        return total

    place = open_place(kind, request)
    tables = [table for (table,) in shop.query("SHOW TABLES")]
    loads = {table: {"table": table} for table in tables}
    loads["Track"] |= {"pattern": "snapshot_merge", "keys": ["TrackId"]}
    project = {
        "name": "music",
        "connections": {"shop": shop.connection, "out": place.connection},
        "defaults": {"source": "shop", "target": "out"},
        "loads": loads,
    }
    (tmp_path / "loadbook.yaml").write_text(json.dumps(project))
    loadbook(tmp_path, "run", "--date", "2031-01-01")
    assert (len(tables), rows_compared()) == (11, 15_607)

    shop.execute("UPDATE Track SET UnitPrice = UnitPrice + 0.01 WHERE TrackId <= 10")
    loadbook(tmp_path, "run", "--date", "2031-01-02")
    assert rows_compared() == 15_607
    merged = [row for row in loadbook(tmp_path, "log") if row["job"] == "Track"][-1]
    assert (merged["rows_updated"], merged["rows_unchanged"]) == (10, 3493)

    if kind == "delta":
        monkeypatch.chdir(place.root)  # chdb reads only below the current folder
        for condition in ("TrackId <= 10", "UnitPrice >= 1", "Composer IS NULL", "Bytes < 200000"):
            ask = f"SELECT TrackId FROM {{}} WHERE {condition} ORDER BY TrackId"
            found = clickhouse.query(ask.format(f"deltaLakeLocal('{place.root / 'Track'}')"), "CSV")
            expected = [track for (track,) in shop.query(ask.format("Track"))]
            assert list(map(int, found.bytes().split())) == expected != [], condition
