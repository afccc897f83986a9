"""List and fetch the files of a connection, on a disk or in a bucket."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Protocol

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.sources.files.globs import Glob, is_by_product
from loadbook.sources.files.limits import MAX_FILES, MB
from loadbook.spec.connections import FilesConnection

if TYPE_CHECKING:
    from loadbook.storage.cloud import CloudLake

DELTA_LOG = "_delta_log"
SETTLE_SECONDS = 0.5  # a file must have been still for this long
PATIENCE_SECONDS = 3600  # after this long untouched, a file is not being written, but broken
_COARSE_CLOCK_SECONDS = 2


@dataclass(frozen=True)
class Entry:
    path: str  # below the connection's folder
    size: int
    changed_at: float
    mark: str  # differs if the file has been written to, as far as can be seen
    sound: bool = True  # an equal mark proves that the content is the same
    is_table: bool = False  # a folder that holds a Delta table

    @property
    def label(self) -> str:
        return shown(self.path)

    @property
    def stamp(self) -> str | None:
        return hashlib.sha256(self.mark.encode()).hexdigest()[:16] if self.sound else None

    @property
    def is_recent(self) -> bool:
        return time.time() - self.changed_at < PATIENCE_SECONDS


def shown(path: str) -> str:
    """A name may hold bytes that are not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Place(Protocol):
    """Picklable. Its operations raise OSError, which `explained` puts into words."""

    @property
    def address(self) -> str: ...

    def entries(self, glob: Glob) -> Iterator[Entry]:
        """At least the files that may match, and a file of each Delta log among them."""

    def busy(self, entries: Collection[Entry], cancel: Cancel) -> dict[str, str]:
        """Those that are being written, each with the sign of it."""

    def has_changed(self, entry: Entry) -> bool:
        """Whether what `local` gave may no longer be what was listed."""

    def local(self, entry: Entry, copy: Path, cancel: Cancel) -> Path: ...

    def delta_access(self, path: str) -> tuple[str, dict[str, str] | None]: ...

    def explain(self, error: Exception) -> LoadbookError | None: ...


def place_of(connection: FilesConnection, access: Access) -> Place:
    if (bucket := connection.bucket()) is None:
        return Disk(access.name, access.path(connection.path))
    from loadbook.storage.cloud import CloudLake

    return Cloud(CloudLake(connection, bucket, access))


@contextmanager
def explained(place: Place) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise PassingError(
            f"A file in {place.address} was moved or removed while it was being read "
            f"({Path(error.filename or '?').name}). Run again."
        ) from None
    except OSError as error:
        raise place.explain(error) or LoadbookError(
            f"The files in {place.address} cannot be read: {error}."
        ) from None


def matching(place: Place, glob: Glob) -> tuple[list[Entry], list[Entry]]:
    """What the pattern names, in the order of their paths; and what is on its way there.

    The files of a Delta table are never read singly: some hold rows that it has deleted."""
    found, coming = [], []
    tables: set[str] = set()
    for entry in place.entries(glob):
        table, is_log, _ = f"/{entry.path}".partition(f"/{DELTA_LOG}/")
        if is_log:
            tables.add(table[1:] or ".")
        elif glob.awaits(entry.path):
            coming += [entry] if entry.is_recent else []
        elif glob.matches(entry.path):
            found.append(entry)
        if len(found) > MAX_FILES:
            raise LoadbookError(
                f"More than {MAX_FILES:,} files match {glob.pattern!r}, which is the limit. "
                "Narrow the pattern, or move files that have been loaded elsewhere."
            )
    by_path = {}
    wanted = set(filter(glob.matches, tables))
    for entry in found:
        above = tables and tables.intersection(map(str, PurePosixPath(entry.path).parents))
        wanted |= above
        if not above:
            by_path[entry.path] = entry
    by_path |= {table: Entry(table, 0, 0, "", sound=False, is_table=True) for table in wanted}
    return [by_path[path] for path in sorted(by_path)], coming


