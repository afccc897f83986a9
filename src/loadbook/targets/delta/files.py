"""Read a Delta table's data files, but for those and the row groups that statistics rule out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.rows import fitted, numbered
from loadbook.model.target import PLACE, Scope
from loadbook.targets.delta.storage import Lake

ROW_BITS = 40  # a row's place is its file's number, then its own
_BATCH_ROWS = 1 << 14
_MILLISECOND = 1000  # to which other writers cut a timestamp's upper bound
_UNESCAPED = "!$&'()+,/:;=@"  # by deltalake, when it writes a path to the log


@dataclass(frozen=True)
class HeldFile:
    number: int
    path: str  # below the table's folder
    actions: pa.Table  # its row of the snapshot's add actions

    def fact(self, name: str) -> pa.Scalar:
        return self.actions[name][0]

    @property
    def size(self) -> int:
        return int(self.fact("size_bytes").as_py())

    @property
    def written(self) -> int:
        return int(self.fact("modification_time").cast(pa.int64()).as_py())

    @property
    def first_place(self) -> int:
        return self.number << ROW_BITS

    @property
    def is_removable(self) -> bool:
        """A removal counts only if it spells the path as the addition did. deltalake escapes
        letters beyond ASCII, and Spark does not."""
        return bool(quote(self.path, _UNESCAPED) == self.fact("path").as_py())

    def partition_text(self) -> dict[str, str | None]:
        return {name: value.cast(pa.string()).as_py() for name, value in self.partition().items()}

    def partition(self) -> dict[str, pa.Scalar]:
        return dict(self.fact("partition")) if "partition" in self.actions.column_names else {}

    def statistic(self, kind: str, column: str) -> pa.Scalar | None:
        known = self.fact(kind) if kind in self.actions.column_names else None
        value = known.get(column) if known is not None and known.is_valid else None
        return value if value is not None and value.is_valid else None

    def may_hold(self, scope: Scope) -> bool:
        if scope.keys is not None:
            return all(
                self._may_hold_any(name, scope.keys[name]) for name in scope.keys.schema.names
            )
        if scope.since is not None:
            column, since = scope.since
            highest, nulls = self.statistic("max", column), self.statistic("null_count", column)
            if highest is None or nulls is None or nulls.as_py() or highest.type != since.type:
                return True
            if pa.types.is_timestamp(since.type):
                return bool(highest.value + _MILLISECOND >= since.value)
            return not _exact_in_log(since.type) or bool(pc.greater_equal(highest, since).as_py())
        return True

    def _may_hold_any(self, column: str, values: pa.ChunkedArray) -> bool:
        if (constant := self.partition().get(column)) is not None:
            low = high = constant
        else:
            low, high = self.statistic("min", column), self.statistic("max", column)
        if low is None or high is None or not _exact_in_log(values.type):
            return True
        return _any_between(values, low, high)


def check_removable(files: Iterable[HeldFile]) -> None:
    if stuck := next((file for file in files if not file.is_removable), None):
        raise LoadbookError(
            f"Another tool, such as Spark, logged the file {stuck.path!r} in a spelling by which "
            "deltalake cannot remove it, so its rows would be doubled. No rows were changed. In "
            "Spark, set the table's delta.randomizeFilePrefixes to true and overwrite it with its "
            "own rows. Or give the load a new `target_table`."
        )


def _exact_in_log(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.string(), pa.date32()))


@dataclass(frozen=True)
class HeldFiles:
    """The files of one snapshot."""

    lake: Lake
    folder: str
    schema: pa.Schema
    files: Sequence[HeldFile]

    @classmethod
    def of(cls, handle: DeltaTable, lake: Lake, folder: str, schema: pa.Schema) -> "HeldFiles":
        actions = pa.table(handle.get_add_actions(flatten=False))
        files = [
            HeldFile(number, unquote(path), actions.slice(number, 1))
            for number, path in enumerate(actions["path"].to_pylist())
        ]
        return cls(lake, folder, schema, files)

    def scan(
        self, columns: Sequence[str], scope: Scope, cancel: Cancel
    ) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.schema.field, columns))
        for file in (file for file in self.files if file.may_hold(scope)):
            for place, batch in self.read(file, schema, cancel, scope):
                yield batch.append_column(PLACE, numbered(batch.num_rows, place))

    def open(self, file: HeldFile) -> pa.NativeFile:
        return self.lake.open_input(f"{self.folder}/{file.path}")

    def read(
        self, file: HeldFile, schema: pa.Schema, cancel: Cancel, scope: Scope | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches, each with the place of its first row."""
        constants = {
            name: value for name, value in file.partition().items() if name in schema.names
        }
        with self.open(file) as source:
            parquet = pq.ParquetFile(source, pre_buffer=False, coerce_int96_timestamp_unit="us")
            stored = [name for name in parquet.schema_arrow.names if name in schema.names]
            # By position: pyarrow would take a dot in a name for a path into a struct.
            leaves = _leaves(parquet, stored)
            start = file.first_place
            for group in range(parquet.num_row_groups):
                place, start = start, start + parquet.metadata.row_group(group).num_rows
                if scope and not _group_may_hold(parquet, group, scope):
                    continue
                for batch in parquet.reader.iter_batches(_BATCH_ROWS, [group], leaves, False):
                    cancel.check()
                    for name, value in constants.items():
                        if name not in stored:
                            batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
                    yield place, fitted(batch, schema)
                    place += batch.num_rows


def _leaves(parquet: pq.ParquetFile, names: Sequence[str]) -> list[int]:
    return [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in names]


def _group_may_hold(parquet: pq.ParquetFile, group: int, scope: Scope) -> bool:
    def known(column: str) -> pq.Statistics | None:
        leaves = _leaves(parquet, [column])
        facts = parquet.metadata.row_group(group).column(leaves[0]).statistics if leaves else None
        return facts if facts is not None and facts.has_min_max else None

    try:
        if scope.keys is not None:
            for name, keys in zip(scope.keys.column_names, scope.keys.columns, strict=True):
                facts = known(name) if _exact_in_log(keys.type) else None
                if facts and not _any_between(keys, facts.min, facts.max):
                    return False
        elif scope.since is not None:
            name, since = scope.since
            exact = _exact_in_log(since.type) or pa.types.is_timestamp(since.type)
            facts = known(name) if exact else None
            if facts and facts.has_null_count and not facts.null_count:
                return bool(facts.max >= since.as_py())
    except (ValueError, OverflowError, TypeError, NotImplementedError):
        pass  # a bound that Python cannot hold, or of a type that another writer chose
    return True


def _any_between(values: pa.ChunkedArray, low: object, high: object) -> bool:
    return bool(pc.any(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))).as_py())
