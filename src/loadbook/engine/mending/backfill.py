"""Read a range of watermarks again. Each chunk is an attempt and a commit of its own, so runs may
come between chunks, and the receipt tells where to go on after a crash."""

from dataclasses import replace
from functools import partial
from typing import Any

from loadbook.engine.load.course import Course, Start, set_course
from loadbook.engine.load.intake import intake_for
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import on_table, with_second_thoughts
from loadbook.engine.load.upkeep import keep_up
from loadbook.engine.load.watermarks import Cursor, Mark, type_of
from loadbook.engine.mending.desk import Desk, Mended
from loadbook.engine.mending.rereading import Rereading, check_may_reread, rows_within
from loadbook.engine.mending.spans import Size, Span
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.receipt import Backfilled
from loadbook.model.source import Bound
from loadbook.model.target import Change, Opening, Table
from loadbook.model.writes import History
from loadbook.spec.jobs import Load
from loadbook.spec.values import format_duration


def backfill(
    desk: Desk, job: str, start: str, end: str, *, chunk: str | None = None, again: bool = False
) -> Mended:
    load = desk.load(job)
    if load.takes_changes:
        again_reads = "a new snapshot" if load.follows_log else "every change that is still there"
        raise LoadbookError(
            f"{job!r} applies changes in their order, so it has no range to read again. After "
            f"`loadbook reset {job}`, its next run merges {again_reads}."
        )
    with desk.ports(load) as ports, desk.look(ports, load.lands_in) as table:
        begin = _start(load, ports, table)
        whole = Span.typed(_cursor(begin, ports), start, end)
    size = whole.size(chunk)
    if not _takes_upper_bound(load):
        size = None
    _check_flags(begin, whole)
    named = Backfilled(whole.text(whole.start), whole.text(whole.end), "")
    left, known = whole, begin.receipt and begin.receipt.backfill
    if known and not again and replace(known, reached="") == named:
        left = replace(whole, start=whole.ruler.parse(known.reached))
    chunks = list(left.chunks(size))
    stays = begin.receipt and begin.receipt.watermark
    result = desk.plan(
        job,
        "backfill",
        _steps(begin, whole, left, size, len(chunks)),
        **{"from": named.start, "to": named.end},
        resumed_at=whole.text(left.start) if left != whole else None,
        chunks=len(chunks),
        chunks_done=0,
        watermark=stays.text if stays else None,
    )
    if halted := desk.halts(result):
        return halted
    for number, span in enumerate(chunks, 1):
        progress = replace(named, reached=span.text(span.end)) if number < len(chunks) else None
        done = desk.operate(
            result, "backfill", partial(backfill_span, span=span, end=whole.end, progress=progress)
        )
        succeeded = done.status == "succeeded"
        facts = {**result.facts, "chunks_done": number if succeeded else number - 1}
        desk.tell_result(replace(done, facts={**facts, "chunk": str(span)}))
        result = replace(
            done,
            counts=result.counts + done.counts if succeeded else result.counts,
            seconds=round(result.seconds + done.seconds, 3),
            warnings=tuple(dict.fromkeys((*result.warnings, *done.warnings))),
            facts=facts,
        )
        if not succeeded:
            break
    return result


def backfill_span(
    load: Load,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
    cancel: Cancel,
    *,
    span: Span,
    end: Bound,
    progress: Backfilled | None,
) -> Outcome:
    supervisor.note("info", f"Watermarks in {span}.")

    def work(memory: Any, table: Table, opening: Opening, _: bool) -> Outcome:
        start, held = _start(load, ports, table), table.receipt
        stays = held.watermark if held else None
        intake = intake_for(start, ports, opening, supervisor, memory)
        with rows_within(intake, span) as (course, within, delivery):
            if course is None:
                for warning in delivery.reading.warnings:
                    supervisor.note("warning", warning)
                if held and held.backfill != progress:
                    further = replace(held, sequence=held.sequence + 1, backfill=progress)
                    table.commit(Change(table.schema), further, supervisor.check_lease)
                return Outcome(Counts(), stays, stays, committed=table.receipt != held)
            check_may_reread(start, course)
            course = replace(course, starts_over=None, mark=_trusted_to(course, span, end))
            around = (table, opening, attempt, ports, supervisor)
            rereading = Rereading(course, within, delivery, *around, progress)
            read = rereading.read()
        outcome = rereading.write(read)
        keep_up(table, ports, supervisor)
        return replace(outcome, watermark_from=stays)

    return with_second_thoughts(
        lambda memory: on_table(load, attempt, ports, supervisor, cancel, partial(work, memory))
    )


