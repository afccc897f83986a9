"""What keeps a job from running, each with the command that clears it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from loadbook.control import calls, schema
from loadbook.control.schema import attempts, leases
from loadbook.insight.status import JobStatus, RunStatus
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Specs
from loadbook.spec.tasks import Task

HoldsBack = Callable[[str | None, Batch], bool]  # the engine's rule

_FAULTS = {
    "failed": "which failed",
    "blocked": "which is blocked",
    "cancelled": "which was cancelled",
    "unknown": "which was interrupted",
    None: "which has never run",
}


@dataclass(frozen=True)
class Obstacle:
    kind: str  # catalog, disabled, paused, no_batch, lease, dependency, precursor or stage
    message: str
    advice: str
    next_step: tuple[str, ...] = ()  # the words after `loadbook`


def in_specs(specs: Specs, job: Load | Task, has_batch: bool) -> Iterator[Obstacle]:
    enable = "Enable it in the spec files, then publish them:"
    if not job.enabled:
        ends = (job.source, job.target) if isinstance(job, Load) else (job.connection or "",)
        off = [n for n in ends if n in specs.connections and not specs.connections[n].enabled]
        what = f"Its connection {off[0]} is disabled." if off else "It is disabled."
        yield Obstacle("disabled", what, enable, ("apply",))
    elif any(stage.name == job.stage and not stage.enabled for stage in specs.stages):
        yield Obstacle("disabled", f"Its stage {job.stage} is disabled.", enable, ("apply",))
    elif not has_batch:
        advice = f"Let an enabled batch have the stage {job.stage} and select it, then publish:"
        yield Obstacle("no_batch", "No enabled batch runs it.", advice, ("apply",))


def lease_holder(
    db: Connection, address: str | None, own: int | None, lost: Mapping[str, str]
) -> Iterator[Obstacle]:
    """Whoever holds its table, unless that is its own attempt of serial `own`."""
    query = (
        select(schema.calls, attempts.c.job, attempts.c.kind, attempts.c.serial)
        .join_from(leases, schema.calls, schema.calls.c.id == leases.c.call)
        .join(attempts, attempts.c.id == leases.c.attempt)
        .where(leases.c.address == address)
    )
    row: Row[Any] | None = db.execute(query).first() if address else None
    if row and row.serial != own and row.id not in lost and not calls.why_gone(row, None):
        work = f"run {row.run} of {row.batch}" if row.run else f"a {row.kind}"
        yield Obstacle(
            "lease",
            f"Its table is held by {calls.describe(row)}, for {row.job} in {work} "
            f"({row.project}/{row.environment}), since {row.started_at:%Y-%m-%d %H:%M} UTC.",
            "Wait for that to end. A run does so by itself.",
        )


def dependencies(
    needed: Sequence[JobStatus], batch: Batch, holds_back: HoldsBack
) -> Iterator[Obstacle]:
    for one in needed:
        if holds_back(one.status, batch):
            message = f"It depends on {one.job}, {_FAULTS[one.status]}."
            yield Obstacle("dependency", message, "See what is wrong there:", ("why", one.job))


def earlier_stage(
    specs: Specs, job: Load | Task, run: RunStatus, holds_back: HoldsBack
) -> Iterator[Obstacle]:
    if job.name not in run.not_started:
        return
    batch, order = specs.batches[run.batch], [stage.name for stage in specs.stages]
    troubled = [one for one in run.troubles if one.job in specs.jobs]
    troubled.sort(key=lambda one: (order.index(specs.jobs[one.job].stage), one.status == "blocked"))
    for one in troubled:
        stage, see = specs.jobs[one.job].stage, ("See what is wrong there:", ("why", one.job))
        if one.job == batch.precursor:
            message = f"Run {run.run} started no stage: its precursor {one.job} did not succeed."
            yield Obstacle("precursor", message, *see)
            return
        is_earlier = order.index(stage) < order.index(job.stage)
        if is_earlier and batch.on_failure == "stop" and holds_back(one.status, batch):
            message = f"Run {run.run} goes no further than stage {stage}, because of {one.job}"
            yield Obstacle("stage", f"{message}, {_FAULTS[one.status]}.", *see)
            return
