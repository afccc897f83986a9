"""What all connections to PostgreSQL share: libpq's connection string, and reading by ADBC."""

import re
from contextlib import closing
from typing import Any

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.spec.connections import PostgresConnection

# Every query casts to built-in types, so the driver need not read every type in the catalog.
ADBC_OPTIONS = {"adbc.postgresql.type_resolver_mode": "builtin"}
_DEFAULTS = {
    "connect_timeout": "15",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}


def conninfo(connection: PostgresConnection, access: Access, **defaults: str) -> str:
    """With its secrets revealed. The connection's options override `defaults`."""
    for key in connection.options:
        if not re.fullmatch(r"\w+", key):
            raise LoadbookError(
                f"Connection {access.name!r} has the option {key!r}. Options are "
                "libpq's keywords, such as sslmode."
            )
    account = {"user": connection.user, "password": connection.password}
    settings = {
        **_DEFAULTS,
        **defaults,
        **connection.options,
        "host": connection.host,
        "port": str(connection.port or 5432),
        "dbname": connection.database,
        "client_encoding": "UTF8",
        **{key: value for key, value in account.items() if value},
    }
    return " ".join(
        f"{key}={_quoted(access.secrets.reveal(value))}" for key, value in settings.items()
    )


def _quoted(value: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", value) + "'"


def result_of(statement: Any) -> "closing[pa.RecordBatchReader]":
    """Run an ADBC statement. Only the driver manager's private reader gives the SQLSTATE of an
    error in mid-stream. A release without it still reads, but explains such errors less well."""
    stream, _ = statement.execute_query()
    try:
        from adbc_driver_manager._reader import AdbcRecordBatchReader

        take = AdbcRecordBatchReader._import_from_c
    except (ImportError, AttributeError):
        return closing(pa.RecordBatchReader.from_stream(stream))
    return closing(take(stream.address))
