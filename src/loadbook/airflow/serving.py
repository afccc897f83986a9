"""The process that an Airflow task starts: take its order, and give a verdict."""

import os
import socket
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from loadbook.airflow.line import Line, Order, Verdict
from loadbook.airflow.step import Step
from loadbook.control import holds
from loadbook.control.store import Control
from loadbook.engine.alerts.after_call import after_call
from loadbook.engine.events import Skipped
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.secrets.keeper import Keeper
from loadbook.secrets.lent import Lent


def serve(project: Path, env: str | None, descriptor: int) -> None:
    line, cancel = Line(socket.socket(fileno=descriptor)), Cancel()
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_cancel_when_deserted, args=[cancel], daemon=True).start()
    if (given := line.receive()) is None:
        return
    try:
        here = Workspace.open(project.resolve(), env)
        if here.site.secrets.type == "airflow":
            here = replace(here, secrets=Keeper(Lent(partial(line.ask, "secret"), here.folder)))
        verdict = carry_out(Order(**given), here, line, cancel)
    except LoadbookError as error:
        may_pass = isinstance(error, PassingError | Interrupted)
        verdict = Verdict("retry" if may_pass else "failed", str(error))
    except Exception as error:  # its own text is left out: nothing has checked it for secrets
        traceback.print_tb(error.__traceback__)
        fault = type(error).__name__
        verdict = Verdict("failed", f"loadbook met a fault of its own ({fault}). Please report it.")
    with suppress(ConnectionError):
        line.send({"verdict": verdict})


def carry_out(order: Order, here: Workspace, line: Line, cancel: Cancel) -> Verdict:
    with here.control() as control:
        try:
            return Step(order, here, control, line, cancel).take()
        except Interrupted:
            raise
        except LoadbookError as error:
            is_final = order.is_last_try or not isinstance(error, PassingError)
            if is_final and order.kind in ("start", "finish"):
                with suppress(LoadbookError):  # the first fault is the one to report
                    _give_up(order, here, control, here.secrets.redact(str(error)))
            raise


def _give_up(order: Order, here: Workspace, control: Control, why: str) -> None:
    """No later task will end the run or tell of it. The rules last published do the telling."""
    own = holds.id_of(control.scope, order.batch, order.trigger)
    for call in control.interventions.live_calls():
        if call.id == own:
            holds.break_off(control.database, call)
    if (last := control.catalog.current()) and order.batch in last.specs.batches:
        date = order.date or order.moment
        said = f"In {order.trigger}, which you can clear once this is mended:\n{why}"
        refusal = Skipped(order.batch, date, "refused", said)
        refused = [refusal] if order.kind == "start" else []
        after_call(control, last.specs, here.folder, here.secrets, None, print, refused)


def _cancel_when_deserted(cancel: Cancel) -> None:
    """The task closes our input to stop us, and so does its death by any means."""
    os.read(sys.stdin.fileno(), 1)
    cancel.fire("Stopped by Airflow.")
