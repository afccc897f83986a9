"""What the next run of a load would do, found from the live source and target. Writes nothing."""

import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

import pyarrow as pa

from loadbook.engine.load.course import ColumnProblems, Course, Start, check_owner, set_course
from loadbook.engine.load.intake import intake_for
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import opening_for
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.attempt import Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.source import Guarded
from loadbook.shaping.columns import columns_to_read, is_timed
from loadbook.shaping.shape import Shaper
from loadbook.spec.jobs import Load


@dataclass(frozen=True)
class Preview:
    problems: list[str]
    rules: list[str] = field(default_factory=list)  # what happens to names, types and values
    reads: str = ""
    rereads: bool = False  # from the start, though it has a watermark
    estimated_rows: int | None = None
    unadopted: bool = False  # its one problem is that another tool wrote the table
    by_clock: bool = False  # it can miss a late commit, unless the source shows open transactions


@runtime_checkable
class _ReservesNames(Protocol):
    """Of a target that keeps some column names for itself, and stores ours under others."""

    def stored_name(self, name: str) -> str: ...


def preview(load: Load, ports: Ports, project: str, environment: str) -> Preview:
    """Raises PassingError if a connection cannot be reached, which is no fault of this load."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            opening = opening_for(load, ports, uuid.uuid4().hex, Path(scratch), Cancel())
            with ports.target.open(opening) as target:
                receipt, held = target.receipt, target.schema
                has_rows = receipt is None and target.count() > 0
            try:
                check_owner(load.lands_in, receipt, has_rows, project, environment)
            except LoadbookError as error:
                reads = f"nothing, until `loadbook adopt {load.name}` has taken over its table"
                return Preview([str(error)], reads=reads, unadopted=has_rows)
            around = ports.surroundings(load)
            start = Start(load, ports.source_connection, around, held, receipt)
            if load.change_table:
                start.check()
            table = intake_for(start, ports, opening, Unsupervised()).describe()
        if table is None:
            return Preview([], reads="what the source has by then: it shows no rows now")
        course = set_course(start, table)
        Shaper(load, table, course.layout, around, {}).check()
        if isinstance(ports.source, Guarded):
            read = columns_to_read(load, course.table, course.layout.sources)
            cut_by = (load.partition.column,) if load.partition else ()
            if denial := ports.source.denial(table, (*read, *cut_by)):
                return Preview([denial])
    except ColumnProblems as error:
        return Preview(error.problems)
    except PassingError:
        raise
    except LoadbookError as error:
        return Preview([str(error)])
    goes_on_in_log = load.follows_log and receipt is not None and not course.starts_over
    return Preview(
        problems=[],
        rules=list(_rules(course)),
        reads=_reads(course, first=receipt is None),
        rereads=course.starts_over is not None,
        estimated_rows=None if course.mark or goes_on_in_log else table.estimated_rows,
        by_clock=course.by_watermark and not load.lookback and is_timed(table, load.watermark),
    )


def _reads(course: Course, *, first: bool) -> str:
    if course.load.follows_log and not (first or course.starts_over):
        return "the change log, from where the last run left it"
    rows = "every change" if course.load.change_table else "every row"
    adds = course.load.pattern in ("append", "incremental_by_watermark")
    if course.load.files and adds and not (first or course.starts_over or course.load.deletes):
        return "the files that are new or have changed"
    if course.since is not None:
        rows = f"rows where {course.load.watermark[0]} is {course.since!s} or later"
    if course.starts_over:
        return f"{rows} again, because {course.starts_over}"
    return f"{rows}, as a first load" if first else rows


def _rules(course: Course) -> Iterator[str]:
    load, layout, target = course.load, course.layout, course.around.capabilities
    for column in course.table.columns:
        rule = layout.rule(column.name)
        if rule is None:
            continue
        if column.rule and column.name not in load.cast:
            yield f"{column.name} ({column.source_type or 'no type'}): {column.rule}"
        name = target.stored_name(rule.name) if isinstance(target, _ReservesNames) else rule.name
        if name != load.rename.get(column.name, column.name):
            yield f"{column.name}: stored under the name {name}"
        if column.type == ZONELESS and rule.stored == INSTANT:
            yield f"{column.name}: read as {course.around.zone or 'UTC'} time, stored in UTC"
    holds_text = any(rule.stored == pa.string() for rule in layout.rules)
    if holds_text and not course.around.capabilities.holds_nul:
        yield "a NUL character in text becomes U+FFFD, and is counted"
    yield from layout.drift
    if layout.rewrite:
        yield "the rows in the target are rewritten once, to fit the changed columns"
