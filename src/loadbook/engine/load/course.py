"""Decide, from the spec and the receipt, what a load reads and writes. Does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from loadbook.engine.load.fingerprint import fingerprint
from loadbook.engine.load.watermarks import Cursor, Mark, type_of
from loadbook.errors import LoadbookError
from loadbook.model.receipt import Receipt, Watermark
from loadbook.model.source import Bound, Description
from loadbook.model.writes import Append, Decision, History, Replace, Upsert, Write
from loadbook.patterns import decide
from loadbook.shaping.columns import column_problems
from loadbook.shaping.envelopes import unwrapped
from loadbook.shaping.layout import Layout, lay_out
from loadbook.shaping.rules import Surroundings
from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load


class ColumnProblems(LoadbookError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(" ".join(problems))
        self.problems = problems


@dataclass(frozen=True)
class Start:
    """What is known before the source has been asked anything."""

    load: Load
    connection: Connection
    around: Surroundings
    held: pa.Schema | None
    receipt: Receipt | None

    @cached_property
    def decision(self) -> Decision:
        return decide(self.load)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.load, self.connection, self.decision.write, self.around)

    @property
    def starts_over(self) -> str | None:
        """Why what the target holds cannot be built on."""
        receipt = self.receipt
        if receipt is None:
            return None
        if receipt.doubt:
            return f"the target cannot be trusted: {receipt.doubt}"
        if not receipt.fingerprint:
            return "the load was reset"
        if receipt.fingerprint != self.fingerprint:
            return "its source, pattern, keys, watermark or column rules have changed"
        if self.load.follows_log and receipt.position is None:
            return "it has no position in the change log"
        return None

    @property
    def watermark(self) -> Watermark | None:
        """The one to go on from."""
        usable = self.receipt and self.decision.by_watermark and not self.starts_over
        return self.receipt.watermark if self.receipt and usable else None

    def cursor(self, kind: pa.DataType) -> Cursor:
        return Cursor(self.load.watermark, kind, self.around.zone, self.load.lookback)

    def since_as_stored(self) -> Bound | None:
        """For a feed, whose watermark's type is known only from the receipt."""
        if self.watermark is None:
            return self.load.start_at if self.decision.by_watermark else None
        cursor = self.cursor(type_of(self.watermark))
        return since_after(self.load, cursor, cursor.mark(self.watermark))

    def check(self) -> None:
        receipt, load = self.receipt, self.load
        if receipt and receipt.doubt and self.decision == Decision(Append()):
            raise LoadbookError(
                f"The table {load.lands_in!r} may have lost rows of earlier runs, which `append` "
                f"cannot read again: {receipt.doubt}. If it is as you want it, say so with "
                f"`loadbook reset {load.name}`."
            )
        was = tuple(((receipt and receipt.changes) or {}).get("order", ()))
        if load.change_table and load.change_table.order[: len(was)] != was:
            raise LoadbookError(
                f"The rows in {load.lands_in!r} were ordered by {', '.join(was)}, and cannot be "
                "compared with changes in another order. Add columns only to the end of "
                "`changes.order`, or give the load a new `target_table`."
            )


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
    since: Bound | None
    whole: bool  # the read has every row of the source
    starts_over: str | None  # why a table that was loaded before is read from the start

    @property
    def pools_files(self) -> bool:
        """Whether a row is held once, however many files have it, though it has no key."""
        return bool(self.load.files) and self.by_watermark and not self.merges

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
    way_out = "another `target_table` or target, or drop that table."
    if receipt is None and has_rows:
        raise LoadbookError(
            f"The table {table!r} already holds rows that loadbook did not put there, and "
            "they were left alone. To go on from those rows, run `loadbook adopt` with this job's "
            f"name. Otherwise give this load {way_out}"
        )
    if receipt and (receipt.project, receipt.environment) != (project, environment):
        raise LoadbookError(
            f"The table {table!r} belongs to the environment {receipt.environment!r} of "
            f"the project {receipt.project!r}, not to {environment!r} of {project!r}. "
            f"Give this load {way_out}"
        )


def set_course(start: Start, table: Description) -> Course:
    load, decision = start.load, start.decision
    loaded = start.receipt.columns if start.receipt else ()
    table = unwrapped(load, table, [column.source for column in loaded if not column.gone])
    if problems := column_problems(load, table, {column.source for column in loaded}):
        raise ColumnProblems(problems)
    layout = lay_out(load, table, decision.write, start.around, start.held, loaded)
    layout = replace(layout, drift=(*layout.drift, *_erasures(start, table, layout)))
    cursor = starts_over = mark = since = None
    if load.watermark:
        types = {column.name: column.type for column in table.columns}
        known = (types[name] for name in load.watermark if types[name] != pa.null())
        long = {column.is_long_number for column in table.columns if column.name in load.watermark}
        cursor = replace(start.cursor(next(known, pa.string())), long_number=long == {True})
    if cursor and decision.by_watermark:
        if any(types[name] != pa.null() for name in load.watermark):
            cursor.check()
        starts_over = start.starts_over
        if start.watermark and start.watermark.kind != cursor.kind:
            starts_over = "the watermark's type has changed"
        elif start.watermark:
            mark = cursor.mark(start.watermark)
        since = since_after(load, cursor, mark)
    if load.follows_log:
        starts_over = start.starts_over or ("its columns have changed" if layout.rewrite else None)
    return Course(
        load=load,
        table=table,
        around=start.around,
        write=decision.write,
        by_watermark=decision.by_watermark,
        layout=layout,
        fingerprint=start.fingerprint,
        cursor=cursor,
        mark=mark,
        since=since,
        whole=since is None,
        starts_over=starts_over,
    )


def _erasures(start: Start, table: Description, layout: Layout) -> Iterator[str]:
    """Warn if the whole table may lose values that the source no longer has."""
    receipt, write = start.receipt, start.decision.write
    if receipt is None or not receipt.live_rows:
        return
    before = {column.name: column for column in receipt.columns}
    # If the last commit wrote every row, a column that had gone by then is empty.
    wrote_all = receipt.counts.inserted + receipt.counts.updated >= receipt.live_rows
    empty = {column.name for column in receipt.columns if column.gone and wrote_all}
    in_source = {column.name for column in table.columns}
    gone = [c for c in layout.columns if c.gone and c.source not in in_source]
    names = ", ".join(repr(column.source) for column in gone if column.name not in empty)
    if not names:
        return
    respelled = any(
        not (c.gone or c.complete) and c.name in before and before[c.name].complete
        for c in layout.columns
    )
    if isinstance(write, Replace):
        cause = "Replacing the table erases"
    elif not isinstance(write, Upsert):
        return
    elif layout.new or respelled:
        cause = "The change of columns may update every row, which erases"
    elif receipt.fingerprint and receipt.fingerprint != start.fingerprint:
        cause = "The change of spec may update every row, which erases"
    else:
        return
    way_back = "This target has no `rollback`, so only a copy made before the run keeps them."
    if start.around.can_roll_back:
        way_back = f"`loadbook rollback {start.load.name} --run RUN` brings them back."
    yield f"{cause} any stored values of {names}, which the source no longer has. {way_back}"


def since_after(load: Load, cursor: Cursor, mark: Mark | None) -> Bound | None:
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
    return cursor.later(since, start) if load.lookback else since
