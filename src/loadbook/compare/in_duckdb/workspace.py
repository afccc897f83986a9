"""A private DuckDB with a memory limit, holding the rows of one comparison.

`incoming` is every row read. `fresh` has a narrow row for each one still in play, and `adds`
names those that the target is to get."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.compare.matching import MOST_KEYS_IN_SCOPE, Matching
from loadbook.compare.shelves import needing_room
from loadbook.compare.spool import SUFFIX, Pile, alias, spooled
from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.rows import closed
from loadbook.model.target import PLACE, Ends, Scope, ended_by
from loadbook.storage.duckdb_lock import quieten

# Rows that are very wide or long cannot be worked on in little memory, however much is spilled.
MEMORY_LIMITS = ("192MB", "768MB", "3GB")
_BATCH_ROWS = 1 << 13
_ROW_GROUP_ROWS = 1 << 15

Result = TypeVar("Result")


@dataclass(frozen=True)
class Workspace:
    db: duckdb.DuckDBPyConnection
    schema: pa.Schema
    folder: Path

    def aliases(self, names: Iterable[str]) -> list[str]:
        return [alias(self.schema, name) for name in names]

    def run(self, sql: str) -> None:
        self.db.execute(sql)

    def row(self, sql: str) -> tuple[Any, ...]:
        return self.db.execute(sql).fetchall()[0]

    def count(self, rows: str) -> int:
        return int(self.row(f"SELECT count(*) FROM {rows}")[0])

    def stream(
        self, sql: str, schema: pa.Schema, rows: int = _BATCH_ROWS
    ) -> Iterator[pa.RecordBatch]:
        for batch in self.db.sql(sql).to_arrow_reader(min(rows, _BATCH_ROWS)):
            columns = [column.cast(field.type) for column, field in zip(batch, schema, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def scope(self, keys: Sequence[str], rows: str) -> Scope:
        """For a scan that is to find the keys of these rows."""
        if self.count(rows) > MOST_KEYS_IN_SCOPE:
            return Scope()
        schema = pa.schema(map(self.schema.field, keys))
        batches = self.stream(f"SELECT {listed(self.aliases(keys))} FROM {rows}", schema)
        return Scope(keys=pa.Table.from_batches(list(batches), schema))

    def ends(self, name: str, rows: str, matching: Matching, *, close: bool) -> Ends:
        """`rows` gives the keys and the place of each held row that is to be closed or removed."""
        file = self.folder / f"{name}.parquet"
        schema = pa.schema([*map(self.schema.field, matching.keys), (PLACE, pa.int64())])
        count = 0
        with pq.ParquetWriter(file, schema) as writer:
            for batch in self.stream(f"FROM ({rows})", schema):
                writer.write_batch(batch)
                count += batch.num_rows
        if not close:
            return Ends(file, count, matching.keys)
        return Ends(file, count, matching.keys, ended_by(self.schema)[0], matching.closing)

    def rows_to_add(
        self,
        closing: Mapping[str, datetime | bool],
        from_adds: Mapping[str, str] | None = None,
        rows: int = _BATCH_ROWS,
    ) -> Iterator[pa.RecordBatch]:
        instead = {name: f"a.{column}" for name, column in (from_adds or {}).items()}
        columns = listed(instead.get(n, f"i.{alias(self.schema, n)}") for n in self.schema.names)
        query = f"SELECT {columns}, a.ended FROM incoming i JOIN adds a ON i.id = a.id"
        for batch in self.stream(query, self.schema.append(pa.field("", pa.bool_())), rows):
            last = batch.num_columns - 1
            yield closed(batch.remove_column(last), batch.column(last), closing)

    def view(self, name: str, files: Sequence[Path], empty: pa.Schema) -> None:
        if not files:
            self.db.register(name, empty.empty_table())
            return
        # DuckDB reads a path as a pattern, and a folder named `a=b` as a column.
        paths = [re.sub(r"([*?\[])", r"[\1]", str(self._readable(file))) for file in files]
        # Registered like the empty table, which would otherwise go on hiding a later view.
        self.db.register(name, self.db.read_parquet(paths, hive_partitioning=False))

    def _readable(self, file: Path) -> Path:
        """DuckDB can read Parquet many times over, in bounded memory and by itself."""
        copy = file.with_suffix(".parquet")
        if file.suffix == SUFFIX and not copy.exists():
            pile = Pile.of([file], self.schema)
            plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
            with needing_room(self.folder), pq.ParquetWriter(copy, pile.schema, **plain) as writer:
                for batch in pile.read(None):
                    writer.write_batch(batch, _ROW_GROUP_ROWS)
        return copy if file.suffix == SUFFIX else file

    @contextmanager
    def feeding(self, names: Sequence[str], batches: Iterable[pa.RecordBatch]) -> Iterator[None]:
        """Let one query read a target's scan of these columns as `scanned`."""
        fields = [(alias(self.schema, name), self.schema.field(name).type) for name in names]
        schema = pa.schema([*fields, ("place", pa.int64())])
        failures: list[Exception] = []

        def renamed() -> Iterator[pa.RecordBatch]:
            try:
                for batch in batches:
                    yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)
            except Exception as error:  # DuckDB would keep only its text
                failures.append(error)

        self.db.register("scanned", _Stream(pa.RecordBatchReader.from_batches(schema, renamed())))
        yield
        self.db.unregister("scanned")
        if failures:
            raise failures[0]

    def differ(self, names: Iterable[str], one: str, other: str) -> str:
        """SQL that is true where two rows differ. NaN equals NaN; zero and minus zero differ."""
        tests = ["false"]
        for name in names:
            a, b = (f"{side}.{alias(self.schema, name)}" for side in (one, other))
            tests.append(f"{a} IS DISTINCT FROM {b}")
            if pa.types.is_floating(self.schema.field(name).type):
                tests.append(f"coalesce({a} = 0 AND signbit({a}) <> signbit({b}), false)")
        return _any_of(tests)


