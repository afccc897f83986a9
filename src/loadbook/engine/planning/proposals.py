"""Propose a load for a table from what its catalog says. Reads and writes nothing."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import pyarrow as pa

from loadbook.model.source import Column, Description
from loadbook.model.target import FILE

_LONGEST_NAME = 50  # leaves room for a number and `_rejects` within PostgreSQL's 63 bytes

# The whole name must say it: `password_changed_at` and `next_update_date` date something else.
_WHEN = "(?:at|on|date|time|datetime|timestamp|stamp|ts|tstamp|dt|dttm|dtm|utc|gmt|when)"
_CHANGED = "(?:modified|modification|modify|mod|updated|update|upd|changed|change|edited|write)"
_LAST_MODIFIED = re.compile(
    f"(?:sys|system|row|record)?{_WHEN}?(?:last|latest)?{_CHANGED}{_WHEN}{{0,3}}|mtime"
)
# A key is compared exactly, which these types make unsafe or impossible.
_POOR_KEYS = (pa.types.is_floating, pa.types.is_list)


@dataclass(frozen=True)
class Proposal:
    name: str
    schema: str | None
    table: str
    pattern: str
    keys: tuple[str, ...]
    watermark: tuple[str, ...]
    estimated_rows: int | None
    note: str | None = None
    reads: str = "table"  # the field of a load that `table` goes into


def is_files(table: Description) -> bool:
    """A folder's families of files come with no column but the path."""
    return [column.name for column in table.columns] == [FILE]


def propose(table: Description, name: str) -> Proposal:
    if is_files(table):
        # One name is sent again and again. Many names each bring new rows.
        pattern = "append" if "*" in table.table else "full_reload"
        return Proposal(name, None, table.table, pattern, (), (), None, reads="files")
    keys = _keys(table)
    stamps = [column for column in table.columns if _says_last_modified(column, table.table)]
    usable = sorted(filter(_is_ordered_in_time, stamps), key=_preference)
    note = None
    if usable and not keys:
        note = f"{usable[0].name} could be its watermark, but it has no key to merge on"
    elif stamps and not usable:
        note = f"{stamps[0].name} could be its watermark, but its type is not a time"
    watermark: tuple[str, ...] = (usable[0].name,) if usable and keys else ()
    if keys and table.is_endpoint:
        watermark = watermark or _audit_dates(table)
    reads = "endpoint" if table.is_endpoint else "table"
    pattern = "incremental_by_watermark" if watermark else "full_reload"
    return Proposal(
        name, table.schema, table.table, pattern, keys, watermark, table.estimated_rows, note, reads
    )


def _audit_dates(table: Description) -> tuple[str, ...]:
    """CMiC's pair: the update date is null until a row is first changed."""
    names = [column.name for column in table.columns]
    updated = [name for name in names if name.endswith("IuUpdateDate")]
    pair = [*updated, *(name.replace("IuUpdate", "IuCreate") for name in updated)]
    return tuple(pair) if len(pair) == 2 and pair[1] in names else ()


def _keys(table: Description) -> tuple[str, ...]:
    if table.primary_key:
        return table.primary_key
    sound = {
        column.name
        for column in table.columns
        if not column.nullable and not any(poor(column.type) for poor in _POOR_KEYS)
    }
    return min((key for key in table.unique if sound.issuperset(key)), key=len, default=())


def _is_row_version(column: Column) -> bool:
    # SQL Server's catalog still calls a rowversion `timestamp`.
    named = column.source_type.lower() in ("rowversion", "timestamp")
    return named and bool(pa.types.is_binary(column.type))


def _says_last_modified(column: Column, table: str) -> bool:
    name, own = (snake_case(text).replace("_", "") for text in (column.name, table))
    spellings = (name, name.removeprefix(own), name.removeprefix(own.removesuffix("s")))
    return _is_row_version(column) or any(map(_LAST_MODIFIED.fullmatch, spellings))


def _is_ordered_in_time(column: Column) -> bool:
    return _is_row_version(column) or bool(pa.types.is_temporal(column.type))


def _preference(column: Column) -> tuple[bool, bool, bool]:
    return not _is_row_version(column), pa.types.is_date(column.type), column.nullable


def snake_case(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text.replace("ß", "ss"))
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    parted = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", plain)
    return "_".join(re.findall(r"[a-z0-9]+", parted.lower()))


def free_name(table: Description, connection: str, taken: set[str], *, qualify: bool) -> str:
    """The plainest name that is not in `taken`, which is case-folded. `qualify` puts the schema
    first, for a table whose name is also used in another schema."""
    return next(
        name
        for name in _names(table, connection, qualify)
        if name not in taken and f"{name}_rejects" not in taken
    )


def _names(table: Description, connection: str, qualify: bool) -> Iterator[str]:
    words = table.table
    if table.is_endpoint:
        words = words.partition("?")[0].rstrip("/").rpartition("/")[2]
    elif is_files(table):
        parts = re.sub(r"\[0-9\]|(\.[A-Za-z]+)+$", "", words).split("/")
        words = "_".join(dict.fromkeys(map(snake_case, parts)))
    base = snake_case(words) or ("files" if is_files(table) else "table")
    if qualify and (schema := snake_case(table.schema or "")):
        base = f"{schema}_{base}"
    prefixed = f"{snake_case(connection)}_{base}"[:_LONGEST_NAME].strip("_")
    if not prefixed[0].isalpha():
        prefixed = f"t_{prefixed}"
    if base[0].isalpha() and base != "table":
        yield base[:_LONGEST_NAME].rstrip("_")
    yield prefixed
    yield from (f"{prefixed}_{number}" for number in count(2))
