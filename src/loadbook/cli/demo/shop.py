"""The demo's source: a small shop in SQLite, generated from a seed, and the specs that load it."""

import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

CUSTOMERS, PRODUCTS, ORDERS = 500, 60, 20_000
SHIPPED_TODAY, PLACED_TODAY = 40, 25

PROJECT = """\
# Written by `loadbook demo`. Change anything.
name: demo

connections:
  shop: {type: sqlite, path: shop.sqlite}
  lake: {type: delta, path: lake}

stages: [raw, detail]
"""

JOBS = """\
defaults: {source: shop, target: lake, stage: raw}

loads:
  customers: {table: customers}
  products: {table: products}
  orders:
    table: ordres
    pattern: incremental_by_watermark
    keys: [id]
    watermark: updated_at
  order_lines:
    table: order_lines
    stage: detail
    pattern: incremental_by_watermark
    keys: [order_id, line]
    watermark: updated_at
"""

_TABLES = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price DECIMAL(8, 2) NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, status TEXT NOT NULL,
    updated_at DATETIME NOT NULL
);
CREATE TABLE order_lines (
    order_id INTEGER NOT NULL, line INTEGER NOT NULL, product_id INTEGER NOT NULL,
    quantity INTEGER NOT NULL, updated_at DATETIME NOT NULL, PRIMARY KEY (order_id, line)
);
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY, product_id INTEGER NOT NULL, stars INTEGER NOT NULL,
    updated_at DATETIME NOT NULL
);
"""


def open_shop(file: Path, now: datetime) -> None:
    """Months of trade that end three days ago, well behind the clock of any time zone."""
    dice = random.Random(1)
    last = now - timedelta(days=3)
    with closing(sqlite3.connect(file)) as shop, shop:
        shop.executescript(_TABLES)
        countries = ("BR", "DE", "GB", "IN", "JP", "NO", "US")
        customers = [(n, f"Customer {n}", dice.choice(countries)) for n in _ids(CUSTOMERS)]
        products = [(n, f"Product {n}", f"{dice.randint(2, 90)}.95") for n in _ids(PRODUCTS)]
        reviews = [
            (n, dice.randint(1, PRODUCTS), dice.randint(1, 5), _stamp(last - timedelta(hours=n)))
            for n in _ids(300)
        ]
        shop.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers)
        shop.executemany("INSERT INTO products VALUES (?, ?, ?)", products)
        shop.executemany("INSERT INTO reviews VALUES (?, ?, ?, ?)", reviews)
        for order in _ids(ORDERS):
            status = "placed" if order > ORDERS - SHIPPED_TODAY else "shipped"
            _order(shop, dice, order, status, last - timedelta(minutes=7 * (ORDERS - order)))


def trade(file: Path, now: datetime) -> None:
    """Another day: the waiting orders ship, and new ones come in."""
    dice = random.Random(2)
    start = now - timedelta(days=2)
    with closing(sqlite3.connect(file)) as shop, shop:
        shop.execute(
            "UPDATE orders SET status = 'shipped', updated_at = ? WHERE status = 'placed'",
            [_stamp(start)],
        )
        for n in _ids(PLACED_TODAY):
            _order(shop, dice, ORDERS + n, "placed", start + timedelta(minutes=7 * n))


def _order(
    shop: sqlite3.Connection, dice: random.Random, order: int, status: str, when: datetime
) -> None:
    stamp = _stamp(when)
    shop.execute(
        "INSERT INTO orders VALUES (?, ?, ?, ?)", (order, dice.randint(1, CUSTOMERS), status, stamp)
    )
    lines = [
        (order, line, dice.randint(1, PRODUCTS), dice.randint(1, 5), stamp)
        for line in _ids(dice.randint(1, 4))
    ]
    shop.executemany("INSERT INTO order_lines VALUES (?, ?, ?, ?, ?)", lines)


def _ids(last: int) -> range:
    return range(1, last + 1)


def _stamp(when: datetime) -> str:
    return when.strftime("%Y-%m-%d %H:%M:%S")
