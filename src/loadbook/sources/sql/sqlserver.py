"""SQL Server, Azure SQL and Fabric's SQL endpoints."""

from datetime import date
from typing import Any

import mssql_python

from loadbook.model.access import Access
from loadbook.model.source import Bound, Column, Description
from loadbook.sources.sql import sqlserver_session, sqlserver_types
from loadbook.sources.sql.catalog import KeyPart, Listed, described
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Session
from loadbook.sources.sql.servers import hidden_transactions, now_by_age, unshared_snapshot
from loadbook.sources.sql.values import quoted_text
from loadbook.spec.connections import SqlServerConnection

_OBJECTS = "sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id"
_USERS_OWN = "o.type IN ('U', 'V') AND o.is_ms_shipped = 0"
_ESTIMATE = (
    "(SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND p.index_id < 2)"
)
# An alias type has its base's system_type_id. Types of the CLR share one that has no name.
_COLUMN = (
    "c.is_nullable, c.name, COALESCE(TYPE_NAME(NULLIF(c.system_type_id, 240)),"
    " TYPE_NAME(c.user_type_id)), TYPE_NAME(c.user_type_id), c.max_length, c.precision, c.scale"
)
_COLUMNS = "JOIN sys.columns c ON c.object_id = o.object_id"
_KEYS = (
    "JOIN sys.indexes i ON i.object_id = o.object_id AND i.is_unique = 1 AND i.has_filter = 0"
    " AND i.is_disabled = 0 AND i.is_hypothetical = 0"
    " JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id"
    " AND k.key_ordinal > 0"
    " JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id"
)
_CLOCK = "SELECT CONVERT(varchar(26), SYSUTCDATETIME(), 121), DATEPART(tz, SYSDATETIMEOFFSET())"
_OLDEST_AGE = (
    "SELECT DATEDIFF(second, MIN(t.transaction_begin_time), GETDATE())"
    " FROM sys.dm_tran_active_transactions t JOIN sys.dm_tran_database_transactions d"
    " ON d.transaction_id = t.transaction_id"
    " WHERE d.database_id = DB_ID() AND t.transaction_type IN (1, 4)"  # those that may write
)


class SqlServer(Dialect):
    types = sqlserver_types.TYPES

    def __init__(self, connection: SqlServerConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    def connect(self) -> Session:
        address = sqlserver_session.connection_string(self._connection, self._access)
        return sqlserver_session.SqlServerSession(address)

    def explain(self, error: Exception) -> Fault | None:
        return sqlserver_session.explain(error)

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        return session.rows(f"SELECT s.name, o.name FROM {_OBJECTS} WHERE {_USERS_OWN}")

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        if name:  # found as a query would find it: in the user's default schema, then in dbo
            path = self.relation(Description(schema, name, ()))
            where = f"o.type IN ('U', 'V') AND o.object_id = OBJECT_ID(N{quoted_text(path)})"
        else:
            where = _USERS_OWN + (f" AND s.name = N{quoted_text(schema)}" if schema else "")

        def listed(columns: str, joins: str, order: str) -> list[tuple[Any, ...]]:
            return session.rows(
                f"SELECT s.name, o.name, {columns} FROM {_OBJECTS} {joins} WHERE {where}"
                f" ORDER BY {order}"
            )

        tables = listed(f"o.type, {_ESTIMATE}", "", "o.name")
        if not tables:
            return []
        columns = listed(_COLUMN, _COLUMNS, "c.column_id")
        keys = listed("i.name, i.is_primary_key, c.name", _KEYS, "i.index_id, k.key_ordinal")
        return described(
            (Listed((s, table), kind.strip() == "V", rows) for s, table, kind, rows in tables),
            (((s, table), _column(*facts)) for s, table, *facts in columns),
            (KeyPart((s, table), *part) for s, table, *part in keys),
        )

    def now(self, session: Session) -> Now:
        ((utc, offset),) = session.rows(_CLOCK)
        try:
            ((age,),) = session.rows(_OLDEST_AGE)
        except mssql_python.ProgrammingError:  # no right to these views, or an edition without
            warning = hidden_transactions(self._access.name, "VIEW SERVER STATE")
            return now_by_age(utc, offset, None, warning)
        return now_by_age(utc, offset, age, None)

    def quote(self, name: str) -> str:
        return "[" + name.replace("]", "]]") + "]"

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, date):
            return sqlserver_types.time_literal(value, column)
        if isinstance(value, bytes):
            return f"0x{value.hex()}"
        if isinstance(value, str):
            # Beside N'...', a varchar column is ordered by other rules than its MAX, and scanned.
            narrow = sqlserver_types.base_of(column) in ("char", "varchar") and value.isascii()
            return ("" if narrow else "N") + quoted_text(value)
        return super().literal(value, column)

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        return sqlserver_types.select(expression, column, as_text)

    def join_snapshot(self, session: Session, snapshot: str) -> None:
        raise unshared_snapshot()

    def leave_snapshot(self, session: Session) -> None:
        session.rows(f"COMMIT; {sqlserver_session.PLAIN_ISOLATION}")

    def extreme(self, column: Column, relation: str, where: str, *, highest: bool) -> str:
        if highest and column.source_type == "rowversion":
            return "SELECT MIN_ACTIVE_ROWVERSION()"  # no uncommitted row has a lower one
        return super().extreme(column, relation, where, highest=highest)


def _column(
    nullable: bool, name: str, base: str, own: str, length: int, digits: int, scale: int
) -> Column:
    base = own if own == "vector" else base  # which the catalog lists as a kind of varbinary
    return sqlserver_types.column_of(name, base, length, digits, scale, nullable=nullable)
