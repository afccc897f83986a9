"""A stand-in for SQL Server's Change Tracking, on SQLite, by Microsoft's description of it.

SQLite runs the queries of rows, and its WAL gives their snapshots. Triggers do the tracking."""

import re
import sqlite3
from contextlib import closing

import pyarrow as pa
import sqlglot

from loadbook.model.source import Chunk
from loadbook.sources.sql.fitting import fitted_batch

CHANGES = re.compile(r"CHANGETABLE\(CHANGES \[dbo\]\.\[t\], (\d+)\)")
# One row for each key, whose operation is told from the version asked for.
NET = """(SELECT id, part, CASE WHEN last = 'D' THEN 'D' WHEN first = 'I' THEN 'I' ELSE 'U' END
    AS SYS_CHANGE_OPERATION FROM (SELECT DISTINCT id, part,
    FIRST_VALUE(operation) OVER (PARTITION BY id, part ORDER BY rowid) AS first,
    FIRST_VALUE(operation) OVER (PARTITION BY id, part ORDER BY rowid DESC) AS last
    FROM tracked WHERE version > \\1))"""
NOTE = "INSERT INTO tracked SELECT version, '{1}', {0}.id, {0}.part FROM state;"
BUMP = "UPDATE state SET version = version + 1;"
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    CREATE TABLE state (version, oldest); INSERT INTO state VALUES (0, 0);
    CREATE TABLE tracked (version, operation, id, part);
    CREATE TABLE t (id int NOT NULL, part nvarchar NOT NULL, v nvarchar, PRIMARY KEY (id, part));
    INSERT INTO t VALUES (1, 'a', 'one'), (2, 'a', 'two'), (2, 'b', NULL);
    CREATE TRIGGER i AFTER INSERT ON t BEGIN {BUMP} {NOTE.format("new", "I")} END;
    CREATE TRIGGER d AFTER DELETE ON t BEGIN {BUMP} {NOTE.format("old", "D")} END;
    CREATE TRIGGER u AFTER UPDATE ON t
        BEGIN {BUMP} {NOTE.format("old", "D")} {NOTE.format("new", "I")} END;
"""


class Tracking:
    """A database with the one table dbo.t."""

    connection = {"type": "sqlserver", "host": "127.0.0.1", "database": "erp"}  # noqa: RUF012
    database = "erp"

    def __init__(self, folder):
        self.path = folder / "tracking.db"
        self.snapshots, self.retention = 1, (True, 2, 3)
        self.fork, self.identity, self.begun, self.allowed = "fork-1", 77, 0, 1
        self.sessions = []
        self.execute(SCHEMA)

    def execute(self, sql):
        with closing(sqlite3.connect(self.path)) as session:
            session.executescript(sql)

    query = execute

    def clean_up(self):
        self.execute("DELETE FROM tracked; UPDATE state SET oldest = version")

    def truncate(self):
        """It is not tracked and takes no version."""
        self.execute(
            "CREATE TEMP TABLE was AS SELECT version FROM state; DELETE FROM t;"
            " UPDATE state SET version = (SELECT version FROM was)"
        )
        self.clean_up()

    def session(self):
        self.sessions.append(Session(self))
        return self.sessions[-1]


class Session:
    def __init__(self, server):
        self._server = server
        self._sqlite = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._sqlite.execute("ATTACH ? AS dbo", [str(server.path)])
        self.isolated = False

    def rows(self, sql):
        server, run = self._server, lambda sql: self._sqlite.execute(sql).fetchall()
        sqlglot.parse(CHANGES.sub("changes", sql.replace("SNAPSHOT", "SERIALIZABLE")), "tsql")
        columns = run("PRAGMA table_info(t)")
        if "sys.databases" in sql:
            return [("e]rp", "reader", server.snapshots, *server.retention, "2024-01-01T00:00:00")]
        if "recovery_fork_guid" in sql:
            return [(server.fork,)]
        if "sys.change_tracking_tables" in sql:
            table = (server.identity, server.begun, server.allowed)
            return [(c[1], c[0], not c[3] and c[4] is None, *table) for c in columns]
        if "sys.partitions" in sql:
            return [("dbo", "t", "U ", 3)]
        if "sys.indexes" in sql:
            return [("dbo", "t", "pk", True, c[1]) for c in columns if c[5]]
        if "sys.columns" in sql:
            return [("dbo", "t", not c[3], c[1], *[c[2].lower()] * 2, 40, 0, 0) for c in columns]
        if "ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION" in sql:
            self.isolated = True
            run("BEGIN")
            return run("SELECT version, oldest FROM state")
        if sql.startswith("COMMIT"):
            self.isolated = "READ COMMITTED" not in sql
            return run("COMMIT")
        if "CURRENT_VERSION" in sql:
            return run("SELECT version FROM state")
        assert self.isolated or not CHANGES.search(sql)
        return run(CHANGES.sub(NET, sql))

    def chunks(self, query):
        for row in self.rows(query.sql):
            values = [pa.array([value]) for value in row]
            yield Chunk(
                fitted_batch(pa.record_batch(values, list(map(str, range(len(row))))), query)
            )

    def interrupt(self):
        pass

    def close(self):
        self.isolated = False
        self._sqlite.close()
