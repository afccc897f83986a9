"""Read a load's slices side by side, and sum up what they held."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from loadbook.engine.load.course import Course
from loadbook.engine.load.intake import READERS, Intake
from loadbook.engine.load.slices import Seen, SliceWork, check_rejects, readers_for
from loadbook.engine.load.watermarks import Mark
from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.feed import Delivery
from loadbook.model.source import Reading
from loadbook.model.target import Table
from loadbook.model.threads import side_by_side
from loadbook.shaping.shape import Shaper

if TYPE_CHECKING:
    from loadbook.engine.load.resuming import Keeping

Result = TypeVar("Result")


@dataclass(frozen=True)
class Read:
    slices: Sequence[Seen]
    staged_directly: bool
    complete: bool
    counts: Counts
    mark: Mark | None  # the watermark, if this read is committed

    @property
    def kept(self) -> int:
        counts = self.counts
        return counts.read - counts.filtered - counts.rejected - counts.duplicate

    @property
    def flagged(self) -> int:
        return sum(seen.flagged for seen in self.slices)

    def all(self, part: Callable[[Seen], list[Result]]) -> list[Result]:
        return [item for seen in self.slices for item in part(seen)]


@dataclass(frozen=True)
class Reader:
    course: Course
    shaper: Shaper
    intake: Intake
    supervisor: Supervisor
    cancel: Cancel
    scratch: Path

    def rows(
        self, delivery: Delivery, table: Table, *, compares: bool, keeping: "Keeping | None" = None
    ) -> Read:
        course, reading = self.course, keeping.reading if keeping else delivery.reading
        direct = stages_directly(course, reading, compares=compares)
        work = self._work(reading, table if direct else None)
        progress = self.supervisor.progress
        with (
            readers_for(work, self.intake, table, len(reading.slices), progress) as readers,
            keeping.around(readers.read) if keeping else nullcontext(readers.read) as read,
        ):
            slices = self._each(reading.slices, read, readers.most)
        pulled_again = Counts(read=delivery.duplicates, duplicate=delivery.duplicates)
        counts = sum((seen.counts for seen in slices), pulled_again)
        reason = next((seen.first_reason for seen in slices if seen.first_reason), None)
        check_rejects(self.shaper, counts.rejected, reason)
        self.report(reading, slices, counts.rejected, reason)
        mark = course.mark
        if course.cursor and (reading.complete or not delivery.follows_watermark):
            mark = course.cursor.advanced(mark, [seen.mark for seen in slices if seen.mark])
        complete = reading.complete and not any(seen.unreadable for seen in slices)
        return Read(slices, direct, complete, counts, mark)

    def keys(self) -> tuple[list[Path] | None, bool]:
        """Every key that the source has now, or None if it could not give them all; and whether
        one such read is proof that a key is gone."""
        with self.intake.keys(self.course) as delivery:
            if delivery.table is None or not delivery.reading.complete:
                return None, True
            work = partial(self._work(delivery.reading, None).read_keys, self.intake.source)
            parts = self._each(delivery.reading.slices, work, lambda: READERS)
        if None in parts:
            return None, True
        return [file for part in parts for file in part or ()], delivery.certain

    def _work(self, reading: Reading, table: Table | None) -> SliceWork:
        return SliceWork(
            shaper=self.shaper,
            cursor=self.course.cursor,
            tracks_watermark=self.course.by_watermark,
            cap=reading.cap,
            clock=reading.clock,
            scratch=self.scratch,
            staging=table.staging(self.course.layout.schema) if table else None,
        )

    def _each(
        self,
        pieces: Sequence[Any],
        read: Callable[[Any, int, Cancel], Result],
        most: Callable[[], int],
    ) -> list[Result]:
        if len(pieces) == 1:
            return [read(pieces[0], 0, self.cancel)]
        results: dict[int, Result] = {}
        width, undrawn = 1, len(pieces)

        def keep(number: int, cancel: Cancel) -> None:
            results[number] = read(pieces[number], number, cancel)

        def recruit() -> int:
            """At every slice, so that a long read widens as the stage's other loads end."""
            nonlocal width, undrawn
            undrawn -= 1
            wanted = min(min(most(), len(pieces)) - width, undrawn)
            lent = loans.enter_context(self.supervisor.spare_readers(wanted)) if wanted > 0 else 0
            width += lent
            return lent

        with ExitStack() as loans:
            side_by_side(range(len(pieces)), keep, 0, self.cancel, recruit)
        return [results[number] for number in range(len(pieces))]

    def report(
        self, reading: Reading, slices: Sequence[Seen], rejected: int, reason: str | None
    ) -> None:
        load = self.course.load
        warnings = list(reading.warnings)
        changed = sum((seen.changed for seen in slices), Counter[tuple[str, str]]())
        warnings += [f"In {name!r}, {what}: {n:,}." for (name, what), n in sorted(changed.items())]
        if future := sum(seen.future for seen in slices):
            warnings.append(
                f"Rows dated in the future by {load.watermark[0]!r}: {future:,}. They are loaded, "
                "and the watermark stays behind the source's clock. If the dates are right, give "
                "the connection its `timezone`."
            )
        if rejected:
            warnings.append(
                f"Rows rejected into {load.rejects_land_in}: {rejected:,}. The first: {reason}."
            )
        for warning in warnings:
            self.supervisor.note("warning", warning)


def stages_directly(course: Course, reading: Reading, *, compares: bool) -> bool:
    """Rows go straight to the target's staging unless they must be compared first."""
    return not (compares or course.uses_flag or _may_repeat(course, reading))


def _may_repeat(course: Course, reading: Reading) -> bool:
    """False only if the source enforces the keys, and shaping cannot make two of them one."""
    load, table = course.load, course.table
    safe = {
        column.name
        for column in table.columns
        if column.name not in load.cast
        and not column.rule
        and not pa.types.is_timestamp(column.type)
        and (column.type != pa.string() or course.around.capabilities.holds_nul)
    }
    return any(
        not reading.one_snapshot
        or not any(set(unique) <= set(keys) & safe for unique in table.unique)
        for keys in (load.keys, load.dedupe_keys)
        if keys
    )
