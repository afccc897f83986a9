"""How a run ends: what failed, why, what did not start, and the command that resumes it."""

from collections.abc import Iterable, Sequence

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.screen import Screen
from loadbook.engine.events import JobResult, RunResult
from loadbook.model.counts import Counts

_MOST_ERRORS = 20


def ended(call: Call, result: RunResult, narrowing: Sequence[str], *, again: bool) -> None:
    screen = call.screen
    fine = [job for job in result.jobs if job.status == "succeeded"]
    troubled = [job for job in result.jobs if job.status != "succeeded"]
    screen.line()
    if result.succeeded and not result.jobs:
        screen.line(f"Nothing to do: this has all succeeded in run {result.run}.")
        once_more = call.rerun(result.batch, result.business_date, *narrowing, "--again")
        screen.command("To load it once more:", once_more)
        return
    total = sum((job.counts for job in fine), Counts())
    others = words.tally(job.status for job in troubled)
    screen.paragraph(
        (f"Run {result.run} ", "bold"),
        words.state(result.status),
        f" in {words.span(result.seconds)}: {words.count(len(fine), 'job')} succeeded",
        f", {others}" if others else "",
        f"; {words.count(total.read, 'row')} read, {total.written:,} written",
        f", {total.deleted:,} deleted." if total.deleted else ".",
    )
    if warned := [job.job for job in result.jobs if job.warnings]:
        screen.paragraph(("With warnings: ", "yellow"), words.some(warned), indent=2)
    troubles(screen, ((job.job, job.status, job.error) for job in troubled))
    reported = {job.job for job in troubled}
    if left := [job for job in result.left_to_do if job not in reported]:
        label = "Still to do in this run: " if narrowing else "Not started: "
        screen.paragraph((label, "yellow"), words.some(left), indent=2)
    if not result.succeeded:
        if again:
            screen.paragraph("Jobs that --again did not reach keep their earlier load.", indent=2)
        screen.command("Resume with:", call.rerun(result.batch, result.business_date, *narrowing))
    elif left:
        screen.command("Run the rest with:", call.rerun(result.batch, result.business_date))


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


def was_reset(call: Call, result: JobResult) -> None:
    if result.status == "succeeded":
        call.screen.paragraph(
            (f"Reset {result.job}.", "green"),
            " Its data stays, and its next attempt reads the whole source.",
        )
    else:
        troubles(call.screen, [(result.job, result.status, result.error)])
