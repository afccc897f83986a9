"""Each test gets a user of its own, so the login needs to create and drop users."""

import uuid
from datetime import date, datetime

import pytest

from tests.sources.harness import Harness, standard_literal
from tests.sources.harnesses._own_server import connection_from_variable


def literal(value):
    if isinstance(value, bytes):
        return f"HEXTORAW('{value.hex()}')"
    if isinstance(value, date):
        return f"{'TIMESTAMP' if isinstance(value, datetime) else 'DATE'} '{value}'"
    return standard_literal(value)


class OracleHarness(Harness):
    def create(self, table, columns, rows=(), key=()):
        if '"' in table:
            pytest.skip("a name in Oracle cannot hold a double quote")
        if "date" in columns.values():
            pytest.skip("Oracle has no type for a date alone")
        super().create(table, columns, rows, key)

    def insert(self, table, rows):
        selects = [f"SELECT {', '.join(map(literal, row))} FROM dual" for row in rows]
        if selects:
            self.execute(f"INSERT INTO {self.quote(table)} {' UNION ALL '.join(selects)}")


def harness(request, tmp_path):
    admin, password = connection_from_variable("oracle", request)

    import oracledb

    name = f"TEST_{uuid.uuid4().hex[:12].upper()}"

    def execute(sql, user=name):
        where = {"host": admin["host"], "port": admin["port"], "service_name": admin["database"]}
        with oracledb.connect(user=user, password=password, **where) as session:
            session.autocommit = True
            session.cursor().execute(sql)

    execute(f'CREATE USER {name} IDENTIFIED BY "{password}"', admin["user"])
    rights = "CREATE SESSION, CREATE TABLE, CREATE VIEW, UNLIMITED TABLESPACE"
    execute(f"GRANT {rights} TO {name}", admin["user"])
    db = OracleHarness(
        {**admin, "user": name},
        execute,
        tmp_path,
        types={
            "integer": "NUMBER(19)",
            "float": "BINARY_DOUBLE",
            "text": "VARCHAR2(200 CHAR)",
            "binary": "RAW(200)",
        },
        literal=literal,
        schema=name,
        endless="SELECT COUNT(*) AS n FROM all_objects a, all_objects b, all_objects c",
    )
    db.opened.callback(execute, f"DROP USER {name} CASCADE", admin["user"])
    return db
