"""One request for a page: what it asks for, and the control database that answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from loadbook.control.store import Control
from loadbook.errors import LoadbookError
from loadbook.insight.history import NO_SPECS, newest_specs
from loadbook.spec.project import Specs

Spell = Callable[..., str]  # from a command's words to a line for this project and environment
T = TypeVar("T")


class NotFound(LoadbookError):
    """The address names nothing."""


class BadAddress(LoadbookError):
    """The address has a value that cannot be meant."""


@dataclass(frozen=True)
class View:
    template: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Paging:
    number: int  # from 1
    size: int
    total: int

    @property
    def skipped(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.skipped + self.size, self.total)

    def of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.skipped : self.end]


@dataclass(frozen=True)
class Visit:
    control: Control
    path: str
    asked: Mapping[str, str]  # the path's and the query's values; none is empty
    query: Mapping[str, str]
    spell: Spell

    @cached_property
    def specs(self) -> Specs:
        return newest_specs(self.control) or NO_SPECS

    def number(self, name: str) -> int | None:
        if (text := self.asked.get(name)) is None:
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise BadAddress(f"{name} must be a whole number below a billion, not {text[:40]!r}.")
        return int(text)

    def paging(self, total: int, size: int) -> Paging:
        """A page past the end is the last: a live list may have shrunk."""
        last = max(-(-total // size), 1)
        return Paging(min(max(self.number("page") or 1, 1), last), size, total)

    def link(self, **changes: object) -> str:
        """This address with other values, from its first page. None takes a value away."""
        return address(self.path, **{**self.query, "page": None, **changes})


def address(path: str, /, **values: object) -> str:
    query = urlencode({name: value for name, value in values.items() if value is not None})
    return quote(path) + (f"?{query}" if query else "")
