"""Each test gets a database of its own, so the login needs CREATE DATABASE."""

import uuid
from contextlib import closing

from loadbook.spec.connections import connection_from
from tests.sources.harness import Harness, standard_literal
from tests.sources.harnesses._own_server import connection_from_variable


def literal(value):
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    return ("N" if isinstance(value, str) else "") + standard_literal(value)


def harness(request, tmp_path):
    admin, _ = connection_from_variable("sqlserver", request)

    import mssql_python

    from loadbook.sources.sql.sqlserver_session import connection_string

    def execute(sql, connection=None):
        address = connection_string(connection_from(connection or db.connection), db.access)
        with closing(mssql_python.connect(address, autocommit=True)) as session:
            session.cursor().execute(sql, use_prepare=False)

    name = f"test_{uuid.uuid4().hex[:12]}"
    db = Harness(
        {**admin, "database": name},
        execute,
        tmp_path,
        types={"text": "NVARCHAR(200)", "timestamp": "DATETIME2(6)"},
        quote=lambda name: "[" + name.replace("]", "]]") + "]",
        literal=literal,
        schema="dbo",
        endless="SELECT MAX(CHECKSUM(a.name, b.name, c.name)) AS n"
        " FROM sys.all_columns a, sys.all_columns b, sys.all_columns c",
    )
    execute(f"CREATE DATABASE {name}", admin)
    drop = f"ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE {name}"
    db.opened.callback(execute, drop, admin)
    return db
