"""Bring a table up to date from its source's change log or, failing that, from a snapshot."""

import json
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from loadbook.compare.spool import Pile
from loadbook.engine.load.changes.applying import Applying
from loadbook.engine.load.changes.spooling import Stale, spooling
from loadbook.engine.load.course import Course, Start, set_course
from loadbook.engine.load.expectations import check_size
from loadbook.engine.load.glance import closable
from loadbook.engine.load.intake import TableIntake, intake_for
from loadbook.engine.load.loading import Loading
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import Read
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.changes import Emptied, Following, Gap, Tail
from loadbook.model.counts import Counts
from loadbook.model.feed import Delivery
from loadbook.model.receipt import Position, Receipt
from loadbook.model.source import Reading
from loadbook.model.target import Change, Opening, Table
from loadbook.model.writes import History


def follow_log(
    start: Start,
    table: Table,
    opening: Opening,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
) -> Outcome:
    load, following, cancel = start.load, ports.following, opening.cancel
    intake = intake_for(start, ports, opening, supervisor)
    if following is None or not isinstance(intake, TableIntake):
        raise LoadbookError(f"{load.name!r} follows a change log, which only a run can read.")
    rest = (table, opening, attempt, ports, supervisor)
    course = set_course(start, intake.source.describe(load))
    if start.receipt and course.starts_over is None:
        assert start.receipt.position is not None
        request, after = intake.request(course), start.receipt.position
        try:
            tail = following.tail(load, course.table, request, after, supervisor, cancel)
            nothing_more = Delivery(course.table, Reading(()))
            outcome = _Tailing(course, intake, nothing_more, *rest).apply(tail)
        except Gap as gap:
            supervisor.note("warning", _why_again(course, gap))
            course = set_course(start, intake.source.describe(load))
        else:
            return _reached(following, course, table, tail.position, outcome)
    with following.snapshot(load, course.table, intake.request(course), cancel) as snapshot:
        delivery = Delivery(course.table, snapshot.reading)
        loading = _Snapshotting(course, intake, delivery, *rest, position=snapshot.position)
        read = loading.read()
    return _reached(following, course, table, snapshot.position, loading.write(read))


def _reached(
    following: Following, course: Course, table: Table, through: Position, outcome: Outcome
) -> Outcome:
    stored = table.receipt and table.receipt.position
    assert stored
    following.reached(course.load, stored, through)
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
            closing(closable(tail.changes)) as each,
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
