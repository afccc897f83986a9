"""Check one load under its lease, and repair it if asked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from loadbook.compare.workspace import Workspace, in_workspace
from loadbook.engine.load.changes.log import LogLoad
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import on_table
from loadbook.engine.verification.differences import KINDS, Differences
from loadbook.engine.verification.quick import Unsuited, shortlist
from loadbook.engine.verification.repair import Mending, commit_repair, plan_repair, with_the_rest
from loadbook.engine.verification.sides import Bench, Focus, Sides, read_sides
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
        result, counts = _check(Bench(load, ports, table, opening, supervisor), attempt, options)
        found.append(result)
        watermark = table.receipt.watermark if table.receipt else None
        return Outcome(counts, watermark, watermark, committed=bool(result.mended))

    return on_table(load, attempt, ports, supervisor, cancel, work), found[-1]


def compare(sides: Sides, *, repair: bool = False) -> tuple[Verification, Mending]:
    opening, load, counts = sides.bench.opening, sides.bench.load, sides.read.counts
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
        mending, found = Mending(), None

        def work(space: Workspace) -> tuple[Verification, Mending, Differences]:
            found = Differences(space, sides, suspects)
            found.find()
            missing, extra, changed = (found.count(f"kind = '{kind}'") for kind in KINDS)
            told = replace(result, missing=missing, extra=extra, changed=changed, kept=found.kept)
            told = replace(told, pending=found.count("pending"), samples=tuple(found.samples()))
            return told, plan_repair(found) if repair else Mending(), found

        if suspects.spooled or suspects.held is None or suspects.held.rows:
            if not sides.compared:
                raise LoadbookError(
                    "No column has its values in every held row, so rows cannot be told apart. "
                    "Give the load `keys`, or a new `target_table`."
                )
            place = (opening.scratch, opening.cancel)
            result, mending, found = in_workspace(sides.schema, suspects.spooled, *place, work)
    notes = tuple(_notes(sides, result, found))
    differs = result.differences or result.unloadable
    return replace(result, status="differs" if differs else "equal", notes=notes), mending


def _check(bench: Bench, attempt: Attempt, options: VerifyOptions) -> tuple[Verification, Counts]:
    if bench.load.change_table:
        return Verification(bench.load.name, "skipped", notes=(ONLY_CHANGES,)), Counts()
    focus, notes, quick = Focus(), [], False
    whole_bench = bench
    if options.quick:
        try:
            short = shortlist(bench)
            bench, focus, notes, quick = short.bench, short.focus, [short.note], True
        except Unsuited as why:
            notes = [f"It was checked in full, because {why}."]
    sides = read_sides(bench)
    if sides is None:
        nothing = "The source has no rows and no columns now, so nothing was compared."
        return Verification(bench.load.name, "skipped", notes=(nothing,)), Counts()
    sides.focus = focus
    result, mending = compare(sides, repair=options.repair and not bench.load.follows_log)
    counts = with_the_rest(sides, Counts())
    if bench.load.follows_log and result.differences and options.repair:
        counts = _merge_a_snapshot(whole_bench, attempt)
        result = replace(result, mended=result.differences, repaired=not result.unloadable)
    elif bench.load.follows_log and result.differences:
        notes.append(
            "Changes since the last run count as differences. Any that outlast a run are mended "
            "by --repair."
        )
    elif mending.differences:
        counts = commit_repair(sides, mending, attempt.id)
        whole = mending.differences == result.differences and not result.unloadable
        result = replace(result, mended=mending.differences, repaired=whole)
    if options.repair and (left := result.differences - result.mended):
        notes.append(f"{mending.left}: {left:,}.")
    return replace(result, quick=quick, notes=(*notes, *result.notes)), counts


def _merge_a_snapshot(bench: Bench, attempt: Attempt) -> Counts:
    """Rows mended one by one would be ahead of the table's place in the log."""
    if bench.table.receipt is None:
        raise LoadbookError(f"There is no table to repair yet. Run {bench.load.name} first.")
    following = LogLoad(
        bench.load, bench.table, bench.opening, attempt, bench.ports, bench.supervisor
    )
    return following.afresh()[0].counts


def _notes(sides: Sides, result: Verification, found: Differences | None) -> Iterator[str]:
    bench, course, reading = sides.bench, sides.course, sides.delivery.reading
    if bench.table.receipt is None:
        yield "The table has not been loaded yet."
    elif bench.start.starts_over and result.differences:
        try:
            bench.start.check()
            yield f"The next run reads every row, because {bench.start.starts_over}."
        except LoadbookError as refusal:
            yield str(refusal)
    yield from (one for one in reading.warnings if not bench.load.table)
    yield from course.layout.drift
    if not sides.read.complete or (found and not found.is_complete):
        yield "Not all of the source could be read, so rows that it lacks were not looked for."
    steady = sides.delivery.certain and (reading.one_snapshot or bool(bench.load.endpoint))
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
    if found and found.nameless:
        yield f"Held rows with a null key, which were not compared: {found.nameless:,}."
    if result.extra and course.by_watermark and bench.load.deletes_every:
        yield "Runs look for deleted rows only once in each `deletes_every`."


def why_kept(sides: Sides) -> str:
    if isinstance(sides.course.write, Append):
        return "since this load only adds rows"
    if sides.course.finds_deletes:
        return "since only `deleted_flag` deletes"
    return "under `deletes: ignore`"
