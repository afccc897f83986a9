"""All jobs at a glance."""

from collections import Counter
from collections.abc import Collection, Mapping

from loadbook.engine.policy import jobs_of
from loadbook.insight.lineage import source_of
from loadbook.insight.recent import latest_attempts
from loadbook.insight.status import JobStatus, RunStatus, jobs_due
from loadbook.insight.timeline import run_heads
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task
from loadbook.web.pages.standing import BROKEN, current, tallied, urgency, word
from loadbook.web.visit import View, Visit

_PAGE, _STRIP = 50, 20


def every_job(visit: Visit) -> View:
    now, specs, asked = current(visit), visit.specs, visit.asked
    in_batch = _in_batch(specs, asked.get("batch"))
    matching = [
        job for job in now.jobs if job.job in in_batch and _matches(specs.jobs[job.job], job, asked)
    ]
    wanted = asked.get("status")
    chosen = [job for job in matching if wanted is None or wanted in _words(job)]
    chosen.sort(key=lambda job: min(map(urgency, _words(job))))
    paging = visit.paging(len(chosen), _PAGE)
    shown = paging.of(chosen)
    jobs = specs.jobs.values()
    return View(
        "jobs.html",
        {
            "state": now,
            "totals": Counter(one for job in now.jobs for one in _words(job)),
            "runs": [(run, _parts(run)) for run in now.runs],
            "tally": tallied(one for job in matching for one in _words(job)),
            "matching": len(matching),
            "rows": [(job, specs.jobs[job.job], word(job)) for job in shown],
            "strips": latest_attempts(visit.control, [job.job for job in shown], _STRIP),
            "heads": run_heads(
                visit.control, {job.run for job in shown if job.run and job.status in BROKEN}
            ),
            "paging": paging,
            "choices": {
                "batch": sorted(specs.batches),
                "stage": [stage.name for stage in specs.stages],
                "source": sorted({source for job in jobs if (source := source_of(job))}),
                "tag": sorted({tag for job in jobs for tag in job.tags}),
                "owner": sorted({job.owner for job in jobs if job.owner}),
            },
        },
    )


def _words(job: JobStatus) -> set[str]:
    """A failed or paused job may be late as well."""
    return {word(job), "late"} if job.late else {word(job)}


def _parts(run: RunStatus) -> list[tuple[str, int]]:
    others = {
        "succeeded": run.succeeded,
        "running": run.running,
        "paused": run.paused,
        "waiting" if run.status == "running" else "not started": run.not_started,
    }
    every = [status for status, jobs in others.items() for _ in jobs]
    return tallied([*every, *(one.status for one in run.troubles)])


def _in_batch(specs: Specs, batch: str | None) -> Collection[str]:
    return specs.jobs if batch is None else jobs_due(specs, batch, jobs_of) or ()


def _matches(spec: Load | Task, job: JobStatus, asked: Mapping[str, str]) -> bool:
    facts = {
        "stage": (spec.stage,),
        "source": (source_of(spec),),
        "tag": spec.tags,
        "owner": (spec.owner,),
    }
    if any(name in asked and asked[name] not in values for name, values in facts.items()):
        return False
    if "q" not in asked:
        return True
    work = (spec.reads, spec.lands_in) if isinstance(spec, Load) else (spec.runs,)
    texts = (spec.name, spec.description, spec.owner, source_of(spec), job.error, *spec.tags, *work)
    text = " ".join(filter(None, texts)).casefold()
    return all(part in text for part in asked["q"].casefold().split())
