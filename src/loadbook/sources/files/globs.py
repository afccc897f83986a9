"""Which paths a `files` pattern means."""

import re
from dataclasses import dataclass
from functools import cached_property

_SIGNS = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^]/]+\]|\{[^{}/]*,[^{}/]*\}|.", re.DOTALL)
_PLAIN_SIGNS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_TEMPORARY = re.compile(
    r"(\.(part|partial|filepart|tmp|temp|crdownload|download|uploading|inprogress|_copying_))+$",
    re.IGNORECASE,
)
_BY_PRODUCTS = re.compile(
    r"\.[^.].*|~\$.*|.*~|_SUCCESS|_(started|committed)_\d+|_(common_)?metadata"
)
_SYSTEM_NAMES = {"__MACOSX", "_temporary", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Glob:
    pattern: str

    @cached_property
    def folder(self) -> str:
        """The part before any wildcard. With none, it is the whole: a file or a folder."""
        if not re.search(r"[*?[{]", self.pattern):
            return "" if self.pattern == "." else self.pattern
        return re.split(r"[*?[{]", self.pattern)[0].rpartition("/")[0]

    @property
    def names_one(self) -> bool:
        return self.pattern in (self.folder, ".")

    @property
    def depth(self) -> int | None:
        """How many folders down from `folder` a match can lie. None: any number."""
        if "**" in self.pattern or self.names_one:
            return None
        return self.pattern[len(self.folder) :].strip("/").count("/")

    def matches(self, path: str) -> bool:
        if path == self.pattern:
            return True
        below = path[len(self.folder) :]
        if any(is_by_product(part) for part in below.split("/")):
            return False
        if self.names_one:
            return not self.folder or path.startswith(f"{self.folder}/")
        return bool(self._regex.fullmatch(path))

    def awaits(self, path: str) -> bool:
        """Whether it is the temporary name of a file that will match."""
        final = _TEMPORARY.sub("", path)
        if final == path or _TEMPORARY.search(self.pattern):
            return False
        return self.matches(final) or self.matches(path)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        extension = re.search(r"(\.(\w+|\{[\w,.]+\}))*$", self.pattern)
        assert extension
        stem = self.pattern[: extension.start()]
        return re.compile(f"{_translated(stem)}(?i:{_translated(extension[0])})", re.DOTALL)


def is_by_product(name: str) -> bool:
    """Hidden files, lock files and markers, which programs leave beside data."""
    return name in _SYSTEM_NAMES or bool(_BY_PRODUCTS.fullmatch(name))


def _translated(pattern: str) -> str:
    return "".join(map(_sign, _SIGNS.findall(re.sub(r"\*{3,}", "**", pattern))))


def _sign(sign: str) -> str:
    if sign in _PLAIN_SIGNS:
        return _PLAIN_SIGNS[sign]
    if len(sign) == 1:
        return re.escape(sign)
    if sign[0] == "{":
        return f"(?:{'|'.join(map(_translated, sign[1:-1].split(',')))})"
    negated = sign[1] == "!" and len(sign) > 3
    ranges = re.findall(r"(.)(?:-(.))?", sign[1 + negated : -1], re.DOTALL)
    inside = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in ranges)
    return f"[{'^/' if negated else ''}{inside}]"
