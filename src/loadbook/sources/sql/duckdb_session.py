"""A short, read-only visit to a DuckDB file, which nobody can write to while it is open."""

import tempfile
import threading
import uuid
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import duckdb
import pyarrow as pa

from loadbook.model.source import Chunk
from loadbook.sources.sql.dialect import Query
from loadbook.sources.sql.duckdb_types import finish
from loadbook.sources.sql.rows import CHUNK_BYTES
from loadbook.sources.sql.values import quoted_name, quoted_text
from loadbook.storage.duckdb_lock import attach_when_free, turn_at

MEMORY_LIMIT = "512MB"

_ROWS_AT_ONCE = 8192


class DuckdbSession:
    """The file is opened by the first statement, so that waiting for it can be interrupted."""

    def __init__(self, path: Path, catalog: str, scratch: Path) -> None:
        self._path, self._catalog, self._scratch = path, catalog, scratch
        self._interrupted = threading.Event()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._opened = ExitStack()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self._open().execute(sql).fetchall()

    def chunks(self, query: Query) -> Generator[Chunk, None, None]:
        """By way of a copy, so that the file is free while its rows are loaded, perhaps into it."""
        result = self._open().sql(query.sql).to_arrow_reader(_ROWS_AT_ONCE)
        with tempfile.TemporaryFile(dir=self._scratch if self._scratch.is_dir() else None) as copy:
            with result:
                self._copy(result, copy)
            self.close()
            copy.seek(0)
            for batch in pa.ipc.open_stream(copy):
                yield finish(batch, query)

    def interrupt(self) -> None:
        self._interrupted.set()
        if connection := self._connection:
            connection.interrupt()

    def close(self) -> None:
        self._connection = None
        self._opened.close()

    def _copy(self, result: pa.RecordBatchReader, copy: IO[bytes]) -> None:
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(copy, result.schema, options=options) as writer:
            for batch in result:
                self._check()
                rows = max(1, len(batch) * CHUNK_BYTES // (batch.nbytes + 1))
                writer.write_table(pa.Table.from_batches([batch]), max_chunksize=rows)

    def _open(self) -> duckdb.DuckDBPyConnection:
        if self._connection:
            return self._connection
        self._opened.enter_context(turn_at(self._path, self._check))
        with suppress(OSError):  # a project that cannot be written to can still be asked about
            self._scratch.mkdir(parents=True, exist_ok=True)
        settings: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": MEMORY_LIMIT,
            "threads": 2,
            "temp_directory": str(self._scratch / f"duckdb-source-{uuid.uuid4().hex}"),
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        connection = self._opened.enter_context(duckdb.connect(config=settings))
        file, name = quoted_text(str(self._path)), quoted_name(self._catalog)
        attach = f"ATTACH {file} AS {name} (TYPE duckdb, READ_ONLY)"
        attach_when_free(connection, attach, self._check)
        connection.execute(f"USE {name}.main; SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
        self._connection = connection
        return connection

    def _check(self) -> None:
        if self._interrupted.is_set():
            raise duckdb.InterruptException("Interrupted")
