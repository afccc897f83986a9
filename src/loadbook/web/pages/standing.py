"""How a job stands, in one word, and how soon someone should look at it."""

from collections import Counter
from collections.abc import Iterable

from loadbook.engine.policy import jobs_of
from loadbook.insight.status import JobStatus, Status, status
from loadbook.web.visit import Visit

BROKEN = ("failed", "unknown", "cancelled")
_WORRYING = ("differs", "late", "blocked", "rolled back", "restored")
_ORDER = (*BROKEN, *_WORRYING, "running", "paused", "waiting", "not started", "succeeded")


def current(visit: Visit) -> Status:
    return status(visit.control, jobs_of)


def word(job: JobStatus) -> str:
    if job.word == "succeeded" and job.differences:
        return "differs"
    return "late" if job.late and job.word in ("never run", "succeeded") else job.word


def urgency(status: str) -> int:
    return _ORDER.index(status) if status in _ORDER else len(_ORDER)


def tallied(statuses: Iterable[str]) -> list[tuple[str, int]]:
    """The most urgent first."""
    return sorted(Counter(statuses).items(), key=lambda pair: (urgency(pair[0]), pair[0]))
