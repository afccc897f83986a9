"""Any database that SQLAlchemy has a dialect for. Slower than ours: each value is an object."""

import warnings
from collections.abc import Generator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cached_property
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.engine.reflection import ObjectKind

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.source import Bound, Chunk, Column, Description
from loadbook.sources.sql import generic_types, servers
from loadbook.sources.sql.catalog import KeyPart, Listed, described
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Query, Session
from loadbook.sources.sql.rows import fetch_chunks
from loadbook.sources.sql.sqlite import Sqlite
from loadbook.sources.sql.types import INSTANT, OWN_TEXT
from loadbook.spec.connections import SqlalchemyConnection, SqliteConnection

_SERVERS_OWN = {"information_schema", "pg_catalog", "mysql", "performance_schema", "sys"}
_AS_WRITTEN = {"no_parameters": True}
_ZONE_STEP = timedelta(minutes=15)
_ADVICE: list[tuple[str, servers.Advice]] = [
    ("password|authenticat|login failed|access denied", servers.REFUSED),
    ("permission|denied|privilege", servers.FORBIDDEN),
    ("too many", servers.CROWDED),
    ("refused|can't connect|could not connect|unreachable", servers.UNREACHABLE),
    ("timed? ?out|deadlock|lost connection|connection (was |is )?(reset|closed)", servers.AGAIN),
]


class GenericSession:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._driver = connection.connection.driver_connection

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.connection.begin():
            result = self.connection.exec_driver_sql(sql, execution_options=_AS_WRITTEN)
            return [tuple(row) for row in result]

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        streamed = {**_AS_WRITTEN, "stream_results": True, "max_row_buffer": 16}
        with (
            self.connection.begin(),
            self.connection.exec_driver_sql(query.sql, execution_options=streamed) as result,
        ):
            yield from fetch_chunks(result.fetchmany, query, generic_types.to_array)

    def interrupt(self) -> None:
        """DB-API has no way. Most drivers that have one give it one of these names."""
        for name in ("cancel", "interrupt"):
            if end := getattr(self._driver, name, None):
                end()
                return

    def close(self) -> None:
        self.connection.close()


