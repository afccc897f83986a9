"""A folder of Arrow IPC files, each a table: `{type: arrow_folder, path: exports}`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from loadbook.plugins import (
    Access,
    Cancel,
    Chunk,
    Column,
    Connection,
    Description,
    Load,
    LoadbookError,
    Reading,
    Request,
)


class ArrowFolder:
    def __init__(self, connection: Connection, access: Access) -> None:
        if "path" not in connection.model_extra:
            raise LoadbookError(f"Give the connection {access.name!r} a `path`.")
        self._folder = access.path(connection.model_extra["path"])

    def discover(self, schema: str | None = None) -> list[Description]:
        return [_description(file) for file in self._files().values()]

    def describe(self, load: Load) -> Description:
        if file := self._files().get(load.table):
            return _description(file)
        raise LoadbookError(f"{self._folder} has no {load.table}.arrow. Check the load's `table`.")

    @contextmanager
    def plan(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> Iterator[Reading]:
        """One slice, so that a file which is replaced meanwhile is read as it was or as it is.

        It has rows below `request.since` too. That costs time, and loadbook does the rest."""
        yield Reading(slices=[(self._files()[table.table], request.columns)])

    def read(self, piece: tuple[Path, tuple[str, ...]], cancel: Cancel) -> Iterator[Chunk]:
        file, columns = piece
        with pa.OSFile(str(file)) as opened:
            batches = pa.ipc.open_file(opened)
            for number in range(batches.num_record_batches):
                yield Chunk(batches.get_batch(number).select(columns))

    def close(self) -> None:
        pass

    def _files(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(self._folder.glob("*.arrow"))}


def _description(file: Path) -> Description:
    with pa.OSFile(str(file)) as opened:
        schema = pa.ipc.open_file(opened).schema
    columns = tuple(Column(field.name, field.type, str(field.type)) for field in schema)
    return Description(schema=None, table=file.stem, columns=columns)
