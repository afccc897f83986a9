"""Run each scheduled batch's latest tick, side by side, unless it has succeeded."""

import queue
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from loadbook.control.calls import LIVE
from loadbook.control.catalog import Published
from loadbook.control.runs import BatchBusy
from loadbook.control.store import Control
from loadbook.engine import events, policy
from loadbook.engine.alerts.after_call import after_call
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.dates import business_date
from loadbook.engine.events import DueResult, InBatch, RunResult, Skipped
from loadbook.engine.executors import Executor
from loadbook.engine.planning.publish import Notice, Tell, catalog_to_run
from loadbook.engine.planning.workspace import Workspace
from loadbook.engine.run import Republish, RunRequest, run_in
from loadbook.engine.signals import StopRequests
from loadbook.errors import LoadbookError
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel
from loadbook.spec.project import Batch, Specs

_Ended = RunResult | Skipped | BaseException


def run_due(
    control: Control,
    catalog: Published,
    folder: Path,
    secrets: Secrets,
    request: RunRequest,
    *,
    now: datetime | None = None,
    on_event: events.Listener | None = None,
    stop: Cancel | None = None,
    executor: Executor | None = None,
    republish: Republish | None = None,
) -> DueResult:
    """Each batch has the request's workers to itself. A `now` without a zone is local time."""
    context = CallContext(control, folder, secrets, StopRequests(stop), Teller(on_event), executor)
    due, skipped = _what_is_due(control, catalog, request.batch, now)
    with context.stop.listening():
        ended = _side_by_side(context, catalog, request, due, republish)
    for fault in ended:
        if isinstance(fault, BaseException):
            raise fault
    runs = [one for one in ended if isinstance(one, RunResult)]
    skipped += [one for one in ended if isinstance(one, Skipped)]
    refused = [one for one in skipped if one.reason == "refused"]
    if refused or not runs:  # or an alert may be waiting to go out, or a deadline may have passed
        after_call(control, catalog.specs, folder, secrets, None, context.tell.warn, refused)
    return DueResult(
        tuple(sorted(runs, key=lambda run: run.batch)),
        tuple(sorted(skipped, key=lambda one: one.batch)),
    )


def catalog_for_due(here: Workspace, control: Control, batch: str | None, tell: Tell) -> Published:
    """Nobody watches a scheduled call. So if bad specs refuse it, the rules that were last
    published tell of the batches that were due."""
    try:
        return catalog_to_run(here, control, tell)
    except LoadbookError as error:
        with suppress(LoadbookError):  # the first fault is the one to report
            if last := control.catalog.current():
                why = here.secrets.redact(str(error))
                refused = [
                    Skipped(name, date, "refused", why)
                    for name, date in _what_is_due(control, last, batch, None)[0].items()
                    if not (run := control.runs.find(name, date)) or run.status not in LIVE
                ]
                where = (control, last.specs, here.folder, here.secrets)
                after_call(*where, None, lambda said: tell(Notice(said)), refused)
        raise


def _what_is_due(
    control: Control, catalog: Published, name: str | None, now: datetime | None
) -> tuple[dict[str, str], list[Skipped]]:
    """Each due batch's business date, and why the others are left alone."""
    due, skipped = {}, []
    for batch in _scheduled(catalog.specs, name):
        date = business_date(batch, None, now or datetime.now(UTC))
        if reason := _left_alone(control, catalog.version, batch.name, date):
            skipped.append(reason)
        else:
            due[batch.name] = date
    return due, skipped


def _scheduled(specs: Specs, name: str | None) -> list[Batch]:
    batches = [policy.choose_batch(specs, name)] if name else list(specs.batches.values())
    if not any(batch.schedule for batch in batches):
        whose = f"Batch {name!r} has no" if name else "No batch has a"
        raise LoadbookError(
            f'{whose} schedule, so nothing is ever due. Add one, such as `schedule: "0 3 * * *"`, '
            "or leave out --due."
        )
    return [batch for batch in batches if batch.schedule and batch.enabled]


def _left_alone(control: Control, version: int, batch: str, date: str) -> Skipped | None:
    run = control.runs.find(batch, date)
    if run is None:
        return None
    if run.status == "succeeded":
        return Skipped(batch, date, "succeeded")
    if run.stopped_because:
        return Skipped(batch, date, "stopped", run.stopped_because)
    if run.status == "failed" and run.catalog_version == version:
        rest = policy.rest_before_resuming(run.failed_calls)
        if rest and datetime.now(UTC) < (until := run.ended_at + rest):
            detail = (
                f"It has failed {run.failed_calls} times running, and is tried again from "
                f"{until:%H:%M} UTC, or once the specs change."
            )
            return Skipped(batch, date, "resting", detail)
    return None


def _side_by_side(
    context: CallContext,
    catalog: Published,
    request: RunRequest,
    dates: dict[str, str],
    republish: Republish | None,
) -> list[_Ended]:
    """A thread for each batch. This one hears the signals, and alone calls the listener."""
    inbox: queue.SimpleQueue[InBatch | _Ended] = queue.SimpleQueue()

    def see_through(batch: str, date: str) -> None:
        own = replace(context, tell=Teller(lambda event: inbox.put(InBatch(batch, event))))
        try:
            inbox.put(run_in(own, catalog, replace(request, batch=batch, date=date), republish))
        except BatchBusy as busy:
            inbox.put(Skipped(batch, date, "running", str(busy)))
        except LoadbookError as error:  # one bad batch must not keep the others from running
            inbox.put(Skipped(batch, date, "refused", context.secrets.redact(str(error))))
        except BaseException as fault:
            inbox.put(fault)

    for batch, date in dates.items():
        threading.Thread(target=see_through, args=[batch, date], name=batch, daemon=True).start()
    ended: list[_Ended] = []
    while len(ended) < len(dates):
        message = inbox.get()
        if not isinstance(message, InBatch):
            ended.append(message)
        elif isinstance(message.event, Notice):
            context.tell.warn(message.event.message)
        else:
            context.tell(message)
    return ended
