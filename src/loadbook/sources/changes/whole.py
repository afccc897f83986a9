"""A snapshot's reading, for a server on which only one session can see the snapshot."""

from loadbook.model.source import Description, Reading, Request
from loadbook.sources.sql.dialect import Dialect, Query
from loadbook.sources.sql.names import shown


def whole_table(
    dialect: Dialect,
    table: Description,
    request: Request,
    snapshot: str,
    warnings: tuple[str, ...] = (),
) -> Reading:
    known = {column.name: column for column in table.columns}
    columns = tuple(known[name] for name in request.columns)
    sql = f"SELECT {dialect.select_list(columns, request.as_text)} FROM {dialect.relation(table)}"
    name = shown((table.schema, table.table))
    return Reading([Query(sql, name, columns, request.as_text, snapshot)], warnings=warnings)
