"""What the conformance suite needs of a database.

To add one, put a file in `harnesses/`, named for its server fixture if it has one, with
`def harness(request, tmp_path) -> Harness`. It may skip. Its database must start empty.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.source import Request
from loadbook.secrets import open_secrets
from loadbook.shaping.convert import convert
from loadbook.sources import open_source
from loadbook.spec.connections import connection_from
from loadbook.spec.jobs import Load
from loadbook.spec.project import SecretStore

STANDARD_TYPES = {
    "integer": "BIGINT",
    "decimal": "DECIMAL(12,2)",
    "float": "DOUBLE PRECISION",
    "text": "VARCHAR(200)",
    "binary": "VARBINARY(200)",
    "date": "DATE",
    "timestamp": "TIMESTAMP(6)",
}


def double_quoted(name):
    return '"' + name.replace('"', '""') + '"'


def standard_literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, int | float):
        return repr(value)
    return "'" + str(value).replace("'", "''") + "'"


@dataclass
class Harness:
    connection: dict  # as a spec gives it
    execute: Callable[[str], object]  # runs and commits one statement, without parameters
    folder: Path
    types: Mapping[str, str] = field(default_factory=dict)  # where not STANDARD_TYPES
    quote: Callable[[str], str] = double_quoted
    literal: Callable[[object], str] = standard_literal
    schema: str | None = None  # the default one, by which `schema.table` finds a table
    endless: str | None = None  # a SELECT of one column `n` that yields nothing for minutes
    running: Callable[[], int] | None = None  # how many such SELECTs the server is running
    shares_snapshot: bool = False
    knows_keys: bool = True
    opened: ExitStack = field(default_factory=ExitStack)

    def create(self, table, columns, rows=(), key=()):
        """`columns` maps names to keys of STANDARD_TYPES, or to the database's own types."""
        types = {**STANDARD_TYPES, **self.types}
        parts = [
            f"{self.quote(name)} {types.get(kind, kind)}{' NOT NULL' if name in key else ''}"
            for name, kind in columns.items()
        ]
        parts += [f"PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else []
        self.execute(f"CREATE TABLE {self.quote(table)} ({', '.join(parts)})")
        self.insert(table, rows)

    def insert(self, table, rows):
        if values := [f"({', '.join(map(self.literal, row))})" for row in rows]:
            self.execute(f"INSERT INTO {self.quote(table)} VALUES {', '.join(values)}")

    @property
    def access(self):
        return Access("shop", self.folder, open_secrets(SecretStore(), self.folder))

    def source(self, **fields):
        source = open_source(connection_from({**self.connection, **fields}), self.access)
        return self.opened.enter_context(closing(source))

    def read(self, table, *, source=None, fields=None, **asked):
        """Read a table as a load would. `fields` are the load's; the rest is the Request's."""
        source = source or self.source()
        load = load_of(table, **(fields or {}))
        found = source.describe(load)
        request = Request(**{"columns": tuple(c.name for c in found.columns), **asked})
        with source.plan(load, found, request, Cancel()) as reading:
            slices = [list(source.read(piece, Cancel())) for piece in reading.slices]
        return Read(found, request, reading, slices)


def load_of(table, **fields):
    return Load(name="job", stage="raw", source="shop", target="lake", table=table, **fields)


@dataclass(frozen=True)
class Read:
    table: object
    request: object
    reading: object
    slices: list

    @property
    def chunks(self):
        return [chunk for chunks in self.slices for chunk in chunks]

    @property
    def sizes(self):
        return [sum(len(chunk.rows) for chunk in chunks) for chunks in self.slices]

    def column(self, name):
        return next(column for column in self.table.columns if column.name == name)

    def raw(self, name):
        """As the source handed them over."""
        return [value for chunk in self.chunks for value in chunk.rows[name].to_pylist()]

    def values(self, name):
        """In the described type, once shaping has parsed what came as text."""
        kind = pa.string() if name in self.request.as_text else self.column(name).type
        values = []
        for chunk in self.chunks:
            assert chunk.rows[name].type in (kind, pa.string())
            converted = convert(chunk.rows[name], kind)
            assert converted.misfits is None
            values += converted.values.to_pylist()
        return values

    @property
    def rows(self):
        """Sorted by the first column."""
        rows = zip(*map(self.values, self.request.columns), strict=True)
        return sorted(rows, key=lambda row: row[0])

    @property
    def ids(self):
        return sorted(self.values("id"))
