"""The feed of a `files` connection."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.feed import Ask, Delivery
from loadbook.model.source import Chunk, Description, Reading
from loadbook.sources.files import columns, notes
from loadbook.sources.files.gathering import Gathering
from loadbook.sources.files.globs import Glob
from loadbook.sources.files.grouping import patterns_for
from loadbook.sources.files.manifest import Manifest
from loadbook.sources.files.opening import Opener
from loadbook.sources.files.pieces import Piece
from loadbook.sources.files.places import Entry, explained, matching, place_of, shown
from loadbook.sources.files.resuming import FileResumption
from loadbook.sources.files.tabling import FILE_COLUMN, Tabled, tabled
from loadbook.spec.connections import FilesConnection

_SECOND_TRY = "second_try"  # in memory, and never committed: the digests that the first one took
_KEPT_SETTINGS = ("encoding", "sheet", "records")
_SAMPLED_FILES = 5


class FileFeed:
    """Its memory holds the manifest, each column's type and spelling, and what was detected."""

    def __init__(self, connection: FilesConnection, access: Access) -> None:
        self._place = place_of(connection, access)

    def discover(self, schema: str | None = None) -> list[Description]:
        """One description for each family of files. `schema` is a folder to look in."""
        with explained(self._place):
            found, _ = matching(self._place, Glob((schema or ".").strip("/")))
        return [Description(None, pattern, (FILE_COLUMN,)) for pattern in patterns_for(found)]

    def sample(self, ask: Ask) -> Description | None:
        memory = ask.memory or {}
        gathering = self._gathering(ask, memory)
        before = columns.from_memory(memory.get("columns", ()))
        with explained(self._place):
            found, _ = matching(self._place, Glob(ask.load.reads))
            if not found:
                self._no_match(ask, knows_columns=bool(before))
            newest = sorted(found, key=lambda entry: entry.changed_at)[-_SAMPLED_FILES:]
            try:
                return _described(gathering, newest, before)
            except columns.Ambiguous:  # an older file may settle it
                return _described(gathering, found, before)

    @contextmanager
    def fetch(self, ask: Ask) -> Iterator[Delivery]:
        with explained(self._place):
            delivery = self._delivery(ask)
        yield delivery

    def read(self, piece: Piece, cancel: Cancel) -> Iterator[Chunk]:
        with explained(piece.place):
            yield from piece.chunks(cancel)

    def resumption(self, slices: Sequence[Piece]) -> FileResumption:
        return FileResumption(slices, slices[0].second_try[_SECOND_TRY])

    def close(self) -> None:
        """Nothing stays open between reads."""

    def _gathering(self, ask: Ask, memory: Mapping[str, Any]) -> Gathering:
        known = [name for name, *_ in memory.get("columns", ())]
        json_names = {tuple(keys): name for name, *keys in memory.get("json", ())}
        detected = memory.get("detected", {})
        opener = Opener(ask.load, ask.scratch, ask.cancel, detected, known, json_names)
        before = Manifest.from_memory(memory)
        return Gathering(self._place, ask, opener, before, memory.get(_SECOND_TRY, {}))

    def _delivery(self, ask: Ask) -> Delivery:
        memory = dict(ask.memory or {})
        gathering = self._gathering(ask, memory)
        thorough = memory.pop(_SECOND_TRY, None) is not None or ask.keys_only
        owed = gathering.owed()
        before = columns.from_memory(memory.get("columns", ()))
        warnings, complete = [*map(shown, notes.waiting(gathering.waiting))], not gathering.waiting
        if not gathering.entries and complete:
            warnings += self._no_match(ask, knows_columns=bool(before))
        warnings += map(shown, notes.withdrawn(gathering.before, owed))
        paths = owed.paths if owed.news else ()
        sheets = [(gathering.entries[p], sheet) for p in paths for sheet in gathering.sheets[p]]
        table = tabled(ask.load, sheets, before, ask.cancel, thorough=thorough)
        if not ask.keys_only:
            files = notes.files(gathering.before, owed, gathering.copies(paths))
            for line in (*files, *notes.detected(table)):
                ask.supervisor.note("info", shown(line))
        warnings += notes.briefly(one for _, sheet in sheets for one in sheet.facts.warnings)
        only_waiting = not (complete or paths or owed.replaces)
        if not owed.news or only_waiting or not table.columns:
            # The memory stays as it was, even if stamps have moved: a touch causes no commit.
            nothing = Reading((), complete=complete, warnings=tuple(warnings))
            return Delivery(None, nothing, memory or None, follows_watermark=False)
        if ask.load.on_drift == "fail" and not ask.keys_only:
            held = gathering.before.holders
            table.check_complete(
                {p for p in paths if gathering.present[p].digest not in held}, before
            )
        warnings += notes.briefly((*notes.strays(table), *notes.respelt(table, before)))
        warnings += notes.briefly(notes.strangers(table, before))
        digests = {path: list(known[:2]) for path, known in gathering.present.items()}
        pieces = table.pieces(self._place, memory | {_SECOND_TRY: digests})
        learnt = before | {name: one.remembered for name, one in table.columns.items()}
        return Delivery(
            table.description(),
            Reading(pieces, complete=complete, warnings=tuple(warnings)),
            {
                **owed.manifest.to_memory(),
                "columns": columns.to_memory(learnt),
                "json": [[name, *keys] for keys, name in gathering.opener.json_names.items()],
                "detected": _kept_settings(table, memory.get("detected", {})),
            },
            follows_watermark=False,
            replaces=tuple(map(shown, owed.replaces)),
        )

    def _no_match(self, ask: Ask, *, knows_columns: bool) -> list[str]:
        """A folder emptied after each load is usual. A pattern that never matched is not."""
        message = f"No file in {self._place.address} matches {ask.load.reads!r}."
        if not (knows_columns or ask.accumulates or ask.load.expect.min_rows == 0):
            raise LoadbookError(
                f"{message} Correct `files` or the connection's `path`, or allow it with "
                "`expect: {min_rows: 0}`."
            )
        return [] if knows_columns and ask.accumulates else [message]


def _described(
    gathering: Gathering, entries: Sequence[Entry], before: Mapping[str, columns.Remembered]
) -> Description | None:
    ask = gathering.ask
    for entry in entries:
        gathering.open(entry)
    sheets = [(entry, sheet) for entry in entries for sheet in gathering.sheets.get(entry.path, ())]
    return tabled(ask.load, sheets, before, ask.cancel, thorough=False).description()


def _kept_settings(table: Tabled, before: Mapping[str, Any]) -> dict[str, Any]:
    """What one file may not show by itself. A file in UTF-8 says nothing of the code page."""
    kept = dict(before)
    for survey in table.surveys:
        for name, value in survey.sheet.facts.detected.items():
            if name in _KEPT_SETTINGS and not (name == "encoding" and str(value)[:3] == "utf"):
                kept[name] = value
    return kept
