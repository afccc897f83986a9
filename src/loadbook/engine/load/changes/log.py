"""Bring a table up to date from its source's change log or, failing that, from a snapshot."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from loadbook.compare.spool import Pile
from loadbook.engine.load.changes.applying import Applying
from loadbook.engine.load.changes.spooling import Stale, spooling
from loadbook.engine.load.course import Course, Start, set_course
from loadbook.engine.load.expectations import check_size
from loadbook.engine.load.intake import TableIntake, intake_for
from loadbook.engine.load.loading import Loading
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import Read
from loadbook.engine.load.upkeep import keep_up
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.changes import Emptied, Following, Gap, Tail
from loadbook.model.counts import Counts
from loadbook.model.feed import Delivery
from loadbook.model.receipt import Position, Receipt
from loadbook.model.source import Reading, streaming
from loadbook.model.target import Change, Opening, Table
from loadbook.model.writes import History
from loadbook.spec.jobs import Load


@dataclass(frozen=True)
class LogLoad:
    load: Load
    table: Table
    opening: Opening
    attempt: Attempt
    ports: Ports
    supervisor: Supervisor

    def run(self) -> Outcome:
        return self.follow() or self.snapshot()[0]

    def follow(self) -> Outcome | None:
        """None if only a snapshot can bring the table up to date."""
        after = self.table.receipt and self.table.receipt.position
        if not after:
            return None
        course, intake = self._prepared()
        if course.starts_over:
            return None
        request, cancel = intake.request(course), self.opening.cancel
        tailing = _Tailing(course, intake, Delivery(course.table, Reading(())), *self._around)
        try:
            tail = self._following.tail(
                self.load, course.table, request, after, self.supervisor, cancel
            )
            outcome = tailing.apply(tail)
        except Gap as gap:
            self.supervisor.note("warning", _why_again(course, gap))
            return None
        return self._reached(tail.position, outcome)

    def snapshot(self) -> tuple[Outcome, Loading, Read]:
        course, intake = self._prepared()
        request, cancel = intake.request(course), self.opening.cancel
        with self._following.snapshot(self.load, course.table, request, cancel) as taken:
            delivery = Delivery(course.table, taken.reading)
            loading = _Snapshotting(
                course, intake, delivery, *self._around, resumes=True, position=taken.position
            )
            read = loading.read()
        return self._reached(taken.position, loading.write(read)), loading, read

    def afresh(self) -> tuple[Outcome, Loading, Read]:
        """To mend the table. The log comes first, so that a history keeps its versions."""
        apart = [self.opening.scratch / name for name in ("tail", "snapshot")]
        for folder in apart:
            folder.mkdir()
        first, then = (replace(self, opening=replace(self.opening, scratch=one)) for one in apart)
        followed = first.follow()
        outcome, loading, read = then.snapshot()
        counts = outcome.counts + (followed.counts if followed else Counts())
        return replace(outcome, counts=counts), loading, read

    @property
    def _around(self) -> tuple[Table, Opening, Attempt, Ports, Supervisor]:
        return self.table, self.opening, self.attempt, self.ports, self.supervisor

    @property
    def _following(self) -> Following:
        assert self.ports.following is not None  # as in every run and operation
        return self.ports.following

    def _prepared(self) -> tuple[Course, TableIntake]:
        load, ports, table = self.load, self.ports, self.table
        around = ports.surroundings(load)
        start = Start(load, ports.source_connection, around, table.schema, table.receipt)
        intake = intake_for(start, ports, self.opening, self.supervisor)
        assert isinstance(intake, TableIntake)
        return set_course(start, intake.source.describe(load)), intake

    def _reached(self, through: Position, outcome: Outcome) -> Outcome:
        stored = self.table.receipt and self.table.receipt.position
        assert stored
        self._following.reached(self.load, stored, through)
        if outcome.committed:
            keep_up(self.table, self.ports, self.supervisor)
        return outcome


def _why_again(course: Course, gap: Gap) -> str:
    message = f"The table is read again in full, and merged, because {str(gap).rstrip('.')}."
    if isinstance(course.write, History):
        message += " Versions that came and went since the last load are not in its history."
    return message


def _as_stored(position: Position) -> Position:
    return replace(position, facts=json.loads(json.dumps(position.facts)))


def _remembering(stale: Stale) -> Any:
    return {"stale": stale.stored} if stale.stored else None


@dataclass
class _Snapshotting(Loading):
    position: Position = field(kw_only=True)

    def _receipt(self, read: Read, counts: Counts, live_rows: int, repeats: bool) -> Receipt:
        stale, keys = Stale(), self.shaper.key_schema
        if self.table.receipt:
            for batch in Pile.of(read.all(lambda seen: seen.present), keys).read(None):
                stale.add(batch.select(range(len(keys))))
        receipt = super()._receipt(read, counts, live_rows, repeats)
        return replace(receipt, position=_as_stored(self.position), changes=_remembering(stale))

    def _worth_committing(self, change: Change, new: Receipt) -> bool:
        return True


@dataclass
class _Tailing(Applying):
    _position: Position | None = None
    _stale: Stale = field(default_factory=Stale)

    def apply(self, tail: Tail) -> Outcome:
        layout, receipt = self.course.layout, self.table.receipt
        assert receipt is not None
        if tail.quiet and (layout.schema, layout.columns) == (self.table.schema, receipt.columns):
            check_size(self.course.load.expect, receipt.live_rows, receipt.live_rows)
            return Outcome(Counts())
        self._position = _as_stored(tail.position)
        self._stale = Stale.of(receipt.changes["stale"] if receipt.changes else ())
        self.series.filtered = bool(self.course.load.only)
        scratch = self.opening.scratch
        with (
            spooling(self.shaper, self.supervisor, self.series, self._stale, scratch) as spooler,
            streaming(tail.changes) as each,
        ):
            for changes in each:
                self.opening.cancel.check()
                if isinstance(changes, Emptied):
                    spooler.empty()
                else:
                    spooler.add(changes)
        outcome = self.write(self._summed_up(spooler))
        for line in layout.drift:  # not sooner: after a Gap, the snapshot would tell them again
            self.supervisor.note("drift", line)
        return outcome

    def _receipt(self, read: Read, counts: Counts, live_rows: int, repeats: bool) -> Receipt:
        receipt = super()._receipt(read, counts, live_rows, repeats)
        return replace(receipt, position=self._position, changes=_remembering(self._stale))

    def _worth_committing(self, change: Change, new: Receipt) -> bool:
        old, now = (
            one and one.position and one.position.facts for one in (self.table.receipt, new)
        )
        return bool(old != now) or super()._worth_committing(change, new)
