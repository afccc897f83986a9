"""A short, read-only visit to a DuckDB file, which nobody can write to while it is open."""

import tempfile
import threading
import time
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

LOCK_WAIT_SECONDS = 60.0
MEMORY_LIMIT = "512MB"
BUSY = "Could not set lock|being used by another process|Unique file handle conflict"

_ROWS_AT_ONCE = 8192
_POLL_SECONDS = 0.05
# The file's lock belongs to the whole process, and goes when any one reader closes the file.
_TURNS: dict[Path, threading.Lock] = {}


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
        turn = _TURNS.setdefault(self._path, threading.Lock())
        while not turn.acquire(timeout=_POLL_SECONDS):
            self._check()
        self._opened.callback(turn.release)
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
        self._attach(connection)
        connection.execute(
            f"USE {quoted_name(self._catalog)}.main; SET TimeZone = 'UTC';"
            " SET Calendar = 'gregorian'; SET enable_progress_bar = false"
        )
        self._connection = connection
        return connection

    def _attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        file, name = quoted_text(str(self._path)), quoted_name(self._catalog)
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                connection.execute(f"ATTACH {file} AS {name} (TYPE duckdb, READ_ONLY)")
                return
            except duckdb.Error as error:
                busy = any(sign in str(error) for sign in BUSY.split("|"))
                if not busy or time.monotonic() > deadline:
                    raise
            self._interrupted.wait(_POLL_SECONDS)
            self._check()

    def _check(self) -> None:
        if self._interrupted.is_set():
            raise duckdb.InterruptException("Interrupted")
