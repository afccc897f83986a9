"""One pass from an open table's receipt to its commit."""

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

import pyarrow as pa

from loadbook.compare.matching import Presence
from loadbook.engine.load.boundary import digest
from loadbook.engine.load.course import Course
from loadbook.engine.load.expectations import check_emptied, check_size
from loadbook.engine.load.intake import Intake
from loadbook.engine.load.next_glance import next_glance
from loadbook.engine.load.planned import Planned
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import Read, Reader
from loadbook.engine.load.replaced import ends_of_files
from loadbook.importing import IMPORTING
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.counts import Counts
from loadbook.model.feed import Delivery
from loadbook.model.receipt import Receipt, Watermark
from loadbook.model.resuming import FEWEST_SLICES
from loadbook.model.target import (
    CURRENT,
    LOADED_AT,
    RUN,
    SEQUENCE,
    VALID_FROM,
    Change,
    Opening,
    Scope,
    Table,
    ended_by,
)
from loadbook.model.writes import Append, Replace
from loadbook.shaping.rewrite import rewritten
from loadbook.shaping.shape import Shaper
from loadbook.spec.jobs import Load

if TYPE_CHECKING:
    from loadbook.engine.load.resuming import Keeping

_MOST_SKEW = timedelta(hours=1)  # a stamp further ahead is a fault, and is not followed
_WORTH_A_COMMIT = 10_000  # unchanged rows that a higher watermark would save reading again


