"""Where rows land. Each target is imported only when a connection needs it."""

from loadbook.errors import LoadbookError, import_extra
from loadbook.model.access import Access
from loadbook.model.target import Target
from loadbook.spec.connections import (
    TARGET_TYPES,
    Connection,
    DeltaConnection,
    DuckdbConnection,
    PostgresConnection,
)


def open_target(connection: Connection, access: Access) -> Target:
    if isinstance(connection, DeltaConnection):
        from loadbook.targets.delta.target import DeltaTarget

        return DeltaTarget(connection, access)
    if isinstance(connection, DuckdbConnection):
        from loadbook.targets.duckdb import DuckdbTarget

        return DuckdbTarget(connection, access)
    if isinstance(connection, PostgresConnection):
        module = import_extra("loadbook.targets.postgres", extra="postgres")
        target: Target = module.PostgresTarget(connection, access)
        return target
    raise LoadbookError(
        f"Connection {access.name!r} is of type {connection.type}, which cannot be a target. "
        f"Use one of: {', '.join(sorted(TARGET_TYPES))}."
    )
