"""How PostgreSQL's columns are described, selected, and finished once they are Arrow."""

import binascii
import re

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.source import Chunk, Column
from loadbook.sources.sql.dialect import Query
from loadbook.sources.sql.types import (
    INSTANT,
    OWN_TEXT,
    TEXT,
    TIMESTAMP,
    TypeRule,
    TypeTable,
    is_time,
)

_ENDLESS = "infinity and years from 294247 arrive as null, counted"
TYPES = TypeTable(
    "PostgreSQL",
    (
        TypeRule(("boolean",), pa.bool_()),
        TypeRule(("smallint",), pa.int16()),
        TypeRule(("integer",), pa.int32()),
        TypeRule(("bigint",), pa.int64()),
        TypeRule(("real",), pa.float32(), note="NaN and infinity are kept."),
        TypeRule(("double precision",), pa.float64(), note="NaN and infinity are kept."),
        TypeRule(("numeric",), None, "NaN arrives as null, counted"),
        TypeRule(("text", "character varying", "character"), TEXT, note="Padding is kept."),
        TypeRule(("bytea",), pa.binary()),
        TypeRule(("date",), pa.date32(), _ENDLESS, "Years BC and after 9999 are exact."),
        TypeRule(("timestamp without time zone",), TIMESTAMP, _ENDLESS),
        TypeRule(("timestamp with time zone",), INSTANT, _ENDLESS),
        TypeRule(("uuid", "json", "jsonb", "xml"), TEXT, OWN_TEXT),
        TypeRule(
            ("time without time zone", "time with time zone", "interval"),
            TEXT,
            OWN_TEXT,
            "`24:00:00` and `2 mons -3 days` stay so.",
        ),
        TypeRule(("money",), TEXT, OWN_TEXT, "In the database's `lc_monetary`."),
    ),
    TypeRule(("any other",), TEXT, OWN_TEXT, "Enums, ranges, composites, extension types."),
    notes=(
        "A domain arrives as its base type. An array arrives as a list of its element's type, "
        "numbered from the start whatever its lower bound. An array declared with several "
        "dimensions arrives as text; a value with several in a column declared with one stops the "
        "load. `cast: {column: string}` keeps such values, and infinity and NaN, as text. Text is "
        "written with `TimeZone=UTC`, `DateStyle=ISO`, `IntervalStyle=postgres`, "
        "`bytea_output=hex` and every digit of a float; views are evaluated under these too."
    ),
)

# Arrow's timestamps end in this year. Its first day stands in for all that they cannot hold.
_BEYOND = "'294247-01-01'"
BEYOND_DAYS = 106_751_982
MICROSECONDS_A_DAY = 86_400_000_000
_SIZE = re.compile(r"\((\d+),(-?\d+)\)")
# For other types a cast to text may differ from their own spelling: char(n) loses its padding.
_CASTS_FAITHFULLY = re.compile(r"text|character varying(\(\d+\))?|uuid|jsonb?|numeric(\(.*\))?")


def column_of(name: str, base: str, declared: str, dimensions: int, *, nullable: bool) -> Column:
    """`base` and `declared` are of the element, if this is an array."""
    size = _SIZE.search(declared)
    digits, scale = (int(size[1]), int(size[2])) if size else (None, None)
    one = TYPES.column(name, base, declared, nullable=nullable, digits=digits, scale=scale)
    if not dimensions:
        return one
    declared += "[]" * dimensions
    if dimensions > 1:
        return Column(name, TEXT, declared, nullable, OWN_TEXT)
    rule = "arrives as a list" + (f"; of its elements, {one.rule}" if one.rule else "")
    return Column(name, pa.list_(one.type), declared, nullable, rule)


