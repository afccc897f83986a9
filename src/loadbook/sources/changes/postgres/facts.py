"""A table's facts, kept in its position, by which to notice what the log does not carry."""

from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.changes import Gap
from loadbook.sources.changes.postgres.catalog import Attribute, Part, Table
from loadbook.sources.changes.postgres.server import State

Facts = dict[str, Any]
_XIDS = 1 << 32


def facts_of(state: State, table: Table, seen: Facts | None) -> Facts:
    """Receipts store these. `seen` names the transactions that the snapshot already holds, until
    the position has passed them all."""
    return {
        "table": table.oid,
        "published": _membership(state, table),
        "server": [state.restarted, state.flushed],
        "numbered": table.numbered,
        "columns": {
            c.name: [c.number, c.type, c.size, c.written, c.expression, c.spelling]
            for c in table.columns
        },
        "parts": {str(part.oid): [part.file, part.link] for part in table.leaves},
        "seen": seen,
    }


def is_same_table(one: Facts, other: Facts) -> bool:
    return all(one[name] == other[name] for name in ("numbered", "columns", "parts"))


def seen_by(snapshot: str, until: int) -> Facts:
    """From txid_current_snapshot(), and a place in the log after every commit that it saw."""
    _, first_unseen, running = snapshot.split(":")
    return {
        "before": int(first_unseen),
        "but": [int(xid) for xid in running.split(",") if xid],
        "until": until,
    }


def was_seen(seen: Facts, xids: pa.Array, commits: pa.Array) -> pa.BooleanArray:
    """The log has only the low 32 bits of a transaction's number, which wrap around."""
    ahead = pc.bit_wise_and(pc.subtract(xids, seen["before"] % _XIDS), _XIDS - 1)
    running = pc.is_in(xids, pa.array([xid % _XIDS for xid in seen["but"]], pa.int64()))
    earlier = pc.and_(pc.greater_equal(ahead, _XIDS // 2), pc.less(commits, seen["until"]))
    return pc.and_not(earlier, running)


def check_unbroken(
    facts: Facts,
    state: State,
    table: Table,
    columns: Collection[str],
    is_empty: Callable[[Part], bool],
) -> None:
    """Raises Gap if rows may have changed since these facts in a way that the log lacks."""
    if facts["table"] != table.oid:
        raise Gap(f"{table.sql} was dropped and made again, or another table took its name")
    if facts["published"] != _membership(state, table):
        raise Gap(f"{table.sql} was taken out of the publication, or the publication was altered")
    rewritten = _check_parts(facts["parts"], table, is_empty)
    for column in table.columns:
        if column.name in columns and (why := _altered(facts, table, column, rewritten)):
            raise Gap(f"column {column.name!r} of {table.sql} {why}")


def _membership(state: State, table: Table) -> list[str | None]:
    return [(state.publication or {}).get("made"), table.published]


def _check_parts(known: Facts, table: Table, is_empty: Callable[[Part], bool]) -> bool:
    """Whether the table has a new file, as after TRUNCATE, VACUUM FULL or a rewriting ALTER."""
    if table.kind != "p":
        rewritten = bool(known[str(table.oid)][0] != table.parts[0].file)
        if rewritten and not table.listed:  # only being listed keeps a table from SET UNLOGGED
            raise Gap(f"{table.sql} was truncated or rewritten")
        return rewritten
    if set(known) - {str(part.oid) for part in table.leaves}:
        raise Gap(f"a partition of {table.sql} was detached or dropped")
    for part in table.leaves:
        file, link = known.get(str(part.oid), (part.oid, None))  # a first file has its table's oid
        if link != part.link and (link or not (part.born or is_empty(part))):
            raise Gap(f"the partition {part.sql} was attached, perhaps with rows in it")
        if file != part.file:
            raise Gap(f"the partition {part.sql} was truncated or rewritten")
    return False


def _altered(facts: Facts, table: Table, column: Attribute, rewritten: bool) -> str | None:
    if column.number > facts["numbered"] and column.name not in facts["columns"]:
        defaulted = any(column.name in (part.defaulted or ()) for part in table.parts)
        if rewritten or defaulted or column.generated:
            return "was added with a value for the rows that were there"
        added = sum(other.number > facts["numbered"] for other in table.columns)
        return (
            "was added, and another dropped" if facts["numbered"] + added < table.numbered else None
        )
    number, kind, size, written, expression, spelling = facts["columns"].get(
        column.name, [None] * 6
    )
    if number != column.number:
        return "was renamed, or dropped and added again"
    touched = (size, written) != (column.size, column.written)
    if (kind, expression) != (column.type, column.expression) or (rewritten and touched):
        return "was altered, which may have rewritten its values"
    if not (spelling or {}).items() <= (column.spelling or {}).items():
        return "has a type whose labels or fields were altered"
    return None
