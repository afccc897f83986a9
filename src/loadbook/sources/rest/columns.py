"""Describe an endpoint from its spooled rows, with the columns that a spec may rightly expect."""

import difflib
from collections.abc import Sequence

import pyarrow as pa

from loadbook.model.source import Column, Description
from loadbook.sources.json.flatten import named_columns
from loadbook.sources.json.spool import JsonColumn, Spool
from loadbook.spec.jobs import Load

_SLIP = 0.85  # how alike two names are when one is a slip for the other


def settle_columns(load: Load, spool: Spool) -> tuple[list[JsonColumn], list[str]]:
    """The columns to remember; and names of more, which no row has had yet.

    APIs often leave out what is null. So a flag, a stand-in watermark and a column with a `cast`
    may be absent, unless a near name shows a slip. Any other name is the engine's to refuse."""
    inferred = {*load.watermark, *(name for name, to in load.cast.items() if to == "timestamp")}
    columns = spool.columns(as_text=load.cast.keys() - inferred)
    present = {column.name for column in columns}
    sparse = [*load.cast, *([load.deleted_flag] if load.deleted_flag else [])]
    if present.intersection(load.watermark):
        sparse += load.watermark
    others = [name.casefold() for name in present - named_columns(load)]
    absent = [
        name
        for name in dict.fromkeys(sparse)
        if name not in present
        and name not in load.keys
        and not difflib.get_close_matches(name.casefold(), others, cutoff=_SLIP)
    ]
    return columns, absent


def describe(load: Load, columns: Sequence[JsonColumn], absent: Sequence[str]) -> Description:
    assert load.endpoint is not None
    unseen = [
        Column(name, pa.string() if name in load.cast else pa.null(), "json") for name in absent
    ]
    return Description(None, load.endpoint.path, (*(one.described() for one in columns), *unseen))
