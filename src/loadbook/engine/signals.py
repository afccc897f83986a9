"""Turn Ctrl-C, SIGTERM or the caller's Cancel into a request that the run's loop can read."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from loadbook.model.cancel import Cancel

_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}


class StopRequests:
    """A signal handler may interrupt any line, so it only appends to a list and takes no lock."""

    def __init__(self, callers: Cancel | None) -> None:
        self._callers = callers
        self._signals: list[str] = []

    @property
    def reason(self) -> str | None:
        if self._signals:
            return f"Stopped by {self._signals[0]}."
        if self._callers and self._callers.fired:
            return self._callers.reason or "Stopped by the caller."
        return None

    @property
    def insistent(self) -> bool:
        """Ctrl-C came twice: do not wait for the attempts to end."""
        return self._signals.count("Ctrl-C") > 1

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread gets signals. Elsewhere, only the caller can stop a run."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {number: signal.signal(number, self._on_signal) for number in _NAMES}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        self._signals.append(_NAMES[signal.Signals(number)])
