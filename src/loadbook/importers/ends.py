"""Decide the two ends of imported loads: which connection each reads, and where each lands."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from loadbook.engine.planning.job_file import choose_target
from loadbook.errors import LoadbookError, suggest
from loadbook.importers.draft import Draft, Fields, slug
from loadbook.importers.places import SERVERS, connection_at, kind_of, path_from
from loadbook.importers.rows import folded
from loadbook.spec.connections import TARGET_TYPES, DeltaConnection

_CLOUD = re.compile(r"(?:abfss?|s3a?)://[^/]+", re.IGNORECASE)
_ANY_URL = re.compile(r"[a-z][a-z0-9]+:(?://[^/]*)?", re.IGNORECASE)


@dataclass
class Sources:
    """By the name that the control tables give each."""

    draft: Draft
    known: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        pairs = (re.fullmatch(r"(?:([^=:/]+)=)?(.*)", one) for one in self.draft.request.sources)
        self._given = {folded(pair[1] or ""): pair[2] for pair in pairs if pair}

    def connection(self, name: str, describe: Callable[[str | None], Fields | None]) -> str | None:
        """`describe` makes it from the control tables, as a server of the type given, if any."""
        if name not in self.known:
            self.known[name] = self._find(name, describe)
        return self.known[name]

    def check_options(self) -> None:
        for given in self._given.keys() - {"", *map(folded, self.known)}:
            hint = suggest(given, filter(None, self.known))
            raise LoadbookError(f"--source names {given!r}, which no row reads. {hint}")

    def _find(self, name: str, describe: Callable[[str | None], Fields | None]) -> str | None:
        draft, own = self.draft, slug(name or "source")
        word = self._given.get(folded(name))
        if word is None and (same := draft.existing(own)) and draft.type_of(same) != "delta":
            return same
        word = word or self._given.get("")
        if word and (same := draft.existing(word)):
            return same
        if word and (fields := connection_at(word, own, draft.workspace.folder)):
            made = [known for known, other in draft.connections.items() if other == fields]
            return made[0] if made else draft.connect(own, fields)
        kind = word and kind_of(word)
        if word and (kind not in SERVERS or not word.isalpha()):
            raise LoadbookError(
                f"--source {word!r} is not a connection, a type ({', '.join(SERVERS)}), a SQLite "
                "or DuckDB file, or a URL such as postgres://USER@HOST/DATABASE."
            )
        fields = describe(kind or None)
        return draft.connect(own, fields) if fields else None


def named_target(draft: Draft, sources: Sequence[str]) -> str | None:
    """The one that --target names or, in a project that has been set up, the only likely one."""
    word, folder = draft.request.target, draft.workspace.folder
    if word is None:
        usable = [one for one in draft.before.connections.values() if one.type in TARGET_TYPES]
        if draft.is_new or not usable:
            return None
        unread = {n: c for n, c in draft.before.connections.items() if n not in sources}
        unread.pop(draft.request.origin, None)
        return choose_target(replace(draft.before, connections=unread), "", None)
    if word in draft.before.connections:
        return choose_target(draft.before, "", word)
    fields = connection_at(word, "target", folder)
    if fields is None and (_CLOUD.match(word) or ("/" in word and "://" not in word)):
        fields = {"type": "delta", "path": word if "://" in word else path_from(folder, word)}
    if fields is None or fields["type"] not in TARGET_TYPES:
        raise LoadbookError(
            f"--target {word!r} is not a connection, a folder for Delta tables such as ./lake or "
            "abfss://..., a DuckDB file, or a URL such as postgres://USER@HOST/DATABASE."
        )
    return draft.connect("target", fields)


def plain_lake(draft: Draft) -> str:
    return "lake" if draft.is_new else draft.connect("lake", {"type": "delta", "path": "lake"})


def landings(draft: Draft, target: str | None, paths: Sequence[str]) -> dict[str, tuple[str, str]]:
    """For each folder that a table was written to, its connection and `target_table`. With no
    target named, tables stay where they are, so that they can be adopted."""
    groups: dict[str, dict[str, str]] = {}
    for path in paths:
        tidy = path.replace("\\", "/")
        store = found[0] if (found := _ANY_URL.match(tidy)) else ""
        rest = posixpath.normpath(tidy.removeprefix(store))
        groups.setdefault(store + "/" * rest.startswith("/"), {})[path] = rest.lstrip("/")
    result = {}
    for store, below in groups.items():
        parents = [posixpath.dirname(rest) for rest in below.values()]
        connection, root = _root(draft, target, store, posixpath.commonpath(parents))
        for path, rest in below.items():
            parts = [part for part in rest.removeprefix(root).split("/") if part.strip(".")]
            if draft.type_of(connection) != "delta":
                parts = parts[-2:]
            table = ".".join(part.replace(".", "_") for part in parts)
            if any("." in part for part in parts):
                draft.leave(
                    f"A table's folder cannot have a dot in its name, so {path} is now {table}.",
                    "To adopt what is there, rename that folder.",
                )
            result[path] = connection, table
    return result


def _root(draft: Draft, target: str | None, store: str, common: str) -> tuple[str, str]:
    """The connection for some folders, and the start of their paths that it stands for."""
    whole = store + common
    is_below = not store and common and not common.startswith("..")
    is_here = is_below and (draft.workspace.folder / common).is_dir()
    if target is None and (_CLOUD.match(store) or (store == "/" and common) or is_here):
        name = slug(common.rpartition("/")[2] or store.partition("//")[2].partition("@")[0])
        target = draft.connect(name, {"type": "delta", "path": whole.rstrip("/")})
        draft.leave(
            f"The connection {target} writes Delta tables to {whole}, as the old loads did.",
            "Check that this machine reaches it, and give it `auth` if it needs any.",
        )
        return target, common
    target = target or plain_lake(draft)
    known = draft.before.connections.get(target)
    path = known.path if isinstance(known, DeltaConnection) else None
    path = draft.connections.get(target, {}).get("path", path)
    spellings = path and (posixpath.normpath(path), path.rstrip("/"), draft.workspace.folder / path)
    for start in map(str, spellings or ()):
        if f"{whole}/".startswith(f"{start}/"):
            return target, start.removeprefix(store)
    if not store and not is_here:
        return target, ""
    draft.leave(
        f"Tables under {whole} now land in the connection {target}.",
        "To adopt them where they are, give that connection their folder as its `path`.",
    )
    return target, common
