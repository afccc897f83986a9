"""Wait for a DuckDB file, which admits one process at a time. For its source and its target."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

LOCK_WAIT_SECONDS = 60.0
BUSY = "Could not set lock|being used by another process|Unique file handle conflict"
QUIET = "SET enable_progress_bar = false"
_POLL_SECONDS = 0.05
# The file's lock belongs to the whole process, and goes when any one connection closes the file.
_TURNS: dict[Path, threading.Lock] = {}


@contextmanager
def turn_at(path: Path, check: Callable[[], None]) -> Iterator[None]:
    """Among this process's threads. `check` raises to end the wait."""
    turn = _TURNS.setdefault(path.resolve(), threading.Lock())
    while not turn.acquire(timeout=_POLL_SECONDS):
        check()
    try:
        yield
    finally:
        turn.release()


def attach_when_free(db: duckdb.DuckDBPyConnection, attach: str, check: Callable[[], None]) -> None:
    """Raises DuckDB's own error if another process holds the file for too long."""
    quieten(db)
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            db.execute(attach)
            return
        except duckdb.Error as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(_POLL_SECONDS)
        check()


def quieten(db: duckdb.DuckDBPyConnection) -> None:
    """In a notebook or under `python -c`, DuckDB would draw on standard output."""
    with suppress(duckdb.InvalidInputException):  # in Jupyter without ipywidgets, it has no bar
        db.execute(QUIET)


def is_busy(error: duckdb.Error) -> bool:
    return re.search(BUSY, str(error)) is not None
