"""Short visits to a DuckDB file, which admits one process at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.storage import duckdb_lock
from loadbook.targets.relational import literal

MEMORY_BYTES = 512 << 20
VECTOR_ROWS = 2048
CATALOG = "_lb_target"  # not the file's name, which could be taken for a schema's

_TOO_LARGE = "Drop the table's indexes, which must fit in memory, or leave out its largest columns."
_FIXES = {
    "No space left": "Free some disk space, then run again.",
    "Permission denied": "Let this user write to the file and its folder.",
    "Read-only file system": "Mount the disk for writing, or change `path`.",
    "not a valid DuckDB": "Check `path`.",
    "Constraint Error": "Mend the rows in the source, or drop the constraint.",
    "Out of Memory": _TOO_LARGE,
    "failed to pin block": _TOO_LARGE,
}


@dataclass(frozen=True)
class DuckdbFile:
    name: str  # the connection's
    path: Path

    @contextmanager
    def visit(
        self, scratch: Path, cancel: Cancel, *, write: bool = False, row_bytes: int = 0
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """The file is closed afterwards, which undoes a transaction left open."""
        with (
            duckdb_lock.turn_at(self.path, cancel.check),
            self.explained(),
            duckdb.connect(config=_settings(scratch)) as session,
            cancel.ends(session.interrupt),
        ):
            if write:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            how = f"ROW_GROUP_SIZE {_group_rows(row_bytes)}" if write else "READ_ONLY"
            self._attach(session, cancel, how)
            yield session

    def _attach(self, session: duckdb.DuckDBPyConnection, cancel: Cancel, how: str) -> None:
        attach = f"ATTACH {literal(str(self.path))} AS {CATALOG} (TYPE duckdb, {how})"
        try:
            duckdb_lock.attach_when_free(session, attach, cancel.check)
        except duckdb.Error as error:
            if not duckdb_lock.is_busy(error):
                raise
            raise PassingError(
                f"Connection '{self.name}' waited {duckdb_lock.LOCK_WAIT_SECONDS:.0f} s for "
                f"{self.path}. DuckDB lets one program at a time use a file: close it in "
                f"the other one. {error}"
            ) from None
        session.execute(f"USE {CATALOG}; SET TimeZone = 'UTC'")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            said = str(error).partition("\n")[0].rstrip(". ")
            fix = next((fix for sign, fix in _FIXES.items() if sign in said), "")
            raise LoadbookError(
                f"Connection '{self.name}' cannot use {self.path}: {said}. {fix}".strip()
            ) from None


def _group_rows(row_bytes: int) -> int:
    """DuckDB builds a row group in memory. Its usual size suits rows of up to about 500 bytes."""
    vectors = MEMORY_BYTES // 8 // (row_bytes + 1) // VECTOR_ROWS
    return VECTOR_ROWS * max(1, min(vectors, 60))


def _settings(scratch: Path) -> dict[str, str | bool | int | float | list[str]]:
    return {
        "memory_limit": f"{MEMORY_BYTES}B",
        "threads": 2,  # each holds a row group of its own
        "write_buffer_row_group_count": 1,
        "temp_directory": str(scratch / "duckdb-target-spill"),
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
