"""Forget a load's position, or the remote run that a task would wait for."""

from loadbook.control.store import Control
from loadbook.engine.executors import Executor
from loadbook.engine.mending.desk import Desk, Mended
from loadbook.errors import LoadbookError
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
    if job in desk.specs.tasks:
        assert desk.control is not None
        return desk.operate(plan, "reset", _forgetting_remote_runs(desk.control))
    from loadbook.engine.load import reset_load

    return desk.operate(plan, "reset", reset_load)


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


def _forgetting_remote_runs(control: Control) -> Executor:
    def forget(task: Task, _: Attempt, supervisor: Supervisor, __: Cancel) -> Outcome:
        for left in control.remote_runs.leftovers(task.name):
            control.remote_runs.settle(left, left.remote, "unknown", _FORGOTTEN)
            name = left.remote.id or "without an id"
            supervisor.note("warning", f"Forgot remote run {name}. It was not cancelled.")
        return Outcome(Counts())

    return Executor(lambda load: load.name, forget)
