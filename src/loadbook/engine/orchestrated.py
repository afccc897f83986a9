"""One call's part in a run that an orchestrator drives job by job."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Literal

from loadbook.control.runs import Standing
from loadbook.engine import policy
from loadbook.spec.project import Batch, Specs


@dataclass(frozen=True)
class Part:
    """`start` runs the precursor, and `finish` verifies and gives the run its status. The call's
    trigger names the orchestrator's own run, and is the same in every part."""

    kind: Literal["start", "job", "finish"]
    jobs: frozenset[str] = frozenset()
    holds: bool = True  # False for a job that no `finish` will follow


def blocked_jobs(
    specs: Specs, batch: Batch, left: Collection[str], standings: Mapping[str, Standing]
) -> dict[str, str]:
    """An orchestrator makes no call for a job that a failure holds back. This says why, of each
    that one whole call would have found blocked."""
    statuses = {job: standings[job].status for job in left if job in standings}
    statuses = {job: status for job, status in statuses.items() if status}
    blocked = {}
    for stage in policy.stages_of(specs, batch):
        jobs = {job: specs.jobs[job] for job in left if specs.jobs[job].stage == stage}
        needs = {name: job.depends_on for name, job in jobs.items()}
        for name in TopologicalSorter(needs).static_order():
            if name in jobs and name not in statuses:
                verdict = policy.gate(jobs[name], statuses, batch)
                if isinstance(verdict, policy.Blocked):
                    statuses[name], blocked[name] = "blocked", verdict.reason
        if not policy.later_stages_start(batch, filter(None, statuses.values())):
            break
    return blocked
