"""What a call works in, whichever catalog version and jobs it comes to."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.control.store import Control
from loadbook.engine.executors import Executor, TableWork
from loadbook.engine.signals import StopRequests
from loadbook.engine.slots import Usage
from loadbook.model.access import Secrets

if TYPE_CHECKING:
    from loadbook.engine.planning.publish import ProjectEvent
    from loadbook.engine.spark.cluster import Cluster

log = logging.getLogger("loadbook")


class Teller:
    """Passes events on. A listener that fails, as on a closed pipe, must not end the jobs."""

    def __init__(self, listener: Callable[..., object] | None) -> None:
        self._listener = listener

    def __call__(self, event: "ProjectEvent") -> None:
        try:
            if self._listener:
                self._listener(event)
        except Exception as error:
            self._listener = None
            log.warning("Progress is no longer shown: %r", error)

    def warn(self, message: str) -> None:
        from loadbook.engine.planning.publish import Notice

        if self._listener:
            self(Notice(message))
        else:
            log.warning("%s", message)


@dataclass(frozen=True)
class CallContext:
    control: Control
    folder: Path
    secrets: Secrets
    stop: StopRequests
    tell: Teller
    executor: Executor | None = None  # by default, this process
    operation: TableWork | None = None  # what this process then does in place of a load
    retries_elsewhere: bool = False  # an orchestrator makes a job's further tries
    usage: Usage = field(default_factory=Usage)
    spark: "Cluster | None" = None  # shares the big loads
