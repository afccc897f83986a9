"""Find the files of a load, learn what each holds, and open those that the target is owed."""

import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from loadbook.errors import LoadbookError
from loadbook.model.feed import Ask
from loadbook.sources.files.blocks import Sheet, Unfinished
from loadbook.sources.files.columnar import open_delta
from loadbook.sources.files.globs import Glob
from loadbook.sources.files.manifest import Known, Manifest, Owed, owed_in_addition, owed_in_all
from loadbook.sources.files.opening import Opener
from loadbook.sources.files.places import Entry, Place, matching
from loadbook.sources.files.unpack import EMPTY, Part, Unpacker, content_digest


@dataclass
class Gathering:
    place: Place
    ask: Ask
    opener: Opener
    before: Manifest
    digested: Mapping[str, Sequence[Any]]  # by a first try of this same attempt
    entries: dict[str, Entry] = field(default_factory=dict)
    present: dict[str, Known] = field(default_factory=dict)
    waiting: dict[str, str] = field(default_factory=dict)  # with the sign that each is not whole
    sheets: dict[str, Sequence[Sheet]] = field(default_factory=dict)
    _parts: dict[str, list[Part]] = field(default_factory=dict)

    def owed(self) -> Owed:
        ask = self.ask
        found, coming = matching(self.place, Glob(ask.load.reads))
        self.entries = {entry.path: entry for entry in found}
        self.waiting = {entry.path: "it has a temporary name" for entry in coming}
        unknown = [entry for entry in found if not self._recognised(entry)]
        self.waiting |= self.place.busy(unknown, ask.cancel)
        for entry in (entry for entry in unknown if entry.path not in self.waiting):
            with self.unless_unfinished(entry):
                self.present[entry.path] = Known(self._digest(entry), entry.stamp)
        decide = owed_in_addition if ask.accumulates else owed_in_all
        is_pooled = ask.load.pattern == "incremental_by_watermark" and not ask.load.keys
        while True:  # a file that turns out to be unfinished changes what is owed
            owed = decide(self.before, self.present, self.waiting, goes_on=ask.goes_on)
            if owed.replaces and is_pooled:
                # A row that goes with a corrected file may be in another one too.
                loaded = [path for path in self.present if owed.manifest.files[path].loaded]
                owed = replace(owed, paths=tuple(sorted(loaded)))
            closed = [path for path in owed.paths if path not in self.sheets]
            if not (owed.news and closed):
                return owed
            for path in closed:
                self.open(self.entries[path])

    def copies(self, paths: Sequence[str]) -> list[tuple[str, str]]:
        """Each member of these archives that is left out, and the one that it repeats."""
        parts = (part for path in paths for part in self._parts.get(path, ()))
        return [(copy, part.label) for part in parts for copy in part.copies]

    def open(self, entry: Entry) -> None:
        with self.unless_unfinished(entry):
            if entry.is_table:
                self.sheets[entry.path] = [open_delta(self.place, entry.path)]
                return
            may_grow = entry.is_recent
            self.sheets[entry.path] = [
                sheet
                for part in self._unpacked(entry)
                # What came out of a sound archive is whole.
                for sheet in self.opener.sheets(part, may_grow=may_grow and not part.was_packed)
            ]

    @contextmanager
    def unless_unfinished(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except Unfinished as sign:
            if not entry.is_recent:
                raise LoadbookError(
                    f"{entry.path} is incomplete ({sign}), and nothing has written to it for over "
                    "an hour. Have it sent again, or remove it."
                ) from None
            self.waiting[entry.path] = str(sign)
            self.present.pop(entry.path, None)

    def _recognised(self, entry: Entry) -> bool:
        for known in (self.before.files.get(entry.path), self.digested.get(entry.path)):
            if known and entry.stamp and known[1] == entry.stamp:
                self.present[entry.path] = Known(known[0], entry.stamp)
        return entry.path in self.present

    def _digest(self, entry: Entry) -> str:
        if not entry.is_table:
            known = self.before.files.get(entry.path)
            if not entry.size and known and known.loaded and known.digest != EMPTY:
                raise Unfinished("it is empty")  # what a failed export leaves is no correction
            return content_digest(self._unpacked(entry))
        table = open_delta(self.place, entry.path)
        self.sheets[entry.path] = [table]
        return hashlib.sha256(f"{table.identity}:{table.version}".encode()).hexdigest()[:32]

    def _unpacked(self, entry: Entry) -> list[Part]:
        ask = self.ask
        if entry.path not in self._parts:
            local = self.place.local(entry, ask.scratch / uuid.uuid4().hex, ask.cancel)
            unpacker = Unpacker(ask.scratch, ask.cancel, self.opener.given.member)
            self._parts[entry.path] = unpacker.parts(local, entry.label)
            if self.place.has_changed(entry):
                raise Unfinished("it is still changing")
        return self._parts[entry.path]
