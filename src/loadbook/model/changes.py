"""The protocol of a database's change log, and of the one read that a connection's loads share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.nameless import NamelessFile
from loadbook.model.receipt import Position
from loadbook.model.source import Chunk, Description, Reading, Request
from loadbook.spec.jobs import Load


class Gap(LoadbookError):
    """The log cannot bring a table up to date from its position: only a snapshot can.

    The message is a clause, such as "the slot 'loadbook_shop' no longer exists"."""


@dataclass(frozen=True)
class Changes:
    """Successive changes to one table's rows, in the log's order."""

    chunk: Chunk  # each row as its change left it, as a snapshot would give it
    deleted: pa.BooleanArray | None = None  # such a row has its keys, and may have nothing else
    # The key columns as they were before an update that may have changed them. Else all null.
    former: pa.RecordBatch | None = None
    # By column, the rows that are null here because the log left out a value that did not change.
    unsent: Mapping[str, pa.BooleanArray] = field(default_factory=dict)
    committed_at: pa.TimestampArray | None = None  # in UTC, if the log tells


@dataclass(frozen=True)
class Emptied:
    """Every row went at this point, as by TRUNCATE."""


@dataclass(frozen=True)
class Tail:
    """What has happened to one table since a position, in whole transactions."""

    changes: Iterator[Changes | Emptied]  # may raise Gap
    position: Position  # the table's, once these are committed. Never behind the one asked for
    quiet: bool = False  # it is known that there are none


@dataclass(frozen=True)
class Snapshot:
    reading: Reading  # for the connection's Source to read
    position: Position  # the log after it has every change that the slices lack, and no other


@dataclass(frozen=True)
class Finding:
    message: str  # with the SQL that fixes it
    job: str | None = None  # None: it concerns the whole connection
    blocks: bool = True  # if not, it is a warning, or something that the first run will do


@dataclass(frozen=True)
class Backlog:
    end: Position  # of the log, now
    held_bytes: int | None = None  # of log that the source keeps, for loadbook's sake or its own
    lost: str | None = None  # why the log can no longer be followed


class Stretch(Protocol):
    """A part of the log that was read once, and lies in a file. Any thread may use it."""

    @property
    def end(self) -> Position: ...

    def covers(self, load: Load, after: Position) -> bool:
        """Whether it was read for this load's table, and from no later than that position."""

    def tail(
        self, load: Load, table: Description, request: Request, after: Position, cancel: Cancel
    ) -> Tail:
        """Raises Gap. A fault of one table, such as a row that cannot be decoded, is raised
        here and only for that table."""


class ChangeLog(Protocol):
    """One per connection and process, used by many threads. It opens nothing until asked.

    It raises PassingError where a retry may help, and LoadbookError for the rest."""

    def inspect(self, loads: Sequence[Load]) -> list[Finding]:
        """For `plan`: settings, rights and each table's identity. Changes nothing."""

    def snapshot(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> AbstractContextManager[Snapshot]:
        """First has the source log the table, where that cannot harm the application's writes."""

    def read(
        self, loads: Sequence[Load], since: Position, file: NamelessFile, cancel: Cancel
    ) -> Stretch:
        """One pass in bounded memory, to where the log ends as it starts. It begins at `since`
        or, if that is gone, as early as it can. It acknowledges nothing."""

    def acknowledge(self, position: Position) -> None:
        """No load needs the log up to here any more."""

    def backlog(self, since: Position | None) -> Backlog: ...

    def release(self, tables: Sequence[str] | None = None) -> list[str]:
        """Undo what `snapshot` made on the source, for these tables or all. Tells what it did."""

    def close(self) -> None: ...


class Following(Protocol):
    """A load's way to its connection's log, which the engine reads once for all of them."""

    def snapshot(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> AbstractContextManager[Snapshot]:
        """From here on, the log is kept for this load."""

    def tail(
        self,
        load: Load,
        table: Description,
        request: Request,
        after: Position,
        supervisor: Supervisor,
        cancel: Cancel,
    ) -> Tail:
        """`after` is the receipt's. Raises Gap."""

    def reached(self, load: Load, stored: Position, through: Position) -> None:
        """The table's receipt holds `stored`, and its rows are right as of `through`, which is
        later if there was nothing to commit. Only now may the log up to there be let go."""
