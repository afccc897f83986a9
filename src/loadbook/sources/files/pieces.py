"""A slice of a read: some files, and how their blocks become the table's chunks."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.feed import FetchAgain
from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.model.source import Chunk
from loadbook.model.target import FILE
from loadbook.sources.files.ahead import one_ahead
from loadbook.sources.files.blocks import Block, Sheet
from loadbook.sources.files.numbers import POINT
from loadbook.sources.files.places import Entry, Place
from loadbook.sources.files.spelling import (
    CHOICES,
    PAST_FLOAT,
    Spelling,
    is_fractional,
    is_number,
    quickly,
    respelled,
    sight,
    tidied,
    without,
)
from loadbook.sources.inference import UNKNOWN, choose, widen

_OFFSET = r":\d\d(\.\d+)?(Z| ?[+-]\d\d(:?\d\d)?)$"
_CODE = r"[+-]?0\d[\d.]*|\+\d{7,}|\d+E\d+"
# Values that would parse as the type, but not come out as they went in.
_CHANGED_BY = {
    "number": (rf"^({_CODE})$", "a code with a leading zero, a plus or an E", "numbers"),
    pa.float64(): (
        rf"^({_CODE}|{PAST_FLOAT})$",
        "a code, or a number with too many digits",
        "floating-point numbers",
    ),
    ZONELESS: (_OFFSET, "a time with a zone", "times without one"),
    INSTANT: (r"^\d{4}-\d\d-\d\d([T ][\d:.]+)?$", "a time without a zone", "instants"),
}


class _WrongGuess(Exception):
    """The start of a file was not like the rest of it."""


@dataclass(frozen=True)
class Reader:
    """How one column is read from one file."""

    name: str
    own: str | None  # its name in the file, if the file has it
    kind: pa.DataType
    spelling: Spelling
    nulls: Sequence[str]
    is_cast: bool
    is_new: bool
    sampled: bool  # the type and spelling were decided before the rest of the file was seen

    def values(self, block: Block) -> pa.Array:
        """Typed, or as text in which shaping will find what does not fit."""
        own = self.own or ""
        if own in block.typed:
            return block.typed[own]
        written, exact = block.written.get(own), block.exact.get(own)
        if written is None:
            return pa.nulls(block.count, self.kind) if exact is None else self._typed(exact)
        if self.kind in (pa.string(), pa.binary()):
            text = without(written, self.nulls)
            return text if exact is None else pc.coalesce(exact, text)
        may_be_plain = self.spelling.decimal == POINT or not is_fractional(self.kind)
        typed = quickly(without(written, self.nulls), self.kind) if may_be_plain else None
        if typed is not None and exact is None:
            return typed
        tidy = tidied(written, self.nulls)
        text = respelled(tidy, self.kind, self.spelling)
        if self.is_cast and pa.types.is_temporal(self.kind):
            text = pc.replace_substring_regex(text, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        values = self._typed(text if exact is None else pc.coalesce(exact, text))
        unsure = is_number(self.kind) and not self.spelling.decimal
        if self.sampled and (unsure or values.type != self.kind):
            self._check_guess(tidy, block)
        return values

    def changed(self, values: pa.Array) -> tuple[pa.Array, str] | None:
        """Which values the column's type would take but alter, and why their rows are refused."""
        rule = _CHANGED_BY.get(self.kind, _CHANGED_BY["number"] if is_number(self.kind) else None)
        if rule is None or self.is_cast or self.is_new or values.type != pa.string():
            return None
        pattern, found, held = rule
        which = pc.match_substring_regex(values, pattern).fill_null(False)
        fix = f"`cast: {{{self.name}: string}}` keeps such values"
        why = f"{self.name!r} holds {found}, where earlier files had {held} ({fix})"
        return (which, why) if which.true_count else None

    def _typed(self, text: pa.Array) -> pa.Array:
        typed = quickly(text, self.kind)
        return text if typed is None else typed

    def _check_guess(self, tidy: pa.Array, block: Block) -> None:
        seen = sight(tidy, lambda _: [""], self.spelling.dates)
        found = seen.evidence(self.spelling.decimal)
        wanted = choose(found, self.kind) if self.is_new else widen(found, self.kind)
        setting = "decimal" if is_number(self.kind) else "dates"
        chosen = getattr(self.spelling, setting)
        open_again = seen.proven & CHOICES[setting] - {chosen} or (
            setting in seen.doubts and not chosen
        )
        if open_again or (wanted != self.kind and not self.is_cast):
            raise _WrongGuess


@dataclass(frozen=True)
class FileRead:
    entry: Entry
    sheet: Sheet
    readers: Sequence[Reader]
    unseen: Sequence[str]  # columns with no name that were left out, as they seemed empty

    def chunks(self) -> Iterator[Chunk]:
        for block in self.sheet.blocks():
            if any(block.written[own].null_count < block.count for own in self.unseen):
                raise _WrongGuess
            yield self._chunk(block)

    def _chunk(self, block: Block) -> Chunk:
        columns = {reader.name: reader.values(block) for reader in self.readers}
        for reader in (reader for reader in self.readers if reader.kind == UNKNOWN):
            columns[reader.name] = pa.nulls(block.count)
        rows = pa.record_batch(columns | {FILE: pa.repeat(self.entry.label, block.count)})
        refused: dict[int, str] = {}
        for reader in self.readers:
            if found := reader.changed(columns[reader.name]):
                refused |= dict.fromkeys(pc.indices_nonzero(found[0]).to_pylist(), found[1])
        if not refused:
            return Chunk(rows, locate=block.locate, unreadable=block.unreadable)
        places = sorted(refused)
        kept = [place for place in range(block.count) if place not in refused]
        texts = rows.take(places).drop_columns([FILE]).to_pylist()
        unreadable = [
            (f"{where}: {refused[place]}", json.dumps(row, default=str, ensure_ascii=False))
            for place, where, row in zip(places, block.locate(places), texts, strict=True)
        ]
        return Chunk(
            rows.take(pa.array(kept, pa.int64())),
            locate=lambda positions: block.locate([kept[position] for position in positions]),
            unreadable=[*block.unreadable, *unreadable],
        )


@dataclass(frozen=True)
class Piece:
    place: Place
    files: Sequence[FileRead]
    second_try: Mapping[str, Any]  # the memory with which to start over

    def chunks(self, cancel: Cancel) -> Iterator[Chunk]:
        """One chunk is parsed while the one before it is written."""
        return one_ahead(self._chunks(cancel))

    def _chunks(self, cancel: Cancel) -> Iterator[Chunk]:
        for file in self.files:
            try:
                for chunk in file.chunks():
                    cancel.check()
                    self._check_unchanged(file.entry)
                    yield chunk
            except _WrongGuess:
                raise FetchAgain(self.second_try) from None
            self._check_unchanged(file.entry)

    def _check_unchanged(self, entry: Entry) -> None:
        if not entry.is_table and self.place.has_changed(entry):
            raise PassingError(
                f"{entry.label} changed while it was being read, so nothing was written. Run again."
            )
