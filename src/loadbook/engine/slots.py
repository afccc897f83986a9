"""Count the use of each connection against its `max_parallel`: here first, then everywhere."""

import math
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from loadbook.control import slots
from loadbook.control.calls import Call
from loadbook.control.database import ControlUnavailable, Database
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task

DEFAULT_SOURCE_PARALLEL = 4
DEFAULT_REMOTE_PARALLEL = 50
STRAY_SECONDS = 60.0  # for which work that has outlived its share still counts


class Usage:
    """Batches that run side by side in one process share it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.counts: Counter[str] = Counter()


class Slots:
    """A job's own slots are counted across processes by the ledger, as it claims the job."""

    def __init__(
        self,
        specs: Specs,
        usage: Usage,
        database: Database,
        call: Call,
        patiently: Callable[[Callable[[], Any]], Any],
    ) -> None:
        self._specs = specs
        self._lock = usage.lock
        self._used = usage.counts
        self._database = database
        self._call = call
        self._patiently = patiently
        self._full_until: dict[str, float] = {}
        self._shared_out: dict[str, list[str]] = {}  # by job: the slots that it has out of a share
        self._strays_count_until = math.inf

    def limits(self, job: Load | Task) -> dict[str, float]:
        """Of each connection that it uses."""
        if isinstance(job, Load):
            return self._limits({job.target: math.inf, job.source: DEFAULT_SOURCE_PARALLEL})
        limit = DEFAULT_REMOTE_PARALLEL if self._specs.is_remote(job) else DEFAULT_SOURCE_PARALLEL
        return self._limits({job.connection: limit} if job.connection else {})

    def take(self, job: Load | Task, share: Counter[str] | None = None) -> bool:
        """One slot of each connection that it uses, or none. With a `share`, out of that."""
        limits, now = self.limits(job), time.monotonic()
        with self._lock:
            if now > self._strays_count_until:  # or one that never ends would hold up every job
                while self._shared_out:
                    self._used.subtract(self._shared_out.popitem()[1])
            for name, limit in limits.items():
                if self._used[name] >= limit or self._full_until.get(name, 0) > now:
                    return False
                if share is not None and limit < math.inf and share[name] < 1:
                    return False
            self._used.update(limits.keys())
            if share is not None:
                share.subtract(limits.keys())
                self._shared_out[job.name] = list(limits)
            return True

    def give_back(self, job: Load | Task, share: Counter[str] | None = None) -> None:
        with self._lock:
            if share is None:
                self._used.subtract(self.limits(job).keys())
            else:
                self._used.subtract(names := self._shared_out.pop(job.name, ()))
                share.update(names)

    def found_full(self, name: str, seconds: float) -> None:
        """So that a thousand waiting jobs do not each ask the control database."""
        self._full_until[name] = time.monotonic() + seconds

    @contextmanager
    def share(self, loads: Iterable[Load], wanted: int) -> Iterator[Counter[str]]:
        """Slots for work that takes no lease, of each limited connection that these loads use."""
        limits = {
            name: limit
            for load in loads
            for name, limit in self.limits(load).items()
            if limit < math.inf
        }
        with self._borrowed(limits, dict.fromkeys(limits, wanted)) as lent:
            self._strays_count_until = math.inf
            try:
                yield Counter(lent)
            finally:
                self._strays_count_until = time.monotonic() + STRAY_SECONDS

    @contextmanager
    def lend(self, source: str, wanted: int) -> Iterator[int]:
        limits = self._limits({source: DEFAULT_SOURCE_PARALLEL})
        with self._lock:
            held = int(max(0, min(wanted, limits[source] - self._used[source])))
            self._used[source] += held
        try:
            with self._borrowed(limits, {source: held}) as lent:
                with self._lock:
                    self._used[source] -= held - lent[source]
                    held = lent[source]
                yield held
        finally:
            with self._lock:
                self._used[source] -= held

    @contextmanager
    def _borrowed(
        self, limits: slots.Limits, wanted: Mapping[str, int]
    ) -> Iterator[Mapping[str, int]]:
        if not any(wanted.values()):
            yield wanted
            return
        loan, database = uuid.uuid4().hex, self._database
        lent = self._patiently(lambda: slots.borrow(database, self._call, loan, limits, wanted))
        try:
            yield lent
        finally:
            if any(lent.values()):
                with suppress(ControlUnavailable):  # they go with the call at the latest
                    self._patiently(lambda: slots.give_back(database, loan))

    def _limits(self, defaults: Mapping[str, float]) -> dict[str, float]:
        connections = self._specs.connections
        return {name: connections[name].max_parallel or limit for name, limit in defaults.items()}
