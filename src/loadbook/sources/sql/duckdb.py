"""DuckDB files."""

from datetime import UTC, datetime
from typing import Any

import duckdb
import pyarrow as pa

from loadbook.model.access import Access
from loadbook.model.source import Bound, Column, Description
from loadbook.sources.sql import duckdb_types
from loadbook.sources.sql.catalog import KeyPart, Listed, described
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Session
from loadbook.sources.sql.duckdb_session import DuckdbSession
from loadbook.sources.sql.servers import CHANGED, Advice, fault_by_words
from loadbook.sources.sql.types import DECIMAL, is_time
from loadbook.sources.sql.values import quoted_text
from loadbook.spec.connections import DuckdbConnection
from loadbook.storage.duckdb_lock import BUSY

_TABLES = (
    "(SELECT database_name, schema_name, table_name, false AS is_view, estimated_size"
    " FROM duckdb_tables() UNION ALL SELECT database_name, schema_name, view_name, true, NULL"
    " FROM duckdb_views() WHERE NOT internal)"
)
_IN_THE_FILE = "database_name = current_database()"
_NOT_OURS = "NOT starts_with(table_name, '_loadbook_')"
_ADVICE: list[tuple[str, Advice]] = [
    (BUSY, ("A program that writes to a DuckDB file shuts readers out: close it there.", True)),
    ("does not exist.*read-only|read-only.*does not exist", ("Correct its path.", False)),
    ("not a valid DuckDB|Cannot open|Is a directory", ("Check its path, and the rights.", False)),
    ("extension", ("Install the extension with DuckDB itself; loadbook downloads none.", False)),
    ("No space left", ("Free some disk space, then run again.", False)),
    ("Out of Memory", ("Store the view's rows as a table, and load that.", False)),
    ("Referenced column", CHANGED),
]


class Duckdb(Dialect):
    types = duckdb_types.TYPES
    pooled = False

    def __init__(self, connection: DuckdbConnection, access: Access) -> None:
        self._path = access.path(connection.path)
        self._scratch = access.folder / ".loadbook" / "scratch"
        # The name that DuckDB itself gives the file, and that its views may use.
        name = next(filter(None, self._path.name.split(".")), "main")
        self._catalog = (
            f"{name}_db" if name.lower() in ("main", "memory", "system", "temp") else name
        )

    def connect(self) -> Session:
        return DuckdbSession(self._path, self._catalog, self._scratch)

    def explain(self, error: Exception) -> Fault | None:
        if not isinstance(error, duckdb.Error | OSError | pa.ArrowException):
            return None
        return fault_by_words(str(error).partition("\n")[0], _ADVICE)

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        return session.rows(
            f"SELECT schema_name, table_name FROM {_TABLES} WHERE {_IN_THE_FILE} AND {_NOT_OURS}"
        )

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        where = f"{_IN_THE_FILE} AND " + (
            f"table_name = {quoted_text(name)}" if name else _NOT_OURS
        )
        if schema or name:
            where += f" AND schema_name = {quoted_text(schema or 'main')}"

        def listed(columns: str, source: str, more: str = "") -> list[tuple[Any, ...]]:
            return session.rows(
                f"SELECT (schema_name, table_name), {columns} FROM {source} WHERE {where} {more}"
            )

        tables = listed("is_view, estimated_size", _TABLES)
        if not tables:
            return []
        columns = listed(
            "column_name, data_type, is_nullable", "duckdb_columns()", "ORDER BY column_index"
        )
        keys = listed(
            "constraint_name, constraint_type = 'PRIMARY KEY', constraint_column_names",
            "duckdb_constraints()",
            "AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')",
        )
        return described(
            (Listed(*table) for table in tables),
            (
                (table, duckdb_types.column_of(column, declared, nullable=nullable))
                for table, column, declared, nullable in columns
            ),
            (KeyPart(t, key, primary, name) for t, key, primary, names in keys for name in names),
        )

    def now(self, session: Session) -> Now:
        session.rows(self.ping)  # once the file is ours, no writer has a transaction open
        local = datetime.now(UTC).astimezone()
        return Now(local, local.tzinfo or UTC)

    def relation(self, table: Description) -> str:
        return f"{self.quote(self._catalog)}.{super().relation(table)}"

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, bytes):
            return f"from_hex('{value.hex()}')"
        if isinstance(value, str) and "\x00" in value:
            return f"decode(from_hex('{value.encode().hex()}'))"
        if column.is_long_number:  # unquoted, a number of over 38 digits would be a float
            return quoted_text(str(value))
        return super().literal(value, column)

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        return duckdb_types.select(expression, column, as_text)

    def at_least(self, column: Column, since: Bound) -> str:
        plain = super().at_least(column, since)
        name = self.quote(column.name)
        return f"{plain} OR {name} = '-infinity'" if is_time(column.type) else plain

    def ordinary(self, column: Column) -> str:
        name = self.quote(column.name)
        if is_time(column.type):
            return f"isfinite({name}) AND year({name}) BETWEEN 2 AND 9998"
        return f"isfinite({name})" if pa.types.is_floating(column.type) else f"{name} IS NOT NULL"

    def extreme(self, column: Column, relation: str, where: str, *, highest: bool) -> str:
        """As text, since the driver needs another package to hand over a time with a zone."""
        value = f"{'max' if highest else 'min'}({self.quote(column.name)})"
        return f"SELECT {self.select(value, column, True)} FROM {relation} WHERE {where}"

    def splits_as(self, column: Column) -> pa.DataType:
        return DECIMAL if column.is_long_number else column.type

    def own_split(self, session: Session, table: Description, readers: int) -> list[str] | None:
        return []  # readers take turns at the file, and DuckDB has threads of its own
