"""Bring rows that the target already holds into a new layout."""

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.rows import fitted, true_count
from loadbook.model.target import CURRENT, DELETED_AT, LOADED_AT, VALID_FROM, VALID_TO
from loadbook.shaping.convert import shown
from loadbook.shaping.layout import Layout
from loadbook.shaping.rules import Surroundings
from loadbook.shaping.types import type_name


def rewritten(held: pa.RecordBatch, layout: Layout, around: Surroundings) -> pa.RecordBatch:
    columns: dict[str, pa.Array] = {}
    for item in layout.rewrite:
        values = held.column(item.origin)
        if item.rule:
            result = item.rule.apply(values, around)
            if true_count(result.misfits):
                sample = shown(values.filter(result.misfits))[0].as_py()
                raise LoadbookError(
                    f"The target's column {item.origin!r} holds "
                    f"{'a value' if item.rule.mask else repr(sample)}, which is not a valid "
                    f"{type_name(item.rule.steps[-1] if item.rule.steps else item.rule.stored)}. "
                    "Nothing was written. Choose a wider `cast`, or a new `target_table`."
                )
            values = result.values
        columns[item.field.name] = values
    if CURRENT in layout.schema.names and CURRENT not in columns:
        # Each row of a table that kept no history becomes its key's first version.
        ended = fitted(held, pa.schema([(DELETED_AT, held.column(LOADED_AT).type)])).column(0)
        columns |= {VALID_FROM: columns[LOADED_AT], VALID_TO: ended, CURRENT: pc.is_null(ended)}
    return fitted(pa.record_batch(columns), layout.schema)