def select(value: str, column: Column, as_text: bool) -> str:
    kind = column.type
    if column.source_type == "uuid" and not as_text:
        return value  # the server takes three times as long to spell it
    if kind == TEXT and not _CASTS_FAITHFULLY.fullmatch(column.source_type):
        # IS NULL would also be true of a composite whose fields are all null.
        return f"CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"
    if as_text or kind == TEXT or pa.types.is_decimal(kind):
        return f"{value}::text"
    if is_time(kind):
        beyond = f"{value} >= {_BEYOND} OR {value} = '-infinity'"
        return f"CASE WHEN {beyond} THEN {_BEYOND} ELSE {value} END"
    if not pa.types.is_list(kind):
        return value
    # A slice is numbered from 1. The driver refuses most other lower bounds.
    if kind.value_type == TEXT or pa.types.is_decimal(kind.value_type):
        return f"({value}::text::text[])[:]"
    # Without the size, which would round; the cast sheds the elements' domain.
    value = f"({value}::{re.sub(r'[(][0-9]+[)]', '', column.source_type)})[:]"
    if is_time(kind.value_type):
        for endless in ("'infinity'", "'-infinity'"):
            value = f"array_replace({value}, {endless}, {_BEYOND})"
    return value


def nesting_check(lists: dict[int, str]) -> str:
    """The place of a column whose value has several dimensions. The driver would flatten it."""
    tests = " ".join(f"WHEN array_ndims({name}) > 1 THEN {place}" for place, name in lists.items())
    return f"CASE {tests} END"


def finish(batch: pa.RecordBatch, query: Query) -> Chunk:
    if batch.num_columns > len(query.columns) and len(nested := batch.columns[-1].drop_null()):
        name = query.columns[nested[0].as_py()].name
        raise LoadbookError(
            f"Column {name!r} of {query.table!r} holds an array of several dimensions, which a "
            f"list cannot. To keep it as text, write cast: {{{name}: string}}."
        )
    arrays, nulled = [], {}
    for array, column in zip(batch.columns, query.columns, strict=False):
        count = 0
        if array.type != TEXT:
            array, count = finished(array, column.type)
            if array.type != column.type:
                raise PassingError(
                    f"Column {column.name!r} of {query.table!r} changed its type during the load. "
                    "Run again."
                )
        arrays.append(array)
        if count:
            nulled[column.name] = count
    return Chunk(pa.RecordBatch.from_arrays(arrays, [c.name for c in query.columns]), nulled)


def finished(array: pa.Array, kind: pa.DataType) -> tuple[pa.Array, int]:
    if pa.types.is_list(kind) and pa.types.is_list(array.type):
        values, count = finished(array.values, kind.value_type)
        return pa.ListArray.from_arrays(array.offsets, values, mask=array.is_null()), count
    if pa.types.is_decimal(kind) and array.type == TEXT:
        array, count = _without(array, pc.equal(array, "NaN"))
        return array.cast(kind), count
    if array.type == pa.uuid() and kind == TEXT:
        return _spelled_uuids(array.storage), 0
    if is_time(kind) and array.type == kind:
        first = BEYOND_DAYS * (MICROSECONDS_A_DAY if pa.types.is_timestamp(kind) else 1)
        numbers = array.view(pa.int64() if pa.types.is_timestamp(kind) else pa.int32())
        return _without(array, pc.greater_equal(numbers, pa.scalar(first, numbers.type)))
    return array, 0


def _spelled_uuids(raw: pa.Array) -> pa.Array:
    """Spelled all at once with a dash after every four digits, less the four dashes too many."""
    count = raw.offset + len(raw)
    valid, data = raw.buffers()
    text = bytearray(binascii.hexlify(data[: 16 * count], b"-", 2))
    for place, length in ((39, 40), (34, 39), (29, 38), (4, 37)):
        del text[place::length]
    starts = pa.arange(0, 36 * count + 1, 36).cast(pa.int32())
    buffers = [valid, starts.buffers()[1], pa.py_buffer(text)]
    return pa.Array.from_buffers(TEXT, len(raw), buffers, raw.null_count, raw.offset)


def _without(array: pa.Array, unfit: pa.BooleanArray) -> tuple[pa.Array, int]:
    count = unfit.true_count
    return (pc.if_else(unfit, pa.nulls(1, array.type)[0], array) if count else array), count
