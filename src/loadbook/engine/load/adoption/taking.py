"""Examine a foreign table, and commit the receipt that makes it a load's own."""

import tempfile
import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from loadbook.engine.load.adoption.columns import pair_columns
from loadbook.engine.load.adoption.position import choose_position
from loadbook.engine.load.adoption.rows import HeldRows
from loadbook.engine.load.course import Course, Start, check_owner, set_course, since_after
from loadbook.engine.load.intake import intake_for
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import last_check, on_table, opening_for
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor, Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.feed import Feed
from loadbook.model.receipt import Receipt, Watermark
from loadbook.model.source import Bound, Request
from loadbook.model.target import CURRENT, Change, Opening, Table
from loadbook.model.writes import Append, History, Replace
from loadbook.shaping.convert import convert
from loadbook.spec.jobs import Load


@dataclass(frozen=True)
class AdoptOptions:
    watermark: str | None = None
    scan: bool = True  # look in the source for rows that the other tool missed
    must_exist: bool = True


@dataclass
class Findings:
    """What adopting one table comes to. Without a receipt, there is nothing to do."""

    receipt: Receipt | None = None
    schema: pa.Schema | None = None
    watermark: Watermark | None = None
    steps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def adopt_load(
    load: Load,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
    cancel: Cancel,
    options: AdoptOptions,
) -> tuple[Outcome, Findings]:
    found = Findings()

    def work(table: Table, opening: Opening, was_done: bool) -> Outcome:
        nonlocal found
        found = _Examiner(load, ports, table, opening, options).examine()
        if found.receipt is None:
            return Outcome(Counts(), found.watermark, found.watermark)
        receipt = replace(
            found.receipt,
            project=attempt.project,
            environment=attempt.environment,
            attempt=attempt.id,
        )
        table.commit(Change(found.schema), receipt, last_check(cancel, supervisor))
        return Outcome(Counts(), None, found.watermark, committed=True)

    outcome = on_table(load, attempt, ports, supervisor, cancel, work, adopts=True)
    for step in found.steps:
        supervisor.note("info", step)
    for warning in found.warnings:
        supervisor.note("warning", warning)
    return outcome, found


def examine_load(
    load: Load, ports: Ports, owner: tuple[str, str], options: AdoptOptions
) -> Findings:
    """Every check, with no lease and no commit. `owner` is the project and environment."""
    with tempfile.TemporaryDirectory() as scratch:
        opening = opening_for(load, ports, uuid.uuid4().hex, Path(scratch), Cancel())
        with ports.target.open(opening) as table:
            check_owner(load.lands_in, table.receipt, False, *owner)
            return _Examiner(load, ports, table, opening, options).examine()


