"""MySQL and MariaDB. A schema is a database on the server; the connection's own goes unnamed."""

import ssl
from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Any

import pymysql
from pymysql.constants import ER

from loadbook.model.access import Access
from loadbook.model.source import Bound, Column, Description
from loadbook.sources.sql import mysql_session, mysql_types
from loadbook.sources.sql.catalog import KeyPart, Listed, described
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Session
from loadbook.sources.sql.mysql_clock import MysqlClock
from loadbook.sources.sql.servers import (
    CONNECT_SECONDS,
    flag,
    seconds,
    typed_options,
    unshared_snapshot,
)
from loadbook.sources.sql.types import INSTANT, is_time
from loadbook.sources.sql.values import quoted_text
from loadbook.spec.connections import MysqlConnection

_SERVERS_OWN = "('information_schema', 'mysql', 'performance_schema', 'sys')"
_TLS_SETUP = ("ssl_cert", "ssl_key", "ssl_key_password", "ssl_verify_cert", "ssl_verify_identity")


def _with_system_authorities(options: dict[str, Any]) -> dict[str, Any]:
    """Given no `ssl_ca`, the driver would silently accept a certificate for any host."""
    rest = {name: value for name, value in options.items() if name not in _TLS_SETUP}
    context = ssl.create_default_context()
    if certificate := options.get("ssl_cert"):
        context.load_cert_chain(
            certificate, options.get("ssl_key"), options.get("ssl_key_password")
        )
    return {**rest, "ssl": context}


class Mysql(Dialect):
    types = mysql_types.TYPES

    def __init__(self, connection: MysqlConnection, access: Access) -> None:
        self._connection = connection
        self._access = access
        self._clock = MysqlClock(access.name)

    def connect(self) -> mysql_session.MysqlSession:
        return mysql_session.MysqlSession(self.arguments())

    def arguments(self) -> dict[str, object]:
        """As PyMySQL takes them."""
        connection, reveal = self._connection, self._access.secrets.reveal
        known: dict[str, Callable[[str], object]] = {
            "connect_timeout": seconds,
            **dict.fromkeys(("ssl_ca", "ssl_cert", "ssl_key"), self._file),
            **dict.fromkeys(("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity"), flag),
            "ssl_key_password": str,
        }
        options = typed_options(connection, self._access, known)
        if options.get("ssl_verify_identity") and "ssl_ca" not in options:
            options = _with_system_authorities(options)
        return {
            "host": connection.host,
            "port": connection.port or 3306,
            "database": connection.database,
            "user": connection.user and reveal(connection.user),
            "password": reveal(connection.password or "").encode(),
            "connect_timeout": CONNECT_SECONDS,
            "ssl_verify_cert": "ssl_ca" in options or None,  # the driver would not use it
            **options,
        }

    def _file(self, path: str) -> str:
        return str(self._access.path(path))

    def explain(self, error: Exception) -> Fault | None:
        return mysql_session.explain(error)

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        return session.rows(
            "SELECT NULLIF(table_schema, DATABASE()), table_name FROM information_schema.tables"
            f" WHERE table_schema NOT IN {_SERVERS_OWN} OR table_schema = DATABASE()"
        )

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        own = self._connection.database
        schema = None if schema == own else schema
        where = f"table_schema = {quoted_text(schema or own)}"
        where += f" AND table_name = {quoted_text(name)}" if name else ""

        def listed(view: str, columns: str, more: str) -> list[tuple[Any, ...]]:
            return session.rows(
                f"SELECT table_name, {columns} FROM information_schema.{view} WHERE {where} {more}"
            )

        tables = listed("tables", "table_type, table_rows", "AND table_type <> 'SEQUENCE'")
        if not tables:
            return []
        columns = listed(
            "columns",
            "is_nullable, column_name, data_type, column_type, numeric_precision, numeric_scale",
            "ORDER BY ordinal_position",
        )
        keys = listed(
            "statistics", "index_name, column_name", "AND non_unique = 0 ORDER BY 2, seq_in_index"
        )
        found = described(
            (Listed((schema, t), "VIEW" in kind, rows and int(rows)) for t, kind, rows in tables),
            (((schema, table), _column(*facts)) for table, *facts in columns),
            (KeyPart((schema, t), key, key == "PRIMARY", column) for t, key, column in keys),
        )
        return [table for table in found if name or table.columns]  # a broken view has none

    def now(self, session: Session) -> Now:
        return self._clock.now(session)

    def denial(self, session: Session, table: Description, columns: Sequence[str]) -> str | None:
        """By trying, since the catalog also lists what a user may only write to."""
        relation = (
            f"{self.quote(table.schema or self._connection.database)}.{self.quote(table.table)}"
        )
        try:
            session.rows(f"SELECT {', '.join(map(self.quote, columns))} FROM {relation} LIMIT 0")
        except pymysql.MySQLError as error:
            if error.args[0] not in (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR):
                raise
            ((account,),) = session.rows("SELECT CURRENT_USER()")
            user = "@".join(map(quoted_text, account.rsplit("@", 1)))
            fix = f"Run: GRANT SELECT ON {relation} TO {user};"
            if error.args[0] == ER.COLUMNACCESS_DENIED_ERROR:
                fix += " Or leave the column out with `drop` or `columns`."
            return f"{error.args[-1]}. {fix}"
        return None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, datetime):
            return quoted_text(value.replace(tzinfo=None).isoformat(" "))
        return super().literal(value, column)

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        return mysql_types.select(expression, column)

    def at_least(self, column: Column, since: Bound) -> str:
        plain = super().at_least(column, since)
        # A partly zero date goes by its year and month: asking for those would cost the index.
        zero = (
            f" OR {self.quote(column.name)} < {_first(column)}" if isinstance(since, date) else ""
        )
        return plain + zero

    def join_snapshot(self, session: Session, snapshot: str) -> None:
        raise unshared_snapshot()

    def leave_snapshot(self, session: Session) -> None:
        session.rows("COMMIT")

    def ordinary(self, column: Column) -> str:
        name = self.quote(column.name)
        if is_time(column.type):
            return f"{name} >= {_first(column)} AND MONTH({name}) > 0 AND DAY({name}) > 0"
        if column.source_type.startswith("year"):
            return f"{name} > 1900"  # a bound below 100 would be read as a year of two digits
        return super().ordinary(column)


def _first(column: Column) -> str:
    """The earliest real time. MySQL finds no TIMESTAMP below a date that the type cannot hold."""
    return "'1970-01-01 00:00:01'" if column.type == INSTANT else "'0001-01-01'"


def _column(
    nullable: str, name: str, base: str, declared: str, digits: str | None, scale: str | None
) -> Column:
    return mysql_types.column_of(
        name, base, declared, int(digits or 0), int(scale or 0), nullable=nullable == "YES"
    )
