"""What SQL Server says of its Change Tracking, and the queries that read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import mssql_python
import pyarrow as pa

from loadbook.model.changes import Finding
from loadbook.model.receipt import Position
from loadbook.model.source import Column, Description, Request
from loadbook.sources.changes.columns import digests
from loadbook.sources.sql.dialect import Dialect, Query, Session
from loadbook.sources.sql.names import shown
from loadbook.sources.sql.sqlserver_session import SNAPSHOT_ISOLATION
from loadbook.sources.sql.values import quoted_text
from loadbook.spec.jobs import Load

_DATABASE = (
    "SELECT d.name, USER_NAME(), d.snapshot_isolation_state, t.is_auto_cleanup_on,"
    " t.retention_period, t.retention_period_units, CONVERT(varchar(23), d.create_date, 126)"
    " FROM sys.databases d LEFT JOIN sys.change_tracking_databases t"
    " ON t.database_id = d.database_id WHERE d.name = DB_NAME()"
)
_FORK = (
    "SELECT CAST(recovery_fork_guid AS char(36)) FROM sys.database_recovery_status"
    " WHERE database_id = DB_ID()"
)
_TABLE = (
    "SELECT c.name, c.column_id, CASE WHEN c.is_nullable = 1 AND c.is_computed = 0"
    " AND c.default_object_id = 0 THEN 1 ELSE 0 END, c.object_id, t.begin_version,"
    " HAS_PERMS_BY_NAME({0}, 'OBJECT', 'VIEW CHANGE TRACKING')"
    " FROM sys.columns c LEFT JOIN sys.change_tracking_tables t ON t.object_id = c.object_id"
    " WHERE c.object_id = OBJECT_ID({0})"
)
VERSION = "SELECT CHANGE_TRACKING_CURRENT_VERSION()"
_BEGIN = (
    f"{SNAPSHOT_ISOLATION}; BEGIN TRANSACTION; {VERSION},"
    " CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID({0}))"
)
_MINUTES = {1: 1, 2: 60, 3: 1440}  # by retention_period_units
_SHORT_DAYS = 2
_GONE = Column("", pa.int32(), "int")


@dataclass(frozen=True)
class Database:
    name: str  # quoted, as is the user
    user: str
    has_snapshots: bool
    is_tracked: bool
    kept_minutes: int | None
    log: str

    @classmethod
    def ask(cls, dialect: Dialect, session: Session) -> "Database":
        ((name, user, snapshots, cleans, period, units, created),) = session.rows(_DATABASE)
        try:  # a restore takes the version back, and starts another fork
            forks = [fork for (fork,) in session.rows(_FORK) if fork]
        except mssql_python.ProgrammingError:  # an edition without the view
            forks = []
        return cls(
            dialect.quote(name),
            dialect.quote(user),
            snapshots == 1,
            cleans is not None,
            period * _MINUTES[units] if cleans else None,
            f"sqlserver:{forks[0] if forks else created}",
        )

    def position(self, version: int, facts: Any = None) -> Position:
        return Position(self.log, version, str(version), facts)

    def findings(self) -> Iterator[Finding]:
        alter = f"Run: ALTER DATABASE {self.name} SET"
        if not self.is_tracked:
            yield Finding(
                f"Change Tracking is off. {alter} CHANGE_TRACKING = ON"
                " (CHANGE_RETENTION = 7 DAYS, AUTO_CLEANUP = ON);"
            )
        if not self.has_snapshots:
            yield Finding(
                "Changes can be read exactly only under snapshot isolation, which is off. "
                f"{alter} ALLOW_SNAPSHOT_ISOLATION ON;"
            )
        if self.kept_minutes and self.kept_minutes < _SHORT_DAYS * 1440:
            yield Finding(
                f"A pause of {self.kept_minutes / 60:.3g} hours will cost a new snapshot of every "
                f"table. {alter} CHANGE_TRACKING (CHANGE_RETENTION = 7 DAYS);",
                blocks=False,
            )


class Tracked:
    """One table, as the catalog has it now."""

    def __init__(self, dialect: Dialect, session: Session, table: Description) -> None:
        self._dialect, self._table = dialect, table
        self._relation = dialect.relation(table)
        self._text = "N" + quoted_text(self._relation)
        rows = session.rows(_TABLE.format(self._text))
        identity, self._begun, self._allowed = rows[0][3:] if rows else (None, None, None)
        numbers = {name: number for name, number, *_ in rows}
        self.plain = {name for name, _, plain, *_ in rows if plain}
        self.facts: dict[str, Any] = {
            "table": [identity, self._begun],
            "columns": digests(
                {c.name: f"{numbers.get(c.name)} {c.source_type}" for c in table.columns}
            ),
        }

    def findings(self, load: Load, database: Database) -> Iterator[Finding]:
        name, key = self._relation, self._table.primary_key
        if not key:
            yield Finding(
                f"Change Tracking needs a table with a primary key, which {name} is not. Add one, "
                "or use snapshot_merge.",
                load.name,
            )
            return
        if set(load.keys) != set(key):
            yield Finding(
                f"Change Tracking names a deleted row by its primary key alone. Write `keys: "
                f"[{', '.join(key)}]`.",
                load.name,
            )
        if self._begun is None:
            yield Finding(
                f"{name} is not tracked. Tracking makes ALTER TABLE ... SWITCH fail, so loadbook "
                f"does not turn it on. Run: ALTER TABLE {name} ENABLE CHANGE_TRACKING;",
                load.name,
            )
        if not self._allowed:
            yield Finding(
                f"This user may not see the changes to {name}. Run: GRANT VIEW CHANGE TRACKING ON "
                f"{name} TO {database.user};",
                load.name,
            )

    def begin(self, session: Session) -> tuple[int | None, int | None]:
        """The version that a new transaction sees, and the oldest whose changes are all kept."""
        ((version, oldest),) = session.rows(_BEGIN.format(self._text))
        return version, oldest

    def columns(self, session: Session) -> list[str]:
        return [name for name, *_ in session.rows(_TABLE.format(self._text))]

    def changes(self, request: Request, after: int) -> Query:
        """Each changed row as it is now, and last whether it is gone."""
        dialect, key = self._dialect, self._table.primary_key
        known = {column.name: column for column in self._table.columns}
        columns = [known[name] for name in request.columns]
        values = []
        for column in columns:
            name = dialect.quote(column.name)
            value = f"COALESCE(t.{name}, c.{name})" if column.name in key else f"t.{name}"
            values.append(dialect.select(value, column, column.name in request.as_text))
        gone = f"CASE WHEN t.{dialect.quote(key[0])} IS NULL THEN 1 ELSE 0 END"
        return Query(
            f"SELECT {', '.join(values)}, {gone} FROM {self._since(after)}"
            f" LEFT JOIN {self._relation} AS t ON {self._same_key()}",
            shown((self._table.schema, self._table.table)),
            (*columns, _GONE),
            request.as_text,
        )

    def has_older_rows(self, session: Session, after: int) -> bool:
        ((found,),) = session.rows(
            f"SELECT CASE WHEN EXISTS (SELECT 1 FROM {self._relation} AS t WHERE NOT EXISTS"
            f" (SELECT 1 FROM {self._since(after)} WHERE {self._same_key()}"
            " AND c.SYS_CHANGE_OPERATION = 'I')) THEN 1 ELSE 0 END"
        )
        return bool(found)

    def _since(self, after: int) -> str:
        return f"CHANGETABLE(CHANGES {self._relation}, {after:d}) AS c"

    def _same_key(self) -> str:
        names = map(self._dialect.quote, self._table.primary_key)
        return " AND ".join(f"t.{name} = c.{name}" for name in names)