@dataclass(frozen=True)
class Disk:
    name: str
    root: Path

    @property
    def address(self) -> str:
        return str(self.root)

    def entries(self, glob: Glob) -> Iterator[Entry]:
        if not self.root.is_dir():
            raise LoadbookError(
                f"Connection {self.name!r} has the path {self.root}, which is not a folder. "
                "Correct `path`, or mount the folder."
            )
        if glob.folder and glob.names_one and not (self.root / glob.folder).is_dir():
            return self._walk(glob.folder.rpartition("/")[0], 0, ())
        return self._walk(glob.folder, glob.depth, ())

    def _walk(self, folder: str, depth: int | None, above: tuple[Path, ...]) -> Iterator[Entry]:
        here = (self.root / folder).resolve()
        prefix = f"{folder}/" if folder else ""
        if here in above or not here.is_dir():  # a link may lead back up
            return
        if (here / DELTA_LOG).is_dir():
            yield Entry(f"{prefix}{DELTA_LOG}/", 0, 0, "")
        if depth is not None and depth < 0:
            return
        for name in sorted(os.listdir(here)):  # noqa: PTH208
            with suppress(FileNotFoundError):  # it has just been renamed, or is a broken link
                status = (here / name).stat()
                if stat.S_ISREG(status.st_mode):
                    yield self._entry(prefix + name, status)
                elif stat.S_ISDIR(status.st_mode) and name != DELTA_LOG and not is_by_product(name):
                    deeper = None if depth is None else depth - 1
                    if deeper != -1 or os.access(here / name, os.X_OK):
                        yield from self._walk(prefix + name, deeper, (*above, here))

    @staticmethod
    def _entry(path: str, status: os.stat_result) -> Entry:
        """Anyone can set a file's modified time back, but not its ctime. Windows has no such."""
        changed_at = status.st_ctime if os.name == "posix" else status.st_mtime
        coarse = status.st_ctime_ns % 10_000_000 == 0
        same_tick = coarse and time.time() - changed_at < _COARSE_CLOCK_SECONDS
        mark = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        return Entry(path, status.st_size, changed_at, mark, os.name == "posix" and not same_tick)

    def busy(self, entries: Collection[Entry], cancel: Cancel) -> dict[str, str]:
        recent = [entry for entry in entries if entry.is_recent]
        if not recent:
            return {}
        written = _open_for_writing()
        still_for = time.time() - max(entry.changed_at for entry in recent)
        cancel.sleep(min(SETTLE_SECONDS, max(0, SETTLE_SECONDS - still_for)))
        found = {}
        for entry in recent:
            if self.has_changed(entry):
                found[entry.path] = "it is still changing"
            elif written and str((self.root / entry.path).resolve()) in written:
                found[entry.path] = "a program has it open for writing"
        return found

    def has_changed(self, entry: Entry) -> bool:
        try:
            return self._entry(entry.path, (self.root / entry.path).stat()).mark != entry.mark
        except FileNotFoundError:
            return True

    def local(self, entry: Entry, copy: Path, cancel: Cancel) -> Path:
        return self.root / entry.path

    def delta_access(self, path: str) -> tuple[str, None]:
        return (self.root / path).as_uri(), None

    def explain(self, error: Exception) -> LoadbookError | None:
        if isinstance(error, PermissionError):
            return LoadbookError(
                f"This user may not read {error.filename}. Grant the right, or leave it out with "
                "a narrower `files` pattern."
            )
        return None


def _open_for_writing() -> set[str]:
    """As far as this user can see, and only where the system tells how a file was opened."""
    import psutil

    if not psutil.LINUX:
        return set()
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if file.mode != "r"
    }


@dataclass(frozen=True)
class Cloud:
    """An object appears whole or not at all, and its ETag changes with its content."""

    lake: "CloudLake"

    @property
    def address(self) -> str:
        return self.lake.location.path

    def entries(self, glob: Glob) -> Iterator[Entry]:
        # One level is not enough where the pattern may name Delta tables, which are folders.
        flat = glob.depth == 0 and "." in glob.pattern.rpartition("/")[2]
        flat = flat and not glob.pattern.lower().endswith(".parquet")
        listed = self.lake.objects(glob.folder, recursive=not flat)
        if glob.names_one and glob.folder and not listed:
            listed = self.lake.objects(glob.folder.rpartition("/")[0], recursive=False)
        folders = {path.rpartition("/")[0] for path in listed}
        for path, about in listed.items():
            if about["size"] or path not in folders:  # or it only marks a folder
                changed_at = about["last_modified"].timestamp()
                entry = Entry(path, about["size"], changed_at, about["e_tag"] or "")
                yield replace(entry, sound=bool(entry.mark))

    def busy(self, entries: Collection[Entry], cancel: Cancel) -> dict[str, str]:
        return {}

    def has_changed(self, entry: Entry) -> bool:
        return False

    def local(self, entry: Entry, copy: Path, cancel: Cancel) -> Path:
        with copy.open("wb") as sink:
            for start in range(0, entry.size, 16 * MB):
                cancel.check()
                end = min(entry.size, start + 16 * MB)
                data, mark = self.lake.read_range(entry.path, start, end)
                if (mark or "").strip('"') != entry.mark.strip('"'):
                    raise PassingError(f"{entry.path} was replaced while it was read. Run again.")
                sink.write(data)
        return copy

    def delta_access(self, path: str) -> tuple[str, dict[str, str]]:
        return self.lake.uri("" if path == "." else path), self.lake.options()

    def explain(self, error: Exception) -> LoadbookError | None:
        return self.lake.explain(error)
