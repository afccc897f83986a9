"""Keep one table's events in a file, as they came, until its load asks for them."""

import struct
from collections.abc import Iterator
from pathlib import Path

INSERT, UPDATE, DELETE, EMPTIED, PARTIAL = range(5)  # the last holds edits of a JSON value

Record = tuple[int, int, int, int, bytes]  # kind, where it ends, microseconds, layout, rows

_HEAD = struct.Struct("<BQqIQ")


class Spool:
    """The file is open only while it is written or read: there may be thousands of tables."""

    def __init__(self, path: Path) -> None:
        self._path = path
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
            with self._path.open("ab" if self._written else "wb") as file:
                self._written += file.write(self._held)
            self._held = bytearray()

    def cut(self, size: int) -> None:
        if size < self._written:
            with self._path.open("r+b") as file:
                self._written = file.truncate(size)
        del self._held[size - self._written :]

    def records(self, start: int = 0) -> Iterator[Record]:
        """Those that were flushed, from this byte on."""
        if start >= self._written:
            return
        with self._path.open("rb", buffering=1 << 18) as file:
            file.seek(start)
            while head := file.read(_HEAD.size):
                kind, at, micros, layout, size = _HEAD.unpack(head)
                yield kind, at, micros, layout, file.read(size)
