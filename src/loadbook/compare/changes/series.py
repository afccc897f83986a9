"""A series of changes as it waits in a spool. Importing this does not import DuckDB.

Each row either puts a row at its key or, if `flagged`, takes away the row that is there. A change
of key is both: it has an odd `id`, and the even one just below is the old key's departure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from loadbook.compare.spool import spooled
from loadbook.model.rows import INSTANT

# Beside a spool's usual columns. `seq` is a change table's order, and `id` the order of arrival.
NOTES = pa.schema(
    [
        ("moved", pa.bool_()),  # it came from another key
        ("image", pa.bool_()),  # it is the row before an update, whose key may or may not stay
        ("deleted", pa.bool_()),  # the source has lost this key, not just the load's `only`
        ("unsent", pa.string()),  # the columns whose values were left out, as "c3,c7,"
        ("committed", INSTANT),
        ("key", pa.string()),  # as tombstones spell it
    ]
)
TOMBSTONES = pa.schema([("key", pa.string()), ("seq", pa.string()), ("flagged", pa.bool_())])


@dataclass
class Series:
    files: Sequence[Path] = ()
    truncations: list[tuple[int, str | None]] = field(default_factory=list)  # id and seq
    unsent: set[str] = field(default_factory=set)  # target columns that some change left out
    moves: int = 0
    ordered_by_value: bool = False  # by `seq`, as in a change table: some may be late or repeated
    arrival_breaks_ties: bool = True
    filtered: bool = False  # the source has rows that the target is not shown
    incidental: tuple[str, ...] = ()  # columns whose change alone makes no new version

    def no_rows(self, schema: pa.Schema, folder: Path) -> Path:
        """A file with the columns of a spool of changes, for a series that only truncates."""
        import pyarrow.parquet as pq

        columns = spooled(schema)
        columns = columns.set(columns.get_field_index("seq"), pa.field("seq", pa.string()))
        file = folder / "no-changes.parquet"
        pq.write_table(pa.schema([*columns, *NOTES]).empty_table(), file)
        return file
