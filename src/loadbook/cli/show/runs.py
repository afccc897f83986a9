"""How a run ends: what failed, why, what did not start, and the command that resumes it."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.screen import Screen
from loadbook.engine.events import DueResult, JobResult, RunResult
from loadbook.model.counts import Counts

if TYPE_CHECKING:
    from loadbook.insight.status import Trouble

_MOST_ERRORS = 20


def ended(
    call: Call,
    result: RunResult,
    narrowing: Sequence[str],
    *,
    again: bool = False,
    named: bool = False,
    engine: str | None = None,
    typed: Sequence[str] | None = None,
) -> None:
    """`typed` is how the call named its run, if the same words would name it again."""
    screen = call.screen
    rerun = partial(call.rerun, result.batch, result.business_date)
    on = [f"--engine={engine}"] if engine else []
    fine = [job for job in result.jobs if job.status == "succeeded"]
    troubled = [job for job in result.jobs if job.status not in ("succeeded", "paused")]
    paused = [job for job in result.jobs if job.status == "paused"]
    subject = words.run_or_part(result)
    if result.succeeded and not result.jobs:
        same = rerun if typed is None else partial(call.spell, "run", *typed)
        done = f"Nothing to do: {subject.lower()} for {result.business_date} has succeeded."
        screen.command(f"{done} To load what changed since:", same(*narrowing, *on, "--again"))
        return
    screen.line()
    total = sum((job.counts for job in fine), Counts())
    has_rows = total != Counts() or not all(job.kind == "task" for job in result.jobs)
    others = words.tally(job.status for job in (*troubled, *paused))
    screen.paragraph(
        (f"{subject} of {result.batch} " if named else f"{subject} ", "bold"),
        words.state(result.status),
        f" in {words.span(result.seconds)}: {words.count(len(fine), 'job')} succeeded",
        f", {others}" if others else "",
        f"; {words.count(total.read, 'row')} read, {total.written:,} written" if has_rows else "",
        f", {total.deleted:,} deleted." if total.deleted else ".",
    )
    if warned := [job.job for job in result.jobs if job.warnings]:
        screen.paragraph(("With warnings: ", "yellow"), words.some(warned), indent=2)
    troubles(screen, ((job.job, job.status, with_link(job)) for job in (*paused, *troubled)))
    if result.error:
        screen.paragraph((result.error, "red"), indent=2)
    reported = {job.job for job in troubled}
    if left := [job for job in result.left_to_do if job not in reported]:
        label = "Still to do in this run: " if narrowing else "Not started: "
        screen.paragraph((label, "yellow"), words.some(left), indent=2)
    if not result.succeeded:
        if again:
            screen.paragraph("Jobs that --again did not reach keep their earlier load.", indent=2)
        screen.command("Resume with:", rerun(*narrowing, *on))
    elif left:
        screen.command("Run the rest with:", rerun(*on))


def were_due(call: Call, result: DueResult) -> None:
    """A tick that is done or under way gets no line, unless no other has anything to say."""
    screen = call.screen
    for run in sorted(result.runs, key=lambda run: not run.succeeded):
        ended(call, run, (), named=True)
    for one in result.skipped:
        if result.runs and one.reason in ("succeeded", "running"):
            continue
        screen.line(f"Batch {one.batch} for {one.business_date}: ", words.state(one.reason))
        if one.explanation and one.reason != "running":
            screen.paragraph(one.explanation, indent=2, error=one.reason == "refused")
        if one.reason in ("stopped", "resting"):
            screen.command("  Resume now with:", call.rerun(one.batch, one.business_date))
    if not result.runs and result.succeeded:
        screen.line("Nothing is due.")


def with_link(job: "JobResult | Trouble") -> str | None:
    if job.remote_link and job.remote_link not in (job.error or ""):
        return f"{job.error}\n{job.remote_link}"
    return job.error


def troubles(screen: Screen, jobs: Iterable[tuple[str, str, str | None]]) -> None:
    """Each is a job, its status and its error. Jobs with one cause are listed together."""
    alike: dict[tuple[str, str | None], list[str]] = {}
    for job, status, error in sorted(jobs, key=lambda one: (one[1] != "failed", one[0])):
        alike.setdefault((status, error), []).append(job)
    for (status, error), names in list(alike.items())[:_MOST_ERRORS]:
        screen.paragraph(words.state(status), " ", (words.some(names), "bold"), indent=2)
        if error:
            screen.paragraph(error, indent=4)
    if rest := [name for names in list(alike.values())[_MOST_ERRORS:] for name in names]:
        screen.paragraph(f"Also {words.some(rest)}: see `loadbook log --failed`.", indent=2)
