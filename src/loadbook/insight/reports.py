"""The reports, and the window of time that each covers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from loadbook.control.report_views import HISTORY
from loadbook.control.store import Control
from loadbook.errors import LoadbookError, suggest
from loadbook.insight.log import jobs_ever
from loadbook.insight.report_query import ReportQuery, Row
from loadbook.insight.window import When, midnight, moment

MOST_ATTEMPTS = 30_000  # in a default window, so that it is quick however often jobs run


@dataclass(frozen=True)
class ReportKind:
    name: str
    title: str
    description: str
    days: int | None  # in the default window; None if it is about now
    order: Callable[[Row], Any]  # sorted here, since the databases collate text differently

    @property
    def view(self) -> str:
        return f"report_{self.name}"


@dataclass(frozen=True)
class Report:
    name: str
    title: str
    since: datetime | None  # included
    until: datetime | None  # excluded; None for now
    shortened: bool  # the default window held too many attempts
    columns: tuple[str, ...]
    rows: tuple[Row, ...]  # the most telling first


_STATES = ("late", "on_time", "no_sla", "disabled")
REPORTS = {
    kind.name: kind
    for kind in (
        ReportKind(
            "rows",
            "Rows per table per day",
            "What successful loads, backfills and repairs read and wrote.",
            7,
            lambda row: (-row["day"].toordinal(), -row["rows_written"], row["job"]),
        ),
        ReportKind(
            "durations",
            "Duration trends",
            "The later half of each job's successes against the earlier half.",
            30,
            lambda row: (
                (row["seconds_before"] or row["seconds_lately"]) - row["seconds_lately"],
                row["job"],
            ),
        ),
        ReportKind(
            "failures",
            "Jobs that fail most",
            "Attempts that failed or were cut off, with the latest error.",
            30,
            lambda row: (-row["failures"], -row["failure_percent"], row["job"]),
        ),
        ReportKind(
            "stages",
            "Stage durations",
            "How long each stage of each run took, and its slowest job.",
            7,
            lambda row: (-row["run"], row["started_at"], row["stage"]),
        ),
        ReportKind(
            "parallelism",
            "Parallelism over time",
            "How many attempts were at work in each minute.",
            7,
            lambda row: -row["minute"].timestamp(),
        ),
        ReportKind(
            "freshness",
            "Freshness against SLA",
            "How long ago each job last succeeded.",
            None,
            lambda row: (
                _STATES.index(row["state"]),
                -(row["sla_used_percent"] or 0),
                -row["age_seconds"],
                row["job"],
            ),
        ),
        ReportKind(
            "volumes",
            "Unusual volumes",
            f"Loads that read far more or fewer rows than the job's {HISTORY} before.",
            3,
            lambda row: (-row["started_at"].timestamp(), row["job"]),
        ),
    )
}


def kind_of(name: str) -> ReportKind:
    if name not in REPORTS:
        raise LoadbookError(f"There is no report {name!r}. {suggest(name, REPORTS)}")
    return REPORTS[name]


def empty_reports(names: Sequence[str]) -> list[Report]:
    """For a project that has no control database yet."""
    kinds = [kind_of(name) for name in names] or REPORTS.values()
    return [Report(kind.name, kind.title, None, None, False, (), ()) for kind in kinds]


def reports(
    control: Control,
    names: Sequence[str],
    chosen: Sequence[str] = (),
    exclude: Sequence[str] = (),
    since: When | None = None,
    until: When | None = None,
) -> list[Report]:
    """With no names, all of them: a window then leaves out the one that is about now."""
    timeless = since is None and until is None
    every = [kind for kind in REPORTS.values() if kind.days or timeless]
    kinds = [kind_of(name) for name in names] or every
    jobs = jobs_ever(control, chosen, exclude) if chosen or exclude else None
    most = MOST_ATTEMPTS if names else MOST_ATTEMPTS // 3
    return [_report(control, kind, jobs, since, until, most) for kind in kinds]


def report(
    control: Control,
    name: str,
    *,
    chosen: Sequence[str] = (),
    exclude: Sequence[str] = (),
    since: When | None = None,
    until: When | None = None,
) -> Report:
    return reports(control, [name], chosen, exclude, since, until)[0]


def _report(
    control: Control,
    kind: ReportKind,
    jobs: Collection[str] | None,
    since: When | None,
    until: When | None,
    most: int,
) -> Report:
    """An attempt is in the window if it started there."""
    name, now = kind.name, datetime.now(UTC)
    if kind.days is None and (since is not None or until is not None):
        raise LoadbookError(f"The report {name!r} is about now. Leave out --since and --until.")
    end = None if until is None else moment(until, now, "--until")
    last_day = midnight(end - timedelta(microseconds=1) if end else now)
    start = last_day - timedelta(days=(kind.days or 1) - 1)
    if since is not None:
        start = moment(since, now, "--since")
    if start >= (end or now):
        raise LoadbookError("That window is empty. Give a --since that is before --until, or now.")
    with control.read() as db:
        query = ReportQuery(db, control.scope.values, jobs, start, end)
        shortened = since is None and kind.days is not None and query.shorten(last_day, most)
        columns, rows = query.ask(name)
    if jobs is not None and kind.days is None:
        rows = [row for row in rows if row["job"] in jobs]
    rows.sort(key=kind.order)
    begins = query.start if kind.days else None
    return Report(name, kind.title, begins, end, shortened, columns, tuple(rows))