@dataclass(frozen=True)
class _Stream:
    """Hides that this is a pyarrow reader, which DuckDB would let read ahead without bound."""

    reader: pa.RecordBatchReader

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.reader.__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self.reader.schema.__arrow_c_schema__()


def in_workspace(
    schema: pa.Schema,
    incoming: Sequence[Path],
    folder: Path,
    cancel: Cancel,
    work: Callable[[Workspace], Result],
) -> Result:
    """Do the work in the least memory that it can be done in."""
    for limit in MEMORY_LIMITS:
        pa.default_memory_pool().release_unused()
        try:
            with _workspace(schema, incoming, folder, cancel, limit) as space:
                return work(space)
        except (duckdb.Error, OSError) as error:  # through an Arrow stream it is an OSError
            if "Out of Memory" not in str(error):
                raise
    raise LoadbookError(
        f"These rows cannot be compared in {MEMORY_LIMITS[-1]} of memory and the free space in "
        f"{folder.parent}. Free some space, `drop` the largest columns, or use full_reload."
    )


@contextmanager
def _workspace(
    schema: pa.Schema, incoming: Sequence[Path], folder: Path, cancel: Cancel, limit: str
) -> Iterator[Workspace]:
    config: dict[str, Any] = {
        "memory_limit": limit,
        "temp_directory": str(folder / "spill"),
        "threads": 2,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "preserve_insertion_order": False,
        # It takes a scan for one row and would build its hash table on it. Our joins are written
        # with the side to build on at the right.
        "disabled_optimizers": "join_order,build_side_probe_side",
    }
    try:
        with duckdb.connect(config=config) as db, cancel.ends(db.interrupt):
            quieten(db)
            space = Workspace(db, schema, folder)
            space.view("incoming", incoming, spooled(schema))
            yield space
    except duckdb.IOException as error:
        raise LoadbookError(
            f"Comparing rows ran out of room in {folder.parent} ({str(error).splitlines()[0]}). "
            "Free some space on that disk, then run again."
        ) from None


def _any_of(tests: Sequence[str]) -> str:
    """As a balanced tree: a chain of a thousand columns is deeper than the parser allows."""
    if len(tests) == 1:
        return f"({tests[0]})"
    half = len(tests) // 2
    return f"({_any_of(tests[:half])} OR {_any_of(tests[half:])})"


def listed(columns: Iterable[str], table: str = "") -> str:
    return ", ".join(f"{table}.{column}" if table else column for column in columns)


def same(columns: Iterable[str], one: str, other: str, operator: str = "=") -> str:
    return " AND ".join(f"{one}.{column} {operator} {other}.{column}" for column in columns)
