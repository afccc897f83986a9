"""Rows that wait in local Parquet files to be compared.

Columns are named by position there, so that no user's name ever reaches SQL."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.model.rows import numbered

_ROWS_PER_SLICE = 1 << 40
_ROW_GROUP_ROWS = 1 << 15


def alias(schema: pa.Schema, name: str) -> str:
    return f"c{schema.get_field_index(name)}"


@dataclass
class SpoolFile:
    """Appears on disk with its first row."""

    path: Path
    _stack: ExitStack
    _first_id: int
    _writer: pq.ParquetWriter | None = None
    rows: int = 0

    def add(
        self, rows: pa.RecordBatch, order: pa.Array | None = None, flagged: pa.Array | None = None
    ) -> None:
        length = rows.num_rows
        if not length:
            return
        batch = pa.record_batch(
            {f"c{index}": column for index, column in enumerate(rows.columns)}
            | {
                "id": numbered(length, self._first_id + self.rows),
                "seq": pa.nulls(length, pa.int8()) if order is None else order,
                "flagged": pa.repeat(False, length) if flagged is None else flagged,
            }
        )
        if self._writer is None:
            writer = pq.ParquetWriter(
                self.path, batch.schema, use_dictionary=False, write_statistics=False
            )
            self._writer = self._stack.enter_context(writer)
        self._writer.write_batch(batch, _ROW_GROUP_ROWS)
        self.rows += length

    @property
    def files(self) -> list[Path]:
        return [self.path] if self.rows else []


@contextmanager
def spool(folder: Path, purpose: str, number: int) -> Iterator[SpoolFile]:
    with ExitStack() as stack:
        yield SpoolFile(folder / f"{purpose}-{number}.parquet", stack, number * _ROWS_PER_SLICE)
