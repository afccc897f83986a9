"""Send a run's OpenLineage events from a thread that no job waits for, or replay them later."""

import queue
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from loadbook.control.schema import attempts
from loadbook.engine import events
from loadbook.engine.connections import Connections
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.planning.workspace import Workspace
from loadbook.engine.telemetry.events import Chronicle, Event
from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.importing import IMPORTING
from loadbook.model.cancel import Cancel
from loadbook.spec.lineage import Lineage
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.engine.telemetry.endpoint import Endpoint

ANSWER_SECONDS = 1.0  # a request that has been out for longer keeps no run from ending
_PAUSES = (0.5, 2.0, 8.0)  # before each further try of one event
_HEARD = (events.RunStarted, events.JobStarted, events.JobRetrying, events.JobEnded)


@contextmanager
def emitting(context: CallContext, specs: Specs, lineage: Lineage) -> Iterator[CallContext]:
    sender = _Sender(context, specs, lineage)
    try:
        yield replace(context, tell=_Overheard(context.tell, sender))
    finally:
        if trouble := sender.finish():
            context.tell.warn(context.secrets.redact(trouble))


def replay(here: Workspace, run: int | None, *, send: bool) -> list[Event]:
    """The events of a run, by default the newest."""
    with here.control_if_any() as control:
        if not (control and (published := control.catalog.current())):
            raise LoadbookError("Nothing has run yet, so there are no events.")
        lineage = published.specs.settings.lineage
        if send and not lineage:
            raise LoadbookError(
                "There is nowhere to send them. Put `lineage: {url: ...}` in loadbook.yaml, "
                "and publish it with `loadbook apply`."
            )
        with Connections(published.specs, here.folder, here.secrets) as connections:
            chronicle = Chronicle(control, connections)
            made = list(chronicle.whole(chronicle.run(run)))
    if send and lineage:
        from loadbook.engine.telemetry.endpoint import Endpoint

        with closing(Endpoint(lineage, here.secrets)) as endpoint:
            for event in made:
                endpoint.post(event, Cancel())
    return made


class _Overheard(Teller):
    def __init__(self, teller: Teller, sender: "_Sender") -> None:
        super().__init__(teller)
        self._teller = teller
        self._sender = sender

    def __call__(self, event: Any) -> None:
        if isinstance(event, _HEARD):
            self._sender.hear(event)
        self._teller(event)

    def warn(self, message: str) -> None:
        self._teller.warn(message)


class _Sender:
    def __init__(self, context: CallContext, specs: Specs, lineage: Lineage) -> None:
        self._context = context
        self._specs = specs
        self._lineage = lineage
        self._heard: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._cancel = Cancel()
        self._thread = threading.Thread(target=self._work, name="lineage", daemon=True)
        self._run, self._joined, self._began = 0, False, datetime.now(UTC)
        self._trouble: str | None = None  # with the event in hand
        self._asked_at: float | None = None  # when the request in flight left
        self._is_done = False

    def hear(self, event: object) -> None:
        if isinstance(event, events.RunStarted):
            self._run, self._joined = event.run, event.joined
            self._thread.start()
        else:
            self._heard.put(event)

    def finish(self) -> str | None:
        """Waits only while the endpoint is taking events. Says so if some were not sent."""
        if not self._run:
            return None
        self._heard.put(None)
        deadline = time.monotonic() + self._lineage.wait.total_seconds()
        while self._thread.is_alive() and not self._trouble:
            now = time.monotonic()
            if now > deadline or now - (self._asked_at or now) > ANSWER_SECONDS:
                break
            self._thread.join(0.01)
        trouble = self._trouble or f"{self._lineage.url} did not take them in time."
        self._cancel.fire("The run has ended.")
        self._thread.join(0.1)
        if self._is_done:
            return None
        again = ["loadbook", "lineage", "--run", str(self._run), "--send"]
        command = shlex.join([*again, "--env", self._context.control.scope.environment])
        return f"Not all OpenLineage events were sent. {trouble} `{command}` sends them again."

    def _work(self) -> None:
        context = self._context
        try:
            with IMPORTING:
                from loadbook.engine.telemetry.endpoint import Endpoint
            with (
                closing(Endpoint(self._lineage, context.secrets)) as endpoint,
                Connections(self._specs, context.folder, context.secrets) as connections,
            ):
                for event in self._events(Chronicle(context.control, connections)):
                    self._post(endpoint, event)
                self._is_done = True
        except Interrupted:
            return
        except Exception as error:
            known = isinstance(error, LoadbookError)
            self._trouble = str(error) if known else f"Unexpected {type(error).__name__}."

    def _events(self, chronicle: Chronicle) -> Iterator[Event]:
        run, begun = chronicle.run(self._run), set()
        if not self._joined:
            yield chronicle.of_run(run, ended=False)
        for heard in iter(self._heard.get, None):
            about = heard.result if isinstance(heard, events.JobEnded) else heard
            its = (attempts.c.job == about.job, attempts.c.attempt == about.attempt)
            for row in chronicle.attempts(run.run, *its):  # none, if it was blocked or paused
                if row.id not in begun:  # a table that was seen unchanged only ends
                    begun.add(row.id)
                    yield chronicle.of_attempt(run, row, ended=False)
                if not isinstance(heard, events.JobStarted):
                    yield chronicle.of_attempt(run, row, ended=True)
        run = chronicle.run(self._run)  # with no end, another call is still in it
        if run.ended_at and (run.ended_at >= self._began or not self._joined):
            yield chronicle.of_run(run, ended=True)

    def _post(self, endpoint: "Endpoint", event: Event) -> None:
        for pause in (*_PAUSES, None):
            self._cancel.check()
            self._asked_at = time.monotonic()
            try:
                endpoint.post(event, self._cancel)
            except PassingError as error:
                self._trouble = str(error)
                if pause is None:
                    raise
                self._cancel.sleep(pause)
            else:
                self._trouble = self._asked_at = None
                return
