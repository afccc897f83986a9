"""After a call: queue what the alert rules have to tell, and send what is waiting."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from loadbook.control.store import Control
from loadbook.engine.events import RunResult, Skipped
from loadbook.errors import LoadbookError
from loadbook.importing import IMPORTING
from loadbook.model.access import Secrets
from loadbook.spec.project import Specs


def after_call(
    control: Control,
    specs: Specs,
    folder: Path,
    secrets: Secrets,
    result: RunResult | None,
    tell: Callable[[str], object],
    refused: Sequence[Skipped] = (),
) -> None:
    """Never raises. `tell` gets a sentence for each thing that the user should know."""
    follows = any(load.follows_log for load in specs.loads.values())
    if follows or any(rule.watches_logs for rule in specs.alerts.values()):
        with IMPORTING:
            from loadbook.engine.following.looking import refresh
        with suppress(LoadbookError):  # the control database is away, and the next call looks
            refresh(control, specs, folder, secrets)
    if not specs.alerts:
        return
    try:
        sentences = _alert(control, specs, folder, secrets, result, refused)
    except Exception as error:  # the ledger keeps the news, so the next call finds it
        cause = str(error) if isinstance(error, LoadbookError) else f"{type(error).__name__}."
        sentences = [f"Alerts are left to the next call, because of this: {cause}"]
    with suppress(Exception):  # such as a closed pipe
        for sentence in sentences:
            tell(secrets.redact(sentence))


def _alert(
    control: Control,
    specs: Specs,
    folder: Path,
    secrets: Secrets,
    result: RunResult | None,
    refused: Sequence[Skipped],
) -> list[str]:
    from loadbook.alerts.rules import Refusal
    from loadbook.control.alert_queue import AlertQueue
    from loadbook.engine.alerts.delivery import Courier
    from loadbook.engine.alerts.noticing import queue_news

    refusals = [Refusal(one.batch, one.business_date, one.explanation or "") for one in refused]
    queue_news(control, specs, folder, result, refusals)
    queue = AlertQueue(control.database, control.scope)
    Courier(queue, specs, folder, secrets).deliver()
    if not (stuck := [one for one in queue.listed() if one.error]):
        return []
    many = f"{len(stuck)} alerts are" if len(stuck) > 1 else "1 alert is"
    command = shlex.join(["loadbook", "alerts", "--env", control.scope.environment])
    return [f"{many} not delivered. {stuck[-1].error} `{command}` shows what is kept."]
