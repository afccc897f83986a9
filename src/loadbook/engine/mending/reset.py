"""Forget a load's position, or the remote run that a task would wait for."""

from dataclasses import replace
from pathlib import Path

from loadbook.control.catalog import Published
from loadbook.control.store import Control
from loadbook.engine import events
from loadbook.engine.events import JobResult
from loadbook.engine.executors import Executor, TableWork
from loadbook.engine.mending.desk import Desk, Mended
from loadbook.engine.operations import operate
from loadbook.errors import LoadbookError
from loadbook.model.access import Secrets
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.spec.tasks import Task

_FORGOTTEN = "Its remote run was forgotten by a reset, so how it ended is not known."


def reset(desk: Desk, job: str) -> Mended:
    """Say what will be forgotten, then forget it."""
    steps = ["Forget any remote run that the task would wait for, without cancelling it."]
    plan = desk.plan(job, "reset", steps if job in desk.specs.tasks else _steps(desk, job))
    if halted := desk.halts(plan):
        return halted
    assert desk.control is not None
    assert desk.catalog is not None
    here, request = desk.here, desk.request
    where = (desk.control, desk.catalog, here.folder, here.secrets)
    done = reset_job(*where, job, trigger=request.trigger, on_event=request.on_event)
    return replace(plan, **vars(done))


def _steps(desk: Desk, job: str) -> list[str]:
    load = desk.load(job)
    try:
        with desk.ports(load) as ports, desk.look(ports, load.lands_in) as table:
            held = table.receipt
    except LoadbookError:
        if desk.request.dry_run:
            raise
        return ["Forget its position."]  # the attempt meets the same fault, and logs it
    if held is None:
        return ["Nothing: it has not been loaded, so there is no position to forget."]
    position = f"the watermark {held.watermark.text}" if held.watermark else "its position"
    reads = "every file that is still there" if load.files else "the whole source"
    steps = [f"Forget {position}, so that the next run reads {reads}."]
    if held.doubt:
        steps.append(f"Accept the table as it is, although {held.doubt}.")
    return [*steps, "Keep all the table's rows."]


def reset_job(
    control: Control,
    catalog: Published,
    folder: Path,
    secrets: Secrets,
    job: str,
    *,
    trigger: str = "python",
    on_event: events.Listener | None = None,
    stop: Cancel | None = None,
    executor: Executor | None = None,
) -> JobResult:
    """Waits while a run holds the job. A failure is in the result."""

    def forget(task: Task, _: Attempt, supervisor: Supervisor, __: Cancel) -> Outcome:
        for left in control.remote_runs.leftovers(task.name):
            control.remote_runs.settle(left, left.remote, "unknown", _FORGOTTEN)
            name = left.remote.id or "without an id"
            supervisor.note("warning", f"Forgot remote run {name}. It was not cancelled.")
        return Outcome(Counts())

    work: TableWork | Executor
    if job in catalog.specs.tasks:
        work = Executor(lambda load: load.name, forget)
    elif executor:
        work = executor
    else:
        from loadbook.engine.load import reset_load as work

    return operate(
        control,
        catalog,
        folder,
        secrets,
        job,
        "reset",
        work,
        trigger=trigger,
        on_event=on_event,
        stop=stop,
    )
