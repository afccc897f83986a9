"""Sort the files of a folder into families, each of which is likely to be one table."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from loadbook.sources.files.globs import Glob
from loadbook.sources.files.places import Entry
from loadbook.sources.files.unpack import TYPES_BY_SUFFIX

_SUFFIXES = {*TYPES_BY_SUFFIX, ".gz", ".zip"} - {".txt"}
_EXTENSION = re.compile(r"(\.[A-Za-z]+)?(\.gz|\.\w+)$")
_SERIAL = re.compile(r"(?<![A-Za-z])\d.*|\d{4}.*")  # a date or a number, and whatever follows it


def patterns_for(entries: Sequence[Entry]) -> list[str]:
    """Names that differ only from a date or a number on are one family: prices_*.csv."""
    tables = [_literal(entry.path) for entry in entries if entry.is_table]
    paths = [
        entry.path
        for entry in entries
        if not entry.is_table and PurePosixPath(entry.path).suffix.lower() in _SUFFIXES
    ]
    families: dict[str, list[str]] = {}
    for path in paths:
        families.setdefault(_family(path), []).append(path)
    patterns = []
    for pattern, members in families.items():
        glob = Glob(pattern)
        if sum(map(glob.matches, paths)) > len(members):  # it would take another family's too
            pattern = pattern.replace("*", "[0-9]*")
        patterns.append(pattern)
    return sorted(patterns + tables)


def _family(path: str) -> str:
    *folders, name = path.split("/")
    extension = _EXTENSION.search(name)
    assert extension
    parts = [*folders, name[: extension.start()]]
    serials = (_SERIAL.search(part) for part in parts)
    general = [
        f"{_literal(part[: serial.start()])}*" if serial else _literal(part)
        for part, serial in zip(parts, serials, strict=True)
    ]
    return "/".join(general) + extension[0].lower()


def _literal(text: str) -> str:
    return re.sub(r"[*?[{]", r"[\g<0>]", text)
