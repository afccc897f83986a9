"""Read a load's slices side by side, and sum up what they held."""

import os
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from loadbook.engine.load.course import Course
from loadbook.engine.load.slices import Seen, SliceWork, check_rejects
from loadbook.engine.load.watermarks import Mark
from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.source import Reading, Request, Source
from loadbook.model.target import Table
from loadbook.shaping.shape import Shaper

READERS = min(os.cpu_count() or 1, 8)  # per load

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
        return self.counts.read - self.counts.filtered - self.counts.rejected

    @property
    def flagged(self) -> int:
        return sum(seen.flagged for seen in self.slices)

    def all(self, part: Callable[[Seen], list[Result]]) -> list[Result]:
        return [item for seen in self.slices for item in part(seen)]


@dataclass(frozen=True)
class Reader:
    course: Course
    shaper: Shaper
    source: Source
    supervisor: Supervisor
    cancel: Cancel
    scratch: Path

    def rows(self, table: Table, *, compares: bool) -> Read:
        """Rows go straight to the target's staging unless they must be compared first."""
        course, load = self.course, self.course.load
        request = self._request(self.shaper.reads)
        if course.by_watermark:
            # Rows behind the watermark may have values in a new column.
            filled = course.layout.new if course.merges and course.mark else ()
            request = replace(request, watermark=load.watermark, since=course.since, filled=filled)
        with self.source.plan(load, course.table, request, self.cancel) as reading:
            direct = not (compares or course.uses_flag or self._may_repeat(reading))
            work = self._work(reading, table if direct else None)

            def read(piece: Any, number: int, cancel: Cancel) -> Seen:
                return work.read(self.source, piece, number, cancel, self.supervisor.progress)

            slices = self._each(reading.slices, read)
        counts = sum((seen.counts for seen in slices), Counts())
        reason = next((seen.first_reason for seen in slices if seen.first_reason), None)
        check_rejects(self.shaper, counts.rejected, reason)
        self._report(reading, slices, counts.rejected, reason)
        marks = [seen.mark for seen in slices if seen.mark]
        mark = course.cursor.advanced(course.mark, marks) if course.cursor else None
        return Read(slices, direct, reading.complete, counts, mark)

    def keys(self) -> list[Path] | None:
        """Every key that the source has now. None if it could not give them all."""
        load = self.course.load
        request = self._request(tuple(dict.fromkeys((*load.keys, *load.only))))
        with self.source.plan(load, self.course.table, request, self.cancel) as reading:
            work = self._work(reading, None)
            files = self._each(reading.slices, lambda *slice_: work.read_keys(self.source, *slice_))
        return [file for part in files for file in part] if reading.complete else None

    def _request(self, columns: tuple[str, ...]) -> Request:
        load = self.course.load
        as_text = {name for name in columns if load.cast.get(name) == "string"}
        return Request(columns, frozenset(as_text), readers=READERS)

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

    def _may_repeat(self, reading: Reading) -> bool:
        """False only if the source enforces the keys, and shaping cannot make two of them one."""
        load, table = self.course.load, self.course.table
        safe = {
            column.name
            for column in table.columns
            if column.name not in load.cast
            and not column.rule
            and not pa.types.is_timestamp(column.type)
            and (column.type != pa.string() or self.course.around.capabilities.holds_nul)
        }
        return any(
            not reading.one_snapshot
            or not any(set(unique) <= set(keys) & safe for unique in table.unique)
            for keys in (load.keys, load.dedupe_keys)
            if keys
        )

    def _each(
        self, pieces: Sequence[Any], read: Callable[[Any, int, Cancel], Result]
    ) -> list[Result]:
        if len(pieces) == 1:
            return [read(pieces[0], 0, self.cancel)]
        waiting = deque(enumerate(pieces))
        results: dict[int, Result] = {}
        failures: list[BaseException] = []
        rest = Cancel()  # one failed slice ends the others

        def work() -> None:
            while not rest.fired:
                try:
                    number, piece = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[number] = read(piece, number, rest)
                except BaseException as error:
                    failures.append(error)
                    rest.fire("Another slice failed.")

        with (
            self.cancel.ends(lambda: rest.fire(self.cancel.reason)),
            self.supervisor.spare_readers(max(min(READERS, len(pieces)) - 1, 0)) as spare,
            ThreadPoolExecutor(max(spare, 1)) as pool,
        ):
            for _ in range(spare):
                pool.submit(work)
            work()
        self.cancel.check()
        if failures:
            raise failures[0]
        return [results[number] for number in range(len(pieces))]

    def _report(
        self, reading: Reading, slices: Sequence[Seen], rejected: int, reason: str | None
    ) -> None:
        load = self.course.load
        warnings = list(reading.warnings)
        changed = sum((seen.changed for seen in slices), Counter[tuple[str, str]]())
        warnings += [f"In {name!r}, {n:,} {what}." for (name, what), n in sorted(changed.items())]
        if future := sum(seen.future for seen in slices):
            warnings.append(
                f"{future:,} rows are dated in the future by {load.watermark[0]!r}. They are "
                "loaded, and the watermark stays behind the source's clock. If the dates are "
                "right, give the connection its `timezone`."
            )
        if rejected:
            warnings.append(
                f"{rejected:,} rows were rejected and are in {load.rejects_land_in}. "
                f"The first: {reason}."
            )
        for warning in warnings:
            self.supervisor.note("warning", warning)
