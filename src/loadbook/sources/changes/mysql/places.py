"""Places in a binary log, which is a series of numbered files."""

import re
from dataclasses import dataclass

from loadbook.model.receipt import Position

FIRST_OFFSET = 4
_OFFSET_BITS = 40  # one transaction can take a file far past 4 GB
_TEXT = re.compile(r"(.+\.\d+):(\d+)@(\d+)")


@dataclass(frozen=True)
class Place:
    file: str
    offset: int
    begun: int = 0  # the file's start, in Unix seconds: a log that is reset uses its names again

    @property
    def at(self) -> int:
        return (int(self.file.rpartition(".")[2]) << _OFFSET_BITS) + self.offset

    def moved(self, at: int) -> "Place":
        number, offset = divmod(at, 1 << _OFFSET_BITS)
        return Place(f"{self.file.rpartition('.')[0]}.{number:06}", offset)

    def position(self, log: str, facts: object = None) -> Position:
        return Position(log, self.at, f"{self}@{self.begun}", facts)

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}"


def place_of(position: Position, log: str) -> Place | None:
    """None for a position in another log."""
    parts = _TEXT.fullmatch(position.text) if position.log == log else None
    return Place(parts[1], int(parts[2]), int(parts[3])) if parts else None
