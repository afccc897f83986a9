"""The columns of a change table, as those of the table whose changes it records."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.source import Column, Description
from loadbook.model.target import FILE
from loadbook.spec.changes import ChangeTable
from loadbook.spec.jobs import Expect, Load


def unwrapped(load: Load, table: Description, once_loaded: Collection[str]) -> Description:
    """Without an envelope's prefixes, and with the columns that today's files happen to lack."""
    changes = load.change_table
    if changes is None or load.table is not None:
        return table
    found = {column.name: column for column in table.columns}
    own = (changes.operation, *changes.order, *load.watermark)
    expected = [*own] if load.files else []  # a full load's files have no operation
    if changes.after:
        found = _row_columns(load, changes, found) | {
            name: found[name] for name in (*own, FILE) if name in found
        }
        expected += once_loaded  # a delete may have only its key
    missing = tuple(f"after_{key}" for key in load.keys if key not in found)
    for name in (name for name in found if name.endswith(missing)):
        above = name.partition("after_")[0]
        raise LoadbookError(
            f"The rows lie in an envelope, as {name!r} shows. Add `before: {above}before, after: "
            f"{above}after` to `changes`."
        )
    absent = [
        Column(name, pa.null(), "unknown") for name in dict.fromkeys(expected) if name not in found
    ]
    return replace(table, columns=(*found.values(), *absent))


def _row_columns(load: Load, changes: ChangeTable, found: dict[str, Column]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for side in (changes.after, changes.before):
        for column in (one for one in found.values() if one.name.startswith(f"{side}_")):
            name = column.name.removeprefix(f"{side}_")
            is_read = side == changes.after or name in load.keys
            if name not in columns or (is_read and columns[name].type == pa.null()):
                columns[name] = replace(
                    column, name=name, type=column.type if is_read else pa.null()
                )
    if not columns and not any(
        found[side].type == pa.null() for side in (changes.after, changes.before) if side in found
    ):
        raise LoadbookError(
            f"`changes.after` is {changes.after!r}, but no record has a JSON object of that name. "
            "Write a path into an object with _, as in value_after. The columns: "
            f"{', '.join(list(found)[:12])}."
        )
    return columns


def as_the_feed_sees_it(load: Load) -> Load:
    """Each record is a row of its own, however many have one key."""
    changes = load.change_table
    if changes is None:
        return load
    facts: dict[str, object] = {"pattern": "append", "deletes": None}
    facts |= {"keys": (), "dedupe_keys": (), "deleted_flag": None, "on_drift": "evolve"}
    if changes.after:
        sides = (changes.after, changes.before)
        facts |= {
            rule: {
                f"{side}_{name}": how for name, how in getattr(load, rule).items() for side in sides
            }
            for rule in ("cast", "mask")
        }
        facts |= {"columns": (), "drop": (), "rename": {}, "only": {}, "expect": Expect()}
    return load.model_copy(update=facts)