def _trusted_to(course: Course, span: Span, end: Bound) -> Mark | None:
    """Up to where stamps tell the newer version. A later chunk may have been loaded before."""
    cursor = course.cursor
    if cursor is None or span.in_text or cursor.kind == "text" or not cursor.scalar(end).is_valid:
        return course.mark
    return cursor.advanced(course.mark, [Mark(end)])


def _start(load: Load, ports: Ports, table: Table) -> Start:
    around = ports.surroundings(load)
    start = Start(load, ports.source_connection, around, table.schema, table.receipt)
    check_may_reread(start)
    return start


def _cursor(start: Start, ports: Ports) -> Cursor:
    load = start.load
    if load.table:
        course = set_course(start, ports.database.describe(load))
        check_may_reread(start, course)
        assert course.cursor is not None
        return course.cursor
    if start.watermark:
        return start.cursor(type_of(start.watermark))
    raise LoadbookError(
        f"{load.name!r} has no watermark yet, and only a load tells its type. Run "
        f"`loadbook run -s {load.name}` first: `start_at` keeps that run short."
    )


def _takes_upper_bound(load: Load) -> bool:
    """If not, every chunk would fetch all that lies above it too."""
    if load.endpoint:
        since = load.endpoint.since
        return bool(since and since.until and not load.endpoint.parent)
    return bool(load.table)


def _check_flags(start: Start, span: Span) -> None:
    """Where a delete is a later row of the same key, a range without it brings the key back."""
    receipt, load = start.receipt, start.load
    if not (receipt and receipt.repeats and receipt.watermark and load.deleted_flag):
        return
    if load.deletes != "ignore" and span.ruler.mark(receipt.watermark) >= Mark(span.end):
        raise LoadbookError(
            "The source keeps several versions of a key and flags deletes, so a range that ends "
            f"early could bring deleted rows back. Give a --to above {receipt.watermark.text}."
        )


def _steps(start: Start, whole: Span, left: Span, size: Size | None, chunks: int) -> list[str]:
    load, receipt = start.load, start.receipt
    cut = "in one chunk"
    if chunks > 1 and size:
        each = f"{size:,}" if isinstance(size, int) else format_duration(size)
        cut = f"in {chunks:,} chunks of {each}, each committed by itself"
    steps = [f"Read the rows with {load.watermark[0]!r} in {whole} again, {cut}."]
    if left != whole:
        steps.append(f"Go on at {left.text(left.start)}, where an earlier call of it ended.")
    elif receipt and (other := receipt.backfill):
        steps.append(f"Forget that a backfill of [{other.start}, {other.end}) is unfinished.")
    if not _takes_upper_bound(load):
        what = "Every file that is still there" if load.files else "All from --from on"
        steps.append(f"{what} is fetched, since the source takes no upper bound.")
    writes = "Add the rows that the table lacks, and update those that differ"
    if isinstance(start.decision.write, History):
        writes = "Open a version where the source's row is missing, or newer than the current one"
    elif not load.keys:
        writes = "Add the rows that the table lacks"
    steps.append(f"{writes}. No row is deleted for being absent.")
    at = f" at {receipt.watermark.text}" if receipt and receipt.watermark else " unset"
    return [*steps, f"Leave the watermark{at}."]
