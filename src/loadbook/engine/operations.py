"""Work on one job outside any run, under its lease, as a logged attempt of that kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from loadbook.control import calls
from loadbook.control.calls import Call
from loadbook.control.catalog import Published
from loadbook.control.entries import Operation
from loadbook.control.store import Control
from loadbook.engine import events
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.dispatch import dispatching
from loadbook.engine.events import JobResult
from loadbook.engine.executors import Executor, TableWork
from loadbook.engine.signals import StopRequests
from loadbook.errors import LoadbookError, suggest
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel


@contextmanager
def outside_a_run(context: CallContext, catalog: Published, trigger: str) -> Iterator[Call]:
    scope, database = context.control.scope, context.control.database
    call = Call(scope, catalog.version, trigger, catalog.specs.settings.lease_timeout)
    with context.stop.listening():
        with database.write() as db:
            calls.begin(database, db, call, run=None, batch=None)
        try:
            yield call
        finally:
            with database.write() as db:
                calls.close(db, call.id)


def operate(
    control: Control,
    catalog: Published,
    folder: Path,
    secrets: Secrets,
    job: str,
    kind: Operation,
    work: TableWork | Executor,
    *,
    trigger: str = "python",
    on_event: events.Listener | None = None,
    stop: Cancel | None = None,
) -> JobResult:
    """Waits while a run holds the job. A failure is in the result.

    `work` is done on a load's table in this process. Only an Executor is given a task."""
    specs = catalog.specs
    if job not in specs.jobs:
        raise LoadbookError(f"There is no job {job!r}. {suggest(job, specs.jobs)}")
    context = CallContext(control, folder, secrets, StopRequests(stop), Teller(on_event))
    if isinstance(work, Executor):
        context = replace(context, executor=work)
    elif job in specs.loads:
        context = replace(context, operation=work)
    else:
        raise LoadbookError(f"{job!r} is a task, so it has no table to {kind}. Name a load.")
    with (
        outside_a_run(context, catalog, trigger) as call,
        dispatching(context, call, specs, workers=1) as dispatcher,
    ):
        results = dispatcher.run([specs.jobs[job]], kind)
    never_began = JobResult(job, specs.jobs[job].stage, "cancelled", error=dispatcher.stop_reason)
    return results[0] if results else never_began
