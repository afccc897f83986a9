"""The target protocol: stage rows anywhere, then make one atomic commit with its receipt."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Receipt
from loadbook.model.spread import Spread

RUN = "_lb_run"
LOADED_AT = "_lb_loaded_at"
VALID_FROM = "_lb_valid_from"
VALID_TO = "_lb_valid_to"
CURRENT = "_lb_current"
DELETED_AT = "_lb_deleted_at"
CHANGED_AT = "_lb_changed_at"  # when the source committed this version, if its log tells
SEQUENCE = "_lb_sequence"  # counts the versions of one key within a load
ORDER = "_lb_order"  # a change table's order columns, as text that sorts as they do
FILE = "_lb_file"  # a source of files describes and fills it like any column
REASON = "_lb_reason"
RAW = "_lb_raw"
PLACE = "_lb_place"  # never stored: where a scanned row lies, as the target counts


def ended_by(schema: pa.Schema) -> tuple[str, ...]:
    """The one column that is set on a row that is no longer live, if the table has it."""
    return tuple(name for name in (VALID_TO, DELETED_AT) if name in schema.names)[:1]


@dataclass(frozen=True)
class Capabilities:
    """What a target can hold. Shaping reads this, so that `plan` can show each rule."""

    forbidden_in_names: str = "\x00"  # the inside of a regular expression's [...]
    max_name_bytes: int | None = None
    holds_nul: bool = True  # in text
    holds_zoneless: bool = True  # timestamps
    stored_as: Mapping[pa.DataType, pa.DataType] = field(default_factory=dict)  # for types it lacks


@dataclass(frozen=True)
class Scope:
    """The rows that a scan must return at least. It may return more. By default, all."""

    keys: pa.Table | None = None  # rows that equal one of these on the columns that it has
    since: tuple[str, pa.Scalar] | None = None  # rows where this column is null or no less


@dataclass(frozen=True)
class Ends:
    """Held rows that a commit removes, closes by setting `closing` on them, or replaces."""

    file: Path  # local Parquet: the key columns, then PLACE
    rows: int
    keys: tuple[str, ...]
    # By key, only rows that are null in this column are meant: the others have ended already.
    open_while_null: str | None = None
    closing: Mapping[str, datetime | bool] = field(default_factory=dict)  # empty: remove
    # The file has every column: each row, with the same key, takes the place of the held one.
    # Only for a target whose scan has given places.
    successors: bool = False


@dataclass(frozen=True)
class Change:
    """One commit: `ends` apply, in order, to the rows held before it; then `staged` rows are added.

    With `replace`, every held row goes and `schema` may be anything. Without, `schema` is the
    table's own plus any new columns. A missing table is created. A change may be empty."""

    schema: pa.Schema
    staged: Sequence[Any] = ()
    replace: bool = False
    ends: Sequence[Ends] = ()


class Staging(Protocol):
    """A plain, picklable value that any thread may write through. Readers see nothing yet."""

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[Any]:
        """Stage rows in bounded memory, and return plain values that name them."""


@dataclass(frozen=True)
class Opening:
    table: str
    attempt: str  # random hex, to name what is staged
    scratch: Path  # a private local folder that exists, and goes when the attempt ends
    cancel: Cancel
    partitions: tuple[str, ...] = ()  # target column names; only Delta has a use for them
    spread: Spread | None = None  # other machines that may share the work


class Table(Protocol):
    """A target table as it stood when opened, or after this handle's last commit."""

    @property
    def schema(self) -> pa.Schema | None:
        """None if there is no such table. Every field is nullable."""

    @property
    def receipt(self) -> Receipt | None:
        """With `doubt` set if something else is seen to have changed the rows since."""

    def count(self) -> int: ...

    def foreign_types(self) -> Mapping[str, str]:
        """Columns that someone else gave a type that loadbook cannot write, with that type."""

    def required(self) -> set[str]:
        """Columns that someone else declared NOT NULL."""

    def scan(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        """Stream those columns in the schema's types, then an int64 PLACE: null in a target
        that finds rows by key."""

    def staging(self, schema: pa.Schema) -> Staging: ...

    def commit(self, change: Change, receipt: Receipt, recheck: Callable[[], None]) -> None:
        """All or nothing. Calls `recheck` just before the point of no return, and raises
        CommitRefused if another receipt has been committed, or the table replaced, meanwhile."""

    def check_additions(self, new: "list[pa.Field]") -> None:
        """Raise LoadbookError if a commit could not add these columns."""

    def keep_up(self, retention: timedelta) -> None:
        """Tidy the table after a commit. Mostly it does nothing, and it never commits."""

    def sweep(self, attempt: str) -> None:
        """Remove what a dead or fenced attempt staged and never committed."""


class Target(Protocol):
    """One per connection and process, used by many threads. It opens nothing until asked.

    It raises PassingError where a retry may help, and LoadbookError for the rest."""

    @property
    def capabilities(self) -> Capabilities: ...

    def address(self, table: str) -> str:
        """Where the table really is, with no secret and no I/O: two spellings give one address."""

    def peek(self, table: str) -> Receipt | None:
        """The receipt, if it can be told cheaply that the table's newest commit is a load's."""

    def open(self, opening: Opening) -> AbstractContextManager[Table]:
        """On leaving the block, whatever was staged and is surely uncommitted is removed."""

    def close(self) -> None: ...
