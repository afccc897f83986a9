"""Decide which files are owed to the target. A file is its path and its content. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_UNREAD = ""  # in place of a digest: whatever the path holds next is new


class Known(NamedTuple):
    digest: str
    stamp: str | None  # while the file has this stamp, it has that digest
    loaded: bool = False  # or else it is a copy, whose rows came under another name


@dataclass(frozen=True)
class Manifest:
    files: Mapping[str, Known] = field(default_factory=dict)
    retired: frozenset[str] = frozenset()  # content that a correction has replaced
    incomplete: bool = False  # a file was waiting, so nothing could be deleted

    @classmethod
    def from_memory(cls, memory: Mapping[str, Any]) -> "Manifest":
        files = {path: Known(*facts) for path, facts in memory.get("files", {}).items()}
        return cls(files, frozenset(memory.get("retired", ())), memory.get("incomplete", False))

    def to_memory(self) -> dict[str, Any]:
        files = {path: list(self.files[path]) for path in sorted(self.files)}
        return {"files": files, "retired": sorted(self.retired), "incomplete": self.incomplete}

    @property
    def holders(self) -> dict[str, str]:
        """The path under which each content was loaded."""
        return {known.digest: path for path, known in self.files.items() if known.loaded}


@dataclass(frozen=True)
class Owed:
    paths: tuple[str, ...]
    replaces: tuple[str, ...]
    manifest: Manifest  # once they are committed
    news: bool  # or else the target is right as it is


def owed_in_all(
    before: Manifest, present: Mapping[str, Known], waiting: Collection[str], *, goes_on: bool
) -> Owed:
    """For a table that mirrors the folder."""
    paths = _one_of_each(present, before)
    files = {path: known._replace(loaded=path in paths) for path, known in present.items()}
    after = Manifest(files, incomplete=bool(waiting))
    held = {digest: path for digest, path in before.holders.items() if path not in waiting}
    same = held == after.holders and (after.incomplete or not before.incomplete)
    return Owed(tuple(sorted(paths)), (), after, news=not (goes_on and same))


def owed_in_addition(
    before: Manifest, present: Mapping[str, Known], waiting: Collection[str], *, goes_on: bool
) -> Owed:
    """For a table that keeps the rows of files that have gone."""
    old = before.files
    rewritten = {path for path in present.keys() & old if present[path].digest != old[path].digest}
    corrected = {path for path in rewritten if old[path].loaded}
    held = {digest: path for digest, path in before.holders.items() if path not in corrected}
    retired = before.retired | ({old[path].digest for path in corrected} - {_UNREAD})
    wanted = {
        path: known
        for path, known in present.items()
        # A withdrawn version is not brought back by a copy, but is by a correction.
        if (path in rewritten or known.digest not in retired)
        and not (goes_on and known.digest in held)
    }
    paths = _one_of_each(wanted, before)
    digests = {present[path].digest for path in paths}
    replaces = corrected | {held[digest] for digest in digests & held.keys()}
    if not goes_on:
        replaces |= paths
    files = {
        path: known._replace(loaded=known.loaded and path not in replaces)
        for path, known in old.items()
    }
    for path, known in present.items():
        files[path] = known._replace(loaded=path in paths or (path in files and files[path].loaded))
    if not goes_on:  # they were not read again, as the others were
        files |= {p: Known(_UNREAD, None, True) for p in waiting if p in files and files[p].loaded}
    kept = {path: known for path, known in files.items() if known.loaded or path in present}
    after = Manifest(kept, retired - digests)
    return Owed(tuple(sorted(paths)), tuple(sorted(replaces)), after, bool(paths or replaces))


def _one_of_each(files: Mapping[str, Known], before: Manifest) -> set[str]:
    """Of equal files, the one that was loaded before, or else the shortest and first by name."""
    holders = before.holders
    chosen: dict[str, str] = {}
    for path in sorted(files, key=lambda p: (holders.get(files[p].digest) != p, len(p), p)):
        chosen.setdefault(files[path].digest, path)
    return set(chosen.values())
