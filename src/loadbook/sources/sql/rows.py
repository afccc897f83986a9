"""Arrow batches from a DB-API cursor, for databases that have no sound Arrow reader."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import pyarrow as pa

from loadbook.model.source import Chunk, Column
from loadbook.sources.sql.dialect import Query
from loadbook.sources.sql.types import TEXT

CHUNK_BYTES = 4 << 20
_MAX_CELLS = 200_000  # each is a Python object until its batch is built
_FIRST_ROWS = 16
_GROWTH = 8

Convert = Callable[[Sequence[Any], Column, bool], pa.Array]


def typed_array(values: Sequence[Any], column: Column, as_text: bool) -> pa.Array:
    """For a driver that gives the described type, or text throughout."""
    first = next((value for value in values if value is not None), None)
    return pa.array(values, TEXT if as_text or isinstance(first, str) else column.type)


def fetch_chunks(
    fetchmany: Callable[[int], Sequence[Sequence[Any]]],
    query: Query,
    convert: Convert = typed_array,
) -> Generator[Chunk, None, None]:
    """Starts with few rows and follows their size, since one row may hold megabytes."""
    names = [column.name for column in query.columns]
    most = max(_FIRST_ROWS, _MAX_CELLS // len(names))
    size = _FIRST_ROWS
    held: list[pa.RecordBatch] = []
    while rows := fetchmany(size):
        arrays = [
            convert(values, column, column.name in query.as_text)
            for values, column in zip(zip(*rows, strict=True), query.columns, strict=True)
        ]
        batch = pa.RecordBatch.from_arrays(arrays, names)
        del rows, arrays
        size = max(1, min(most, size * _GROWTH, len(batch) * CHUNK_BYTES // (batch.nbytes + 1)))
        if held and not _fit_together([*held, batch], most):
            yield Chunk(_joined(held))
            held = []
        held.append(batch)
    if held:
        yield Chunk(_joined(held))


def _fit_together(batches: list[pa.RecordBatch], most_rows: int) -> bool:
    """A small table should still be one chunk: each has its cost further on."""
    return (
        batches[0].schema == batches[-1].schema
        and sum(map(len, batches)) <= most_rows
        and sum(batch.nbytes for batch in batches) <= CHUNK_BYTES
    )


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
