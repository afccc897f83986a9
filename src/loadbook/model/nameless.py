"""A scratch file for values that are not yet masked."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from loadbook.errors import LoadbookError


class Span(NamedTuple):
    offset: int
    size: int


class NamelessFile:
    """It is in no folder's listing, and the system frees it when the process ends, even by a kill.

    Any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._size = 0
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def append(self, data: bytes | bytearray | memoryview) -> Span:
        rest = memoryview(data)
        with self._lock, self._explained():
            span = Span(self._file.seek(self._size), len(rest))
            while rest:
                rest = rest[self._file.write(rest) :]
            self._size += span.size
        return span

    def read(self, span: Span) -> bytes:
        with self._lock, self._explained():
            self._file.seek(span.offset)
            data = self._file.read(span.size)
            while len(data) < span.size and (more := self._file.read(span.size - len(data))):
                data += more
        return data

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._file.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Or the source, whose session is open around this, would take the fault for its own."""
        try:
            yield
        except OSError as error:
            raise LoadbookError(
                f"Cannot keep rows in {self._folder}: {error.strerror}. Free some space on that "
                "disk, or let this user write there."
            ) from None
