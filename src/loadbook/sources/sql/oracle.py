"""Oracle, through python-oracledb's thin mode, which needs no Oracle client."""

import re
from collections.abc import Callable, Generator, Mapping
from datetime import date, datetime
from typing import Any

import oracledb
import pyarrow as pa

from loadbook.model.access import Access
from loadbook.model.source import Bound, Chunk, Column, Description
from loadbook.sources.sql import oracle_types, servers
from loadbook.sources.sql.catalog import KeyPart, Listed, described
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Query, Session
from loadbook.sources.sql.fitting import fitted_batch
from loadbook.sources.sql.types import DECIMAL, TEXT, is_time
from loadbook.sources.sql.values import as_bound, quoted_text
from loadbook.spec.connections import OracleConnection

_SETUP = (
    "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,' NLS_CALENDAR = 'GREGORIAN'"
    " NLS_SORT = BINARY NLS_COMP = BINARY",
    "ALTER SESSION SET TIME_ZONE = '+00:00'",
)
_CELLS_AT_ONCE = 50_000
_HUGE_ROWS_AT_ONCE = 100
_USERS_OWN = "{0} IN (SELECT username FROM all_users WHERE oracle_maintained = 'N')"
_DEFAULT_SCHEMA = "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"
_TABLES = (
    "(SELECT owner, table_name, 0 AS is_view, num_rows FROM all_tables WHERE nested = 'NO'"
    " AND secondary = 'N' AND dropped = 'NO' AND (iot_type IS NULL OR iot_type = 'IOT')"
    " UNION ALL SELECT owner, view_name, 1, NULL FROM all_views) t"
)
_KEYS = (
    "all_constraints t JOIN all_cons_columns c ON c.owner = t.owner"
    " AND c.constraint_name = t.constraint_name AND t.constraint_type IN ('P', 'U')"
    " AND t.status = 'ENABLED' AND t.validated = 'VALIDATED'"
)
_CLOCK = (
    "SELECT TO_CHAR(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'YYYY-MM-DD HH24:MI:SS.FF6'),"
    " TO_CHAR(SYSTIMESTAMP, 'TZH:TZM') FROM dual"
)
_OLDEST_AGE = "SELECT CEIL((SYSDATE - MIN(start_date)) * 86400) FROM gv$transaction"
_ADVICE: list[tuple[str, servers.Advice]] = [
    ("ORA-(01017|28000|28001|01045)|DPY-400[01]", servers.REFUSED),
    ("DPY-600[13]|ORA-125(05|14)", ("Check `database`, which is the service's name.", False)),
    ("DPY-30(01|10|15)", ("Thin mode cannot; use type: sqlalchemy and Oracle's client.", False)),
    ("certificate|wallet|DPY-600[268]", ("Check the wallet under options.", False)),
    ("ORA-(00018|00020|02391|1251[69]|12520)", servers.CROWDED),
    ("DPY-600[05]|not known|name resolution|refused|timed out", servers.UNREACHABLE),
    ("ORA-01555", ("Raise undo_retention, or shorten the read with `partition`.", True)),
    ("ORA-(00904|00942|01466|08103)", servers.CHANGED),
    ("ORA-(01031|41900)", servers.FORBIDDEN),
    ("DPY-(1001|4011)|ORA-(00028|00054|00060|01013|0103[34]|01089|0311[34]|03135)", servers.AGAIN),
]


class OracleSession:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._connection = oracledb.connect(**arguments)
        with self._connection.cursor() as cursor:
            for statement in _SETUP:
                cursor.execute(statement)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        huge = any(map(oracle_types.may_be_huge, query.columns))
        size = _HUGE_ROWS_AT_ONCE if huge else _CELLS_AT_ONCE // (len(query.columns) + 4)
        for frame in self._connection.fetch_df_batches(query.sql, size=size):
            for batch in filter(len, pa.table(frame).to_batches()):
                yield Chunk(fitted_batch(batch, query))

    def interrupt(self) -> None:
        self._connection.cancel()

    def close(self) -> None:
        self._connection.close()


