"""Cut a table's read as an earlier one was, and ask the server whether a slice has changed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from loadbook.model.cancel import Cancel
from loadbook.model.source import Chunk, Column
from loadbook.sources.sql.dialect import Cut, Prover, Query

_NUMBER = re.compile(r"-?\d+")


@dataclass
class SqlResumption:
    slices: Sequence[Query]
    read: Callable[[Query, Cancel], Iterator[Chunk]]
    prover: Prover | None
    _basis: list[str | None] = field(default_factory=list)  # once it has been asked for

    @property
    def outline(self) -> list[str]:
        return [_cut(piece).part for piece in self.slices]

    @property
    def column(self) -> str | None:
        return _cut(self.slices[0]).column

    def recut(self, outline: Sequence[str]) -> "SqlResumption | None":
        """The outline comes from storage, so only its numbers may differ from our own SQL."""
        if _shapes(outline) != _shapes(self.outline):
            return None
        first = self.slices[0]
        cuts = (replace(_cut(first), part=part) for part in outline)
        return replace(self, slices=[replace(first, sql=cut.sql(), cut=cut) for cut in cuts])

    def name(self, piece: Query) -> str:
        return piece.sql

    def basis(self, cancel: Cancel) -> list[str] | None:
        first = self.slices[0]
        server = _cut(first).server
        if not (self.prover and server and first.snapshot):
            return None
        if not self._basis:
            self._basis.append(self._ask(first, self.prover.basis(_cut(first).relation), cancel))
        return None if self._basis[0] is None else [server, self._basis[0]]

    def is_same_table(self, before: Any, now: Any) -> bool:
        return self._written(before, now) is not None

    def is_unchanged(self, piece: Query, basis: Any, rows: int, cancel: Cancel) -> bool:
        """With no row written since, its rows are among the earlier ones: as many, they are all."""
        now = self.basis(cancel)
        if not (self.prover and now and (written := self._written(basis, now))):
            return False
        if self.prover.is_still(basis[1], now[1]):
            return True
        question = _cut(piece).sql(f"CONCAT(COUNT(*), ' ', {written})")
        return self._ask(piece, question, cancel) == f"{rows} 0"

    def _written(self, before: Any, now: Any) -> str | None:
        if not (self.prover and before and now and before[0] == now[0]):
            return None
        return self.prover.changes(before[1], now[1])

    def _ask(self, piece: Query, sql: str, cancel: Cancel) -> str | None:
        """As a slice is read: in its snapshot, and on no connection more."""
        question = replace(piece, sql=sql, columns=(Column("answer", pa.string(), "text"),))
        answers = [one for chunk in self.read(question, cancel) for one in chunk.rows[0]]
        text: str | None = answers[0].as_py()
        return text


def _cut(piece: Query) -> Cut:
    assert piece.cut
    return piece.cut


def _shapes(parts: Sequence[str]) -> set[str]:
    return {_NUMBER.sub("0", part) for part in parts}