@dataclass
class Loading:
    course: Course
    intake: Intake
    delivery: Delivery
    table: Table
    opening: Opening
    attempt: Attempt
    ports: Ports
    supervisor: Supervisor
    # A big read keeps its slices for the next attempt, and uses kept ones.
    resumes: bool = field(default=False, kw_only=True)
    _keeping: "Keeping | None" = field(default=None, init=False)

    def _announce(self) -> None:
        course = self.course
        for line in course.layout.drift:
            self.supervisor.note("drift", line)
        if course.starts_over:
            self.supervisor.note("info", f"Reading from the start: {course.starts_over}.")
        if course.load.carried_watermark and self.table.receipt is None:
            self.supervisor.note(
                "info", "There were no rows to adopt, so `carried_watermark` is not used."
            )

    def read(self) -> Read:
        course, delivery = self.course, self.delivery
        self._announce()
        compares = self._compares or course.pools_files or bool(course.layout.rewrite)
        is_big = len(delivery.reading.slices) >= FEWEST_SLICES
        if self.resumes and (is_big or self.attempt.follows_failure):
            with IMPORTING:
                from loadbook.engine.load.resuming import keeping_for
            if keeping := keeping_for(self, compares=compares):
                self._keeping, self.now = keeping, keeping.began
        return self._reader.rows(delivery, self.table, compares=compares, keeping=self._keeping)

    def write(self, read: Read) -> Outcome:
        table = self.table
        before, watermark_from = live_rows(table), self._stored_watermark
        presence = self._presence(read)
        with self._keeping.comparing() if self._keeping else nullcontext():
            planned = self._plan(read, presence)
        ends, removed = ends_of_files(table, self._corrected, self.opening.scratch)
        change = replace(planned.change, ends=[*planned.change.ends, *ends])
        counts = read.counts + planned.counts + Counts(deleted=removed)
        assert counts.adds_up, counts

        after = planned.live_change + (0 if change.replace else before) - removed
        with self._keeping.judging() if self._keeping else nullcontext():
            self._check_size(read, before, after)
        receipt = self._receipt(read, counts, after, planned.repeats)
        with self._keeping_rejects(read, receipt):
            commits = self._worth_committing(change, receipt)
            if commits:
                glance = next_glance(self.course, self.intake.source, self.ports, read, receipt)
                receipt = replace(receipt, glance=glance)
                table.commit(change, receipt, self._recheck)
        scanned = presence is not None and not (self._keeping and self._keeping.may_be_behind)
        if self._keeping:
            self._keeping.end(committed=commits)
        watermark_to = receipt.watermark if commits else watermark_from
        return Outcome(counts, watermark_from, watermark_to, commits, scanned)

    def _check_size(self, read: Read, before: int, after: int) -> None:
        expect = self.course.load.expect
        if self._appends_all:
            check_size(expect, 0, read.kept)
            return
        check_size(expect, before, after)
        if before and not after and not read.flagged:
            believed = self.intake.believed_when_empty or expect.min_rows == 0
            self.supervisor.note("warning", check_emptied(before, believed=believed))

    @property
    def _appends_all(self) -> bool:
        return isinstance(self.course.write, Append) and not self.course.by_watermark

    @property
    def _corrected(self) -> tuple[str, ...]:
        """The files whose held rows go."""
        return self.delivery.replaces if isinstance(self.course.write, Append) else ()

    @cached_property
    def _reader(self) -> Reader:
        cancel, scratch = self.opening.cancel, self.opening.scratch
        return Reader(self.course, self.shaper, self.intake, self.supervisor, cancel, scratch)

    @cached_property
    def now(self) -> datetime:
        """After the run's start and the table's last load, though other hosts' clocks are ahead."""
        now, held = datetime.now(UTC), self.table.receipt
        before = [self.attempt.run_started_at]
        if held and held.loaded_since:
            before.append(datetime.fromisoformat(held.loaded_since))
        ahead = [moment for moment in before if now <= moment < now + _MOST_SKEW]
        return max(ahead) + timedelta.resolution if ahead else now

    @cached_property
    def shaper(self) -> Shaper:
        course = self.course
        stamps = {RUN: self.attempt.run, LOADED_AT: self.now, VALID_FROM: self.now, CURRENT: True}
        if course.load.takes_changes:
            stamps[SEQUENCE] = 1
        return Shaper(
            course.load, course.table, course.layout, course.around, stamps, course.uses_flag
        )

    @property
    def _stored_watermark(self) -> Watermark | None:
        receipt = self.table.receipt
        return receipt.watermark if receipt and self.course.mark else None

    @property
    def _same_run(self) -> Receipt | None:
        """The receipt, if it is of this batch and business date. The ledger may have been lost."""
        receipt, attempt = self.table.receipt, self.attempt
        ours = (attempt.batch, attempt.business_date)
        return receipt if receipt and (receipt.batch, receipt.business_date) == ours else None

    @property
    def _compares(self) -> bool:
        """Whether some of the rows to be read may be in the target already."""
        if self.table.receipt is None or isinstance(self.course.write, Replace):
            return False
        return self.course.merges or self.course.by_watermark or self._repeats_a_run

    @property
    def _repeats_a_run(self) -> bool:
        """Files tell for themselves what has been delivered."""
        return self.delivery.follows_watermark and (self.attempt.again or bool(self._same_run))

    def _presence(self, read: Read) -> Presence | None:
        """Set if deletes are to be found now."""
        course, last = self.course, self.attempt.keys_scanned_at
        if not course.finds_deletes or not read.complete:
            return None
        if course.by_watermark and course.uses_flag:  # such a source may purge rows that live on
            return None
        keys, certain = read.all(lambda seen: seen.present), self.delivery.certain
        spared = self.delivery.spared
        if not course.whole and self.table.receipt is not None:
            recent = last is not None and self.now - last < course.load.deletes_every
            if course.mark and recent:
                return None
            scanned, certain = self._reader.keys()
            if scanned is None:
                return None
            keys, spared = [*keys, *scanned], None
        again = None if certain else lambda: self._reader.keys()[0]
        if not spared:
            return Presence(keys, again)
        return Presence(
            keys, again, pa.table(self.shaper.as_stored(pa.concat_batches(spared.to_batches())))
        )

    def _plan(self, read: Read, presence: Presence | None) -> Planned:
        course, schema, receipt = self.course, self.course.layout.schema, self.table.receipt
        if read.staged_directly:
            change = Change(schema, read.all(lambda s: s.staged), isinstance(course.write, Replace))
            return Planned(change, Counts(inserted=read.kept), read.kept)
        if course.layout.rewrite:
            self._rewrite_held_rows()
        elif receipt and presence is None and self._is_only_the_boundary(read, receipt):
            counts = Counts(unchanged=read.kept - read.flagged, flagged=read.flagged)
            return Planned(Change(schema), counts, 0, receipt.repeats)

        # DuckDB is imported only when there is something to compare.
        from loadbook.engine.load.writing import EarlierTry, Writer

        earlier = None
        if self._repeats_a_run and not course.by_watermark:
            earlier = EarlierTry(self.attempt.run_started_at, self.attempt.run)
            if self._same_run and self._same_run.loaded_since:
                earlier = EarlierTry(datetime.fromisoformat(self._same_run.loaded_since))
        opening = self.opening
        writer = Writer(
            course, self.table, read, self.now, opening.scratch, opening.cancel, self._corrected
        )
        change, found, repeats = writer.change(presence, earlier)
        return Planned(change, found.counts, found.live_change, repeats)

    def _is_only_the_boundary(self, read: Read, receipt: Receipt) -> bool:
        if self._corrected or not self.course.mark or self.course.layout.columns != receipt.columns:
            return False
        seen = digest([seen.boundary for seen in read.slices], None)
        return not read.kept or (seen is not None and seen == receipt.boundary)

    def _rewrite_held_rows(self) -> None:
        """A commit of its own that changes the columns, and neither the rows nor the position."""
        table, layout = self.table, self.course.layout
        assert table.schema is not None
        self.supervisor.note("info", "The target's rows are rewritten to fit its changed columns.")
        held = table.scan(table.schema.names, Scope())
        rows = (rewritten(batch, layout, self.course.around) for batch in held)
        change = Change(layout.schema, table.staging(layout.schema).write(rows), replace=True)
        receipt = replace(
            table.receipt or self._blank_receipt(),
            sequence=self._sequence,
            columns=tuple(item.column for item in layout.rewrite if item.column),
            boundary=None,
        )
        table.commit(change, receipt, self._recheck)

    @property
    def _sequence(self) -> int:
        return self.table.receipt.sequence + 1 if self.table.receipt else 1

    def _blank_receipt(self) -> Receipt:
        attempt = self.attempt
        return Receipt(
            sequence=self._sequence,
            project=attempt.project,
            environment=attempt.environment,
            job=self.course.load.name,
            batch=attempt.batch,
            business_date=attempt.business_date,
            run=attempt.run,
            attempt="",
            loaded_since="",
        )

    def _receipt(self, read: Read, counts: Counts, live_rows: int, repeats: bool) -> Receipt:
        course, cursor = self.course, self.course.cursor
        old, watermark, boundary = self.table.receipt, None, None
        if cursor and read.mark:
            watermark = cursor.stored(read.mark)
            since = cursor.since(read.mark.value)
            if since is not None and not counts.duplicate:
                boundary = digest([seen.boundary for seen in read.slices], cursor.scalar(since))
        since_when = self.now.isoformat()
        if self._same_run:
            since_when = self._same_run.loaded_since
        elif self.attempt.again:
            since_when = ""  # other runs have written since, so time alone cannot tell its rows
        return replace(
            self._blank_receipt(),
            attempt=self.attempt.id,
            loaded_since=since_when,
            counts=counts,
            live_rows=live_rows,
            watermark_from=self._stored_watermark,
            watermark=watermark,
            fingerprint=course.fingerprint,
            columns=course.layout.columns,
            boundary=boundary,
            repeats=repeats,
            memory=json.loads(json.dumps(self.delivery.memory)),
            backfill=old.backfill if old and not course.starts_over else None,
        )

    def _worth_committing(self, change: Change, new: Receipt) -> bool:
        old = self.table.receipt
        if old is None or old.doubt or change.staged or change.ends or change.replace:
            return True
        if change.schema != self.table.schema:
            return True
        facts = attrgetter("fingerprint", "columns", "repeats", "memory", "changes")
        if facts(new) != facts(old):
            return True
        counts = new.counts
        passed_over = counts.read > counts.unchanged or counts.unchanged > _WORTH_A_COMMIT
        return new.watermark != old.watermark and passed_over

    def _keeping_rejects(self, read: Read, receipt: Receipt) -> AbstractContextManager[None]:
        if files := read.all(lambda seen: seen.rejects):
            from loadbook.engine.load.rejects import keeping_rejects

            opening = replace(self.opening, table=self.course.load.rejects_land_in, partitions=())
            blank = replace(self._blank_receipt(), counts=Counts(rejected=receipt.counts.rejected))
            schema = self.shaper.rejects_schema
            return keeping_rejects(self.ports, opening, schema, files, blank, self._recheck)
        return nullcontext()

    def _recheck(self) -> None:
        self.opening.cancel.check()
        self.supervisor.check_lease()


def loading_for(load: Load) -> type[Loading]:
    if load.change_table is None:
        return Loading
    with IMPORTING:
        from loadbook.engine.load.changes.table import TableOfChanges
    return TableOfChanges


def live_rows(table: Table) -> int:
    """Rows that are neither closed nor marked as deleted."""
    receipt, schema = table.receipt, table.schema
    if receipt is None or schema is None:
        return 0
    if not receipt.doubt:
        return receipt.live_rows
    if ended := ended_by(schema):
        return sum(batch.column(0).null_count for batch in table.scan(ended, Scope()))
    return table.count()
