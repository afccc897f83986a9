"""Take a file out of its gzip or zip, and digest what it holds."""

import errno
import gzip
import hashlib
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Protocol

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.sources.files.blocks import Unfinished
from loadbook.sources.files.globs import Glob, is_by_product
from loadbook.sources.files.limits import GROWTH_ALLOWED_UP_TO, MAX_GROWTH, MAX_MEMBERS, MB

TYPES_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".txt", ".dat"), None),  # only their content tells
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".json": "json",
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
}
_GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_TAR = (b"ustar\0", b"ustar ")
EMPTY = hashlib.sha256().hexdigest()[:32]
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_ABOUT_THE_DATA = re.compile(r"read.?me|licen[cs]e|manifest|checksums?", re.IGNORECASE)
_OTHER_ARCHIVES = {
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf": "7z",
    b"Rar!\x1a": "RAR",
}


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class Part:
    """A plain file on a local disk."""

    path: Path
    label: str
    name: str  # its own, without that of its packing
    digest: str
    was_packed: bool = False
    copies: tuple[str, ...] = ()  # other members of its archive with the same content, left out


@contextmanager
def damage_told(label: str) -> Iterator[None]:
    """zipfile has many ways to fail, and seeks wherever a damaged list of contents tells it to."""
    try:
        yield
    except EOFError:
        raise Unfinished("the archive breaks off") from None
    except (zipfile.BadZipFile, zlib.error, RuntimeError, UnicodeError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # the disk's fault
        raise LoadbookError(f"{label} is damaged ({error}). Have it sent again.") from None


def content_digest(parts: list[Part]) -> str:
    """The same for the same data, however it was packed."""
    if len(parts) == 1:
        return parts[0].digest
    return hashlib.sha256("".join(sorted(part.digest for part in parts)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Unpacker:
    scratch: Path
    cancel: Cancel
    member: str | None

    def parts(self, path: Path, label: str) -> list[Part]:
        with path.open("rb") as file:
            head = file.read(8)
            file.seek(0)
            if kind := next(
                (n for mark, n in _OTHER_ARCHIVES.items() if head.startswith(mark)), ""
            ):
                raise LoadbookError(f"{label} is packed with {kind}. Have it sent as gzip or zip.")
            with damage_told(label):
                if head.startswith(_GZIP):
                    name = re.sub(r"(?i)\.gz(ip)?$", "", label)
                    return [self._copied(gzip.GzipFile(fileobj=file), label, name, _room(path))]
                if head.startswith(ZIP) and (members := self._members(path, label)) is not None:
                    return members
            digest = hashlib.sha256()
            while data := file.read(MB):
                self.cancel.check()
                digest.update(data)
        return [Part(path, label, label, digest.hexdigest()[:32])]

    def _members(self, path: Path, label: str) -> list[Part] | None:
        """None for a workbook, which is a zip too."""
        if not zipfile.is_zipfile(path):
            raise Unfinished("the list of contents at its end is missing")
        with zipfile.ZipFile(path) as archive:
            if _WORKBOOK_PARTS & set(archive.namelist()):
                return None
            members = self._chosen(archive, label)
            if sum(member.file_size for member in members) > _room(path):
                raise _too_large(label)
            parts: dict[str, Part] = {}
            for member in members:
                inner = f"{label}/{member.filename}"
                try:
                    with archive.open(member) as file:
                        part = self._copied(file, inner, inner, member.file_size)
                except (RuntimeError, NotImplementedError):
                    raise LoadbookError(
                        f"{inner} has a password, or is packed in an unusual way. Have it sent as "
                        "a plain zip."
                    ) from None
                first = parts.setdefault(part.digest, part)
                if first is not part and member.file_size:
                    parts[part.digest] = replace(first, copies=(*first.copies, inner))
        return list(parts.values())

    def _chosen(self, archive: zipfile.ZipFile, label: str) -> list[zipfile.ZipInfo]:
        if len(archive.infolist()) > MAX_MEMBERS:
            raise LoadbookError(
                f"{label} holds more than {MAX_MEMBERS:,} files, the limit. Unpack it first."
            )
        members = (
            (PurePosixPath(member.filename.replace("\\", "/")), member)  # as PowerShell writes it
            for member in archive.infolist()
            if not member.filename.endswith(("/", "\\"))
        )
        files: dict[PurePosixPath, list[zipfile.ZipInfo]] = {}  # a zip may hold one name twice
        for name, member in members:
            if not any(map(is_by_product, name.parts)):
                files.setdefault(name, []).append(member)
        if self.member:
            glob = Glob(self.member)
            chosen = [n for n in files if glob.matches(str(n)) or glob.matches(n.name)]
        else:
            suffixes = {*TYPES_BY_SUFFIX, ".gz", ".zip"}  # to be refused, not passed over
            data = [n for n in files if n.suffix.lower() in suffixes or len(files) == 1]
            chosen = [name for name in data if not _ABOUT_THE_DATA.fullmatch(name.stem)] or data
        if files and not chosen:
            raise LoadbookError(
                f"{label} holds no file to load. Name some with `format: {{member: PATTERN}}`. "
                f"It has: {', '.join(map(str, list(files)[:10]))}."
            )
        return [member for name in sorted(chosen) for member in files[name]]

    def _copied(self, source: _Readable, label: str, name: str, room: int) -> Part:
        path = self.scratch / uuid.uuid4().hex  # never the member's own name, which may lead out
        digest = hashlib.sha256()
        with path.open("wb") as sink:
            while data := source.read(MB):
                self.cancel.check()
                if sink.tell() + len(data) > room:
                    raise _too_large(label)
                digest.update(data)
                sink.write(data)
        if _is_archive(path):
            raise LoadbookError(f"{label} holds another archive. Have it sent in one gzip or zip.")
        return Part(path, label, name, digest.hexdigest()[:32], was_packed=True)


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(ZIP) and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return _WORKBOOK_PARTS.isdisjoint(archive.namelist())
    return head.startswith(_GZIP) or head[257:263] in _TAR


def _room(archive: Path) -> int:
    return max(GROWTH_ALLOWED_UP_TO, archive.stat().st_size * MAX_GROWTH)


def _too_large(label: str) -> LoadbookError:
    return LoadbookError(
        f"{label} unpacks to more than {GROWTH_ALLOWED_UP_TO // MB} MB and {MAX_GROWTH} times its "
        "size, which is the limit. If it is sound, unpack it first."
    )
