"""Put together what a catalog lists apart: tables, their columns and their unique indexes."""

from collections.abc import Iterable
from typing import NamedTuple

from loadbook.model.source import Column, Description
from loadbook.sources.sql.names import Name


class Listed(NamedTuple):
    name: Name
    is_view: bool
    estimated_rows: int | None


class KeyPart(NamedTuple):
    """One column of a unique index. Parts come in the index's order."""

    table: Name
    key: str  # the index's name
    is_primary: bool
    column: str | None  # None for an expression


def described(
    tables: Iterable[Listed], columns: Iterable[tuple[Name, Column]], parts: Iterable[KeyPart]
) -> list[Description]:
    columns_of: dict[Name, list[Column]] = {}
    for name, column in columns:
        columns_of.setdefault(name, []).append(column)
    keys_of: dict[Name, dict[tuple[bool, str], list[str]]] = {}
    for part in parts:
        keys = keys_of.setdefault(part.table, {})
        keys.setdefault((part.is_primary, part.key), []).append(part.column or "")
    return [
        _describe(table, columns_of.get(table.name, []), keys_of.get(table.name, {}))
        for table in tables
    ]


def _describe(
    table: Listed, columns: list[Column], keys: dict[tuple[bool, str], list[str]]
) -> Description:
    known = {column.name for column in columns}
    usable = {key: tuple(names) for key, names in keys.items() if known.issuperset(names)}
    primary = next((names for (is_primary, _), names in usable.items() if is_primary), ())
    return Description(
        *table.name,
        columns=tuple(columns),
        primary_key=primary,
        unique=tuple(dict.fromkeys(filter(None, [primary, *usable.values()]))),
        estimated_rows=None if table.is_view else table.estimated_rows,
        is_view=table.is_view,
    )