class Generic(Dialect):
    types = generic_types.TYPES

    def __new__(cls, connection: SqlalchemyConnection, access: Access) -> Any:
        """Only our own dialect can compare SQLite's loosely typed values without losing rows."""
        url = url_of(connection, access)
        if url.drivername in ("sqlite", "sqlite+pysqlite"):
            path = url.database or ":memory:"
            return Sqlite(SqliteConnection(path=path, timezone=connection.timezone), access)
        return super().__new__(cls)

    def __init__(self, connection: SqlalchemyConnection, access: Access) -> None:
        self._url = url_of(connection, access)
        self._name = access.name

    @cached_property
    def _engine(self) -> sa.Engine:
        try:
            return sa.create_engine(self._url, poolclass=sa.NullPool)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise LoadbookError(
                f"Connection {self._name!r} needs a package for {self._url.drivername!r} that is "
                f"not installed ({error}). Install it beside loadbook, or correct the URL."
            ) from None

    def connect(self) -> Session:
        try:
            if self._engine.dialect.is_async:
                raise LoadbookError(f"Connection {self._name!r} needs a driver that is not async.")
            return GenericSession(self._engine.connect())
        except (TypeError, ValueError) as error:  # an option that the driver does not take
            raise sa.exc.ArgumentError(f"its URL does not suit the driver: {error}") from None

    def explain(self, error: Exception) -> Fault | None:
        if not isinstance(error, sa.exc.SQLAlchemyError | OSError):
            return None
        cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
        if self._url.password:  # a URL that is a secret is known only as a whole
            cause = cause.replace(self._url.password, "***")
        if getattr(error, "connection_invalidated", False):
            return Fault(cause, *servers.AGAIN)
        return servers.fault_by_words(cause, _ADVICE)

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        connection = cast(GenericSession, session).connection
        with connection.begin():
            inspector = sa.inspect(connection)
            found: list[tuple[str | None, str]] = []
            schemas: list[str | None] = [*inspector.get_schema_names()]
            for schema in schemas or [None]:
                if (schema or "").lower() not in _SERVERS_OWN:
                    with suppress(sa.exc.DBAPIError):  # a schema that this user may not list
                        found += [(self._stored(schema), n) for n in self._kinds(inspector, schema)]
            return found

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        connection = cast(GenericSession, session).connection
        with (
            connection.begin(),
            warnings.catch_warnings(category=sa.exc.SAWarning, action="ignore"),
        ):
            inspector = sa.inspect(connection)
            if schema and schema not in map(self._stored, inspector.get_schema_names()):
                return []
            kinds = self._kinds(inspector, self._reflected(schema))
            wanted = [one for one in kinds if name in (None, one)]
            if not wanted:
                return []
            which: dict[str, Any] = {
                "schema": self._reflected(schema),
                "filter_names": [self._reflected(one) for one in wanted],
                "kind": ObjectKind.ANY,
            }
            columns = inspector.get_multi_columns(**which)
            keys = {}
            with suppress(NotImplementedError):
                keys = inspector.get_multi_pk_constraint(**which)
        stored = self._stored
        return described(
            (Listed((schema, one), kinds[one], None) for one in wanted),
            (
                (
                    (schema, stored(table)),
                    generic_types.column_of(stored(c["name"]), c["type"], nullable=c["nullable"]),
                )
                for (_, table), listed in columns.items()
                for c in listed
            ),
            (
                KeyPart((schema, stored(table)), "", True, stored(column))
                for (_, table), key in keys.items()
                for column in key["constrained_columns"]
            ),
        )

    def _kinds(self, inspector: sa.Inspector, schema: str | None) -> dict[str, bool]:
        """Whether each table or view is a view."""
        kinds = dict.fromkeys(inspector.get_table_names(schema), False)
        for views in (inspector.get_view_names, inspector.get_materialized_view_names):
            with suppress(NotImplementedError):
                kinds |= dict.fromkeys(views(schema), True)
        return {self._stored(name): is_view for name, is_view in kinds.items()}

    def _stored(self, name: Any) -> Any:
        """SQLAlchemy shows in lower case the names that some databases keep in upper."""
        dialect = self._engine.dialect
        folded = name and dialect.requires_name_normalize
        return name and str(dialect.denormalize_name(name) if folded else name)

    def _reflected(self, name: Any) -> Any:
        dialect = self._engine.dialect
        return dialect.normalize_name(name) if name and dialect.requires_name_normalize else name

    def now(self, session: Session) -> Now:
        ((told,),) = session.rows(self._text(sa.select(sa.func.current_timestamp())))
        moment = datetime.fromisoformat(str(told))
        if moment.tzinfo is None:
            ahead = moment - datetime.now(UTC).replace(tzinfo=None)
            ahead = max(min(ahead, timedelta(hours=14)), timedelta(hours=-14))
            moment = moment.replace(tzinfo=timezone(round(ahead / _ZONE_STEP) * _ZONE_STEP))
        return Now(moment, moment.tzinfo or UTC)

    def quote(self, name: str) -> str:
        return self._text(sa.column(sa.quoted_name(name, quote=True)))

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, bytes):
            spellings = {"postgresql": "'\\x{}'", "mssql": "0x{}", "oracle": "HEXTORAW('{}')"}
            return spellings.get(self._engine.name, "X'{}'").format(value.hex())
        if isinstance(value, datetime) and (own := self._moment(value, column)):
            return own
        if isinstance(value, date | str):
            return self._text(sa.literal(value))
        return super().literal(value, column)

    def _moment(self, value: datetime, column: Column) -> str | None:
        """Where the database would refuse what SQLAlchemy writes."""
        if self._engine.name == "oracle" and value.tzinfo:
            return f"TIMESTAMP '{value.astimezone(UTC).replace(tzinfo=None)} +00:00'"
        if self._engine.name == "mssql":  # without the T, a language may swap day and month
            is_old = column.source_type in ("DATETIME", "SMALLDATETIME")  # three decimals at most
            return f"'{value.isoformat(timespec='milliseconds' if is_old else 'auto')}'"
        return None

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        if column.type == INSTANT and self._engine.name == "oracle":  # its driver drops the zone
            return f"SYS_EXTRACT_UTC({expression})"
        if column.rule != OWN_TEXT:
            return expression
        text = sa.String(4000 if self._engine.name == "oracle" else None)
        return self._text(sa.cast(sa.literal_column("_"), text)).replace("_", expression, 1)

    def extreme(self, column: Column, relation: str, where: str, *, highest: bool) -> str:
        """By sorting, since many types that have an order have no MAX."""
        name = self.quote(column.name)
        return self._text(
            sa.select(sa.literal_column(self.select(name, column, False)).label("lb_bound"))
            .select_from(sa.text(relation.replace(":", "\\:")))
            .where(sa.text(where.replace(":", "\\:")))
            .order_by((sa.desc if highest else sa.asc)(sa.literal_column(name)))
            .limit(1)
        )

    def _text(self, clause: sa.ClauseElement) -> str:
        """As it must read in a statement that has no parameters, where % stands for itself."""
        options = {"literal_binds": True}
        text = str(clause.compile(self._engine, compile_kwargs=options))
        doubles = str(sa.literal("%").compile(self._engine, compile_kwargs=options)).count("%") > 1
        return text.replace("%%", "%") if doubles else text


def url_of(connection: SqlalchemyConnection, access: Access) -> sa.URL:
    try:
        url = sa.make_url(access.secrets.reveal(connection.url))
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise LoadbookError(
            f"The url of connection {access.name!r} cannot be read. Write it as "
            "dialect+driver://user@host:port/database, with the password under `password`."
        )
    if connection.password:
        return url.set(password=access.secrets.reveal(connection.password))
    return url
