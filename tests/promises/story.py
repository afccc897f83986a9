"""A small project with a history: every pattern, a mask, a reject, a pause and a failed run."""

import json

from tests.cli.driver import Folder

SITE = """\
name: shop
connections:
  shop: {type: sqlite, path: shop.sqlite}
  drop: {type: files, path: incoming}
  lake: {type: delta, path: lake}
  mart: {type: duckdb, path: mart.duckdb}
stages: [raw, detail]
"""
JOBS = """\
defaults: {source: shop, target: lake, stage: raw}
loads:
  people: {table: people, pattern: scd2_merge, keys: [id], mask: {email: hash}, sla: 1d}
  people_now: {table: people, pattern: snapshot_merge, keys: [id], deletes: soft, drop: [email]}
  orders: {table: orders, pattern: incremental_by_watermark, keys: [id], watermark: updated_at}
  orders_mart:
    {table: orders, target: mart, pattern: incremental_by_watermark, keys: [id],
     watermark: updated_at}
  clicks: {table: clicks, pattern: incremental_by_watermark, watermark: seen_on}
  stock: {table: stock, expect: {max_rejected: 1}}
  prices: {source: drop, files: "*.csv", pattern: append}
  held: {table: people, drop: [email]}
  late: {table: late, stage: detail}
tasks:
  tidy: {python: "chores:tidy", stage: raw, depends_on: [orders]}
"""
ON_THE_SERVER = """\
defaults: {target: server, stage: raw, keys: [id]}
loads:
  orders_server:
    {source: shop, table: orders, pattern: incremental_by_watermark, watermark: updated_at}
  accounts_followed: {source: server, table: accounts, target: lake, pattern: cdc_merge}
"""
FIRST_DAY = """
CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, email TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, total DECIMAL(8,2), updated_at DATETIME NOT NULL);
CREATE TABLE clicks (page TEXT, seen_on DATE);
CREATE TABLE stock (id INTEGER PRIMARY KEY, amount INTEGER);
CREATE TABLE late (id INTEGER PRIMARY KEY);
INSERT INTO people VALUES (1, 'a', 'a@example.com'), (2, 'b', NULL), (3, 'c', 'c@example.com');
INSERT INTO orders VALUES (1, 1.5, '2024-01-01 00:00:00'), (2, 2, '2024-01-02 00:00:00');
INSERT INTO clicks VALUES ('x', '2024-01-01'), ('y', '2024-01-02'), ('y', '2024-01-02');
INSERT INTO stock VALUES (1, 5), (2, 'many');
INSERT INTO late VALUES (1);
"""
SECOND_DAY = """
UPDATE people SET name = 'A' WHERE id = 1;
DELETE FROM people WHERE id = 2;
INSERT INTO orders VALUES (3, 3, '2024-01-03 00:00:00');
ALTER TABLE late RENAME TO away;
"""


def point_at(folder, server):
    """Keep the ledger in this PostgreSQL database, and load from it and into it."""
    address = json.dumps(server.connection)
    site = SITE.replace("connections:\n", f"connections:\n  server: {address}\n")
    folder.write("loadbook.yaml", f"{site}control: {address}\n")


def tell(path, server=None):
    """Leaves run 2 failed at the job `late`."""
    folder = Folder(path)
    folder.write("loadbook.yaml", SITE)
    folder.write("jobs/shop.yaml", JOBS)
    folder.write("chores.py", "def tidy():\n    pass\n")
    folder.write(".env", "LOADBOOK_MASK_KEY=only-for-this-test-project\n")
    folder.write("incoming/january.csv", "sku,price\n007,1.50\n008,2.25\n")
    folder.sql(FIRST_DAY)
    if server:
        point_at(folder, server)
        folder.write("jobs/server.yaml", ON_THE_SERVER)
        server.execute(
            "CREATE TABLE accounts (id int PRIMARY KEY); INSERT INTO accounts VALUES (1)"
        )
    folder("run --date 2026-01-01")
    folder.sql(SECOND_DAY)
    folder.edit("jobs/shop.yaml", "sla: 1d", "sla: 2d")
    folder("pause held --reason migration")
    folder("run --date 2026-01-02", 1)
    return folder
