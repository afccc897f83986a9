"""What every format is read into."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from loadbook.model.source import Column

Locate = Callable[[Sequence[int]], Sequence[str]]  # rows by position: "prices.csv, line 7"


@dataclass(frozen=True)
class Block:
    """A few MB of rows. A column may be in both `written` and `exact`: each row is in one."""

    count: int
    locate: Locate
    written: Mapping[str, pa.Array] = field(default_factory=dict)  # text, spelt as its writer chose
    exact: Mapping[str, pa.Array] = field(default_factory=dict)  # typed cells, as plain ISO text
    typed: Mapping[str, pa.Array] = field(default_factory=dict)  # of `Sheet.declared` columns
    unreadable: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Facts:
    """What opening a file has shown."""

    label: str  # for messages
    names: tuple[str, ...]
    detected: Mapping[str, str | int]  # under the names of `format`
    unnamed: frozenset[str] = frozenset()  # left out while they hold no value
    declared: Mapping[str, Column] = field(default_factory=dict)  # where the file has types
    texts: frozenset[str] = frozenset()  # JSON's strings: dates, or else text
    warnings: tuple[str, ...] = ()


class Sheet(Protocol):
    """One table in a file. A plain, picklable value."""

    @property
    def facts(self) -> Facts: ...

    def blocks(self) -> Iterator[Block]: ...


class Unfinished(Exception):
    """The file ends too early, as one does that is still being written. The text says how."""
