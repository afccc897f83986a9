"""One call's use of change logs. It opens a log only when a load that follows it starts."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from loadbook.control.backlogs import KEEPS_A_SLOT
from loadbook.control.calls import Call
from loadbook.control.entries import Operation
from loadbook.control.positions import Place, Positions
from loadbook.control.runs import Run
from loadbook.engine.connections import Connections
from loadbook.engine.context import CallContext
from loadbook.engine.supervisor import Patience, fit
from loadbook.errors import LoadbookError
from loadbook.importing import IMPORTING
from loadbook.sources.changes import log_name
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task

if TYPE_CHECKING:
    from loadbook.engine.following.follower import Follower


class Hub:
    def __init__(
        self, context: CallContext, call: Call, connections: Connections, patiently: Patience
    ) -> None:
        self._context = context
        self._call = call
        self._connections = connections
        self._patiently = patiently
        self._lock = threading.Lock()
        self._followers: dict[str, Follower] = {}
        self._to_run: set[str] = set()
        self._resetting: list[tuple[Load, Place]] = []

    def expect(self, jobs: Sequence[Load | Task], within: Run | Operation) -> None:
        """A pass is made for all that the call is to run, in this stage or a later one."""
        if isinstance(within, Run):
            self._to_run |= within.to_run - within.paused.keys()
        elif within == "reset":
            for load in (job for job in jobs if isinstance(job, Load) and job.follows_log):
                if place := self._positions(load.source).of(load):
                    self._resetting.append((load, place))

    def following(self, load: Load) -> "Follower":
        with IMPORTING, self._lock:
            from loadbook.engine.following.follower import Follower

            if load.source not in self._followers:
                self._followers[load.source] = Follower(
                    self._connections,
                    self._positions(load.source),
                    self._to_run,
                    self._patiently,
                )
            return self._followers[load.source]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._settle()
        finally:
            for follower in self._followers.values():
                follower.close()

    def _settle(self) -> None:
        """Once the call's jobs have ended. What fails here is only left to the next call."""
        for name, follower in self._followers.items():
            if self._context.stop.reason:
                return
            try:
                reset = [(load, place) for load, place in self._resetting if load.source == name]
                follower.settle(reset)
            except Exception as error:
                if self._connections.specs.connections[name].type != KEEPS_A_SLOT:
                    continue  # no other source waits for loadbook, and `status` has the cause
                cause = str(error) if isinstance(error, LoadbookError) else type(error).__name__
                self._context.tell.warn(
                    f"The source of {name!r} keeps its change log until a later run can let it "
                    f"go. {fit(self._context.secrets, cause)}"
                )

    def _positions(self, connection: str) -> Positions:
        scope = self._call.scope
        name = log_name(scope.project, scope.environment, connection)
        kind = self._connections.specs.connections[connection].type
        return Positions(self._context.control.database, self._call, connection, kind, name)
