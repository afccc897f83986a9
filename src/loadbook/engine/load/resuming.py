"""Keep each finished slice of a big read, and use those that an earlier attempt kept.

A kept slice is used in one of two cases. Its source proves that it is unchanged, so the load holds
what a fresh read would give. Or it is a range of the key in a first load by watermark: no row can
then be in two slices, and the next load, which starts under the first cap, brings what changed."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from loadbook.engine.load.course import Course
from loadbook.engine.load.kept import (
    KEPT_FOR,
    Left,
    LocalShelf,
    drop_kept,
    expire_local,
    is_out_of_room,
    keeps_staged,
    left_on,
    note_of,
    seen_from,
    shelves_of,
    standing_of,
)
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import stages_directly
from loadbook.engine.load.slices import Seen
from loadbook.engine.load.watermarks import Mark
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.digests import digest
from loadbook.model.resuming import FEWEST_SLICES, Note, Resumable, Resumption, Shelf
from loadbook.model.source import Reading
from loadbook.model.target import Opening, Table
from loadbook.spec.jobs import Job

if TYPE_CHECKING:
    from loadbook.engine.load.loading import Loading

ReadSlice = Callable[[Any, int, Cancel], Seen]

_NO_BEARING_ON_ROWS = {*Job.model_fields, "retries", "expect"}
_CHANGED = {
    "release": "they were read by another release of loadbook",
    "table": "the target table has changed since",
    "run": "they are of another run",
    "spec": "the job's spec, its source or its mask key has changed",
    "columns": "the source's columns have changed",
    "afresh": "the run has been started afresh",
    "way": "the source is now read in another way",
}
_STALE = "changed in the source"
_BROKEN = "with files missing or damaged"


def keeping_for(loading: "Loading", *, compares: bool) -> "Keeping | None":
    """A read that keeps nothing still drops what is kept, which may hold values now masked."""
    course, reading = loading.course, loading.delivery.reading
    around = (loading.table, loading.opening, loading.attempt, loading.ports, loading.supervisor)
    source, is_big = loading.ports.source, len(reading.slices) >= FEWEST_SLICES
    if is_big and isinstance(source, Resumable) and (found := source.resumption(reading.slices)):
        direct = stages_directly(course, reading, compares=compares)
        keeping = Keeping(course, *around, found, reading, loading.now, direct)
        if keeping.begin():
            return keeping
    if loading.attempt.follows_failure:
        with suppress(OSError):  # they then expire
            drop_kept(*around, expired_only=False)
    return None


@dataclass
class Keeping:
    """One try's dealings with the shelves. It is `begin` that settles `reading` and `began`."""

    course: Course
    table: Table
    opening: Opening
    attempt: Attempt
    ports: Ports
    supervisor: Supervisor
    resumption: Resumption
    reading: Reading
    began: datetime  # the first attempt's stamp, which all the rows get
    direct: bool  # rows go straight to the target's staging
    _name: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    _basis: Any = None
    _notes: dict[str, Note] = field(default_factory=dict)  # of this read, on the shelf
    _offered: dict[str, Note] = field(default_factory=dict)  # by slice
    _later: list[Left] = field(default_factory=list)  # to drop once their writer is fenced
    _fates: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._was = standing_of(self.table)

    def begin(self) -> bool:
        """False if this read's slices could never be used again."""
        shelves = shelves_of(self.table, self.ports, self.opening)
        if self.direct and not keeps_staged(self.table):
            return False
        if self.resumption.column in self.course.load.mask:  # its cuts would tell of its values
            return False
        self._basis = self.resumption.basis(self.opening.cancel)
        if self._basis is None and not self._catches_up:
            return False
        self._shelf: Shelf = shelves[-1] if self.direct else shelves[0]
        expire_local(self.ports.scratch)
        for left in left_on(shelves):
            if why := self._adopt(left):
                if left.slices:
                    self._tell(f"Slices kept earlier ({len(left.slices):,}) are not used: {why}.")
                self._drop(left)
        if not self._notes:
            cursor, cap = self.course.cursor, self.reading.cap
            plan = {
                "facts": self._facts,
                "began": self.began.isoformat(),
                "cap": cursor.stored(Mark(cap)).text if cursor and cap is not None else None,
                "basis": self._basis,
                "outline": self.resumption.outline,
            }
            self._put(self._name, plan, [])
        return True

    @contextmanager
    def around(self, read: ReadSlice) -> Iterator[ReadSlice]:
        """Gives a way to read a slice that uses a kept one where it may, and keeps the others."""

        def read_or_take(piece: Any, number: int, cancel: Cancel) -> Seen:
            # Rows that wait to be compared are numbered by their slice.
            name = digest((self.resumption.name(piece), None if self.direct else number))
            if seen := self._take(name, piece, cancel):
                self.supervisor.progress(seen.counts)
                return seen
            seen = read(piece, number, cancel)
            if not (seen.rejects or seen.present or seen.unreadable):  # they may yet be corrected
                self.supervisor.check_lease()
                note = {"slice": name, "basis": self._basis, **note_of(seen, self.course.cursor)}
                files = seen.staged if self.direct else seen.spooled
                self._put(f"{self._name}-{name}-{uuid.uuid4().hex[:8]}", note, files)
            return seen

        try:
            yield read_or_take
        except Exception as error:
            self._tell_what_was_used()
            self._make_room_after(error)
            if kept := {note["slice"] for note in self._notes.values() if "slice" in note}:
                self._tell(
                    f"Slices kept for another attempt in this run, for {KEPT_FOR.days} days: "
                    f"{len(kept):,} of {len(self.reading.slices):,}."
                )
            raise
        self._tell_what_was_used()

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Rows that fail a check must be read again once they are corrected."""
        try:
            yield
        except LoadbookError:
            if self._catches_up:
                self._drop_own()
            raise

    @contextmanager
    def comparing(self) -> Iterator[None]:
        """Not for the commit, which may have landed though it seems to fail."""
        try:
            yield
        except Exception as error:
            self._make_room_after(error)
            raise

    def _make_room_after(self, error: Exception) -> None:
        """A disk that stayed full would stop every other load, and perhaps the ledger."""
        if is_out_of_room(error):
            self._drop_own()

    def _drop_own(self) -> None:
        notes, self._notes = self._notes, {}
        with suppress(OSError):
            self._shelf.forget([self._name])  # without its plan, no slice is used
            own = {n: v for n, v in notes.items() if n == self._name or v["by"] == self.attempt.id}
            # No stalled holder knows of this attempt's files.
            Left(self._shelf, self._name, own).drop(self.table, self.supervisor.check_lease)
            if earlier := {name: note for name, note in notes.items() if name not in own}:
                self._drop(Left(self._shelf, "", {"": notes.get(self._name, {}), **earlier}))

    def end(self, *, committed: bool) -> None:
        """The load is done, so nothing here may fail it."""
        reads = [Left(self._shelf, self._name, self._notes), *self._later]
        with suppress(OSError, LoadbookError):
            for left in reads:
                left.shelf.forget(left.notes)
            self.supervisor.check_lease()
            for left in reads:
                is_local = isinstance(left.shelf, LocalShelf)
                if is_local or (committed and left.stood_on == self._was):
                    left.shelf.remove(left.notes.values())
                    writers = {note["by"] for note in left.notes.values() if note}
                    for writer in () if is_local else writers - {self.attempt.id}:
                        self.table.sweep(writer)  # what it was in the middle of

    @property
    def may_be_behind(self) -> bool:
        """Whether the read may hold rows that the source has deleted since an earlier attempt."""
        return self._catches_up and bool(self._fates["used"])

    @property
    def _catches_up(self) -> bool:
        course, column = self.course, self.resumption.column
        keys = (
            course.table.primary_key,
            *filter(None, (course.load.keys, course.load.dedupe_keys)),
        )
        is_capped = course.by_watermark and self.reading.cap is not None
        is_plain = self.direct and not course.load.takes_changes
        return is_capped and is_plain and all(column in names for names in keys)

    @property
    def _facts(self) -> dict[str, str]:
        course, attempt, load = self.course, self.attempt, self.course.load
        columns = [(c.name, c.type, c.source_type, c.rule) for c in course.table.columns]
        run = (
            attempt.batch,
            attempt.business_date,
            attempt.run,
            attempt.run_started_at.timestamp(),
        )
        spec = load.model_dump(mode="json", exclude=_NO_BEARING_ON_ROWS, exclude_defaults=True)
        keys = (course.table.primary_key, sorted(course.table.unique))
        return {
            "release": version("loadbook"),  # another may shape rows, or write notes, otherwise
            "table": self._was,
            "run": digest((attempt.project, attempt.environment, load.name, run)),
            "afresh": digest(attempt.abandoned),
            "spec": digest((spec, course.fingerprint, course.since)),
            "columns": digest((columns, keys, [(f.name, f.type) for f in course.layout.schema])),
            "way": digest((self.direct, self._catches_up, self.reading.cap is None)),
        }

    def _adopt(self, left: Left) -> str | None:
        """Go on with that read, or say why not."""
        plan, cursor, cap = left.plan, self.course.cursor, self.reading.cap
        if not plan:
            return "their plan is missing or damaged"
        if left.has_expired:
            return f"they are more than {KEPT_FOR.days} days old"
        for name, fact in self._facts.items():
            if plan["facts"].get(name) != fact:
                return _CHANGED[name]
        if self._notes or not left.slices:
            return "those of another attempt are"
        if (resumption := self.resumption.recut(plan["outline"])) is None:
            return _CHANGED["way"]
        if cursor and cap is not None:
            first: Any = cursor.parse(plan["cap"])
            if self._catches_up and self._is_another_table(plan, first):
                return "the source table has been emptied, restored or rewritten since"
            cap = first if cursor.kind == "text" else min(first, cap)
        self.resumption, self._name = resumption, left.name
        self.reading = replace(self.reading, slices=resumption.slices, cap=cap)
        self.began = datetime.fromisoformat(plan["began"])
        newest = {note["slice"]: name for name, note in left.slices.items()}
        self._offered = {piece: left.notes[name] for piece, name in newest.items()}
        self._notes = {name: left.notes[name] for name in (left.name, *newest.values())}
        if older := {name: note for name, note in left.notes.items() if name not in self._notes}:
            self._drop(Left(left.shelf, "", {"": plan, **older}))
        return None

    def _is_another_table(self, plan: Note, first_cap: Any) -> bool:
        """Then rows have changed under the first cap, where no later load would look."""
        cursor, was, now = self.course.cursor, plan["basis"], self._basis
        if was and now and not self.resumption.is_same_table(was, now):
            return True
        return bool(cursor and cursor.kind != "text" and self.reading.cap < first_cap)

    def _drop(self, left: Left) -> None:
        if left.may_be_committed(self.table, self.attempt):
            self._later.append(left)
        else:
            left.drop(self.table, self.supervisor.check_lease)

    def _take(self, name: str, piece: Any, cancel: Cancel) -> Seen | None:
        if (note := self._offered.get(name)) is None:
            return None
        seen = seen_from(note, self.course.cursor)
        rows = seen.counts.read
        files, fate = None, _STALE
        is_unchanged = self.resumption.is_unchanged
        if self._catches_up or is_unchanged(piece, note["basis"], rows, cancel):
            files, fate = self._shelf.take(note), _BROKEN
        with self._lock:
            self._fates.update({fate: 1} if files is None else {"used": 1, "rows": rows})
        if files is None:
            return None
        return replace(seen, staged=files) if self.direct else replace(seen, spooled=files)

    def _put(self, name: str, note: Mapping[str, Any], files: list[Any]) -> None:
        with suppress(OSError):  # such as a disk without links: the slice is then merely not kept
            kept = self._shelf.put(name, {**note, "at": time.time(), "by": self.attempt.id}, files)
            with self._lock:
                self._notes[name] = kept

    def _tell_what_was_used(self) -> None:
        if not self._offered:
            return
        fates = self._fates
        how = "as they stood then" if self._catches_up else "each proved unchanged"
        again = [f"{fates[why]:,} {why}" for why in (_STALE, _BROKEN) if fates[why]]
        self._tell(
            f"Resumed the read that began at {self.began:%Y-%m-%d %H:%M:%S} UTC. Slices not read "
            f"again: {fates['used']:,} of {len(self.reading.slices):,}, with {fates['rows']:,} "
            f"rows, {how}." + (f" Kept but read again: {', '.join(again)}." if again else "")
        )

    def _tell(self, message: str) -> None:
        self.supervisor.note("info", message)
