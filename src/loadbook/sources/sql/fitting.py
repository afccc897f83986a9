"""Give a driver's Arrow the described types, and leave to shaping what does not fit exactly."""

from contextlib import suppress

import pyarrow as pa

from loadbook.model.rows import as_strings
from loadbook.model.source import Column
from loadbook.sources.sql.dialect import Query
from loadbook.sources.sql.types import TEXT


def fitted(values: pa.Array, column: Column, as_text: bool) -> pa.Array:
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return as_strings(values) if as_text or column.type == TEXT else values.cast(column.type)
    with suppress(pa.ArrowInvalid):
        return as_strings(values)
    return values.cast(pa.binary())  # not UTF-8: shaping rejects those rows and no others


def fitted_batch(batch: pa.RecordBatch, query: Query) -> pa.RecordBatch:
    arrays = [
        fitted(values, column, column.name in query.as_text)
        for values, column in zip(batch.columns, query.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in query.columns])
