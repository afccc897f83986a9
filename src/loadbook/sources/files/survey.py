"""Look through a file's values: all of them, or in a large file the first few MB."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from loadbook.model.cancel import Cancel
from loadbook.sources.files.blocks import Block, Sheet
from loadbook.sources.files.delimited import Delimited
from loadbook.sources.files.numbers import COMMA, POINT
from loadbook.sources.files.spelling import (
    Sighting,
    is_fractional,
    is_number,
    quickly,
    sight,
    tidied,
)
from loadbook.sources.inference import TEXT, TIMES, UNKNOWN, choose, examine
from loadbook.spec.formats import Format

SAMPLE_BLOCKS = 2


@dataclass
class Survey:
    """Columns go by their names in the table, which `names` gives for the file's own."""

    sheet: Sheet
    names: Mapping[str, str]
    given: Format
    settled: Mapping[str, pa.DataType]  # by a cast, or by earlier runs
    seen: dict[str, Sighting] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # the columns that hold any value
    rows: int = 0
    sampled: bool = False

    def look(self, cancel: Cancel, *, thorough: bool) -> None:
        facts = self.sheet.facts
        self.rows, self.sampled = 0, False
        self.seen = {name: Sighting() for name in self.names.values()}
        if facts.declared:
            self._look_at_floats(cancel)
            return
        for number, block in enumerate(self.sheet.blocks()):
            cancel.check()
            if number == SAMPLE_BLOCKS and not thorough and isinstance(self.sheet, Delimited):
                self.sampled = True
                break
            self.rows += block.count
            for own, name in self.names.items():
                self._add(block, own, name)
        if facts.detected.get("delimiter") == COMMA or facts.texts:
            # Who writes JSON or separates values with commas, and writes 1.234 means a fraction.
            for name, seen in self.seen.items():
                if POINT in seen.doubts.get("decimal", ("",))[0]:
                    self.seen[name] = replace(seen, usual=seen.usual | {POINT})

    def _look_at_floats(self, cancel: Cancel) -> None:
        """Where exact numbers are held, only their values tell which type holds them too."""
        floats = {
            own: name
            for own, name in self.names.items()
            if pa.types.is_floating(self.sheet.facts.declared[own].type)
            and is_number(held := self.settled.get(name, UNKNOWN))
            and not pa.types.is_floating(held)
        }
        for block in self.sheet.blocks() if floats else ():
            cancel.check()
            for own, name in floats.items():
                found = examine(block.typed[own].cast(pa.string()))
                self.seen[name] |= Sighting(found, found)

    def _add(self, block: Block, own: str, name: str) -> None:
        seen, kind = self.seen[name], self.settled.get(name, UNKNOWN)
        written, exact = (_if_any(cells.get(own)) for cells in (block.written, block.exact))
        if written is not None or exact is not None:
            self.used.add(name)
        if kind == pa.string() or (kind == UNKNOWN and seen.is_text):
            return
        if exact is not None:
            found = examine(exact)
            seen |= Sighting(found, found)
        if written is not None and not _tells_nothing_new(written, seen):
            typed_cells = 0 if exact is None else len(exact) - exact.null_count
            tidy = tidied(written, self.given.nulls)
            seen |= sight(tidy, block.locate, self.given.dates, typed_cells)
        if written is not None and own in self.sheet.facts.texts:
            forms = seen.with_point.forms
            seen |= Sighting() if forms and forms <= TIMES else Sighting(TEXT, TEXT)
        self.seen[name] = seen


def _if_any(values: pa.Array | None) -> pa.Array | None:
    return None if values is None or values.null_count == len(values) else values


def _tells_nothing_new(values: pa.Array, seen: Sighting) -> bool:
    kind = choose(seen.with_point)
    if is_fractional(kind) and POINT not in seen.proven:
        return False
    return quickly(values, kind) is not None
