"""One job: how it stands, what to do next, and how it has fared."""

from collections.abc import Callable, Sequence

from loadbook.cli import words
from loadbook.engine.policy import holds_back, jobs_of
from loadbook.errors import suggest
from loadbook.insight import recent
from loadbook.insight.lineage import dependents
from loadbook.insight.recent import AttemptSummary
from loadbook.insight.why import why
from loadbook.spec.documents import stated_fields
from loadbook.spec.jobs import Load
from loadbook.web import formats
from loadbook.web.drawing.bars import Bar, chart
from loadbook.web.visit import NotFound, View, Visit, address

_CHARTED, _PAGE, _RELATIVES = 45, 15, 12
_SHOWN_ELSEWHERE = ("name", "description", "depends_on")


def one_job(visit: Visit) -> View:
    control, specs, name = visit.control, visit.specs, visit.asked["job"]
    spec = specs.jobs.get(name)
    lately = recent.latest_attempts(control, [name], _CHARTED)[name]
    if spec is None and not lately:
        raise NotFound(f"There is no job {name[:200]!r}. {suggest(name[:200], specs.jobs)}")
    run, failed = visit.number("run"), "failed" in visit.asked
    wanted = recent.attempts_of(control, name, run=run, failed=failed)
    paging = visit.paging(recent.count_attempts(control, wanted), _PAGE)
    relatives = {"Needs": spec.depends_on if spec else (), "Needed by": dependents(specs)[name]}
    near = [job for jobs in relatives.values() for job in jobs[:_RELATIVES]]
    facts = stated_fields(spec) if spec else {}
    if isinstance(spec, Load):
        facts |= {"target_table": spec.lands_in, "pattern": spec.pattern}
    rows = _bars(name, lately, lambda one: (one.rows_read, one.rows_written), _rows)
    times = _bars(name, lately, lambda one: (one.seconds or 0, None), _time)
    return View(
        "job.html",
        {
            "name": name,
            "spec": spec,
            "why": why(control, name, jobs_of, holds_back, specs) if spec else None,
            "facts": {key: fact for key, fact in facts.items() if key not in _SHOWN_ELSEWHERE},
            "relatives": relatives,
            "near": dict.fromkeys(near, "never run") | recent.statuses(control, near),
            "rows": chart(rows, formats.compact) if any(bar.value for bar in rows) else None,
            "times": chart(times, formats.round_span, of_time=True) if times else None,
            "attempts": recent.page_of_attempts(control, wanted, paging.skipped, paging.size),
            "paging": paging,
            "run": run,
            "failed": failed,
        },
    )


def _bars(
    job: str,
    attempts: Sequence[AttemptSummary],
    sizes: Callable[[AttemptSummary], tuple[float, float | None]],
    say: Callable[[AttemptSummary], str],
) -> list[Bar]:
    return [
        Bar(
            max(sizes(one)[0], sizes(one)[1] or 0),
            formats.day(one.started_at),
            f"Run {one.run} {one.status}: {say(one)}. {words.moment(one.started_at)}",
            None if one.status == "succeeded" else one.status,
            f"{address(f'/jobs/{job}', run=one.run)}#attempts",
            sizes(one)[1],
        )
        for one in attempts
    ]


def _rows(one: AttemptSummary) -> str:
    return f"{one.rows_read:,} read, {one.rows_written:,} written"


def _time(one: AttemptSummary) -> str:
    return words.span(one.seconds) or "no end on record"
