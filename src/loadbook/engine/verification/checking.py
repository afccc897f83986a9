"""Check one load under its lease, and repair it if asked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace
from loadbook.engine.load.changes.log import LogLoad
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import on_table
from loadbook.engine.verification.differences import KINDS, Differences
from loadbook.engine.verification.quick import Unsuited, shortlist
from loadbook.engine.verification.repair import (
    RepairPlan,
    commit_repair,
    plan_repair,
    with_the_rest,
)
from loadbook.engine.verification.samples import samples
from loadbook.engine.verification.sides import Check, Focus, Sides, read_sides
from loadbook.engine.verification.sieve import suspects_of
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.target import Opening, Table
from loadbook.model.verification import Verification
from loadbook.model.writes import Append
from loadbook.spec.jobs import Load

ONLY_CHANGES = (
    "A change table records changes, and does not show the rows as they now are, so there is "
    "nothing to compare the target with."
)


@dataclass(frozen=True)
class VerifyOptions:
    quick: bool = False
    repair: bool = False


def verify_load(
    load: Load,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
    cancel: Cancel,
    options: VerifyOptions,
) -> tuple[Outcome, Verification]:
    found: list[Verification] = []

    def work(table: Table, opening: Opening, was_done: bool) -> Outcome:
        result, counts = _verify(Check(load, ports, table, opening, supervisor), attempt, options)
        found.append(result)
        watermark = table.receipt.watermark if table.receipt else None
        return Outcome(counts, watermark, watermark, committed=bool(result.rows_repaired))

    return on_table(load, attempt, ports, supervisor, cancel, work), found[-1]


def compare(sides: Sides, *, repair: bool = False) -> tuple[Verification, RepairPlan]:
    opening, load, counts = sides.check.opening, sides.check.load, sides.read.counts
    looks_for_edits = repair and sides.course.by_watermark and not sides.keys
    with suspects_of(sides, every_absent=looks_for_edits) as suspects:
        result = Verification(
            load.name,
            "equal",
            rejected=counts.rejected,
            unloadable=0 if load.expect.max_rejected else counts.rejected,
            kept=suspects.passed_over if sides.read.complete else 0,
            rows_read=counts.read,
        )
        plan, found = RepairPlan(), None

        def work(space: Workspace) -> tuple[Verification, RepairPlan, Differences]:
            found = Differences(space, sides, suspects)
            found.find()
            missing, extra, changed = (found.count(f"kind = '{kind}'") for kind in KINDS)
            told = replace(result, missing=missing, extra=extra, changed=changed, kept=found.kept)
            told = replace(told, pending=found.count("pending"), samples=tuple(samples(found)))
            return told, plan_repair(found) if repair else RepairPlan(), found

        if suspects.spooled or suspects.held is None or suspects.held.rows:
            if not sides.compared:
                raise LoadbookError(
                    "No column has its values in every held row, so rows cannot be told apart. "
                    "Give the load `keys`, or a new `target_table`."
                )
            place = (opening.scratch, opening.cancel)
            result, plan, found = in_workspace(sides.schema, suspects.spooled, *place, work)
    notes = tuple(_notes(sides, result, found))
    differs = result.differences or result.unloadable
    return replace(result, status="differs" if differs else "equal", notes=notes), plan


def _verify(check: Check, attempt: Attempt, options: VerifyOptions) -> tuple[Verification, Counts]:
    if check.load.change_table:
        return Verification(check.load.name, "skipped", notes=(ONLY_CHANGES,)), Counts()
    focus, notes, quick = Focus(), [], False
    whole_check = check
    if options.quick:
        try:
            short = shortlist(check)
            check, focus, notes, quick = short.check, short.focus, [short.note], True
        except Unsuited as why:
            notes = [f"It was checked in full, because {why}."]
    sides = read_sides(check)
    if sides is None:
        nothing = "The source has no rows and no columns now, so nothing was compared."
        return Verification(check.load.name, "skipped", notes=(nothing,)), Counts()
    sides.focus = focus
    result, plan = compare(sides, repair=options.repair and not check.load.follows_log)
    counts = with_the_rest(sides, Counts())
    if check.load.follows_log and result.differences and options.repair:
        counts = _merge_a_snapshot(whole_check, attempt)
        result = replace(result, rows_repaired=result.differences, repaired=not result.unloadable)
    elif check.load.follows_log and result.differences:
        notes.append(
            "Changes since the last run count as differences. Any that outlast a run are mended "
            "by --repair."
        )
    elif plan.differences:
        counts = commit_repair(sides, plan, attempt.id)
        whole = plan.differences == result.differences and not result.unloadable
        result = replace(result, rows_repaired=plan.differences, repaired=whole)
    if options.repair and (left := result.differences - result.rows_repaired):
        notes.append(f"{plan.left}: {left:,}.")
    return replace(result, quick=quick, notes=(*notes, *result.notes)), counts


def _merge_a_snapshot(check: Check, attempt: Attempt) -> Counts:
    """Rows mended one by one would be ahead of the table's place in the log."""
    if check.table.receipt is None:
        raise LoadbookError(f"There is no table to repair yet. Run {check.load.name} first.")
    following = LogLoad(
        check.load, check.table, check.opening, attempt, check.ports, check.supervisor
    )
    return following.afresh()[0].counts


def _notes(sides: Sides, result: Verification, found: Differences | None) -> Iterator[str]:
    check, course, reading = sides.check, sides.course, sides.delivery.reading
    if check.table.receipt is None:
        yield "The table has not been loaded yet."
    elif check.start.starts_over and result.differences:
        try:
            check.start.check()
            yield f"The next run reads every row, because {check.start.starts_over}."
        except LoadbookError as refusal:
            yield str(refusal)
    yield from (one for one in reading.warnings if not check.load.table)
    yield from course.layout.drift
    if not sides.read.complete or (found and not found.is_complete):
        yield "Not all of the source could be read, so rows that it lacks were not looked for."
    steady = sides.delivery.certain and (reading.one_snapshot or bool(check.load.endpoint))
    if not steady and not sides.keys:
        yield (
            "The source could not be read at one moment. A row that was edited during the check "
            "may have been missed, or seen twice: verify again to be sure."
        )
    if result.rejected:
        first = next(seen.first_reason for seen in sides.read.slices if seen.first_reason)
        yield f"Source rows that the load rejects: {result.rejected:,}. The first: {first}."
    if result.kept:
        yield f"Held rows that the source lacks, kept {why_kept(sides)}: {result.kept:,}."
    if found and found.null_keys:
        yield f"Held rows with a null key, which were not compared: {found.null_keys:,}."
    if result.extra and course.by_watermark and check.load.deletes_every:
        yield "Runs look for deleted rows only once in each `deletes_every`."


def why_kept(sides: Sides) -> str:
    if isinstance(sides.course.write, Append):
        return "since this load only adds rows"
    if sides.course.finds_deletes:
        return "since only `deleted_flag` deletes"
    return "under `deletes: ignore`"
