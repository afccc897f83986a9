import sqlite3
from contextlib import closing

from tests.sources.harness import Harness


def harness(request, tmp_path):
    path = tmp_path / "a shop #1?%20.sqlite"

    def execute(sql):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {sql}")

    execute("PRAGMA user_version = 1")
    return Harness(
        {"type": "sqlite", "path": path.name},
        execute,
        tmp_path,
        schema="main",
        endless="WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c)"
        " SELECT n FROM c WHERE n < 0",
    )
