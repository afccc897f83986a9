"""A source, and the table that another tool loaded from it."""

import json
from contextlib import closing
from datetime import datetime

import duckdb
import pyarrow as pa
from deltalake import write_deltalake

SOURCE = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, note TEXT, at DATETIME);
INSERT INTO orders VALUES (1, 'a', '2024-01-01 00:00:00'), (2, 'b', '2024-01-02 00:00:00'),
    (3, 'c', '2024-01-03 00:00:00'), (4, 'd', '2024-01-03 00:00:00'),
    (5, 'e', '2024-01-05 00:00:00');
"""
KEYED = "pattern: incremental_by_watermark, keys: [id], watermark: at"
KEYLESS = "pattern: incremental_by_watermark, watermark: at"


def day(number, **more):
    return datetime(2024, 1, number, **more)


def held(**changes):
    """What the other tool had loaded. It has yet to see row 4, which ties with its last."""
    columns = {"id": [1, 2, 3], "note": ["a", "b", "c"], "at": [day(1), day(2), day(3)]} | changes
    return pa.table({name: values for name, values in columns.items() if values is not None})


class Site:
    def __init__(self, folder, kind="delta", server=None):
        self.folder, self.kind, self.server = folder, kind, server
        places = {"delta": "lake", "duckdb": "mart.duckdb"}
        target = server.connection if server else {"type": kind, "path": places[kind]}
        connections = {"shop": {"type": "sqlite", "path": "shop.sqlite"}, "to": target}
        folder.write("loadbook.yaml", json.dumps({"connections": connections}))
        folder.sql(SOURCE)

    def job(self, fields):
        load = f"{{source: shop, target: to, table: orders, {fields}}}"
        self.folder.write("jobs/a.yaml", f"loads:\n  orders: {load}\n")

    def sql(self, statement):
        if self.server:
            with self.server.connect() as session:
                cursor = session.execute(statement)
                return cursor.fetchall() if cursor.description else None
        with closing(duckdb.connect(self.folder.path / "mart.duckdb")) as session:
            return session.execute(statement).fetchall()

    def fill(self):
        if self.kind == "delta":
            return self.write(held())
        self.sql('CREATE TABLE orders (id bigint, note varchar(20), "at" timestamp)')
        rows = (f"({r['id']}, '{r['note']}', '{r['at']}')" for r in held().to_pylist())
        return self.sql(f"INSERT INTO orders VALUES {', '.join(rows)}")

    def write(self, rows, **options):
        write_deltalake(self.folder.path / "lake/orders", rows, **options)

    def rows(self):
        if self.kind != "delta":
            return sorted(self.sql("SELECT id, _lb_run IS NULL FROM orders"))
        rows = self.folder.table("orders").to_pylist()
        return sorted((row["id"], row["_lb_run"] is None) for row in rows)

    def adopt(self, options="", status=0):
        return self.folder(f"adopt orders --json {options}", status=status).json[0]

    def run(self, date="2024-02-01"):
        self.folder(f"run --date {date}")
        last = self.folder("log --json").json[-1]
        return last["rows_read"], last["rows_written"]
