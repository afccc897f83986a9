"""Forget a job's position, as a logged attempt under its table's lease but outside any run."""

from pathlib import Path

from loadbook.control import calls
from loadbook.control.calls import Call
from loadbook.control.catalog import Published
from loadbook.control.store import Control
from loadbook.engine import events, executors
from loadbook.engine.connections import Connections
from loadbook.engine.dispatch import Dispatcher, Executor
from loadbook.engine.events import JobResult
from loadbook.engine.stopping import StopRequests
from loadbook.errors import LoadbookError, suggest
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel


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
    """Waits while a run holds the job's table. A failure is in the result."""
    specs, database = catalog.specs, control.database
    if job not in specs.jobs:
        raise LoadbookError(f"There is no job {job!r}. {suggest(job, specs.jobs)}")
    load = specs.jobs[job]
    call = Call(control.scope, catalog.version, trigger, specs.settings.lease_timeout)
    requests = StopRequests(stop)
    with Connections(specs, folder, secrets) as connections, requests.listening():
        dispatcher = Dispatcher(
            control,
            call,
            specs,
            secrets,
            executor or executors.local(connections, resets=True),
            workers=1,
            stop=requests,
            listener=on_event,
        )
        with database.write() as db:
            calls.begin(database, db, call, run=None, batch=None)
        try:
            with dispatcher.alive():
                results = dispatcher.run([load], None, gate=lambda _: None)
        finally:
            with database.write() as db:
                calls.close(db, call.id)
    never_began = JobResult(job, load.stage, "cancelled", error=dispatcher.stop_reason)
    return results[0] if results else never_began
