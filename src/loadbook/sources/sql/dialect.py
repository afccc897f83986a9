"""What differs between databases. A dialect subclasses `Dialect` and keeps the defaults that fit.

Every statement is finished text, run without parameters, so `%`, `?` and `:` mean nothing in it.
"""

from abc import abstractmethod
from collections.abc import Generator, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any, ClassVar, Protocol

import pyarrow as pa

from loadbook.model.source import Bound, Chunk, Column, Description
from loadbook.sources.sql.types import TypeTable
from loadbook.sources.sql.values import quoted_name, quoted_text


@dataclass(frozen=True)
class Cut:
    """How a slice of a big read was made, so that a later read can be cut alike."""

    select: str
    relation: str
    where: str | None
    part: str
    column: str | None  # None: by the rows' places
    server: str | None  # as a `Prover` names it

    def sql(self, select: str | None = None) -> str:
        return (
            f"SELECT {select or self.select} FROM {self.relation}{where_all(self.where, self.part)}"
        )


def where_all(*conditions: str | None) -> str:
    given = [f"({condition})" for condition in conditions if condition]
    return f" WHERE {' AND '.join(given)}" if given else ""


@dataclass(frozen=True)
class Query:
    """One slice: all that another process needs in order to read it."""

    sql: str
    table: str  # for messages
    columns: tuple[Column, ...]
    as_text: frozenset[str] = frozenset()
    snapshot: str | None = None
    cut: Cut | None = None


@dataclass(frozen=True)
class Now:
    instant: datetime  # with a zone
    zone: tzinfo  # the server's own: by name where it is known, else its present offset
    oldest_open: datetime | None = None  # when the oldest open transaction began; with a zone
    warning: str | None = None  # given once, if rights hide other users' transactions


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str = ""
    passing: bool = False


class Session(Protocol):
    """One open connection, in no transaction between calls. After any error it is closed."""

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """A small result, as Python values."""

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        """Stream a result. `rows.fetch_chunks` does it for a DB-API cursor."""

    def interrupt(self) -> None:
        """End the running statement on the server. Called from another thread, perhaps again."""

    def close(self) -> None: ...


class Prover(Protocol):
    """Shows on the server that a slice has the very rows that it had in an earlier snapshot."""

    def server(self, session: Session) -> str | None:
        """Names the server and its line of history. None if it will not tell."""

    def basis(self, relation: str) -> str:
        """A query for one text about this snapshot, or null if nothing can be proved later."""

    def is_still(self, before: str, now: str) -> bool:
        """Whether nothing at all was written on the server between two bases."""

    def changes(self, before: str, now: str) -> str | None:
        """An aggregate that counts the rows written between two bases. None: any may have been."""


class Dialect(Protocol):
    """Built as `Class(connection, access)`, which opens nothing. Many threads use it."""

    types: ClassVar[TypeTable]
    pooled: ClassVar[bool] = True  # False for a file, which an idle connection would hold open
    ping: ClassVar[str] = "SELECT 1"
    prover: ClassVar[Prover | None] = None

    @abstractmethod
    def connect(self) -> Session: ...

    @abstractmethod
    def explain(self, error: Exception) -> Fault | None:
        """What a driver's error means. None if it is not the driver's. Secrets are cut later."""

    @abstractmethod
    def names(self, session: Session) -> list[tuple[str | None, str]]:
        """The schema and name of every table and view that a user might mean."""

    @abstractmethod
    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        """With a name: that table or nothing, where no schema means the session's default.
        Without: all that is worth loading in the schema, or in the whole database."""

    @abstractmethod
    def now(self, session: Session) -> Now: ...

    def denial(self, session: Session, table: Description, columns: Sequence[str]) -> str | None:
        """Why this user may not read those columns, with the fix. None also if it is not known."""
        return None

    def blind_spot(self, session: Session) -> str | None:
        """The warning of `now`, even while no transaction is there to be hidden."""
        return self.now(session).warning

    def quote(self, name: str) -> str:
        return quoted_name(name)

    def relation(self, table: Description) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.table) if part)

    def literal(self, value: Bound, column: Column) -> str:
        """A value to compare with that column. An instant comes in UTC."""
        if isinstance(value, datetime):
            kind = "TIMESTAMP WITH TIME ZONE" if value.tzinfo else "TIMESTAMP"
            return f"{kind} '{value.isoformat(' ')}'"
        if isinstance(value, date):
            return f"DATE '{value.isoformat()}'"
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        if isinstance(value, str):
            return quoted_text(value)
        return format(Decimal(value), "f")

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        """How to fetch an expression that has this column's type."""
        return expression

    def select_list(self, columns: Sequence[Column], as_text: Set[str]) -> str:
        return ", ".join(self.select(self.quote(c.name), c, c.name in as_text) for c in columns)

    def recast(self, column: Column, cast: str) -> Column:
        """The column as described to a load that casts it, where that changes how it is read."""
        return column

    def at_least(self, column: Column, since: Bound) -> str:
        """True for every value that may arrive as `since` or more, as null, or be rejected."""
        return f"{self.quote(column.name)} >= {self.literal(since, column)}"

    def below(self, column: Column, until: Bound) -> str:
        """True at least for every value that arrives as less than `until`."""
        return f"{self.quote(column.name)} < {self.literal(until, column)}"

    def ordinary(self, column: Column) -> str:
        """True for the values that can serve as a bound: no NaN, infinity or misfit."""
        return f"{self.quote(column.name)} IS NOT NULL"

    def extreme(self, column: Column, relation: str, where: str, *, highest: bool) -> str:
        """A query for one value or none, which `values.as_bound` can read."""
        value = f"{'MAX' if highest else 'MIN'}({self.quote(column.name)})"
        return f"SELECT {self.select(value, column, False)} FROM {relation} WHERE {where}"

    def splits_as(self, column: Column) -> pa.DataType:
        """The type by which the source orders a column: a decimal for numbers sent as text."""
        return column.type

    def own_split(self, session: Session, table: Description, readers: int) -> list[str] | None:
        """Conditions that cut a whole table, if there is a better way than by its key."""
        return None

    def export_snapshot(self, session: Session, table: Description) -> str | None:
        """Begin a transaction that other sessions can join, and name it. None: there is no way."""
        return None

    def join_snapshot(self, session: Session, snapshot: str) -> None:
        """Begin a transaction that sees what the exporting one sees."""
        return

    def leave_snapshot(self, session: Session) -> None:
        """End the transaction, whether exported or joined."""
        return
