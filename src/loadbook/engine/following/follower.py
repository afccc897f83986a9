"""One connection's log, as the loads of one call share it."""

import threading
import time
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from loadbook.control.positions import Place, Positions, Purpose, Sighting, followers
from loadbook.engine.connections import Connections
from loadbook.engine.following.order import Order
from loadbook.engine.following.receipts import read_receipts
from loadbook.engine.following.turns import ASK_AGAIN_SECONDS, turn
from loadbook.engine.supervisor import Patience, fit
from loadbook.errors import Interrupted, LoadbookError
from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel, holding
from loadbook.model.changes import ChangeLog, Changes, Emptied, Gap, Snapshot, Stretch, Tail
from loadbook.model.nameless import NamelessFile
from loadbook.model.receipt import Position
from loadbook.model.source import Description, Request
from loadbook.spec.jobs import Load

FRESH_SECONDS = 30.0  # a retry that comes later than this after a pass gets a new one


@dataclass
class _Pass:
    loads: set[str]
    began: datetime
    outcome: Stretch | LoadbookError
    ended: float = field(default_factory=time.monotonic)

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.ended < FRESH_SECONDS


class Follower:
    """The engine's `Following`."""

    def __init__(
        self,
        connections: Connections,
        positions: Positions,
        to_run: Collection[str],
        patiently: Patience,
    ) -> None:
        self._connections = connections
        self._positions = positions
        self._to_run = to_run
        self._patiently = patiently
        self._loads = followers(connections.specs)[positions.connection]
        self._order = Order(connections.specs, positions.connection)
        self._lock = threading.Lock()  # held for the whole of a pass
        self._passes: list[_Pass] = []
        self._files: list[NamelessFile] = []  # of those passes
        self._asked: set[str] = set()  # these have had a pass, so to ask again is a retry
        self._served: set[str] = set()  # these need no further pass, unless they ask for one
        self._as_of: dict[str, datetime] = {}  # by load, when its snapshot or pass began

    @property
    def _log(self) -> ChangeLog:
        return self._connections.log(self._positions.connection, self._positions.name)

    @contextmanager
    def snapshot(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> Iterator[Snapshot]:
        self._served.add(load.name)
        with ExitStack() as stack:
            try:
                while self._patiently(partial(self._positions.join, load)):
                    cancel.sleep(ASK_AGAIN_SECONDS)
                began = self._as_of[load.name] = datetime.now(UTC)
                taken = stack.enter_context(self._log.snapshot(load, table, request, cancel))
            except BaseException:
                with suppress(LoadbookError):  # it ends with the call in any case
                    self._positions.leave(load)
                raise
            self._patiently(partial(self._positions.keep, load, None, taken.position, began))
            yield taken

    def tail(
        self,
        load: Load,
        table: Description,
        request: Request,
        after: Position,
        supervisor: Supervisor,
        cancel: Cancel,
    ) -> Tail:
        place = self._patiently(partial(self._positions.of, load))
        start = place.carries(after) if place else None
        if start is None:  # as after a kill, a rollback, or the loss of the control database
            start, as_of = after, place.as_of if place and place.as_of else datetime.now(UTC)
            self._patiently(partial(self._positions.keep, load, after, after, as_of))
        with self._noting_a_gap(load):
            with holding(self._lock, cancel):
                shared = self._made_for(load, start) or self._read(load, start, supervisor, cancel)
                self._asked.add(load.name)
            if isinstance(shared.outcome, LoadbookError):
                shared.loads.discard(load.name)  # so that its retry is a real one
                raise copy(shared.outcome)  # threads must not share one traceback
            self._as_of[load.name] = shared.began
            tail = shared.outcome.tail(load, table, request, start, cancel)
        return replace(tail, changes=self._watched(load, tail.changes))

    def reached(self, load: Load, stored: Position, through: Position) -> None:
        self._served.add(load.name)
        as_of = self._as_of.get(load.name)
        # The rows are committed. A position that goes unrecorded only keeps the log for longer.
        with suppress(LoadbookError):
            self._patiently(partial(self._positions.keep, load, stored, through, as_of))

    def settle(self, reset: Sequence[tuple[Load, Place]]) -> None:
        """Let go of the log that no load needs, and record how much the source still holds."""
        if not (self._as_of or self._asked or reset):
            return
        positions, cancel = self._positions, Cancel()
        for load, place in reset:
            receipts = read_receipts(self._connections, positions.scope, [load], cancel)
            if not (receipts.found or receipts.unknown):
                positions.forget(load, place)
        unknown = self._recover(self._loads, cancel)
        # A call that is reading the log settles when it ends, and for this one too.
        with turn(positions, "acknowledge", self._patiently, cancel, _is_brief) as ours:
            if ours:
                self._acknowledge(all_known=not unknown)
        for job, cause in unknown.items():
            raise LoadbookError(
                f"The target of {job} must be read to learn where it stands. {cause}"
            )

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _acknowledge(self, *, all_known: bool) -> None:
        positions, log = self._positions, self._log
        try:
            now = log.backlog(None)
            needed = positions.needed(now.end.log, self._connections.specs)
            if needed is not None and all_known and not now.lost:
                needed = self._reachable(needed)
                log.acknowledge(needed[0] if needed else now.end)
            now = log.backlog(needed[0] if needed else None)
        except LoadbookError as error:
            positions.saw(fit(self._connections.secrets, str(error)))
            raise
        positions.saw(Sighting(now.end, now.held_bytes, now.lost))

    def _reachable(self, needed: list[Position]) -> list[Position]:
        """Leave out the positions that the log has lost. A paused load from before a slot was
        made again would otherwise hold the new one for nothing."""
        if not needed or not (why := self._log.backlog(needed[0]).lost):
            return needed
        first = bisect_left(needed, True, lo=1, key=lambda at: not self._log.backlog(at).lost)
        self._positions.strand(needed[first - 1], why)
        return needed[first:]

    def _made_for(self, load: Load, start: Position) -> _Pass | None:
        for one in reversed(self._passes):
            if load.name not in one.loads:
                continue
            if isinstance(one.outcome, LoadbookError):
                return one if one.is_fresh else None
            is_stale = load.name in self._asked and not one.is_fresh
            return one if not is_stale and one.outcome.covers(load, start) else None
        return None

    def _read(self, load: Load, start: Position, supervisor: Supervisor, cancel: Cancel) -> _Pass:
        """For this load, and for every other that is yet to run and could use what it finds."""
        behind = self._order.writers_before(load)
        others = [
            other
            for other in self._loads
            if other.name in self._to_run
            and other.name not in (load.name, *self._served)
            and self._order.writers_before(other) <= behind
        ]
        self._recover(others, cancel)
        places = self._patiently(partial(self._positions.of_all, others))
        starts = {
            name: place.position
            for name, place in places.items()
            if place.position and place.position.log == start.log
        }
        loads = [load, *(other for other in others if other.name in starts)]
        since = min([start, *starts.values()], key=lambda position: position.at)
        told: set[str] = set()

        def waits_for(rival: str, _: Purpose) -> bool:
            if rival not in told:
                told.add(rival)
                supervisor.note("info", f"Waiting for {rival}, which is using the change log.")
            return True

        with turn(self._positions, "read", self._patiently, cancel, waits_for):
            began = datetime.now(UTC)
            outcome = self._stretch(loads, since, cancel)
        self._passes.append(_Pass({one.name for one in loads}, began, outcome))
        return self._passes[-1]

    def _stretch(
        self, loads: Sequence[Load], since: Position, cancel: Cancel
    ) -> Stretch | LoadbookError:
        """A failure that would be any load's is shared too, or each would make its own pass."""
        try:
            file = NamelessFile(self._connections.scratch)
            try:
                stretch = self._log.read(loads, since, file, cancel)
            except BaseException:
                file.close()
                raise
        except (Gap, Interrupted):
            raise
        except LoadbookError as error:
            return error
        self._files.append(file)
        return stretch

    def _recover(self, loads: Sequence[Load], cancel: Cancel) -> dict[str, str]:
        """A load with no position here may be new, or the control database may be. Its receipt
        tells. Returns, by job, why one could not be read."""
        places = self._patiently(partial(self._positions.of_all, loads))
        placed = {name for name, place in places.items() if place.position}
        unplaced = [load for load in loads if load.name not in placed]
        receipts = read_receipts(self._connections, self._positions.scope, unplaced, cancel)
        if receipts.found:
            self._patiently(partial(self._positions.recover, receipts.found))
        return receipts.unknown

    def _watched(
        self, load: Load, changes: Iterator[Changes | Emptied]
    ) -> Iterator[Changes | Emptied]:
        with self._noting_a_gap(load):
            yield from changes

    @contextmanager
    def _noting_a_gap(self, load: Load) -> Iterator[None]:
        try:
            yield
        except Gap as gap:
            with suppress(LoadbookError):  # it is only for `why`
                self._positions.note_gap(load, fit(self._connections.secrets, str(gap)))
            raise


def _is_brief(rival: str, purpose: Purpose) -> bool:
    return purpose != "read"
