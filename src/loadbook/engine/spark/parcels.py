"""Carry a value, and the scratch files that it names, through the target's own storage."""

import io
import pickle
import uuid
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.compare.shelves import needing_room
from loadbook.targets.delta.staging import DataFile
from loadbook.targets.delta.storage import Lake

_BLOCK = 8 << 20
_CODEC = "lz4"


@dataclass(frozen=True)
class Depot:
    """Files in a table's folder. They are named as its attempt's staged files are, so whatever
    sweeps up after an attempt takes these too."""

    lake: Lake
    folder: str
    prefix: str

    @property
    def sign(self) -> str:
        """It exists while the driver waits for work."""
        return f"{self.folder}/{self.prefix}.open"

    def is_open(self) -> bool:
        return self.lake.size(self.sign) is not None

    def new_name(self) -> str:
        return f"{self.folder}/{self.prefix}-{uuid.uuid4().hex[:12]}.parcel"

    def sweep(self, but: Container[str] = ()) -> None:
        for path in self.lake.list(self.folder, recursive=True):
            if path.rpartition("/")[2].startswith(self.prefix) and path not in but:
                self.lake.delete(path)

    def send(self, file: Path) -> str:
        name = self.new_name()
        with self.lake.open_output(name) as sink, file.open("rb") as source:
            while block := source.read(_BLOCK):
                packed = pa.compress(block, _CODEC)
                sink.write(len(block).to_bytes(4) + packed.size.to_bytes(4))
                sink.write(packed)
        return name

    def fetch(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self.lake.open_input(name) as source, file.open("wb") as sink:
            while sizes := source.read(8):
                size, packed = int.from_bytes(sizes[:4]), int.from_bytes(sizes[4:])
                block = pa.decompress(source.read(packed), size, _CODEC)
                with needing_room(file.parent):
                    sink.write(block)


class Packer(pickle.Pickler):
    """`stand_in` names the objects that the other side has its own of."""

    def __init__(
        self, depot: Depot, scratch: Path, stand_in: Callable[[Any], Any] = lambda _: None
    ) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self._depot, self._scratch, self._stand_in = depot, scratch, stand_in
        self.sent: list[str] = []
        self.staged: list[str] = []  # the data files that the value names

    def pack(self, value: object) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, DataFile):
            self.staged.append(f"{self._depot.folder}/{value.path}")
        elif isinstance(value, Path) and value.is_relative_to(self._scratch):
            name = self._depot.send(value) if value.is_file() else None
            self.sent += [name] if name else []
            return "scratch", value.relative_to(self._scratch).as_posix(), name
        return self._stand_in(value)

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, pa.RecordBatch | pa.Table):
            return NotImplemented
        sink = pa.BufferOutputStream()  # pickled as it is, a slice takes all of its parent along
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write(value)
        return _rows, (sink.getvalue().to_pybytes(), isinstance(value, pa.Table))


def _rows(data: bytes, as_table: bool) -> Any:
    reader = pa.ipc.open_stream(data)
    return reader.read_all() if as_table else reader.read_next_batch()


class Unpacker(pickle.Unpickler):
    def __init__(
        self, data: bytes, depot: Depot, scratch: Path, own: Mapping[str, Callable[..., Any]]
    ) -> None:
        super().__init__(io.BytesIO(data))
        self._depot, self._scratch, self._own = depot, scratch, own

    def persistent_load(self, key: Any) -> Any:
        kind, *facts = key
        if kind != "scratch":
            return self._own[kind](*facts)
        relative, name = facts
        if name:
            self._depot.fetch(name, self._scratch / relative)
        return self._scratch / relative
