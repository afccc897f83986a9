"""Send what is queued: each connection's messages in order, and the connections side by side."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from loadbook.alerts.sending import send
from loadbook.control.alert_queue import UNDELIVERED, AlertQueue, Waiting
from loadbook.model.access import Access, Secrets
from loadbook.model.alert import Delivery, Message
from loadbook.spec.alerts import Alert, AlertConnection
from loadbook.spec.project import Specs

SECONDS_PER_CALL = 30.0  # after which a run's call begins no further message
_CLAIM = timedelta(minutes=2)  # on top of the connection's timeout


@dataclass(frozen=True)
class Courier:
    queue: AlertQueue
    specs: Specs
    folder: Path
    secrets: Secrets

    def deliver(self, *, insist: bool = False) -> None:
        """To `insist` is to heed no pause and no limit of time, and to try refused recipients."""
        statuses = UNDELIVERED if insist else ("waiting",)
        by_carrier: dict[str, list[Waiting]] = {}
        for one in self.queue.waiting(statuses):
            # The rule as it is now, so that a corrected address or connection gets the message.
            rule = self.specs.alerts.get(one.rule.name, one.rule)
            by_carrier.setdefault(rule.via, []).append(replace(one, rule=rule))
        due = [line for line in by_carrier.values() if insist or any(one.is_due for one in line)]
        if not due:
            return
        deadline = time.monotonic() + (float("inf") if insist else SECONDS_PER_CALL)
        with ThreadPoolExecutor(len(due)) as pool:
            list(pool.map(lambda line: self._in_order(line, statuses, deadline), due))

    def try_once(self, message: Message, rule: Alert, served: Collection[str] = ()) -> Delivery:
        carrier = self.specs.connections.get(rule.via)
        if not isinstance(carrier, AlertConnection) or not carrier.enabled:
            error = f"The connection {rule.via!r} is gone or disabled. Restore it."
            return Delivery(error, carrier_down=True)
        tried = send(message, rule, carrier, Access(rule.via, self.folder, self.secrets), served)
        return replace(tried, error=tried.error and self.secrets.redact(tried.error))

    def _in_order(
        self, line: Sequence[Waiting], statuses: Collection[str], deadline: float
    ) -> None:
        carrier = self.specs.connections.get(line[0].rule.via)
        hold = _CLAIM + (
            carrier.request_timeout if isinstance(carrier, AlertConnection) else timedelta(0)
        )
        for place, one in enumerate(line, 1):
            if time.monotonic() > deadline:
                break
            if not (claim := self.queue.claim(one.number, statuses, hold)):
                continue
            tried = self.try_once(claim.message, one.rule, claim.served)
            self.queue.settle(claim, tried)
            if tried.carrier_down:
                self.queue.hold_back([other.number for other in line[place:]], claim, tried.error)
                break
