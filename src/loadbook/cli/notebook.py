"""A run in a notebook: one output that follows it, and then becomes its table of results."""

import time
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from loadbook.cli import words
from loadbook.engine import events
from loadbook.engine.events import JobResult, RunResult
from loadbook.engine.planning.publish import Notice, ProjectEvent
from loadbook.errors import import_extra

_REDRAW_SECONDS = 0.5
_MOST_ROWS = 200  # trouble comes first, so only successes are left out
_HEADERS = ("job", "stage", "status", "time", "read", "written", "note")
_COLOURS = {"succeeded": "#1a7f37", "failed": "#d1242f", "running": "#0969da"}

_Row = tuple[str, ...]


class NotebookView:
    """Give it to `run` as `on_event`, and the result to `show`."""

    def __init__(self) -> None:
        self._display = import_extra("IPython.display", extra="notebook").display
        self._output: Any = None
        self._title = "Starting"
        self._notices: list[str] = []
        self._running: dict[str, _Row] = {}
        self._ended: list[JobResult] = []
        self._stage, self._to_run, self._drawn_at = "", 0, 0.0

    def __call__(self, event: ProjectEvent) -> None:
        match event:
            case Notice(message) | events.RunStopping(message):
                self._notices.append(message)
            case events.RunStarted():
                self._title = _named(f"Run {event.run}", event)
                self._to_run, self._ended = event.to_run, []
            case events.StageStarted(stage):
                self._stage = stage
            case events.JobStarted(job):
                self._running[job] = (job, self._stage, "running", "", "", "", "")
            case events.JobProgress(job, counts):
                self._running[job] = (job, self._stage, "running", "", f"{counts.read:,}", "", "")
            case events.JobWaiting(job, why) | events.JobRetrying(job, _, why):
                self._running[job] = (job, self._stage, "waiting", "", "", "", why)
            case events.JobEnded(result):
                self._running.pop(result.job, None)
                self._ended.append(result)
        # What comes before a long silence must be drawn. Only a big run's busy turns are not.
        is_frequent = isinstance(event, events.JobProgress) or len(self._ended) > _MOST_ROWS // 4
        if not is_frequent or time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            done = min(sum(job.status != "paused" for job in self._ended), self._to_run)
            rows = [*self._running.values(), *_rows(self._ended)]
            bar = f'<progress value="{done}" max="{self._to_run or 1}"></progress>'
            self._draw(f"{self._title}: {done:,} of {self._to_run:,} jobs", rows, (), bar)

    def show(self, result: RunResult) -> None:
        tally = words.tally(job.status for job in result.jobs) or "nothing to do"
        named = _named(words.run_or_part(result), result)
        title = f"{named} {result.status} in {words.span(result.seconds)}: {tally}"
        told = {job.job for job in result.jobs}
        left = [job for job in result.left_to_do if job not in told]
        notes = [result.error, f"Not started: {words.some(left)}" if left else None]
        self._draw(title, _rows(result.jobs), filter(None, notes))
        self._output, self._notices = None, []  # another run gets an output of its own

    def _draw(self, title: str, rows: Sequence[_Row], notes: Iterable[str], bar: str = "") -> None:
        more = [f"And {len(rows) - _MOST_ROWS:,} more jobs."] if len(rows) > _MOST_ROWS else []
        rows, notes = rows[:_MOST_ROWS], [*more, *self._notices, *notes]
        shown = {
            "text/html": _html(title, bar, rows, notes),
            "text/plain": "\n".join([title, *("  ".join(filter(None, r)) for r in rows), *notes]),
        }
        if self._output:
            self._output.update(shown, raw=True)
        else:
            self._output = self._display(shown, raw=True, display_id=True)
        self._drawn_at = time.monotonic()


def _named(subject: str, run: events.RunStarted | RunResult) -> str:
    return f"{subject} of {run.batch} for {run.business_date}"


def _rows(jobs: Iterable[JobResult]) -> list[_Row]:
    return [
        (
            job.job,
            job.stage,
            job.status,
            words.span(job.seconds if job.attempt else None),
            words.number(job.counts.read if job.attempt else None),
            words.number(job.counts.written if job.attempt else None),
            job.error or " ".join(job.warnings),
        )
        for job in sorted(jobs, key=lambda job: (job.status == "succeeded", not job.warnings))
    ]


def _html(title: str, bar: str, rows: Sequence[_Row], notes: Sequence[str]) -> str:
    def line(tag: str, row: _Row) -> str:
        cells = []
        for header, text in zip(_HEADERS, row, strict=True):
            style = f"text-align:{'right' if header in ('time', 'read', 'written') else 'left'}"
            if header == "status" and text in _COLOURS:
                style += f";color:{_COLOURS[text]}"
            cells.append(f'<{tag} style="{style}">{escape(text)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    table = f"<table>{line('th', _HEADERS)}{body}</table>" if rows else ""
    said = "".join(f"<p>{escape(note)}</p>" for note in notes)
    # The classes keep a notebook from setting the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b> {bar}</p>'
        f"{table}{said}</div>"
    )
