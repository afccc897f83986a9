"""Ask once what many loads of a stage would each ask: their tables' columns, and the time."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Protocol, runtime_checkable

from loadbook.model.source import Description
from loadbook.sources.sql.dialect import Dialect, Now, Session
from loadbook.sources.sql.names import MAX_NAME_LENGTH, Name, readings
from loadbook.sources.sql.pool import Pool
from loadbook.spec.jobs import Load

_AT_ONCE = 100
_FRESH_SECONDS = 3.0
_CLOCK_SECONDS = 0.5


@runtime_checkable
class DescribesSeveral(Protocol):
    """A Dialect with one query for many tables."""

    def several(self, session: Session, wanted: Sequence[Name]) -> dict[Name, Description]: ...


class Ahead:
    """A description is given once, and only while fresh: as if its load had started just then."""

    def __init__(self, dialect: Dialect, pool: Pool) -> None:
        self._dialect = dialect
        self._several = dialect.several if isinstance(dialect, DescribesSeveral) else None
        self._pool = pool
        self._lock = threading.Lock()
        self._coming: dict[str, Name] = {}  # by job
        self._known: dict[str, Description | None] = {}
        self._asked_at = 0.0
        self._expected: frozenset[str] = frozenset()
        self._clock: tuple[Now, float] | None = None

    def expect(self, loads: Sequence[Load]) -> None:
        names = {load.name: readings(load.source_schema, load.reads)[0] for load in loads}
        with self._lock:
            self._coming = {job: name for job, name in names.items() if _may_be_sent(name)}
            self._known, self._expected, self._clock = {}, frozenset(names), None

    def take(self, load: Load) -> Description | None:
        with self._lock:
            name = self._coming.pop(load.name, None)
            if name is None or self._several is None:
                return None
            if load.name not in self._known or time.monotonic() - self._asked_at > _FRESH_SECONDS:
                wanted = {load.name: name, **dict(islice(self._coming.items(), _AT_ONCE - 1))}
                coming, self._coming = self._coming, {}  # after a failure, each asks for itself
                self._asked_at = time.monotonic()
                with self._pool.session() as session:
                    found = self._several(session, list(wanted.values()))
                self._coming = coming
                self._known = {job: found.get(name) for job, name in wanted.items()}
            return self._known.pop(load.name)

    def now(self, load: Load, session: Session) -> Now:
        """An earlier reading is safe: any transaction begun since is taken to be still open."""
        if load.name not in self._expected:
            return self._dialect.now(session)
        if (clock := self._clock) and (age := time.monotonic() - clock[1]) < _CLOCK_SECONDS:
            then = clock[0]
            oldest = min(then.instant, then.oldest_open or then.instant)
            return replace(then, instant=then.instant + timedelta(seconds=age), oldest_open=oldest)
        asked = time.monotonic()
        now = self._dialect.now(session)
        self._clock = now, asked
        return now


def _may_be_sent(name: Name) -> bool:
    return all("\x00" not in part and len(part) <= MAX_NAME_LENGTH for part in name if part)
