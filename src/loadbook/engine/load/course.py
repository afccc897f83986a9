"""Decide, from the spec and the receipt, what a load reads and writes. Does no I/O."""

import hashlib
import json
from dataclasses import dataclass

import pyarrow as pa

from loadbook.engine.load.watermarks import Cursor, Mark
from loadbook.errors import LoadbookError
from loadbook.model.receipt import Receipt
from loadbook.model.source import Bound, Description
from loadbook.model.writes import Append, Decision, History, Replace, Upsert, Write
from loadbook.patterns import decide
from loadbook.shaping.columns import column_problems
from loadbook.shaping.layout import Layout, lay_out
from loadbook.shaping.rules import Surroundings
from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load


class ColumnProblems(LoadbookError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(" ".join(problems))
        self.problems = problems


@dataclass(frozen=True)
class Course:
    load: Load
    table: Description
    around: Surroundings
    write: Write
    by_watermark: bool
    layout: Layout
    fingerprint: str
    cursor: Cursor | None
    mark: Mark | None  # the stored watermark, if this read goes on from it
    since: Bound | None  # None: everything is read
    starts_over: str | None  # why a table that was loaded before is read from the start

    @property
    def merges(self) -> bool:
        return isinstance(self.write, Upsert | History)

    @property
    def finds_deletes(self) -> bool:
        return isinstance(self.write, Upsert | History) and self.write.deletes != "ignore"

    @property
    def uses_flag(self) -> bool:
        return bool(self.load.deleted_flag) and self.load.deletes != "ignore"


def check_owner(
    table: str, receipt: Receipt | None, has_rows: bool, project: str, environment: str
) -> None:
    way_out = "Give this load another `target_table` or target, or drop that table."
    if receipt is None and has_rows:
        raise LoadbookError(
            f"The table {table!r} already holds rows that loadbook did not put there, and "
            f"they were left alone. {way_out}"
        )
    if receipt and (receipt.project, receipt.environment) != (project, environment):
        raise LoadbookError(
            f"The table {table!r} belongs to the environment {receipt.environment!r} of "
            f"the project {receipt.project!r}, not to {environment!r} of {project!r}. {way_out}"
        )


def set_course(
    load: Load,
    table: Description,
    connection: Connection,
    around: Surroundings,
    held: pa.Schema | None,
    receipt: Receipt | None,
) -> Course:
    loaded = receipt.columns if receipt else ()
    if problems := column_problems(load, table, {column.source for column in loaded}):
        raise ColumnProblems(problems)
    decision = decide(load)
    if receipt and receipt.doubt and decision == Decision(Append()):
        raise LoadbookError(
            f"The table {load.lands_in!r} may have lost rows of earlier runs, which `append` "
            f"cannot read again: {receipt.doubt}. If it is as you want it, say so with "
            f"`loadbook reset {load.name}`."
        )
    layout = lay_out(load, table, decision.write, around, held, loaded)
    cursor = None
    if load.watermark:
        kind = next(column.type for column in table.columns if column.name == load.watermark[0])
        cursor = Cursor(load.watermark, kind, around.zone, load.lookback)
    fingerprint = _fingerprint(load, table, connection, decision.write, layout, cursor)

    starts_over = mark = since = None
    if cursor and decision.by_watermark:
        starts_over = receipt and _why_start_over(receipt, fingerprint)
        if receipt and receipt.watermark and not starts_over:
            mark = cursor.mark(receipt.watermark)
        since = _since(load, cursor, mark)
    return Course(
        load=load,
        table=table,
        around=around,
        write=decision.write,
        by_watermark=decision.by_watermark,
        layout=layout,
        fingerprint=fingerprint,
        cursor=cursor,
        mark=mark,
        since=since,
        starts_over=starts_over,
    )


def _why_start_over(receipt: Receipt, fingerprint: str) -> str | None:
    if receipt.doubt:
        return f"the target cannot be trusted: {receipt.doubt}"
    if not receipt.fingerprint:
        return "the load was reset"
    if receipt.fingerprint != fingerprint:
        return "its source, pattern, keys, watermark or column rules have changed"
    return None


def _since(load: Load, cursor: Cursor, mark: Mark | None) -> Bound | None:
    try:
        start = None if load.start_at is None else cursor.parse(load.start_at)
    except (ValueError, ArithmeticError):
        raise LoadbookError(
            f"`start_at` is {load.start_at!r}, but the watermark {load.watermark[0]!r} holds a "
            f"{cursor.kind}. Write it as such a value, dates as 2026-01-31."
        ) from None
    since = cursor.since(mark.value) if mark else None
    if since is None or start is None:
        return start if since is None else since
    return max(Mark(since), Mark(start)).value if load.lookback else since


def _fingerprint(
    load: Load,
    table: Description,
    connection: Connection,
    write: Write,
    layout: Layout,
    cursor: Cursor | None,
) -> str:
    """Of all that decides which rows lie behind the watermark, and what they look like.

    What is unset is left out, so that a field added by a later release changes no fingerprint."""
    whereabouts = {"type", "host", "port", "database", "path", "url", "timezone"}
    rules = {"keys", "dedupe_keys", "watermark", "start_at", "deleted_flag"}
    rules |= {"columns", "drop", "rename", "cast", "mask", "only"}
    facts = {
        **connection.model_dump(mode="json", include=whereabouts),
        **load.model_dump(mode="json", include=rules),
        "table": [table.schema, table.table],
        "write": None if isinstance(write, Replace) else type(write).__name__,
        "flag_ignored": bool(load.deleted_flag) and load.deletes == "ignore",
        "cursor": cursor and cursor.kind,
        "masks": sorted({column.mask for column in layout.columns if column.mask}),
    }
    for unordered in ("keys", "dedupe_keys", "columns", "drop"):
        facts[unordered] = sorted(facts[unordered])
    text = json.dumps({name: fact for name, fact in facts.items() if fact}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
