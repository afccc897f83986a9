"""As a stage starts, find its loads that have nothing to do. They need no lease and no thread."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from loadbook.control.scope import Scope
from loadbook.control.unchanged import Unchanged
from loadbook.engine.executors import Executor
from loadbook.engine.policy import may_glance
from loadbook.engine.slots import Slots
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load

PATIENCE_SECONDS = 2.0  # if no glance ends for this long, the loads left are made in full
_TICK_SECONDS = 0.1
_MOST_AT_ONCE = 500


class Glancing:
    """For one stage. Any fault is left for the load's own attempt to meet and report."""

    def __init__(self, executor: Executor, slots: Slots, scope: Scope, workers: int) -> None:
        self._executor = executor
        self._slots = slots
        self._scope = scope
        self._workers = workers
        self._cancel = Cancel()
        self._waiting: deque[Load] = deque()
        self._results: deque[Unchanged | None] = deque()
        self._troubled: set[tuple[str, str]] = set()  # a server that is down is asked only once

    def find_unchanged(
        self, loads: Sequence[Load], stops: Callable[[], object]
    ) -> Iterator[list[Unchanged]]:
        """In groups, as they are found."""
        if self._executor.glance:
            self._waiting.extend(filter(may_glance, loads))
        count = min(self._workers, len(self._waiting))
        with self._slots.share(self._waiting, count) as share:
            yield from self._find(count, share, stops)

    def _find(
        self, count: int, share: Counter[str], stops: Callable[[], object]
    ) -> Iterator[list[Unchanged]]:
        results, work = self._results, partial(self._work, share)
        threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
        for thread in threads:
            thread.start()
        heard = time.monotonic()
        try:
            while (threads or results) and not stops():
                if threads:
                    threads[0].join(_TICK_SECONDS)
                threads = [thread for thread in threads if thread.is_alive()]
                if not results and time.monotonic() - heard > PATIENCE_SECONDS:
                    return
                heard = time.monotonic() if results else heard
                ended = [results.popleft() for _ in range(min(len(results), _MOST_AT_ONCE))]
                if found := [one for one in ended if one]:
                    yield found
        finally:
            self._waiting.clear()
            if threads:  # ending a query may itself wait for a server, so not in this thread
                threading.Thread(target=self._cancel.fire, args=["Too slow."], daemon=True).start()

    def _work(self, share: Counter[str]) -> None:
        with suppress(IndexError):  # none is left
            while not self._cancel.fired:
                load = self._waiting.popleft()
                if (load.source, load.target) in self._troubled:
                    continue
                if not self._slots.take(load, share):
                    self._waiting.appendleft(load)  # for a thread that has its turn
                    return
                result = self._glance(load)
                self._slots.give_back(load, share)
                self._results.append(result)

    def _glance(self, load: Load) -> Unchanged | None:
        assert self._executor.glance
        try:
            address, scope = self._executor.address(load), self._scope
            started_at, started = datetime.now(UTC), time.monotonic()
            outcome = self._executor.glance(load, scope.project, scope.environment, self._cancel)
        except BaseException as error:
            is_shut = isinstance(error, LoadbookError) and error.connection
            if is_shut or isinstance(error, PassingError):
                self._troubled.add((load.source, load.target))
            return None
        seconds = round(time.monotonic() - started, 3)
        return Unchanged(load, address, outcome, started_at, seconds) if outcome else None