class Oracle(Dialect):
    types = oracle_types.TYPES
    ping = "SELECT 1 FROM dual"

    def __init__(self, connection: OracleConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    def connect(self) -> Session:
        return OracleSession(self.arguments())

    def arguments(self) -> dict[str, Any]:
        """As python-oracledb takes them."""
        connection, reveal = self._connection, self._access.secrets.reveal
        known: dict[str, Callable[[str], object]] = {
            **dict.fromkeys(("protocol", "sid", "wallet_password", "ssl_server_cert_dn"), str),
            **dict.fromkeys(("ssl_server_dn_match", "disable_oob"), servers.flag),
            "wallet_location": lambda path: str(self._access.path(path)),
            "tcp_connect_timeout": servers.seconds,
        }
        options = servers.typed_options(connection, self._access, known)
        return {
            "host": connection.host,
            "port": connection.port or 1521,
            "service_name": None if "sid" in options else connection.database,
            "user": connection.user and reveal(connection.user),
            "password": connection.password and reveal(connection.password),
            "program": "loadbook",
            "tcp_connect_timeout": servers.CONNECT_SECONDS,
            "expire_time": 1,  # minutes between probes of a silent connection
            "stmtcachesize": 0,  # a cached statement keeps an altered table's old types
            **options,
        }

    def explain(self, error: Exception) -> Fault | None:
        if not isinstance(error, oracledb.Error | OSError):
            return None
        return servers.fault_by_words(re.sub(r"\nHelp: \S+", "", str(error)), _ADVICE)

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        where = _USERS_OWN.format("t.owner")
        return session.rows(f"SELECT t.owner, t.table_name FROM {_TABLES} WHERE {where}")

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        where = _USERS_OWN.format("t.owner")
        if schema or name:
            where = f"t.owner = {quoted_text(schema) if schema else _DEFAULT_SCHEMA}"
            where += f" AND t.table_name = {quoted_text(name)}" if name else ""

        def listed(columns: str, source: str, order: str) -> list[tuple[Any, ...]]:
            return session.rows(
                f"SELECT t.owner, t.table_name, {columns} FROM {source} WHERE {where}"
                f" ORDER BY {order}"
            )

        tables = listed("t.is_view, t.num_rows", _TABLES, "t.table_name")
        if not tables:
            return []
        columns = listed(
            "t.nullable, t.column_name, t.data_type, t.data_precision, t.data_scale",
            "all_tab_columns t",
            "t.column_id",
        )
        keys = listed("t.constraint_name, t.constraint_type, c.column_name", _KEYS, "c.position")
        return described(
            (Listed((owner, table), bool(view), rows) for owner, table, view, rows in tables),
            (
                ((owner, table), oracle_types.column_of(*facts, nullable=nullable == "Y"))
                for owner, table, nullable, *facts in columns
            ),
            (KeyPart((owner, t), key, kind == "P", name) for owner, t, key, kind, name in keys),
        )

    def now(self, session: Session) -> Now:
        ((utc, zone),) = session.rows(_CLOCK)
        offset = (int(zone[1:3]) * 60 + int(zone[4:])) * (-1 if zone[0] == "-" else 1)
        try:
            ((age,),) = session.rows(_OLDEST_AGE)
        except oracledb.DatabaseError as error:
            if not re.match("ORA-(00942|01031|41900)", str(error)):
                raise
            warning = servers.hidden_transactions(self._access.name, "SELECT on GV_$TRANSACTION")
            return servers.now_by_age(utc, offset, None, warning)
        return servers.now_by_age(utc, offset, age, None)

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, datetime):
            plain = value.replace(tzinfo=None)
            if oracle_types.base_of(column) == "date":  # beside a TIMESTAMP it would lose its index
                return f"TO_DATE('{plain.isoformat(' ', 'seconds')}', 'YYYY-MM-DD HH24:MI:SS')"
            return f"TIMESTAMP '{plain.isoformat(' ')}{' +00:00' if value.tzinfo else ''}'"
        if isinstance(value, bytes):
            return f"HEXTORAW('{value.hex()}')"
        if isinstance(value, str) and oracle_types.is_decimal_number(column):
            number = as_bound(value, DECIMAL)
            return super().literal(value if number is None else number, column)
        if isinstance(value, str) and not value.isascii():  # the database's charset may lack it
            units = value.encode("utf-16-be").hex("\\", 2)
            return f"UNISTR('\\{units}')"
        return super().literal(value, column)

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        return oracle_types.select(expression, column, as_text)

    def ordinary(self, column: Column) -> str:
        if is_time(column.type):
            return f"{self.quote(column.name)} >= {self.literal(date(1, 1, 2), column)}"
        return super().ordinary(column)

    def splits_as(self, column: Column) -> pa.DataType:
        as_text = column.type == TEXT and oracle_types.is_decimal_number(column)
        return DECIMAL if as_text else column.type
