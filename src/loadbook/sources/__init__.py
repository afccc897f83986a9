"""Sources, chosen by a connection's type. A driver is imported only when its type is used."""

from __future__ import annotations

import importlib
from contextlib import closing
from typing import TYPE_CHECKING

from loadbook.errors import LoadbookError, import_extra, suggest
from loadbook.importing import allow_pandas
from loadbook.spec.connections import FilesConnection, RestConnection
from loadbook.spec.patterns import SOURCE_GROUP

if TYPE_CHECKING:
    from loadbook.model.access import Access
    from loadbook.model.feed import Feed
    from loadbook.model.source import Source
    from loadbook.spec.connections import Connection

MAX_JOB_ROWS = 100_000

# By connection type: its module under sources.sql, its Dialect, and the extra with its driver.
DIALECTS: dict[str, tuple[str, str, str | None]] = {
    "sqlite": ("sqlite", "Sqlite", None),
    "postgres": ("postgres", "Postgres", "postgres"),
    "mysql": ("mysql", "Mysql", "mysql"),
    "duckdb": ("duckdb", "Duckdb", None),
    "sqlserver": ("sqlserver", "SqlServer", "sqlserver"),
    "oracle": ("oracle", "Oracle", "oracle"),
    "sqlalchemy": ("generic", "Generic", None),
}


def open_source(connection: Connection, access: Access) -> Source | Feed:
    """Nothing is connected until the source is first asked for something."""
    if isinstance(connection, FilesConnection):
        from loadbook.sources.files.feed import FileFeed

        return FileFeed(connection, access)
    if isinstance(connection, RestConnection):
        from loadbook.sources.rest.feed import RestFeed

        return RestFeed(connection, access)
    if connection.type not in DIALECTS or connection.type == "sqlalchemy":
        allow_pandas()
    if connection.type not in DIALECTS:
        return _open_plugin(connection, access)
    from loadbook.sources.sql.source import SqlSource

    name, dialect, extra = DIALECTS[connection.type]
    path = f"{__name__}.sql.{name}"
    module = import_extra(path, extra=extra) if extra else importlib.import_module(path)
    return SqlSource(getattr(module, dialect)(connection, access), connection, access)


def _open_plugin(connection: Connection, access: Access) -> Source:
    from importlib.metadata import entry_points

    from loadbook.sources.plugin import PluginSource

    plugins = entry_points(group=SOURCE_GROUP)
    if connection.type not in plugins.names:
        raise LoadbookError(
            f"Connection {access.name!r} has type {connection.type!r}, which is not a source. "
            f"{suggest(connection.type, [*DIALECTS, *plugins.names])} If another package provides "
            "it, install that package."
        )
    return PluginSource(plugins[connection.type], connection, access)


def read_rows(connection: Connection, access: Access, table: str) -> list[dict[str, object]]:
    """Every row of a small table, such as one named under `job_tables`."""
    from loadbook.model.cancel import Cancel
    from loadbook.model.feed import Feed
    from loadbook.model.source import Request
    from loadbook.spec.jobs import Load

    load = Load(name="jobs", stage="none", source=access.name, table=table, target="none")
    cancel = Cancel()
    rows: list[dict[str, object]] = []
    with closing(open_source(connection, access)) as source:
        if isinstance(source, Feed):
            raise LoadbookError(
                f"{access.name!r} is not a database. Put a CSV file of jobs under jobs/ instead."
            )
        found = source.describe(load)
        request = Request(tuple(column.name for column in found.columns))
        with source.plan(load, found, request, cancel) as reading:
            for chunk in (c for piece in reading.slices for c in source.read(piece, cancel)):
                rows += chunk.rows.to_pylist()
                if len(rows) > MAX_JOB_ROWS:
                    raise LoadbookError(
                        f"{table!r} has more than {MAX_JOB_ROWS:,} rows, which is too many for a "
                        "table of jobs. Check the name under job_tables."
                    )
    return rows
