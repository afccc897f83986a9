"""Small operations on record batches that more than one layer needs."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

INSTANT = pa.timestamp("us", "UTC")
ZONELESS = pa.timestamp("us")


def fitted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch in the schema's order and types, with nulls for the columns that it lacks."""
    present = set(batch.schema.names)
    columns = [
        batch.column(field.name).cast(field.type)
        if field.name in present
        else pa.nulls(batch.num_rows, field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def closed(
    batch: pa.RecordBatch, which: pa.Array, closing: Mapping[str, datetime | bool]
) -> pa.RecordBatch:
    """The batch with the closing values set on the chosen rows."""
    for name, value in closing.items():
        index = batch.schema.get_field_index(name)
        field = batch.schema.field(index)
        stamped = pc.if_else(which, pa.scalar(value, field.type), batch.column(index))
        batch = batch.set_column(index, field, stamped)
    return batch


def gathered(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `size` bytes, none of them empty."""
    waiting: list[pa.RecordBatch] = []
    held = 0
    for batch in batches:
        if batch.num_rows:
            waiting.append(batch)
            held += batch.nbytes
        if held >= size:
            yield pa.Table.from_batches(waiting)
            waiting, held = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def as_strings(values: pa.Array) -> pa.Array:
    """Arrow's cast to text, but a decimal keeps its digits where Arrow would write 0E-10."""
    text = values.cast(pa.string())
    if not pa.types.is_decimal(values.type) or 0 <= values.type.scale <= 6:
        return text
    has_exponent = pc.match_substring(text, "E").fill_null(False)
    distinct = text.filter(has_exponent).dictionary_encode()
    plain = pa.array([f"{Decimal(one):f}" for one in distinct.dictionary.to_pylist()], pa.string())
    return pc.replace_with_mask(text, has_exponent, plain.take(distinct.indices))


def numbered(count: int, start: int = 0) -> pa.Array:
    return pa.arange(start, start + count)


def true_count(mask: pa.Array | None) -> int:
    return 0 if mask is None else int(mask.true_count)
