"""The protocol of sources with no catalog, such as APIs and files: a read tells their columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.source import Bound, Chunk, Description, Reading
from loadbook.spec.jobs import Load

NEEDS_PAGING = "Give the endpoint `paging`"  # in each refusal of an answer that shows more pages


@dataclass(frozen=True)
class Ask:
    load: Load
    scratch: Path  # a private local folder that exists, and goes when the attempt ends
    cancel: Cancel
    supervisor: Supervisor
    memory: Any = None  # the last committed Delivery's, as JSON gives it back
    # The target lacks nothing that `memory` says was delivered. False on a first load, and after a
    # changed spec, a reset or a change from outside.
    goes_on: bool = False
    accumulates: bool = False  # the pattern adds to the table, so what was delivered may be skipped
    since: Bound | None = None  # with the lookback taken off; a first `start_at` comes as typed
    until: Bound | None = None  # rows with no lower watermark may be left out
    keys_only: bool = False  # a scan for deletes: every row, but only `keys` and `only` are used
    # Streams these source columns, then `_lb_loaded_at`, of the live rows in the parent's target.
    parent_rows: Callable[[Sequence[str]], Iterator[pa.RecordBatch]] | None = None


@dataclass(frozen=True)
class Delivery:
    """A column that has only ever been null has Arrow's null type, and gets a real one later.
    Every chunk has every described column, by name."""

    table: Description | None  # None: there is nothing to load, and the target stays as it is
    reading: Reading
    memory: Any = None  # plain JSON for the receipt. A change causes a commit, so keep it steady
    duplicates: int = 0  # rows that were pulled again, and left out here
    certain: bool = True  # if not, a key is deleted only when a second read misses it too
    follows_watermark: bool = True  # if not, watermarks only order the versions of a key
    unfiltered: bool = False  # it has every row that is not spared, whatever `since` was
    replaces: tuple[str, ...] = ()  # unless rows are merged: held rows with such a `_lb_file` go
    spared: pa.Table | None = (
        None  # held rows equal to one of these on its columns were not asked for
    )


class FetchAgain(Exception):
    """A slice has shown a guess to be wrong, such as a column's type: start over with this."""

    def __init__(self, memory: Any) -> None:
        super().__init__(memory)
        self.memory = memory


@runtime_checkable
class Feed(Protocol):
    """One per connection and process, used by many threads. It opens nothing until asked.

    It raises PassingError where a retry may help, and LoadbookError for the rest."""

    def discover(self, schema: str | None = None) -> list[Description]: ...

    def sample(self, ask: Ask) -> Description | None:
        """For `plan`: the columns, as far as a quick look tells. None if it shows no rows."""

    def fetch(self, ask: Ask) -> AbstractContextManager[Delivery]:
        """The slices can be read, in any order and thread, until the block ends."""

    def read(self, piece: Any, cancel: Cancel) -> Iterator[Chunk]: ...

    def close(self) -> None: ...
