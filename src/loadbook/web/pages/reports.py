"""The reports as tables and charts, and the metrics for Prometheus."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from starlette.responses import Response

from loadbook.cli import words
from loadbook.errors import suggest
from loadbook.insight import metrics as prometheus
from loadbook.insight import reports
from loadbook.insight.recent import time_of_nth_latest
from loadbook.web import formats
from loadbook.web.drawing.bars import Bar, Chart, chart
from loadbook.web.visit import BadAddress, NotFound, View, Visit

Rows = Sequence[Mapping[str, Any]]

_PAGE, _BARS = 30, 90
_DAYS = 1, 7, 14, 30, 90
_MEASURES = {"failures": "failures", "freshness": "sla_used_percent", "rows": "rows_written"}


def report(visit: Visit) -> View:
    name = visit.asked.get("report", next(iter(reports.REPORTS)))
    if (kind := reports.REPORTS.get(name)) is None:
        raise NotFound(f"There is no report {name[:80]!r}. {suggest(name[:80], reports.REPORTS)}")
    since = visit.asked.get("since") if kind.days else None
    windows = _quick_windows(visit) if kind.days else []
    if since not in (None, *windows):
        offered = ", ".join(windows) or "its usual period"
        command = visit.spell("report", name, "--since", "PERIOD")
        raise BadAddress(f"This page shows {offered}. For any other period, run: {command}")
    found = reports.report(visit.control, name, since=since)
    text = visit.asked.get("q", "").casefold()
    rows = [row for row in found.rows if not text or text in _text_of(row)]
    paging, measure = visit.paging(len(rows), _PAGE), _MEASURES.get(name)
    return View(
        "report.html",
        {
            "kinds": reports.REPORTS.values(),
            "kind": kind,
            "found": found,
            "since": since,
            "windows": windows,
            "figures": {
                column
                for column in found.columns
                if any(isinstance(row[column], int | float) for row in paging.of(rows))
            },
            "measure": measure,
            "largest": max((row[measure] or 0 for row in rows), default=0) if measure else 0,
            "drawn": _CHARTS[name](rows) if rows and name in _CHARTS else None,
            "rows": paging.of(rows),
            "paging": paging,
        },
    )


def metrics(visit: Visit) -> Response:
    return Response(prometheus.metrics(visit.control), media_type=prometheus.CONTENT_TYPE)


def _quick_windows(visit: Visit) -> list[str]:
    """The periods with few enough attempts for a page to come at once."""
    edge, now = time_of_nth_latest(visit.control, reports.MOST_ATTEMPTS), datetime.now(UTC)
    return [f"{days}d" for days in _DAYS if edge is None or edge < now - timedelta(days)]


def _text_of(row: Mapping[str, Any]) -> str:
    return " ".join(value for value in row.values() if isinstance(value, str)).casefold()


def _rows_per_day(rows: Rows) -> tuple[str, Chart]:
    days: dict[int, int] = defaultdict(int)
    for row in rows:
        days[row["day"].toordinal()] += row["rows_written"]
    every = [(date.fromordinal(day), days[day]) for day in range(min(days), max(days) + 1)]
    bars = [Bar(size, f"{day.day} {day:%b}", f"{day}: {size:,} written") for day, size in every]
    return "Rows written each day (UTC)", chart(bars[-_BARS:], formats.compact)


def _time_per_run(rows: Rows) -> tuple[str, Chart]:
    runs: dict[int, float] = defaultdict(float)
    for row in rows:
        runs[row["run"]] += row["busy_seconds"] or 0
    bars = [
        Bar(took, f"Run {run}", f"Run {run}: {words.span(took)}", link=f"/runs/{run}")
        for run, took in sorted(runs.items())[-_BARS:]
    ]
    return "Time at work in each run", chart(bars, formats.round_span, of_time=True)


def _peak_per_minute(rows: Rows) -> tuple[str, Chart]:
    peaks: list[tuple[datetime, int]] = sorted((row["minute"], row["peak"]) for row in rows)
    bars = [
        Bar(peak, formats.day(minute), f"{words.moment(minute)}: {peak} at once")
        for minute, peak in peaks[-_BARS:]
    ]
    return "Most at once, in the latest minutes that saw work", chart(bars, formats.compact)


_CHARTS: dict[str, Callable[[Rows], tuple[str, Chart]]] = {
    "rows": _rows_per_day,
    "stages": _time_per_run,
    "parallelism": _peak_per_minute,
}
