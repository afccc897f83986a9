"""What `status` says. The runs come last, since the end is what stays on the screen."""

from collections.abc import Collection, Sequence

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.show.change_logs import logs
from loadbook.cli.show.runs import troubles, with_link
from loadbook.insight.status import TROUBLED, JobStatus, RunStatus, Status

_NO_NEWS = ("succeeded", "disabled", "never run")


def status(call: Call, now: Status, *, every_job: bool) -> None:
    screen = call.screen
    catalog = f"catalog version {now.catalog_version}" if now.catalog_version else "no catalog yet"
    screen.line((now.project, "bold"), f" in {now.environment}, {catalog}")
    _jobs(call, now.jobs, every_job or len(now.jobs) <= words.SCREENFUL)
    news: list[tuple[str, str, str | None]] = [
        *((job.job, "paused", str(job.pause)) for job in now.jobs if job.pause),
        *((job.job, "late", job.late_because) for job in now.jobs if job.late),
    ]
    if news:
        screen.line()
        troubles(screen, news)
    if now.change_logs:
        screen.line()
        logs(call, now.change_logs)
    _outside_runs(call, now)
    restored = {job.job for job in now.jobs if job.restored}
    for run in sorted(now.runs, key=lambda run: run.status != "succeeded"):
        screen.line()
        _run(call, run, restored)
    if differing := [job.job for job in now.jobs if job.differences and job.enabled]:
        screen.line()
        screen.paragraph(
            ("Unlike the source when last verified: ", "yellow"), words.some(differing)
        )
        screen.command(
            "  Check again with:", call.spell("verify", "-s", *differing[: words.SCREENFUL])
        )
    if now.undelivered_alerts:
        screen.line()
        waiting = f"{words.count(now.undelivered_alerts, 'alert')} not delivered. See:"
        screen.command(waiting, call.spell("alerts"))
    if now.catalog_edited:
        screen.line()
        screen.line(("The catalog was edited by hand, and nothing will run from it.", "bold red"))
        screen.command("Restore it from the files with:", call.spell("apply"))
    elif now.protected and not now.catalog_version:
        screen.line()
        screen.command("Nothing has been published yet. Start with:", call.spell("apply"))
    elif not now.runs:
        screen.line()
        screen.command("Nothing has run yet. Start with:", call.spell("run"))


def _jobs(call: Call, jobs: Sequence[JobStatus], every: bool) -> None:
    shown = [job for job in jobs if every or job.word not in _NO_NEWS]
    shown = shown if every else shown[: words.SCREENFUL]
    if jobs:
        call.screen.line()
    if shown:
        staged = len({job.stage for job in jobs}) > 1
        call.screen.table(
            ["job", "stage", "status", ">run", ">read", ">written", "last success", "watermark"],
            [
                [
                    job.job,
                    job.stage if staged else "",
                    words.state(job.word),
                    "" if job.run is None else str(job.run),
                    *_rows(job),
                    words.ago(job.last_succeeded_at),
                    job.watermark or "",
                ]
                for job in shown
            ],
        )
    if len(shown) < len(jobs):
        all_told = words.tally(job.word for job in jobs)
        call.screen.line((f"{len(jobs):,} jobs: {all_told}. --all lists every one.", "dim"))


def _rows(job: JobStatus) -> list[str]:
    figures = (job.rows_read, job.rows_written)
    return [words.number(one if job.kind == "load" or any(figures) else None) for one in figures]


def _outside_runs(call: Call, now: Status) -> None:
    """Failures that no run would redo, as when their batch is gone."""
    told = {(one.job, run.run) for run in now.runs for one in run.troubles}
    if left := [job for job in now.jobs if job.word in TROUBLED and (job.job, job.run) not in told]:
        call.screen.line()
        troubles(call.screen, ((job.job, job.word, job.error) for job in left))
        call.screen.command("  For the next step:", call.spell("why", left[0].job))


def _run(call: Call, run: RunStatus, restored: Collection[str]) -> None:
    screen = call.screen
    screen.paragraph(
        (f"Run {run.run}", "bold"),
        f" of batch {run.batch} for {run.business_date}: ",
        words.state("died" if run.died else run.status),
        f" {words.ago(run.ended_at)}" if run.ended_at else "",
    )
    if run.died:
        screen.paragraph(f"It never ended: {run.died}. No clean-up is needed.", indent=2)
    if run.stopped_because:
        screen.paragraph(run.stopped_because, indent=2)
    others = len(run.paused) + len(run.running) + len(run.troubles) + len(run.not_started)
    jobs = words.count(len(run.succeeded) + others, "job")
    began = (f" It began at {words.moment(run.started_at)}.", "dim")
    screen.line(f"  {len(run.succeeded):,} of {jobs} succeeded.", began)
    if run.running:
        screen.paragraph(("Running: ", "cyan"), words.some(run.running), indent=2)
    troubles(screen, ((one.job, one.status, with_link(one)) for one in run.troubles))
    if run.failed_checks:
        screen.paragraph("Then the batch verified its loads:", indent=2)
        troubles(screen, ((one.job, "failed", one.error) for one in run.failed_checks))
    if run.paused:
        screen.paragraph(("Paused: ", "yellow"), words.some(run.paused), indent=2)
    if run.remote_open:
        screen.paragraph(
            ("Remote runs that may be alive: ", "yellow"), words.some(run.remote_open), indent=2
        )
        screen.command(
            "  Resuming re-attaches. Or cancel them with:", call.spell("stop", run.batch)
        )
    if back := [job for job in run.not_started if job in restored]:
        label = "Restored by `rollback --undo`, and counted once run again: "
        screen.paragraph((label, "yellow"), words.some(back), indent=2)
    if not_started := [job for job in run.not_started if job not in restored]:
        label = (
            "Added, unpaused or rolled back since: "
            if run.status == "succeeded"
            else "Not started: "
        )
        screen.paragraph((label, "yellow"), words.some(not_started), indent=2)
    if run.earlier_unfinished:
        dates = words.some(run.earlier_unfinished[::-1], 5)
        screen.paragraph((f"Earlier runs left unfinished: {dates}", "dim"), indent=2)
    if run.status in ("failed", "stopped") or (
        run.status == "succeeded" and (run.troubles or back)
    ):
        screen.command("  Resume with:", call.rerun(run.batch, run.business_date))
