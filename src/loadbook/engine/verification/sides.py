"""The two sides of a check: the whole source, shaped by the load's own rules, and the held rows."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter

import pyarrow as pa

from loadbook.compare.in_arrow.arrays import chosen
from loadbook.compare.matching import Matching
from loadbook.engine.load.course import Course, Start, set_course
from loadbook.engine.load.intake import Intake, intake_for
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import Read, Reader
from loadbook.engine.load.starting import with_second_thoughts
from loadbook.engine.load.writing import Writer, scan_as
from loadbook.engine.verification.outlook import Outlook, outlook_for
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Supervisor, Unsupervised
from loadbook.model.counts import Counts, Traffic
from loadbook.model.feed import Delivery
from loadbook.model.target import (
    CURRENT,
    FILE,
    LOADED_AT,
    PLACE,
    RUN,
    VALID_FROM,
    Opening,
    Scope,
    Table,
    ended_by,
)
from loadbook.model.writes import Append
from loadbook.shaping.shape import Shaper
from loadbook.spec.jobs import Load

_AS_STORED = attrgetter("name", "cast", "mask", "zone")


@dataclass(frozen=True)
class Check:
    """What every step of one check works with."""

    load: Load
    ports: Ports
    table: Table
    opening: Opening
    supervisor: Supervisor

    @cached_property
    def start(self) -> Start:
        """As the next run would start."""
        around, connection = self.ports.surroundings(self.load), self.ports.source_connection
        return Start(self.load, connection, around, self.table.schema, self.table.receipt)


@dataclass(frozen=True)
class Focus:
    """Which held rows are compared, where only a part of the source was read."""

    scope: Scope = field(default_factory=Scope)
    keeps: Callable[[pa.RecordBatch], pa.Array] | None = None


@dataclass
class Sides:
    check: Check
    course: Course  # of the whole read
    coming: Course  # of the next run
    delivery: Delivery
    intake: Intake
    focus: Focus = field(default_factory=Focus)
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    read: Read = field(init=False)

    def read_source(self) -> None:
        self.read = self.reader.rows(self.delivery, self.check.table, compares=True)

    @cached_property
    def reader(self) -> Reader:
        opening, course = self.check.opening, replace(self.course, by_watermark=False)
        listener = _WithoutNotes(self.check.supervisor)
        return Reader(course, self.shaper, self.intake, listener, opening.cancel, opening.scratch)

    @cached_property
    def shaper(self) -> Shaper:
        course = self.course
        stamps = {RUN: 0, LOADED_AT: self.now, VALID_FROM: self.now, CURRENT: True}  # of no run
        return Shaper(
            course.load, course.table, course.layout, course.around, stamps, course.uses_flag
        )

    @property
    def schema(self) -> pa.Schema:
        return self.course.layout.schema

    @cached_property
    def outlook(self) -> Outlook:
        return outlook_for(self.check.start, self.coming, self.delivery, self.intake, self.shaper)

    @cached_property
    def matching(self) -> Matching:
        """The next run's."""
        return self.writer(self.coming, self.read).matching(None)

    def writer(self, course: Course, read: Read) -> Writer:
        opening = self.check.opening
        return Writer(course, self.check.table, read, self.now, opening.scratch, opening.cancel)

    @property
    def keys(self) -> tuple[str, ...]:
        """Empty where the target may rightly hold a key many times."""
        return () if isinstance(self.course.write, Append) else self.matching.keys

    @cached_property
    def compared(self) -> tuple[str, ...]:
        """Without keys, a column that older rows were loaded without cannot tell rows apart."""
        if self.keys:
            return self.matching.compared
        complete = {column.name for column in self.course.layout.columns if column.complete}
        files = (FILE,) if self.outlook.files is not None else ()
        return (*(name for name in self.matching.compared if name in complete), *files)

    def held(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The live rows in focus, with their places."""
        ended = ended_by(self.schema)
        wanted = list(dict.fromkeys((*columns, *ended)))
        for batch in scan_as(self.check.table, self.schema, wanted, self.focus.scope):
            rows = chosen(batch, batch[ended[0]].is_null()) if ended else batch
            rows = chosen(rows, self.focus.keeps(rows)) if self.focus.keeps else rows
            yield self.outlook.with_present_names(rows.select([*columns, PLACE]))


def read_sides(
    check: Check, prepare: Callable[[Sides], None] = lambda _: None, *, from_start: bool = True
) -> Sides | None:
    """None if the source has nothing to show, not even columns. `prepare` precedes the read."""

    def read(memory: object) -> Sides | None:
        with _opened(check, memory, from_start) as sides:
            if sides:
                prepare(sides)
                sides.read_source()
            return sides

    return with_second_thoughts(read)


@contextmanager
def _opened(check: Check, memory: object, from_start: bool) -> Iterator[Sides | None]:
    start, load = check.start, check.load
    lenient = {"expect": load.expect.model_copy(update={"max_rejected": sys.maxsize})}
    whole = replace(
        start,
        load=load.model_copy(update=lenient | ({} if from_start else {"start_at": None})),
        receipt=start.receipt and replace(start.receipt, fingerprint=""),  # as after a reset
    )
    intake = intake_for(whole, check.ports, check.opening, _WithoutNotes(check.supervisor), memory)
    with intake.rows() as (course, delivery):
        if course is None:
            yield None
            return
        check_columns(start, course)
        yield Sides(check, course, set_course(start, course.table), delivery, intake)


def check_columns(start: Start, course: Course) -> None:
    """Held values that are still to be converted or masked can be neither compared nor shown."""
    if start.receipt is None or start.held is None:
        return
    before = {column.source: column for column in start.receipt.columns}
    for column in (column for column in course.layout.columns if not column.gone):
        old, kind = before.get(column.source), course.layout.schema.field(column.name).type
        is_held = column.name in start.held.names
        retyped = is_held and start.held.field(column.name).type != kind
        if retyped or (old and _AS_STORED(old) != _AS_STORED(column)):
            raise LoadbookError(
                f"The type or the rules of {column.source!r} have changed since the last load, so "
                f"the two sides cannot be compared. Run {start.load.name} first."
            )


class _WithoutNotes(Unsupervised):
    """A read's notes speak of what it loads, which is untrue of a check."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def progress(self, counts: Counts) -> None:
        self._supervisor.progress(counts)

    def traffic(self, more: Traffic) -> None:
        self._supervisor.traffic(more)

    def spare_readers(self, wanted: int) -> AbstractContextManager[int]:
        return self._supervisor.spare_readers(wanted)
