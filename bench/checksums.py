"""Count rows and sum a hash of each, the same way wherever they lie and however they are typed."""

from dataclasses import dataclass
from urllib.parse import unquote

import duckdb
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable

from bench import Failed

# A tool may choose wider types than the source's, so each value is hashed as one of these.
NUMBER, MONEY, TEXT, MOMENT = "BIGINT", "DECIMAL(18, 4)", "VARCHAR", "TIMESTAMP"
WIDE = {
    **dict.fromkeys(("id", "customer_id", "quantity", "ref_no"), NUMBER),
    "amount": MONEY,
    "discount": MONEY,
    "score": "DOUBLE",
    "is_active": "BOOLEAN",
    "order_date": "DATE",
    "created_at": MOMENT,
    "updated_at": MOMENT,
    **dict.fromkeys(("uid", "status", "country", "email", "notes"), TEXT),
}
SMALL = {
    "id": NUMBER,
    "parent_id": NUMBER,
    "amount": MONEY,
    "is_active": "BOOLEAN",
    "event_date": "DATE",
    "code": TEXT,
    "label": TEXT,
    "updated_at": MOMENT,
}
TABLES_A_QUERY = 100


@dataclass(frozen=True)
class Checksum:
    rows: int = 0
    hashes: int = 0

    def __add__(self, other):
        return Checksum(self.rows + other.rows, self.hashes + other.hashes)

    def __sub__(self, other):
        return Checksum(self.rows - other.rows, self.hashes - other.hashes)


def check(what, found, expected):
    if not expected.rows:
        raise Failed(f"{what} cannot be checked: the source has no rows.")
    if found.rows != expected.rows:
        raise Failed(f"{what} holds {found.rows:,} rows where {expected.rows:,} belong.")
    if found != expected:
        raise Failed(f"{what} holds the right number of rows, but not the source's values.")


def of_postgres(url, schema, tables, columns, where="true"):
    listed = ", ".join(
        f"{name}::text" if kind in (MONEY, TEXT) else name for name, kind in columns.items()
    )
    selects = [
        f"SELECT '{table}' AS origin, {listed} FROM {schema}.{table} WHERE {where}"
        for table in tables
    ]
    total = Checksum()
    with dbapi.connect(url, autocommit=True) as session, _duckdb() as duck:
        for start in range(0, len(selects), TABLES_A_QUERY):
            with session.cursor() as cursor:
                cursor.execute(" UNION ALL ".join(selects[start : start + TABLES_A_QUERY]))
                total += _summed(duck.from_arrow(cursor.fetch_record_batch()), columns)
    return total


def of_delta(lake, tables, columns, where="true"):
    files = [
        unquote(uri.removeprefix("file://"))
        for table in tables
        if (lake / table / "_delta_log").is_dir()
        for uri in DeltaTable(lake / table).file_uris()
    ]
    if not files:
        return Checksum()
    with _duckdb() as duck:
        rows = duck.read_parquet(files, filename=True, union_by_name=True).filter(where)
        origin = f"split_part(filename[{len(str(lake)) + 2}:], '/', 1) AS origin"
        return _summed(rows.project(f"*, {origin}"), columns)


def _duckdb():
    duck = duckdb.connect(config={"autoinstall_known_extensions": False})
    duck.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return duck


def _summed(rows, columns):
    stored = dict(zip(rows.columns, map(str, rows.types), strict=True))
    if missing := sorted(columns.keys() - stored.keys()):
        raise Failed(f"The columns {', '.join(missing)} did not land.")
    values = [
        # DuckDB rounds a long decimal twice on its way to a double, and its text only once.
        f"{name}::VARCHAR::DOUBLE"
        if kind == "DOUBLE" and stored[name] != kind
        else f"{name}::{kind}"
        for name, kind in columns.items()
    ]
    summed = f"count(*), coalesce(sum(hash(origin, {', '.join(values)})), 0)"
    return Checksum(*rows.aggregate(summed).fetchall()[0])
