"""Count this process's use of each connection against its `max_parallel`."""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

DEFAULT_SOURCE_PARALLEL = 4


class Slots:
    def __init__(self, specs: Specs) -> None:
        self._connections = specs.connections
        self._lock = threading.Lock()
        self._used: Counter[str] = Counter()

    def take(self, load: Load) -> bool:
        """One slot of its source and one of its target, or neither."""
        with self._lock:
            readers = self._free(load.source, DEFAULT_SOURCE_PARALLEL)
            if readers < 1 or self._free(load.target, math.inf) < 1:
                return False
            self._used.update({load.source, load.target})
            return True

    def give_back(self, load: Load) -> None:
        with self._lock:
            self._used.subtract({load.source, load.target})

    @contextmanager
    def lend(self, source: str, wanted: int) -> Iterator[int]:
        with self._lock:
            lent = int(max(0, min(wanted, self._free(source, DEFAULT_SOURCE_PARALLEL))))
            self._used[source] += lent
        try:
            yield lent
        finally:
            with self._lock:
                self._used[source] -= lent

    def _free(self, name: str, default: float) -> float:
        return (self._connections[name].max_parallel or default) - self._used[name]
