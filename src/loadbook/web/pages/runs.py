"""The list of runs, and one run as a timeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

from loadbook.engine.policy import jobs_of
from loadbook.insight import timeline
from loadbook.insight.timeline import Lane, RunHead, Try
from loadbook.web.drawing.axis import Axis, Span
from loadbook.web.pages.standing import BROKEN, tallied
from loadbook.web.visit import NotFound, View, Visit

_RUNS, _LANES, _TROUBLES = 25, 150, 5


@dataclass(frozen=True)
class Stage:
    name: str
    lanes: Sequence[Lane]  # on this page
    tally: Sequence[tuple[str, int]]
    began: datetime | None  # from then on its jobs were waiting
    ended: datetime | None


def every_run(visit: Visit) -> View:
    batch, status = visit.asked.get("batch"), visit.asked.get("status")
    paging = visit.paging(timeline.count_runs(visit.control, batch, status), _RUNS)
    rows = timeline.page_of_runs(visit.control, batch, status, paging.skipped, paging.size)
    choices = {
        "batch": sorted(visit.specs.batches),
        "status": ["running", "succeeded", "failed", "stopped"],
    }
    longest = max((head.seconds or 0 for head, _ in rows), default=0)
    return View(
        "runs.html", {"rows": rows, "paging": paging, "choices": choices, "longest": longest or 1}
    )


def one_run(visit: Visit) -> View:
    number = visit.number("run") or 0
    heads = timeline.run_heads(visit.control, [number - 1, number, number + 1])
    if (head := heads.get(number)) is None:
        raise NotFound(f"There is no run {number} in this environment.")
    lanes = timeline.lanes(visit.control, head, jobs_of)
    now = datetime.now(UTC)

    def span(one: Try) -> Span:
        return one.started_at, one.ended_at or (now if one.status == "running" else one.started_at)

    spans = [span(one) for lane in lanes for one in lane.tries]
    wanted, text = visit.asked.get("status"), visit.asked.get("q", "").casefold()
    chosen = [one for one in lanes if wanted in (None, one.status) and text in one.job.casefold()]
    paging = visit.paging(len(chosen), _LANES)
    shown = {lane.job for lane in paging.of(chosen)}
    drawn = [*spans, *_ends(head, now)]
    if paging.total > paging.size:  # on the whole run's scale, one page's jobs would be slivers
        drawn = _during(drawn, [span(one) for lane in paging.of(chosen) for one in lane.tries])
    axis = Axis(drawn)
    stages = []
    for name, group in groupby(lanes, key=lambda lane: lane.stage):
        every = list(group)
        times = [when for lane in every for one in lane.tries for when in span(one)]
        if here := [lane for lane in every if lane.job in shown]:
            tally = tallied(lane.status for lane in every)
            began, ended = min(times, default=None), max(times, default=None)
            stages.append(Stage(name, here, tally, began, ended))
    broken = [lane for lane in lanes if lane.status in BROKEN]
    return View(
        "run.html",
        {
            "head": head,
            "heads": heads,
            "total": len(lanes),
            "tally": tallied(lane.status for lane in lanes),
            "attempts": len(spans),
            "written": sum(one.rows_written for lane in lanes for one in lane.tries),
            "troubles": broken[:_TROUBLES],
            "failed_checks": timeline.checks_failed(visit.control, head, lanes),
            "more_troubles": tallied(lane.status for lane in broken[_TROUBLES:]),
            "stages": stages,
            "axis": axis,
            "span": span,
            "crowd": axis.crowd(spans),
            "paging": paging,
        },
    )


def _during(spans: list[Span], some: Sequence[Span]) -> list[Span]:
    """`spans`, cut to the time that `some` cover."""
    if not some:
        return spans
    first, last = min(map(min, some)), max(map(max, some))
    return [(max(a, first), min(b, last)) for a, b in spans if a <= last and max(a, b) >= first]


def _ends(head: RunHead, now: datetime) -> list[Span]:
    """Instants that the axis must reach, though no attempt may."""
    return [
        (when, when) for when in ([head.started_at, now] if head.is_live else [head.started_at])
    ]
