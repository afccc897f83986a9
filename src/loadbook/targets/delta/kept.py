"""Staged files that wait for the next attempt. Notes under `_loadbook/kept/` name them."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.model.resuming import Note, note_from, sealed
from loadbook.targets.delta.staging import DataFile
from loadbook.targets.delta.storage import Lake

_REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class LakeShelf:
    lake: Lake
    folder: str
    live: Callable[[], set[str]]  # the table's own files
    spared: set[str]  # those that this handle has put here

    def notes(self) -> dict[str, Note]:
        paths = [path for path in self.lake.list(self._home) if path.endswith(".json")]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found = zip(paths, pool.map(self.lake.read, paths), strict=True)
            return {
                path.rpartition("/")[2].removesuffix(".json"): note_from(text)
                for path, text in found
                if text is not None
            }

    def put(self, name: str, note: Note, files: Sequence[DataFile] = ()) -> Note:
        note = {**note, "files": [astuple(file) for file in files]}
        # First, since a write that seems to fail may yet land, and another attempt rely on it.
        self.spared.update(f"{self.folder}/{file.path}" for file in files)
        self.lake.write(f"{self._home}/{name}.json", sealed(note))
        return note

    def take(self, note: Note) -> list[DataFile] | None:
        files = _files(note)
        return files if all(map(self._is_whole, files)) else None

    def forget(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(self.lake.delete, (f"{self._home}/{name}.json" for name in names)))

    def remove(self, notes: Iterable[Note]) -> None:
        if paths := self._paths(notes):
            for path in paths - self.live():
                self.lake.delete(path)

    def noted_paths(self) -> set[str]:
        return self._paths(self.notes().values())

    def _paths(self, notes: Iterable[Note]) -> set[str]:
        return {f"{self.folder}/{file.path}" for note in notes for file in _files(note)}

    @property
    def _home(self) -> str:
        return f"{self.folder}/_loadbook/kept"

    def _is_whole(self, file: DataFile) -> bool:
        """A power cut can leave a file at its full length, with nothing in it."""
        try:
            with self.lake.open_input(f"{self.folder}/{file.path}") as source:
                return bool(source.size() == file.size and pq.read_metadata(source).num_rows)
        except (OSError, pa.ArrowInvalid):
            return False


def _files(note: Note) -> list[DataFile]:
    return [
        DataFile(path, size, tuple(map(tuple, partition)), statistics)
        for path, size, partition, statistics in note.get("files", ())
    ]
