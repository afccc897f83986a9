"""Read Parquet files and Delta tables, whose columns have types of their own."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.errors import LoadbookError
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.source import Column
from loadbook.sources.files.blocks import Block, Facts, Unfinished
from loadbook.sources.files.headers import name_columns
from loadbook.sources.files.limits import MB
from loadbook.sources.files.places import Place
from loadbook.sources.files.unpack import Part
from loadbook.sources.json.values import dumps
from loadbook.spec.type_names import MAX_DECIMAL_DIGITS

PARQUET = b"PAR1"
_BLOCK_BYTES = 4 * MB
_AS_JSON = "nested values become JSON text"
_SAME_VALUES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    **dict.fromkeys((pa.large_string(), pa.string_view()), pa.string()),
    **dict.fromkeys((pa.large_binary(), pa.binary_view()), pa.binary()),
}
_LISTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)


@dataclass(frozen=True)
class ParquetFile:
    facts: Facts
    path: Path

    def blocks(self) -> Iterator[Block]:
        with _parquet(self.path, self.facts.label) as file:
            about = file.metadata
            size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
            rows = min(65_536, max(1, _BLOCK_BYTES * about.num_rows // (size or 1)))
            yield from _blocks(file.iter_batches(rows, use_threads=False), self.facts)


def open_parquet(part: Part) -> ParquetFile:
    with part.path.open("rb") as file:
        starts_well = PARQUET.startswith(file.read(4))
        file.seek(max(4, part.path.stat().st_size - 4))
        if starts_well and file.read() != PARQUET:
            raise Unfinished("its Parquet footer is missing")
    with _parquet(part.path, part.label) as parquet:
        return ParquetFile(_facts(part.label, parquet.schema_arrow, "parquet"), part.path)


@contextmanager
def _parquet(path: Path, label: str) -> Iterator[pq.ParquetFile]:
    try:
        # As nanoseconds, Spark's old timestamps would wrap around outside 1677 to 2262.
        with pq.ParquetFile(
            path, buffer_size=MB, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise
        cause = " ".join(str(error).split())[:200]
        raise LoadbookError(
            f"{label} cannot be read as Parquet ({cause}). Have it sent again."
        ) from None


@dataclass(frozen=True)
class DeltaSnapshot:
    facts: Facts
    place: Place
    version: int
    identity: str

    def blocks(self) -> Iterator[Block]:
        with _delta(self.place, self.facts.label, self.version) as table:
            yield from _blocks(_query(table, ""), self.facts)


def open_delta(place: Place, path: str) -> DeltaSnapshot:
    with _delta(place, path, None) as table:
        facts = _facts(path, _query(table, "LIMIT 0").schema, "delta")
        return DeltaSnapshot(facts, place, table.version(), table.metadata().id)


def _query(table: Any, rest: str) -> pa.RecordBatchReader:
    """Through the library's own engine, which applies deletion vectors and column mapping."""
    from deltalake import QueryBuilder

    rows = QueryBuilder().register("source", table).execute(f"SELECT * FROM source {rest}")
    return pa.RecordBatchReader.from_stream(rows)


@contextmanager
def _delta(place: Place, path: str, version: int | None) -> Iterator[Any]:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    uri, options = place.delta_access(path)
    try:
        yield DeltaTable(uri, version=version, storage_options=options)
    except (DeltaError, pa.ArrowException) as error:
        cause = " ".join(str(error).partition("?")[0].split())[:300]  # a query may hold a token
        raise place.explain(error) or LoadbookError(
            f"The Delta table {path} cannot be read ({cause}). Check it with its own writer."
        ) from None


def _facts(label: str, schema: pa.Schema, kind: str) -> Facts:
    header = name_columns(schema.names, label)
    declared = {}
    for name, field in zip(header.names, schema, strict=True):
        held, rule = _held_as(field.type)
        declared[name] = Column(name, held, str(field.type), rule=rule)
    return Facts(label, header.names, {"type": kind}, declared=declared, warnings=header.warnings)


def _held_as(kind: pa.DataType) -> tuple[pa.DataType, str | None]:
    """The type that holds the values, and the rule if they do not simply stay as they are."""
    if pa.types.is_dictionary(kind):
        return _held_as(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return (pa.string(), None) if kind == pa.uuid() else _held_as(kind.storage_type)
    if pa.types.is_timestamp(kind):
        rule = "digits past the microsecond are cut, and counted" if kind.unit == "ns" else None
        return INSTANT if kind.tz else ZONELESS, rule
    if pa.types.is_decimal(kind):
        if kind.precision > MAX_DECIMAL_DIGITS:
            return pa.string(), f"text, as it may have more than {MAX_DECIMAL_DIGITS} digits"
        return pa.decimal128(kind.precision, kind.scale), None
    if pa.types.is_time(kind):
        return pa.string(), "a time of day becomes text"
    if pa.types.is_duration(kind):
        return pa.int64(), f"a duration becomes its number of {kind.unit}"
    if pa.types.is_nested(kind):
        if any(is_list(kind) for is_list in _LISTS):
            item, rule = _held_as(kind.value_type)
            if not (
                rule or pa.types.is_list(item) or item == pa.null() or _is_odd(kind.value_type)
            ):
                return pa.list_(item), None
        return pa.string(), _AS_JSON
    return pa.binary() if pa.types.is_fixed_size_binary(kind) else _SAME_VALUES.get(
        kind, kind
    ), None


def _is_odd(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or bool(pa.types.is_dictionary(kind))


def _blocks(batches: Iterable[pa.RecordBatch], facts: Facts) -> Iterator[Block]:
    first = 1
    for batch in batches:

        def locate(positions: Sequence[int], first: int = first) -> list[str]:
            return [f"{facts.label}, row {first + position}" for position in positions]

        typed = {
            name: _converted(values, facts.declared[name])
            for name, values in zip(facts.names, batch.columns, strict=True)
        }
        yield Block(batch.num_rows, locate, typed=typed)
        first += batch.num_rows


def _converted(values: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return _converted(values.dictionary_decode(), column)
    if values.type == pa.uuid():
        return pa.array([one and str(one) for one in values.to_pylist()], pa.string())
    if isinstance(values.type, pa.BaseExtensionType):
        return _converted(values.storage, column)
    if column.rule == _AS_JSON:
        items = values.cast(_printable(values.type)).to_pylist(maps_as_pydicts="lossy")
        return pa.array([None if one is None else dumps(_plain(one)) for one in items], pa.string())
    with suppress(pa.ArrowInvalid):
        return values.cast(column.type)
    # Nanoseconds: as text, they are cut and counted in one place for every source.
    return values.cast(pa.timestamp(values.type.unit, column.type.tz)).cast(pa.string())


def _printable(kind: pa.DataType) -> pa.DataType:
    """With times as text, since Python's own cannot hold every one."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_printable(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_printable(kind.key_type), _printable(kind.item_type))
    if any(is_list(kind) for is_list in _LISTS):
        return pa.large_list(_printable(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) else kind


def _plain(value: object) -> Any:
    """As `dumps` takes it: a number is the bytes of its spelling."""
    match value:
        case dict():
            return {str(key): _plain(inner) for key, inner in value.items()}
        case list():
            return [_plain(item) for item in value]
        case None | bool():
            return value
        case int() | float():
            return json.dumps(value).encode()
        case Decimal():
            return format(value, "f").encode()
        case bytes():
            return f"0x{value.hex()}"
    return str(value)
