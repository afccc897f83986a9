"""End the rows that came from a file whose content has since been corrected."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from loadbook.model.target import FILE, PLACE, Ends, Scope, Table


def ends_of_files(table: Table, paths: Sequence[str], scratch: Path) -> tuple[list[Ends], int]:
    """The ends, and how many rows they remove."""
    if not paths or table.schema is None or FILE not in table.schema.names:
        return [], 0
    wanted = pa.array(paths, pa.string())
    file = scratch / "replaced-files.parquet"
    schema = pa.schema([(FILE, pa.string()), (PLACE, pa.int64())])
    removed = placed = 0
    with pq.ParquetWriter(file, schema) as writer:
        for batch in table.scan([FILE], Scope(keys=pa.table({FILE: wanted}))):
            rows = batch.filter(pc.is_in(batch.column(FILE), wanted))
            removed += rows.num_rows
            if not rows.column(PLACE).null_count:
                writer.write_batch(rows)
                placed += rows.num_rows
        if not placed:  # the target finds rows by key, so each path is named once
            writer.write_table(pa.table([wanted, pa.nulls(len(wanted), pa.int64())], schema=schema))
    return ([Ends(file, placed or len(wanted), (FILE,))] if removed else []), removed
