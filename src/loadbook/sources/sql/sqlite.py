"""SQLite files, opened read-only through the standard library."""

import os
import re
import sqlite3
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from loadbook.compare.sums import SQLITE_DIGEST, digest
from loadbook.errors import LoadbookError, nearest
from loadbook.model.access import Access
from loadbook.model.source import Bound, Chunk, Column, Description
from loadbook.sources.sql.cap import parse_iso
from loadbook.sources.sql.dialect import Dialect, Fault, Now, Query, Session
from loadbook.sources.sql.rows import column_chunks
from loadbook.sources.sql.sqlite_types import (
    TYPES,
    column_of,
    holds_only_text,
    text_or_bytes,
    to_array,
)
from loadbook.sources.sql.types import TEXT, is_number, is_time
from loadbook.spec.connections import SqliteConnection

_LOCK_WAIT_SECONDS = 5
_COUNTED_ROWS = 100_000
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?", re.ASCII)
_UNDECODABLE = re.compile(r"Could not decode to UTF-8 column '(.*?)' with text", re.DOTALL)
_TABLES = (
    "SELECT name, type FROM sqlite_master"
    " WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'"
)


def read_only_uri(path: PurePath) -> str:
    """Not by `as_uri`, which makes a host of a Windows share's server. SQLite takes no host."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text), '/:')}?mode=ro"


class SqliteSession:
    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(
            read_only_uri(path),
            uri=True,
            timeout=_LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self._connection.create_function(SQLITE_DIGEST, 1, digest, deterministic=True)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        with closing(self._connection.execute(query.sql)) as cursor:
            yield from column_chunks(partial(self._fetch, cursor), query, to_array)

    def _fetch(self, cursor: sqlite3.Cursor, size: int) -> list[list[Any]]:
        """Decodes the quick way until that fails, which leaves the cursor on its row."""
        width = len(cursor.description)
        cells: list[Any] = []
        try:
            cells.extend(chain.from_iterable(islice(cursor, size)))
        except sqlite3.OperationalError as error:
            if not _UNDECODABLE.match(str(error)):
                raise
            self._connection.text_factory = text_or_bytes
            cells.extend(chain.from_iterable(islice(cursor, size - len(cells) // width)))
        return [cells[place::width] for place in range(width)] if cells else []

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()


class Sqlite(Dialect):
    types = TYPES
    pooled = False

    def __init__(self, connection: SqliteConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    def connect(self) -> Session:
        path = self._access.path(self._connection.path)
        if not path.is_file():
            beside = [file.name for file in path.parent.glob("*") if file.is_file()]
            near = "".join(f" Did you mean {name!r}?" for name in nearest(path.name, beside)[:1])
            raise LoadbookError(
                f"Connection {self._access.name!r} names the SQLite file {path}, which does not "
                f"exist.{near} Correct its path; a relative one starts at the project folder."
            )
        return SqliteSession(path)

    def explain(self, error: Exception) -> Fault | None:
        if not isinstance(error, sqlite3.Error | OSError):
            return None
        cause, code = str(error), getattr(error, "sqlite_errorname", "")
        if found := _UNDECODABLE.match(cause):  # the driver's message would show the value
            return Fault(
                f"column {found[1]!r} holds text that is not valid UTF-8",
                f"Mend it in the source, or keep every byte with cast: {{{found[1]}: binary}}.",
            )
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")):
            return Fault(cause, "Try again, or let readers in with journal_mode=WAL.", passing=True)
        if code.startswith(("SQLITE_IOERR", "SQLITE_SCHEMA")):
            return Fault(cause, "Try again, and check the disk if it recurs.", passing=True)
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            return Fault(cause, "Check that path names a sound, unencrypted SQLite file.")
        if code == "SQLITE_ERROR":
            return Fault(cause, "Check that the table or view can be queried in SQLite itself.")
        return Fault(cause, "Check the path, and the rights on the file and its folder.")

    def names(self, session: Session) -> list[tuple[str | None, str]]:
        return [(None, name) for name, _ in session.rows(_TABLES)]

    def tables(self, session: Session, schema: str | None, name: str | None) -> list[Description]:
        if schema is not None and schema.lower() != "main":
            return []
        if name is not None:
            listed = session.rows(f"{_TABLES} AND name = {_text(name)} COLLATE NOCASE")
            return [self._describe(session, name, kind == "view") for name, kind in listed]
        found = []
        for table, kind in session.rows(_TABLES):
            try:
                found.append(self._describe(session, table, kind == "view"))
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_ERROR":  # a broken view or a missing module
                    raise
        return found

    def _describe(self, session: Session, table: str, is_view: bool) -> Description:
        listed = session.rows(
            f'SELECT name, type, "notnull", pk FROM pragma_table_xinfo({_text(table)})'
            " WHERE hidden <> 1 ORDER BY cid"
        )
        key = tuple(row[0] for row in sorted(listed, key=lambda row: row[3]) if row[3])
        indexes: dict[tuple[str, str], list[Any]] = {}
        for index, origin, column in session.rows(
            f"SELECT i.name, i.origin, c.name FROM pragma_index_list({_text(table)}) i,"
            ' pragma_index_info(i.name) c WHERE i."unique" AND NOT i.partial ORDER BY 1, c.seqno'
        ):
            indexes.setdefault((index, origin), []).append(column)
        # A key without an index is the rowid. Any other may hold nulls unless declared NOT NULL.
        rowid = () if any(origin == "pk" for _, origin in indexes) else key
        unique = [key, *(tuple(names) for names in indexes.values() if None not in names)]
        return Description(
            schema=None,
            table=table,
            columns=tuple(
                column_of(name, declared, nullable=not (required or name in rowid))
                for name, declared, required, _ in listed
            ),
            primary_key=key,
            unique=tuple(dict.fromkeys(filter(None, unique))),
            estimated_rows=None if is_view else self._estimate(session, self.quote(table)),
            is_view=is_view,
        )

    def _estimate(self, session: Session, table: str) -> int | None:
        """Counts a small table, and judges a large one by how densely its first rows lie."""
        first = f"FROM {table} LIMIT {_COUNTED_ROWS}"
        ((count,),) = session.rows(f"SELECT count(*) FROM (SELECT 1 {first})")
        if count < _COUNTED_ROWS:
            return int(count)
        with suppress(sqlite3.OperationalError, TypeError, ZeroDivisionError):  # it has no rowid
            ((low, reached, high),) = session.rows(
                f"SELECT min(id), max(id), (SELECT max(_rowid_) FROM {table}) FROM"
                f" (SELECT _rowid_ AS id FROM {table} ORDER BY 1 LIMIT {_COUNTED_ROWS})"
            )
            ((pages,),) = session.rows("PRAGMA page_count")
            return int(min(count * (high - low + 1) // (reached - low + 1), pages * 1000))
        return None

    def now(self, session: Session) -> Now:
        local = datetime.now(UTC).astimezone()
        return Now(local, local.tzinfo or UTC)

    def quote(self, name: str) -> str:
        # In double quotes, a column that has gone would be read as its own name in every row.
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value: Bound, column: Column) -> str:
        if isinstance(value, datetime):
            return _text(value.replace(tzinfo=None).isoformat(" "))
        if isinstance(value, date | str):
            return _text(str(value))
        return super().literal(value, column)

    def select(self, expression: str, column: Column, as_text: bool) -> str:
        return f"CAST({expression} AS BLOB)" if column.type == pa.binary() else expression

    def recast(self, column: Column, cast: str) -> Column:
        if cast == "binary" and column.type == TEXT:
            return replace(column, type=pa.binary(), rule=TYPES.find("blob").rule)
        return column

    def at_least(self, column: Column, since: Bound) -> str:
        name, plain = self.quote(column.name), super().at_least(column, since)
        if isinstance(since, date):
            return self._not_before(name, since)
        if isinstance(since, bytes):
            return f"{plain} OR typeof({name}) <> 'blob'"
        if isinstance(since, str):
            if moment := parse_iso(since):
                return f"{plain} OR {self._not_before(name, moment)}"
            if holds_only_text(column):
                return plain
            # Numbers sort below all text, whatever their digits.
            if _NUMBER.fullmatch(since):
                return f"{name} >= {since}"
            return f"{plain} OR typeof({name}) <> 'text'"
        if pa.types.is_decimal(column.type):  # a float just below the bound is read as the bound
            return f"{plain} - abs({self.literal(since, column)}) * 1e-14"
        return plain  # text and blobs sort above numbers, so misfits are returned

    def below(self, column: Column, until: Bound) -> str:
        """What is stored in another way than the bound cannot be compared, and is returned."""
        name = self.quote(column.name)
        if isinstance(until, date | str):
            slack = 1 if self._connection.timezone else 0  # days, for local times beside offsets
            limit = f"julianday({_text(str(until))}) + {slack}"
            return f"coalesce(julianday({name}) < {limit}, {name} IS NOT NULL)"
        return f"{super().below(column, until)} OR typeof({name}) = 'text'"

    def _not_before(self, name: str, since: date) -> str:
        """By the time that is meant, however it is spelled. What is no date is returned too."""
        limit = f"julianday({_text(since.isoformat())})"
        day = f"substr({name}, 1, 10)"
        earlier = f"date({day}, '+0 days') = {day} AND julianday({name}) < {limit}"
        if self._connection.timezone:  # one side may be local time and the other have an offset
            zoned = "1" if getattr(since, "tzinfo", None) else "0"
            alike = f"(substr({name}, 11) GLOB '*[Z+-]*') = {zoned}"
            slack = timedelta(hours=14) / timedelta(days=1)
            earlier += f" AND ({alike} OR julianday({name}) < {limit} - {slack})"
        return f"NOT coalesce({earlier}, {name} IS NULL)"

    def own_split(self, session: Session, table: Description, readers: int) -> list[str] | None:
        """Threads would contend for the interpreter at every row, and be slower than one."""
        return []

    def ordinary(self, column: Column) -> str:
        name = self.quote(column.name)
        if is_number(column.type):
            return f"{name} > -9e999 AND {name} < 9e999"
        if is_time(column.type):
            return f"{name} >= '0001-' AND julianday({name}) IS NOT NULL"
        if column.type == TEXT:
            return f"{name} < X''"
        return super().ordinary(column)


def _text(value: str) -> str:
    """A statement cannot hold a NUL."""
    return "('" + value.replace("'", "''").replace("\x00", "' || char(0) || '") + "')"
