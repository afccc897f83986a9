"""What the DuckDB and PostgreSQL targets share: names, types, the receipt's row and plain SQL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import pyarrow as pa

from loadbook.errors import CommitRefused, LoadbookError
from loadbook.model.receipt import Receipt
from loadbook.model.target import PLACE, Ends

RECEIPTS = "_loadbook_receipts"


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: str | int | bool | datetime | None) -> str:
    """For a session in UTC in which a backslash is an ordinary character."""
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(value)
    text = value.isoformat(" ") if isinstance(value, datetime) else value
    return "'" + text.replace("'", "''") + "'"


class DatabaseTable:
    """What a Table need not do in a database, which takes any new column and tidies itself."""

    def check_additions(self, new: "list[pa.Field]") -> None:
        pass

    def keep_up(self, retention: timedelta) -> None:
        pass


@dataclass(frozen=True)
class TableName:
    schema: str
    table: str

    @classmethod
    def parse(cls, typed: str, *, default_schema: str) -> "TableName":
        schema, dot, table = typed.partition(".")
        if not dot:
            schema, table = default_schema, typed
        if not schema or not table or "\x00" in typed:
            raise LoadbookError(f"{typed!r} cannot name a table. Write TABLE or SCHEMA.TABLE.")
        if table.lower() == RECEIPTS:
            raise LoadbookError(f"loadbook keeps {RECEIPTS}. Choose another `target_table`.")
        return cls(schema, table)

    @property
    def sql(self) -> str:
        return f"{quote(self.schema)}.{quote(self.table)}"

    def beside(self, table: str) -> "TableName":
        return TableName(self.schema, table)

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"


@dataclass(frozen=True)
class Types:
    """A database's name for each type, spelled as its catalog spells it."""

    plain: Mapping[pa.DataType, str]
    decimal: str

    def to_sql(self, kind: pa.DataType) -> str:
        if pa.types.is_list(kind):
            return self.to_sql(kind.value_type) + "[]"
        if pa.types.is_decimal128(kind):
            return f"{self.decimal}({kind.precision},{kind.scale})"
        if kind not in self.plain:
            raise LoadbookError(f"This target has no type for {kind}. Give the column a `cast`.")
        return self.plain[kind]

    def to_arrow(self, name: str) -> pa.DataType | None:
        """None for a type that loadbook never writes."""
        if name.endswith("[]"):
            item = None if name.endswith("[][]") else self.to_arrow(name[:-2])
            return None if item is None else pa.list_(item)
        if digits := re.fullmatch(rf"{self.decimal}\((\d+),(\d+)\)", name):
            precision, scale = int(digits[1]), int(digits[2])
            return pa.decimal128(precision, scale) if scale <= precision <= 38 else None
        return next((kind for kind, known in self.plain.items() if known == name), None)

    def columns(self, schema: pa.Schema) -> dict[str, str]:
        return {field.name: self.to_sql(field.type) for field in schema}

    def schema(self, columns: Mapping[str, str]) -> pa.Schema:
        """A column of someone else's type is seen as text."""
        return pa.schema(
            (name, self.to_arrow(kind) or pa.string()) for name, kind in columns.items()
        )


@dataclass(frozen=True)
class Stamp:
    """A row of the receipts table: a receipt, and the table as its commit left it."""

    receipt: str
    identity: str
    rows: int


@dataclass(frozen=True)
class Held:
    """A table at one moment. A commit goes ahead only if it finds the same again."""

    columns: Mapping[str, str] | None = None  # with their SQL types. None: there is no table
    identity: str = ""
    stamp: Stamp | None = None  # it outlives a dropped table

    def receipt(self, *, replaced: bool, rows: int | None) -> Receipt | None:
        """`rows` is the table's count, if it was cheap or there was a reason to take it."""
        if self.columns is None or self.stamp is None:
            return None
        receipt = Receipt.from_json(self.stamp.receipt)
        if replaced:
            return replace(receipt, doubt="the table was dropped and made again by someone else")
        if rows not in (None, self.stamp.rows):
            found = f"the table holds {rows:,} rows where the last load left {self.stamp.rows:,}"
            return replace(receipt, doubt=found)
        return receipt


def changed_meanwhile(name: TableName) -> CommitRefused:
    return CommitRefused(f"{name} changed while it was being loaded. Nothing was committed.")


def foreign_column(name: TableName, column: str, kind: str) -> LoadbookError:
    return LoadbookError(
        f"Column {column!r} of {name} has the type {kind}, which loadbook does not write. Change "
        "it to a type listed in docs/targets.md, or drop the table so that it is loaded whole."
    )


def not_a_table(name: TableName) -> LoadbookError:
    return LoadbookError(f"{name} exists and is not a table. Choose another `target_table`.")


def create_receipts(name: TableName) -> str:
    return (
        f"CREATE TABLE IF NOT EXISTS {name.beside(RECEIPTS).sql} (table_name text PRIMARY KEY, "
        "sequence bigint NOT NULL, committed_at timestamptz NOT NULL, receipt text NOT NULL, "
        "table_identity text NOT NULL, table_rows bigint NOT NULL)"
    )


def select_stamp(name: TableName) -> str:
    return (
        f"SELECT receipt, table_identity, table_rows FROM {name.beside(RECEIPTS).sql} "
        f"WHERE table_name = {literal(name.table)}"
    )


def write_stamp(name: TableName, sequence: int, stamp: Stamp) -> str:
    changing = ("sequence", "committed_at", "receipt", "table_identity", "table_rows")
    return (
        f"INSERT INTO {name.beside(RECEIPTS).sql} (table_name, {', '.join(changing)}) "
        f"VALUES ({literal(name.table)}, {sequence}, now(), {literal(stamp.receipt)}, "
        f"{literal(stamp.identity)}, {stamp.rows}) ON CONFLICT (table_name) DO UPDATE SET "
        + ", ".join(f"{column} = excluded.{column}" for column in changing)
    )


def create_table(name: TableName, columns: Mapping[str, str]) -> str:
    listed = ", ".join(f"{quote(column)} {kind}" for column, kind in columns.items())
    return f"CREATE TABLE {name.sql} ({listed})"


def end_rows(name: TableName, ends: Ends, keys: str, match: str) -> str:
    """Remove or close the rows `held` that `match` a row `given` of the relation `keys`."""
    if ends.open_while_null:
        match += f" AND held.{quote(ends.open_while_null)} IS NULL"
    if not ends.closing:
        return f"DELETE FROM {name.sql} AS held USING {keys} AS given WHERE {match}"
    closing = ", ".join(f"{quote(key)} = {literal(value)}" for key, value in ends.closing.items())
    return f"UPDATE {name.sql} AS held SET {closing} FROM {keys} AS given WHERE {match}"


def matching(keys: Iterable[str], operator: str = "=") -> str:
    return " AND ".join(
        f"held.{quote(key)} {operator} given.c{place}" for place, key in enumerate(keys)
    )


def numbered(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Staged columns are c0, c1 and so on, so that no name can trouble a bulk loader."""
    return batch.rename_columns([f"c{place}" for place in range(batch.num_columns)])


def scanned(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch's first columns in the schema's names and types, and a null PLACE."""
    columns = [batch.column(place).cast(field.type) for place, field in enumerate(schema)]
    place = pa.nulls(batch.num_rows, pa.int64())
    return pa.record_batch([*columns, place], schema=schema.append(pa.field(PLACE, pa.int64())))
