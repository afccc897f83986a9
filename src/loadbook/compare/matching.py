"""What a comparison is told, and what it finds. All names are the target's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from loadbook.compare.workspace import Workspace, listed
from loadbook.model.counts import Counts
from loadbook.model.rows import closed
from loadbook.model.target import Ends


@dataclass(frozen=True)
class Matching:
    compared: tuple[str, ...]  # the columns that this load fills
    keys: tuple[str, ...] = ()
    dedupe_keys: tuple[str, ...] = ()
    watermark: tuple[str, ...] = ()  # empty if the target does not hold it as it was read
    # Held versions up to here beat older ones. Later ones were stamped in the future or around an
    # open transaction, so their order means nothing. None: the row just read always wins.
    settled: pa.Scalar | None = None
    versions_in_source: bool = False  # so a row without a watermark is an old one
    # Set if rows missing from the source are to go: keys that are there, besides those read.
    present: Sequence[Path] | None = None
    closing: Mapping[str, datetime | bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    counts: Counts
    added: int
    ends: tuple[Ends, ...] = ()
    live_change: int = 0


def rows_to_add(space: Workspace, matching: Matching) -> Iterator[pa.RecordBatch]:
    columns = listed(space.aliases(space.schema.names), "i")
    query = f"SELECT {columns}, a.ended FROM incoming i JOIN adds a ON i.id = a.id"
    for batch in space.stream(query, space.schema.append(pa.field("", pa.bool_()))):
        last = batch.num_columns - 1
        yield closed(batch.remove_column(last), batch.column(last), matching.closing)
