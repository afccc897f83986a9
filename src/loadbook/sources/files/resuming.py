"""A slice of files is the same if their content is, and the way in which it is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loadbook.model.cancel import Cancel
from loadbook.sources.files.pieces import FileRead, Piece


@dataclass(frozen=True)
class FileResumption:
    slices: Sequence[Piece]
    digests: Any  # by path: the content's digest first
    outline = None
    column = None

    def recut(self, outline: Any) -> "FileResumption":
        return self

    def name(self, piece: Piece) -> str:
        return repr([self._facts(file) for file in piece.files])

    def _facts(self, file: FileRead) -> tuple[object, ...]:
        path, facts = file.entry.path, file.sheet.facts
        found = (facts.label, facts.names, sorted(facts.detected.items()))
        return path, self.digests[path][0], found, file.readers

    def basis(self, cancel: Cancel) -> str:
        return "content"

    def is_same_table(self, before: Any, now: Any) -> bool:
        return True

    def is_unchanged(self, piece: Piece, basis: Any, rows: int, cancel: Cancel) -> bool:
        """Its name has said so."""
        return True