@dataclass
class _Examiner:
    load: Load
    ports: Ports
    table: Table
    opening: Opening
    options: AdoptOptions
    found: Findings = field(default_factory=Findings)

    def examine(self) -> Findings:
        load, table, found = self.load, self.table, self.found
        rows = 0 if table.receipt else table.count()
        if not rows:
            found.watermark = table.receipt.watermark if table.receipt else None
            found.steps.append(self._why_not())
            return found
        assert table.schema is not None
        start = Start(load, self.ports.source_connection, self.ports.surroundings(load), None, None)
        self._check_pattern(start)
        described = intake_for(start, self.ports, self.opening, Unsupervised()).describe()
        if described is None:
            raise LoadbookError(
                "The source shows no rows now, so the table's columns cannot be checked against "
                "it. Adopt it once there are some."
            )
        pairing = pair_columns(set_course(start, described), table)
        found.warnings += pairing.warnings
        # The commit checks this too, but a dry run never reaches it.
        table.check_additions(list(pairing.added))
        found.schema = pa.schema([*table.schema, *pairing.added])
        # Of no batch, so that no run takes these rows for an earlier try of its own.
        receipt = Receipt(1, "", "", load.name, "", "", 0, "", "", columns=pairing.columns)
        receipt = replace(receipt, fingerprint=start.fingerprint)
        course = set_course(replace(start, held=found.schema, receipt=receipt), described)

        held = HeldRows(course, table, self.opening)
        by_watermark = course.by_watermark and not load.change_table
        live = held.check_keys() if course.merges else rows
        found.steps.append(f"Rows kept as they are: {rows:,}.")
        if pairing.added:
            names = ", ".join(one.name for one in pairing.added)
            found.steps.append(f"Columns added, null in those rows: {names}.")
        found.steps.append(self._position(course, held) if by_watermark else _next(course))
        if isinstance(course.write, History) and CURRENT not in table.schema.names:
            found.steps.append(
                "It also rewrites the held rows once, each as its key's first version, with a "
                "null _lb_valid_from."
            )
        found.receipt = replace(receipt, live_rows=live, watermark=found.watermark)
        return found

    def _why_not(self) -> str:
        load, name = self.load, repr(self.load.lands_in)
        if self.table.receipt and self.options.watermark is not None:
            raise LoadbookError(
                f"The table {name} is loadbook's already, and has its own watermark. To read its "
                f"source from the start, run `loadbook reset {load.name}`."
            )
        if self.table.receipt:
            return f"The table {name} is loadbook's already."
        whole = "The first run loads it from the start."
        if self.table.schema is not None:
            return f"The table {name} is empty. {whole}"
        if self.options.must_exist:
            raise LoadbookError(
                f"There is no table at {self.ports.target.address(load.lands_in)}. Check "
                "`target` and `target_table`. A new table needs no adopting: just run the load."
            )
        return f"There is no table {name}. {whole}"

    def _check_pattern(self, start: Start) -> None:
        load, decision = self.load, start.decision
        if self.options.watermark is not None and not decision.by_watermark:
            raise LoadbookError(
                f"This {load.pattern} reads by no watermark. Leave --watermark out."
            )
        if load.change_table and (self.options.watermark is not None or load.carried_watermark):
            raise LoadbookError(
                "The held rows do not tell which change each came from, so no watermark can be "
                "checked against them. Leave it out. To skip old changes, give `start_at`."
            )
        if load.files and isinstance(decision.write, Append):
            raise LoadbookError(
                "The table does not tell which files it holds, so the next run would add them "
                "again. Merge by `keys`, or load the files into a new `target_table`."
            )

    def _position(self, course: Course, held: HeldRows) -> str:
        cursor, source = course.cursor, self.ports.source
        assert cursor is not None
        position = choose_position(course, self.table, self._cap(course), self.options.watermark)
        since = course.since
        if position.mark:
            self.found.watermark = cursor.stored(position.mark)
            since = since_after(self.load, cursor, position.mark)
        if not isinstance(source, Feed) and held.can_compare:
            if not course.merges:
                held.check_boundary(source, since)
            if since is not None and self.options.scan and not course.uses_flag:
                self._warn_of(*held.behind(source, since))
        if self.found.watermark is None:
            return f"The next run reads every row and writes what differs: {position.why}."
        return f"The next run goes on from {self.found.watermark.text}, {position.why}."

    def _warn_of(self, missed: int, lowest: str | None) -> None:
        if missed:
            self.found.warnings.append(
                f"Source rows below that watermark that the table lacks, or has an older version "
                f"of: {missed:,}, from {lowest} on. No run will fetch them. To get them, run "
                f"`loadbook reset {self.load.name}` after adopting: the next run then reads every "
                "row and writes what differs."
            )

    def _cap(self, course: Course) -> Bound | None:
        source, cursor = self.ports.source, course.cursor
        assert cursor is not None
        if not isinstance(source, Feed):
            request = Request(self.load.watermark, watermark=self.load.watermark)
            with source.plan(self.load, course.table, request, self.opening.cancel) as reading:
                return reading.cap
        if not pa.types.is_temporal(cursor.type):
            return None
        now = pa.array([datetime.now(UTC)])
        cap: Bound = convert(now, cursor.type, cursor.zone).values[0].as_py()
        return cap


def _next(course: Course) -> str:
    if isinstance(course.write, Replace):
        return "The next run replaces them all, as full_reload does."
    if isinstance(course.write, Append):
        return "The next run adds every row that it reads, as append does."
    if course.load.change_table:
        return "The next run applies every change that the source still has, in order."
    gone = ", and ends rows that the source lacks" if course.finds_deletes else ""
    return f"The next run reads every row, writes what differs{gone}."
