"""Check the columns that a spec names against those that the source has."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from loadbook.errors import suggest
from loadbook.model.source import Description
from loadbook.model.target import FILE
from loadbook.spec.jobs import Load


def kept_columns(load: Load, table: Description) -> list[str]:
    return [
        column.name
        for column in table.columns
        if column.name not in load.drop
        and not _tells_of_the_change(load, column.name)
        and (
            not load.columns or column.name in load.columns or (load.files and column.name == FILE)
        )
    ]


def _tells_of_the_change(load: Load, name: str) -> bool:
    """Of a change table's columns, the operation and SQL Server's own, unless asked for."""
    changes = load.change_table
    own = changes is not None and (name == changes.operation or name.startswith("__$"))
    return own and name not in load.columns


def _of_changes(load: Load) -> tuple[str, ...]:
    return (load.change_table.operation, *load.change_table.order) if load.change_table else ()


def columns_to_read(load: Load, table: Description, loaded: Iterable[str]) -> tuple[str, ...]:
    needed = {*loaded, load.deleted_flag, *load.watermark, *load.only, *load.expect.not_null}
    needed.update(_of_changes(load))
    return tuple(column.name for column in table.columns if column.name in needed)


def is_timed(table: Description, watermark: Sequence[str]) -> bool:
    return any(c.name in watermark[:1] and pa.types.is_temporal(c.type) for c in table.columns)


def column_problems(load: Load, table: Description, once_loaded: set[str]) -> list[str]:
    """A column that was once loaded and has vanished is drift, unless the load depends on it."""
    known = {column.name: column for column in table.columns}
    # A `drop` or `mask` that names nothing could let the real column through, so it is an error.
    problems = [
        f"`{field}` names the column {name!r}, which {table.table} does not have. "
        + suggest(name, known)
        for field, name in _named(load)
        if name not in known
        and not (field in ("columns", "rename", "cast") and name in once_loaded)
    ]
    kept = kept_columns(load, table)
    if not kept and not problems:
        problems.append(
            f"`columns` and `drop` leave no column of {table.table}. Keep at least one."
        )
    for field, name in _named(load):
        if name not in known:
            continue
        if field in ("keys", "dedupe_keys", "target_partitions") and name not in kept:
            problems.append(f"`{field}` names {name!r}, which is not loaded. Keep that column.")
        kind = known[name].type
        unordered = field == "watermark" and kind == pa.bool_()
        if unordered or (field in ("keys", "watermark", "only") and pa.types.is_list(kind)):
            problems.append(
                f"`{field}` cannot use {name!r}, of type {known[name].source_type}. Choose a "
                "timestamp, date, number or text column."
            )
    return problems


def _named(load: Load) -> Iterator[tuple[str, str]]:
    fields = (
        *("keys", "dedupe_keys", "watermark", "target_partitions"),
        *("columns", "drop", "rename", "cast", "mask", "only"),
    )
    of_changes = _of_changes(load)
    yield from (("changes", name) for name in of_changes)
    for field in fields:
        if field != "watermark" or load.watermark != of_changes[1:2]:
            yield from ((field, name) for name in getattr(load, field))
    yield from (("expect.not_null", name) for name in load.expect.not_null)
    if load.deleted_flag:
        yield "deleted_flag", load.deleted_flag
    if load.partition:
        yield "partition", load.partition.column
