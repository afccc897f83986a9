"""A lake's files, by path below its root. Paths are plain text with `/`, never URL-encoded."""

import errno
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.spec.connections import DeltaConnection
from loadbook.storage.folders import check_folder


class Lake(Protocol):
    """Picklable, and holds no secret's value. Its operations raise OSError: see `explain`."""

    @property
    def is_onelake(self) -> bool: ...

    def uri(self, relative: str) -> str:
        """As deltalake takes it."""

    def options(self) -> dict[str, str] | None:
        """deltalake's `storage_options`. They hold secrets: pass them on and keep none."""

    def open_output(self, relative: str) -> AbstractContextManager[pa.NativeFile]:
        """The file is whole once the block has ended well, and absent if it has not."""

    def open_input(self, relative: str) -> pa.NativeFile:
        """Seekable, and a context manager. Raises FileNotFoundError."""

    def read(self, relative: str) -> bytes | None: ...

    def write(self, relative: str, data: bytes) -> None:
        """A reader finds the old content or the new, never a part."""

    def size(self, relative: str) -> int | None: ...

    def list(self, relative_folder: str, recursive: bool = False) -> list[str]:
        """Files only, sorted, by their paths below the lake's root."""

    def objects(self, relative_folder: str, recursive: bool) -> dict[str, Any]:
        """By path: each file's `size` and `last_modified`."""

    def names_after(self, relative_folder: str, name: str) -> Iterable[str]:
        """Names in a folder, in any order: at least those of the files that sort after `name`."""

    def delete(self, relative: str) -> None: ...

    def explain(self, error: BaseException) -> LoadbookError | None:
        """The cause and fix of a storage fault, ours or deltalake's. None for any other error."""


def locate(connection: DeltaConnection, access: Access) -> Lake:
    bucket = connection.bucket()
    if bucket is None:
        return LocalLake(access.name, access.path(connection.path))
    from loadbook.storage.cloud import CloudLake

    return CloudLake(connection, bucket, access)


def lake_address(connection: DeltaConnection, access: Access) -> str:
    """One text for every spelling of a lake's root, with no slash at its end."""
    bucket = connection.bucket()
    if bucket is None:
        return access.path(connection.path).as_posix().rstrip("/")
    if connection.endpoint:
        server = connection.endpoint.lower().removesuffix(f"/{bucket.account}")
        root = "/".join(filter(None, (server, bucket.account, bucket.name)))
    elif bucket.cloud == "s3":
        root = f"s3://{bucket.name}"
    else:
        domain = "fabric.microsoft.com" if bucket.is_onelake else "core.windows.net"
        host = (bucket.host or f"{bucket.account}.dfs.{domain}").replace(".blob.", ".dfs.")
        root = f"abfss://{bucket.name.lower()}@{host}"
    return f"{root}/{bucket.folder}".rstrip("/")


_NO_ROOM = "The disk is full. Free some space, then run again."
_NO_RIGHTS = "This user may not read or write there. Grant the rights, or change `path`."
_IN_THE_WAY = "A file stands where a folder is needed. Move it, or change `path` or `target_table`."
_LOCAL_FAULTS = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: "The disk quota is used up. Free some space, then run again.",
    errno.EFBIG: "A file grew past the size that this disk or user allows. Raise that limit.",
    errno.EACCES: _NO_RIGHTS,
    errno.EPERM: _NO_RIGHTS,
    errno.EROFS: "The disk is read-only. Mount it for writing, or change `path`.",
    errno.ENOTDIR: _IN_THE_WAY,
    errno.EEXIST: _IN_THE_WAY,
    errno.ENAMETOOLONG: "A name is too long for this disk. Give a shorter `target_table`.",
    errno.EMFILE: "Too many files are open. Raise `ulimit -n`, or use fewer workers.",
}
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)  # as a network disk gives them


@dataclass(frozen=True)
class LocalLake:
    name: str
    root: Path
    is_onelake = False

    def uri(self, relative: str) -> str:
        check_folder((self.root / relative).as_posix())
        return (self.root / relative).as_uri()

    def options(self) -> None:
        return None

    @contextmanager
    def open_output(self, relative: str) -> Iterator[pa.NativeFile]:
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(str(path), "wb") as sink:
                yield sink
        except BaseException:
            with suppress(OSError):
                path.unlink()
            raise

    def open_input(self, relative: str) -> pa.NativeFile:
        return pa.OSFile(str(self.root / relative))

    def read(self, relative: str) -> bytes | None:
        try:
            with open(f"{self.root}/{relative}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, relative: str, data: bytes) -> None:
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def size(self, relative: str) -> int | None:
        try:
            return (self.root / relative).stat().st_size
        except FileNotFoundError:
            return None

    def list(self, relative_folder: str, recursive: bool = False) -> list[str]:
        def unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        found: list[str] = []
        for folder, _, names in os.walk(self.root / relative_folder, onerror=unless_absent):
            below = Path(folder).relative_to(self.root)
            found += [(below / name).as_posix() for name in names]
            if not recursive:
                break
        return sorted(found)

    def objects(self, relative_folder: str, recursive: bool) -> dict[str, Any]:
        found = {}
        for path in self.list(relative_folder, recursive):
            with suppress(FileNotFoundError):
                facts = (self.root / path).stat()
                changed = datetime.fromtimestamp(facts.st_mtime, UTC)
                found[path] = {"size": facts.st_size, "last_modified": changed}
        return found

    def names_after(self, relative_folder: str, name: str) -> Iterable[str]:
        try:
            return os.listdir(f"{self.root}/{relative_folder}")  # noqa: PTH208 (thrice as quick)
        except FileNotFoundError:
            return ()

    def delete(self, relative: str) -> None:
        (self.root / relative).unlink(missing_ok=True)

    def explain(self, error: BaseException) -> LoadbookError | None:
        if isinstance(error, LoadbookError):
            return None
        for code in (*_LOCAL_FAULTS, *_PASSING):
            # deltalake passes the system's error on as text only.
            if getattr(error, "errno", None) == code or _names_code(str(error), code):
                is_of_one_path = _LOCAL_FAULTS.get(code) in (_NO_RIGHTS, _IN_THE_WAY)
                place = self._at_fault(error) if is_of_one_path else self.root
                start = f"Connection '{self.name}' cannot use {place} ({os.strerror(code)})."
                if code in _PASSING:
                    return PassingError(f"{start} Check the disk and its mount.")
                return LoadbookError(f"{start} {_LOCAL_FAULTS[code]}")
        return None

    def _at_fault(self, error: BaseException) -> Path:
        """The last that can be seen on the way to the path which the error names."""
        named = re.search(re.escape(str(self.root)) + r"""/[^\s'":]+""", str(error))
        path = Path(getattr(error, "filename", None) or (named[0] if named else self.root))
        seen = next((one for one in (path, *path.parents) if os.path.lexists(one)), path)
        # A file that can be read was to be replaced or removed, which its folder decides.
        is_refusal = isinstance(error, PermissionError) and seen.is_file()
        return seen.parent if is_refusal and os.access(seen, os.R_OK) else seen


def _names_code(text: str, code: int) -> bool:
    return any(form.format(code) in text for form in ("(os error {})", "code: {},", "[errno {}]"))
