"""Make one table of many files: columns matched by name, types decided, slices cut."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.source import Column, Description
from loadbook.model.target import FILE
from loadbook.sources.files.blocks import Sheet
from loadbook.sources.files.columns import (
    Ambiguous,
    Decided,
    Decider,
    Remembered,
    is_left_out,
    settled_types,
)
from loadbook.sources.files.limits import MB
from loadbook.sources.files.pieces import FileRead, Piece, Reader
from loadbook.sources.files.places import Entry, Place
from loadbook.sources.files.spelling import Spelling
from loadbook.sources.files.survey import Survey
from loadbook.sources.json.flatten import named_columns
from loadbook.spec.formats import Format
from loadbook.spec.jobs import Load

FILE_COLUMN = Column(FILE, pa.string(), "path", nullable=False)
_SLICE_BYTES = 128 * MB  # small files share a slice, and so a file in the target


@dataclass(frozen=True)
class Tabled:
    load: Load
    entries: Sequence[Entry]  # one for each survey
    surveys: Sequence[Survey]
    columns: Mapping[str, Decided]

    def description(self) -> Description | None:
        if not self.columns:
            return None
        columns = [decided.column for decided in self.columns.values()]
        return Description(None, self.load.reads, (*columns, FILE_COLUMN))

    def check_complete(self, new: Collection[str], known: Collection[str]) -> None:
        """For `on_drift: fail`. Once files are pooled, a column that one lacks does not show."""
        found = {name for survey in self.surveys for name in survey.names.values()}
        expected = [name for name in known if name in found and not is_left_out(self.load, name)]
        for entry, survey in zip(self.entries, self.surveys, strict=True):
            own = set(survey.names.values())
            if entry.path in new and own and (lacks := [n for n in expected if n not in own]):
                raise LoadbookError(
                    f"{survey.sheet.facts.label} lacks the column {lacks[0]!r}, and `on_drift` is "
                    "fail. Nothing was written. Have it sent again, or run once with "
                    "`on_drift: evolve`, and its rows hold null there."
                )

    def pieces(self, place: Place, second_try: Mapping[str, Any]) -> list[Piece]:
        groups: list[list[FileRead]] = []
        size = _SLICE_BYTES
        for number, entry in enumerate(self.entries):
            if size + entry.size > _SLICE_BYTES or not groups:
                groups.append([])
                size = 0
            groups[-1].append(self._read(number))
            size += entry.size
        return [Piece(place, group, second_try) for group in groups]

    def _read(self, number: int) -> FileRead:
        survey = self.surveys[number]
        own_names = {name: own for own, name in survey.names.items()}
        readers = [
            Reader(
                name=name,
                own=own_names.get(name),
                kind=decided.column.type,
                spelling=decided.spellings.get(number, Spelling()),
                nulls=survey.given.nulls,
                is_cast=name in self.load.cast,
                is_new=decided.is_new,
                sampled=survey.sampled,
            )
            for name, decided in self.columns.items()
        ]
        unseen = [own for name, own in own_names.items() if name not in self.columns]
        return FileRead(
            self.entries[number], survey.sheet, readers, unseen if survey.sampled else ()
        )


def tabled(
    load: Load,
    sheets: Sequence[tuple[Entry, Sheet]],
    before: Mapping[str, Remembered],
    cancel: Cancel,
    *,
    thorough: bool,
) -> Tabled:
    surveys = list(_surveys(load, [sheet for _, sheet in sheets], before))
    for survey in surveys:
        survey.look(cancel, thorough=thorough)
    try:
        columns = _decided(load, surveys, before)
    except Ambiguous:  # a later row may settle it
        for survey in (survey for survey in surveys if survey.sampled):
            survey.look(cancel, thorough=True)
        columns = _decided(load, surveys, before)
    return Tabled(load, [entry for entry, _ in sheets], surveys, columns)


def _surveys(
    load: Load, sheets: Sequence[Sheet], before: Mapping[str, Remembered]
) -> Iterator[Survey]:
    """Names that differ only in case are one column, unless one file has both."""
    settled = settled_types(load, before)
    spelt = {
        name.casefold(): name for name in (*sorted(named_columns(load)), *reversed(list(before)))
    }
    for sheet in sheets:
        own_names = sheet.facts.names
        names: dict[str, str] = {}
        for own in own_names:
            usual = own if own in before else spelt.setdefault(own.casefold(), own)
            names[own] = own if usual in own_names or usual in names.values() else usual
        if FILE in names:  # the files are another load's output
            names[FILE] = FILE.lstrip("_")
        yield Survey(sheet, names, load.format or Format(), settled)


def _decided(
    load: Load, surveys: Sequence[Survey], before: Mapping[str, Remembered]
) -> dict[str, Decided]:
    found = [
        name
        for survey in surveys
        for own, name in survey.names.items()
        if own not in survey.sheet.facts.unnamed or name in survey.used or name in before
    ]
    # A rule's column is not a slip of the spec just because today's files lack it.
    kept = {*found, *load.drop, *load.mask, *load.expect.not_null, *load.only, load.deleted_flag}
    names = [name for name in before if name in kept or not found] + found
    decider = Decider(load, surveys, before)
    return {name: decider.decide(name) for name in dict.fromkeys(names)}
