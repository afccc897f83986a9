"""Keep one table's events on disk, as they came, until its load asks for them."""

import struct
from bisect import bisect_right
from collections.abc import Iterator

from loadbook.model.nameless import NamelessFile, Span

INSERT, UPDATE, DELETE, EMPTIED, PARTIAL = range(5)  # the last holds edits of a JSON value

Record = tuple[int, int, int, int, bytes]  # kind, where it ends, microseconds, layout, rows

_HEAD = struct.Struct("<BQqIQ")


class Spool:
    """All the tables of a pass share one file, since there may be thousands."""

    def __init__(self, file: NamelessFile) -> None:
        self._file = file
        self._pieces: list[tuple[int, Span]] = []  # and how many of our bytes come before each
        self._held = bytearray()
        self._written = 0
        self.latest = 0  # no record lies further on
        self.broken: tuple[int, str] = (0, "")  # the last place that the log cannot carry, and why

    @property
    def size(self) -> int:
        return self._written + len(self._held)

    def add(self, kind: int, at: int, micros: int, layout: int, rows: bytes) -> None:
        self._held += _HEAD.pack(kind, at, micros, layout, len(rows))
        self._held += rows
        self.latest = at

    def flush(self) -> None:
        if self._held:
            self._pieces.append((self._written, self._file.append(self._held)))
            self._written += len(self._held)
            self._held = bytearray()

    def cut(self, size: int) -> None:
        """Forget what was added since it had this size."""
        while self._written > size:
            self._written, span = self._pieces.pop()
            if self._written < size:
                self._pieces.append((self._written, span._replace(size=size - self._written)))
                self._written = size
        del self._held[size - self._written :]

    def records(self, start: int = 0) -> Iterator[Record]:
        """Those that were added since it had this size."""
        if start < self._written:
            first = bisect_right(self._pieces, start, key=lambda piece: piece[0]) - 1
            for before, span in self._pieces[first:]:
                yield from _records(self._file.read(span), max(start - before, 0))
        yield from _records(bytes(self._held[max(start - self._written, 0) :]), 0)


def _records(data: bytes, start: int) -> Iterator[Record]:
    while start < len(data):
        kind, at, micros, layout, size = _HEAD.unpack_from(data, start)
        start += _HEAD.size + size
        yield kind, at, micros, layout, data[start - size : start]
