"""A run as it happens: a live panel on a terminal, and lines with the time elsewhere."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from loadbook.cli import words
from loadbook.cli.screen import Screen, Styled, compose, usual_width
from loadbook.engine import events
from loadbook.engine.planning.publish import CatalogPublished, Notice, ProjectEvent
from loadbook.model.counts import Counts

_MOST_SHOWN = 8  # of running jobs, and of the differences that were published
_WIDEST_NAME = 40
_MOST_ALIKE = 5  # lines about one error


@dataclass
class _Running:
    since: float = field(default_factory=time.monotonic)
    doing: str = ""


class Progress:
    def __init__(self, screen: Screen, batch: str | None = None) -> None:
        """With `batch`, it is one of several side by side, and its lines say which."""
        self._label = f"[{batch}] " if batch else ""
        self._batches: dict[str, Progress] = {}
        self._screen = screen
        self._running: dict[str, _Running] = {}
        self._failing: dict[tuple[str, str], list[str]] = {}  # by status and error
        self._is_idle = False
        self._stage = ""
        self._ended = self._to_run = self._width = 0
        self._since = time.monotonic()
        console = screen.console
        self._is_live = console.is_terminal and not console.is_dumb_terminal and not batch
        self._live = Live(
            console=console,
            get_renderable=self._panel,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def __call__(self, event: ProjectEvent) -> None:
        match event:
            case events.InBatch(batch, inner):
                if batch not in self._batches:
                    self._batches[batch] = Progress(self._screen, batch)
                self._batches[batch](inner)
            case Notice(message):
                self._screen.paragraph(("warning: ", "yellow"), message, error=True)
            case CatalogPublished():
                self._published(event)
            case events.RunStarted():
                self._run_started(event)
            case events.StageStarted(stage, jobs):
                self._stage, self._ended, self._to_run = stage, 0, len(jobs)
                self._width = min(usual_width(list(map(len, jobs))), _WIDEST_NAME)
                todo = f"{len(jobs):,} to run" if jobs else "nothing to run"
                if jobs or not self._is_idle:
                    self._say((f"Stage {stage}", "bold"), f": {todo}")
            case events.RunStopping(reason):
                self._say((reason, "yellow"), " Waiting for the running jobs to end.")
            case _:
                self._of_job(event)

    def notices(self, event: ProjectEvent) -> None:
        """A listener for work outside a run, which reports its own end."""
        if not isinstance(event, events.JobStarted | events.JobEnded):
            self(event)

    def _of_job(self, event: ProjectEvent) -> None:
        match event:
            case events.JobWaiting(job, reason):
                self._job_line(("waiting", "yellow"), job, reason)
            case events.JobStarted(job, attempt, is_hopeless):
                self._running[job] = _Running()
                if not (self._is_live or is_hopeless):
                    self._job_line(("started", "dim"), job, f"attempt {attempt}")
            case events.JobProgress(job, counts) if job in self._running:
                self._running[job].doing = f"{words.count(counts.read, 'row')} read"
            case events.JobNoted(job, kind, message) if kind in ("warning", "drift"):
                self._job_line((kind, "yellow"), job, message)
            case events.JobRetrying(job, attempt, error, in_seconds):
                self._running[job] = _Running(doing="waiting to retry")
                lead = f"in {words.span(in_seconds)}, after try {attempt}: "
                self._error_line(("retrying", "yellow"), job, error, lead)
            case events.JobEnded(result):
                self._job_ended(result)

    def _published(self, event: CatalogPublished) -> None:
        if event.version == 1:
            jobs = sum(difference.kind == "job" for difference in event.differences)
            self._say(f"Published catalog version 1, with {words.count(jobs, 'job')}.")
            return
        self._say(f"Published catalog version {event.version}:")
        for difference in event.differences[:_MOST_SHOWN]:
            self._say(f"  {difference}")
        if (more := len(event.differences) - _MOST_SHOWN) > 0:
            self._say(f"  and {more:,} more, which `loadbook history` shows")

    def _run_started(self, event: events.RunStarted) -> None:
        self._is_idle = event.resumed and not event.to_run and not self._label
        if self._is_idle:  # the summary says so, in one line
            return
        verb = "Joining run" if event.joined else "Resuming run" if event.resumed else "Run"
        verb = "Starting over run" if event.afresh else verb
        done = f", {event.already_done:,} already done" if event.already_done else ""
        self._say(
            (f"{verb} {event.run}", "bold"),
            f" of batch {event.batch} for {event.business_date}: {event.to_run:,} to run{done}",
        )
        if self._is_live:
            self._live.start()

    def _job_ended(self, result: events.JobResult) -> None:
        self._running.pop(result.job, None)
        self._ended = min(self._ended + (result.status != "paused"), self._to_run)
        state = words.state(result.status)
        if result.status != "succeeded":
            self._error_line(state, result.job, result.error or "")
            return
        is_silent = result.kind == "task" and result.counts == Counts()
        rows = "" if is_silent else words.rows(result.counts)
        self._job_line(state, result.job, f"{words.span(result.seconds):>6}  {rows}")

    def _error_line(self, status: tuple[str, str], job: str, error: str, lead: str = "") -> None:
        """An error that many jobs share is given once. The summary counts them all."""
        jobs = self._failing.setdefault((status[0], error), [])
        jobs.append(job)
        detail = lead + error.partition("\n")[0]
        if len(jobs) > _MOST_ALIKE and len(set(jobs)) > 1:
            return
        if error and job != jobs[0]:
            last = ". More of these are not shown." if len(jobs) == _MOST_ALIKE else ""
            detail = f"{lead}same as {jobs[0]}{last}"
        room = self._screen.console.width - self._width - 15  # less the status and gaps
        if self._is_live and len(detail) > room > 20:  # the summary gives it whole
            detail = f"{detail[: room - 3]}..."
        self._job_line(status, job, detail)

    def _job_line(self, status: tuple[str, str], job: str, detail: str) -> None:
        self._say((f"  {status[0]:<9}", status[1]), f"  {job:<{self._width}}  {detail}".rstrip())

    def _say(self, *parts: Styled) -> None:
        stamp = "" if self._is_live else datetime.now().strftime("%H:%M:%S ")
        self._screen.line(stamp + self._label, *parts)

    def _panel(self) -> RenderableType:
        """Drawn in another thread, so it works on a copy."""
        now, running = time.monotonic(), list(self._running.items())
        lines = [
            compose(
                ("  running  ", "cyan"),
                f"  {job:<{self._width}}  {words.span(now - at.since):>6}  {at.doing}",
            )
            for job, at in running[:_MOST_SHOWN]
        ]
        if len(running) > _MOST_SHOWN:
            lines.append(compose((f"  and {len(running) - _MOST_SHOWN} more", "dim")))
        bar = Table.grid(padding=(0, 2), pad_edge=True)
        bar.add_row(
            ProgressBar(total=self._to_run or 1, completed=self._ended, width=30),
            compose(f"{self._ended:,} of {self._to_run:,} in stage {self._stage}"),
            compose((words.span(now - self._since), "dim")),
        )
        return Group(*lines, bar)
