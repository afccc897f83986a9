"""Keep a call's leases alive from a thread of its own, and hear a `stop` from elsewhere."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from loadbook.errors import LoadbookError

LONGEST_INTERVAL_SECONDS = 5.0
SHORTEST_INTERVAL_SECONDS = 0.1
LISTEN_SECONDS = 0.5

log = logging.getLogger(__name__)


@contextmanager
def heartbeat(
    beat: Callable[[], bool], listen: Callable[[], None], lease_timeout: timedelta
) -> Iterator[threading.Event]:
    """The event is set when `beat` returns False: the call has been given up for dead.
    `listen` only reads, so it is called between beats too."""
    quarter = lease_timeout.total_seconds() / 4
    interval = max(SHORTEST_INTERVAL_SECONDS, min(quarter, LONGEST_INTERVAL_SECONDS))
    ended, lost = threading.Event(), threading.Event()

    def keep_beating() -> None:
        due = time.monotonic() + interval
        while not lost.is_set() and not ended.wait(min(LISTEN_SECONDS, due - time.monotonic())):
            if time.monotonic() >= due:
                try:
                    if not beat():
                        lost.set()
                except LoadbookError as error:  # the lease lasts for several beats: try the next
                    log.warning("A heartbeat was missed. %s", error)
                except Exception as error:  # its text has not been checked for secrets
                    log.warning("A heartbeat was missed. Unexpected %s.", type(error).__name__)
                due = time.monotonic() + interval
            with suppress(Exception):  # the next beat tells of it
                listen()

    thread = threading.Thread(target=keep_beating, name="loadbook heartbeat", daemon=True)
    thread.start()
    try:
        yield lost
    finally:
        ended.set()
        thread.join()
