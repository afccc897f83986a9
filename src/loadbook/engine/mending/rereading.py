"""Load one span of watermarks again: the usual load, with its position left where it is."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow.compute as pc

from loadbook.engine.load.course import Course, Start, set_course
from loadbook.engine.load.glance import request_for
from loadbook.engine.load.intake import READERS, FeedIntake, Intake
from loadbook.engine.load.loading import Loading
from loadbook.engine.load.reading import Read
from loadbook.engine.mending.spans import Span
from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.feed import Delivery, Feed
from loadbook.model.receipt import Backfilled, Receipt
from loadbook.model.source import Chunk, Source, streaming
from loadbook.model.target import Change
from loadbook.shaping.columns import columns_to_read

_OF_COLUMNS = ("columns", "json", "spelling")  # in a feed's memory. The rest is its position


@dataclass(frozen=True)
class _Within:
    """A source that may send more than the span, and of which only the span is read."""

    source: Source | Feed
    span: Span

    def read(self, piece: Any, cancel: Cancel) -> Generator[Chunk]:
        with streaming(self.source.read(piece, cancel)) as chunks:
            yield from map(self._cut, chunks)

    def _cut(self, chunk: Chunk) -> Chunk:
        inside = self.span.holds(chunk.rows)
        kept, locate = pc.indices_nonzero(inside), chunk.locate

        def located(positions: Sequence[int]) -> Sequence[str]:
            return locate([kept[at].as_py() for at in positions]) if locate else ()

        return Chunk(chunk.rows.filter(inside), chunk.nulled, located if locate else None)


def check_may_reread(start: Start, course: Course | None = None) -> None:
    load, receipt = start.load, start.receipt
    run = f"`loadbook run -s {load.name}`"
    if not start.decision.by_watermark:
        raise LoadbookError(
            f"{load.name!r} does not read by watermark, so it has no range to backfill. To load it "
            f"again, use `loadbook run -s {load.name} --again`."
        )
    if receipt and start.starts_over and (receipt.fingerprint or receipt.doubt):
        raise LoadbookError(
            f"The next run of {load.name!r} reads everything, because {start.starts_over}. Let "
            f"{run} do that first."
        )
    if course and receipt and (course.layout.rewrite or (load.table and course.layout.new)):
        raise LoadbookError(
            f"The source's columns have changed since {load.name!r} was loaded. Let {run} take "
            "that in first."
        )


@contextmanager
def rows_within(intake: Intake, span: Span) -> Iterator[tuple[Course | None, Intake, Delivery]]:
    start, (since, until) = intake.start, span.to_ask()
    within: Any = _Within(intake.source, span)
    if isinstance(intake, FeedIntake):
        ask = replace(intake.ask, since=since, until=until, goes_on=False)
        with intake.source.fetch(ask) as delivery:
            table = delivery.table
            course = replace(set_course(start, table), whole=False) if table else None
            yield course, replace(intake, source=within), replace(delivery, replaces=())
        return
    load = start.load
    course = replace(set_course(start, intake.source.describe(load)), whole=False)
    request = replace(
        request_for(load, columns_to_read(load, course.table, course.layout.sources)),
        watermark=load.watermark,
        since=since,
        until=until,
        readers=READERS,
        wants_cap=False,
    )
    with intake.source.plan(load, course.table, request, intake.opening.cancel) as reading:
        yield course, replace(intake, source=within), Delivery(course.table, reading)


@dataclass
class Rereading(Loading):
    progress: Backfilled | None = None  # once this span is committed

    def _presence(self, read: Read) -> None:
        """A row that has left the span may only have moved, so a span proves no delete."""

    def _check_size(self, read: Read, before: int, after: int) -> None:
        if not read.complete:
            raise LoadbookError(
                "Not all of the source could be read, so this chunk was not committed. See the "
                "warnings, then repeat the command."
            )

    def _is_only_the_boundary(self, read: Read, receipt: Receipt) -> bool:
        return not read.kept

    def _worth_committing(self, change: Change, new: Receipt) -> bool:
        return True  # the receipt records how far the backfill has come

    def _receipt(self, read: Read, counts: Counts, live_rows: int, repeats: bool) -> Receipt:
        new = super()._receipt(read, counts, live_rows, repeats)
        old = self.table.receipt or replace(new, watermark=None, memory=None)
        learnt = {name: new.memory[name] for name in _OF_COLUMNS if name in (new.memory or ())}
        return replace(
            old,
            sequence=new.sequence,
            attempt=new.attempt,
            counts=counts,
            live_rows=live_rows,
            watermark_from=old.watermark,
            columns=new.columns,
            repeats=repeats or old.repeats,
            memory=(old.memory or {}) | learnt or None,
            boundary=None,  # rows at the boundary may have changed
            glance=None,
            backfill=self.progress,
        )
