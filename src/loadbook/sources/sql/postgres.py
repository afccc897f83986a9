"""PostgreSQL 12 and later."""

import re
from collections.abc import Sequence, Set
from typing import cast

import pyarrow as pa

from loadbook.model.access import Access
from loadbook.model.source import Bound, Column, Description
from loadbook.network.postgres import conninfo
from loadbook.sources.sql import postgres_catalog, postgres_types, split
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Session
from loadbook.sources.sql.names import Name
from loadbook.sources.sql.postgres_proof import PostgresProver
from loadbook.sources.sql.postgres_session import Databases, PostgresSession, explain
from loadbook.sources.sql.servers import hidden_transactions
from loadbook.sources.sql.types import DECIMAL, TEXT, is_time
from loadbook.sources.sql.values import quoted_text
from loadbook.spec.connections import PostgresConnection

APPLICATION = "loadbook reader"

_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_FIRST_WITH_BLOCK_SCANS = 140000
_ROWS_A_BLOCK = 50  # of a table that has never been analysed
_HIDDEN = (
    "Other users' open transactions are hidden from this one, so a row that commits long after it "
    "was stamped can be missed. Grant this user pg_read_all_stats, or set a lookback."
)
# A standby knows nothing of what its primary has committed since the last record replayed.
_NOW = f"""
SELECT now(), least(
    min(xact_start) FILTER (WHERE backend_type NOT IN ('autovacuum worker', 'walsender')),
    (SELECT min(prepared) FROM pg_prepared_xacts WHERE database = current_database()),
    CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp() END),
    coalesce(bool_or(backend_type IS NULL AND usesysid IS NOT NULL), false)
FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
AND application_name IS DISTINCT FROM '{APPLICATION}'"""


class Postgres(Dialect):
    types = postgres_types.TYPES
    prover = PostgresProver()

    def __init__(self, connection: PostgresConnection, access: Access) -> None:
        self._connection = connection
        self._access = access
        self._databases = Databases()

    def connect(self) -> Session:
        address = conninfo(self._connection, self._access, application_name=APPLICATION)
        return PostgresSession(self._databases, address)

    def explain(self, error: Exception) -> Fault | None:
        return explain(error)

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        return postgres_catalog.names(session)

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        return postgres_catalog.tables(session, schema, name)

    def several(self, session: Session, wanted: Sequence[Name]) -> dict[Name, Description]:
        return postgres_catalog.several(session, wanted)

    def now(self, session: Session) -> Now:
        ((instant, oldest, hidden),) = session.rows(_NOW)
        return Now(instant, _ours(session).zone, oldest, _HIDDEN if hidden else None)

    def denial(self, session: Session, table: Description, columns: Sequence[str]) -> str | None:
        return postgres_catalog.denial(session, table, columns)

    def blind_spot(self, session: Session) -> str | None:
        ((user, sees_all),) = session.rows(
            "SELECT quote_ident(current_user), pg_has_role('pg_read_all_stats', 'USAGE')"
        )
        grant = f"the right with `GRANT pg_read_all_stats TO {user};`"
        return None if sees_all else hidden_transactions(self._access.name, grant)

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, bytes):
            return f"'\\x{value.hex()}'"
        if pa.types.is_floating(column.type):  # untyped, so it is rounded as the column's values
            return quoted_text(str(value))
        return super().literal(value, column)

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        return postgres_types.select(expression, column, as_text)

    def select_list(self, columns: Sequence[Column], as_text: Set[str]) -> str:
        selected = super().select_list(columns, as_text)
        lists = {
            place: self.quote(column.name)
            for place, column in enumerate(columns)
            if pa.types.is_list(column.type) and column.name not in as_text
        }
        return f"{selected}, {postgres_types.nesting_check(lists)}" if lists else selected

    def at_least(self, column: Column, since: Bound) -> str:
        plain = super().at_least(column, since)
        name = self.quote(column.name)
        return f"{plain} OR {name} = '-infinity'" if is_time(column.type) else plain

    def ordinary(self, column: Column) -> str:
        name, kind = self.quote(column.name), self.splits_as(column)
        if is_time(kind):
            return f"{name} >= '0001-01-02' AND {name} < '9999-01-01'"
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return f"{name} <> 'NaN' AND {name}::text NOT LIKE '%Infinity'"
        return super().ordinary(column)

    def extreme(self, column: Column, relation: str, where: str, *, highest: bool) -> str:
        """By sorting, since many types that have an order have no MAX."""
        name = self.quote(column.name)
        value = self.select(name, column, as_text=column.type != pa.binary())
        one = f"SELECT {name} FROM {relation} WHERE {name} IS NOT NULL AND {where}"
        return f"SELECT {value} FROM ({one} ORDER BY 1 {'DESC' if highest else 'ASC'} LIMIT 1) one"

    def splits_as(self, column: Column) -> pa.DataType:
        is_numeric = column.type == TEXT and re.fullmatch(r"numeric(\(.*\))?", column.source_type)
        return DECIMAL if is_numeric else column.type

    def own_split(self, session: Session, table: Description, readers: int) -> list[str] | None:
        """By ranges of blocks, which need no index and are even whatever the values."""
        rows = table.estimated_rows
        if rows and split.automatic_count(rows, readers) < 2:
            return []
        if _ours(session).version < _FIRST_WITH_BLOCK_SCANS:
            return None
        relation = f"{quoted_text(self.relation(table))}::regclass"
        ((size, block_size, may_read_all),) = session.rows(
            f"SELECT pg_relation_size({relation}), current_setting('block_size')::integer,"
            f" has_table_privilege({relation}, 'SELECT')"
        )
        if not may_read_all:
            return []  # rights on columns cover neither `ctid` nor, perhaps, the key
        blocks = size // block_size
        if not blocks:
            return None  # it keeps no rows itself
        count = split.automatic_count(rows or blocks * _ROWS_A_BLOCK, readers)
        if count > 1:
            count = split.count_for_size(size, count, readers)
        cuts = [f"'({block!r},0)'::tid" for block in split.cut_points(0, blocks - 1, count)]
        return split.ranges("ctid", cuts, nullable=False)

    def export_snapshot(self, session: Session, table: Description) -> str | None:
        """The table is locked first: an older snapshot would see a rewritten table as empty."""
        ours, relation = _ours(session), self.relation(table)
        ours.execute(_BEGIN)
        try:
            ours.execute(f"LOCK TABLE {relation} IN ACCESS SHARE MODE")
        except Exception as error:
            # LOCK refuses materialized views, foreign tables, and rights on some columns only.
            if getattr(error, "sqlstate", None) not in ("42809", "42501"):
                raise
            ours.execute("ROLLBACK")
            ours.execute(_BEGIN)
        return str(session.rows("SELECT pg_export_snapshot()")[0][0])

    def join_snapshot(self, session: Session, snapshot: str) -> None:
        ours = _ours(session)
        ours.execute(_BEGIN)
        ours.execute(f"SET TRANSACTION SNAPSHOT {quoted_text(snapshot)}")
        # DDL that waits for the exporter's lock would hold this reader up, and so both, for ever.
        ours.execute("SET LOCAL lock_timeout = '30s'")

    def leave_snapshot(self, session: Session) -> None:
        _ours(session).execute("ROLLBACK")


def _ours(session: Session) -> PostgresSession:
    return cast(PostgresSession, session)
