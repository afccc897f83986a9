"""Find out how a remote run ended that an earlier attempt left behind, or end it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, Literal

from loadbook.control.entries import Status
from loadbook.control.remote import Leftover, RemoteRuns
from loadbook.engine.connections import Connections
from loadbook.engine.supervisor import fit
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel
from loadbook.model.task import ActivityError
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task

if TYPE_CHECKING:
    from loadbook.tasks.remote import RemoteEnd

How = Literal["look", "wait", "cancel"]
MOST_ACTIVITY_ERRORS = 100


@dataclass(frozen=True)
class Leftovers:
    records: RemoteRuns
    specs: Specs
    connections: Connections
    secrets: Secrets
    patiently: Callable[[Callable[[], None]], None]

    def ask(self, left: Leftover, how: How, supervisor: Any, cancel: Cancel) -> "RemoteEnd | None":
        """None if a look finds it alive. The task is taken as it was: it may have been edited.

        The `supervisor` needs only a Supervisor's methods, and `known_remote_ids`."""
        from loadbook.tasks.remote import RemoteEnd, settle_remote

        task = task_of(left)
        if not task.connection or not self.specs.is_remote(task):
            gone = f"Its connection {task.connection!r} is gone, so its end cannot be learnt."
            return RemoteEnd(status="unknown", run=left.remote, error=gone, errors=())
        connection: Any = self.specs.connections[task.connection]
        access = self.connections.access(task.connection)
        return settle_remote(task, connection, access, left.remote, supervisor, cancel, how)

    def record(self, left: Leftover, end: "RemoteEnd") -> Status:
        error = end.error and fit(self.secrets, end.error)
        errors = fitted(self.secrets, end.errors)
        self.patiently(lambda: self.records.settle(left, end.run, end.status, error, errors))
        return end.status


def task_of(left: Leftover) -> Task:
    logged = json.loads(left.spec)  # perhaps by another release
    return Task.model_validate({name: logged[name] for name in logged if name in Task.model_fields})


def fitted(secrets: Secrets, errors: Sequence[ActivityError]) -> tuple[ActivityError, ...]:
    return tuple(
        ActivityError(*(fit(secrets, text) for text in astuple(error)))
        for error in errors[:MOST_ACTIVITY_ERRORS]
    )
