"""Tell work in other threads to end, even while it waits for a server."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from loadbook.errors import Interrupted


class Cancel:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._fired = threading.Event()
        self._hooks: list[Callable[[], object]] = []
        self.reason = ""

    @property
    def fired(self) -> bool:
        return self._fired.is_set()

    def fire(self, reason: str) -> None:
        with self._lock:
            self.reason = self.reason or reason
            self._fired.set()
            for hook in self._hooks:
                with suppress(Exception):  # the query may just have ended by itself
                    hook()

    def check(self) -> None:
        if self.fired:
            raise Interrupted(self.reason)

    def sleep(self, seconds: float) -> None:
        self._fired.wait(seconds)
        self.check()

    @contextmanager
    def ends(self, hook: Callable[[], object]) -> Iterator[None]:
        """Call `hook` if told to end inside this block. The error that it causes is Interrupted."""
        with self._lock:
            self.check()
            self._hooks.append(hook)
        try:
            yield
        except Exception:
            self.check()
            raise
        finally:
            with self._lock:
                self._hooks.remove(hook)


@contextmanager
def holding(lock: threading.Lock, cancel: Cancel) -> Iterator[None]:
    """As `with lock`, but the wait for it can be ended."""
    while not lock.acquire(timeout=0.1):
        cancel.check()
    try:
        yield
    finally:
        lock.release()
