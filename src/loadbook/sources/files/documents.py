"""Read JSON and JSON Lines as a table, flattened as an API's records are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.sources.files.blocks import Block, Facts
from loadbook.sources.files.json_records import BadLine
from loadbook.sources.inference import UNKNOWN
from loadbook.sources.json.connect import Payloads
from loadbook.sources.json.flatten import Keys, named_columns
from loadbook.sources.json.spool import JsonColumn, Spool, SpoolSlice
from loadbook.sources.json.values import Record, TooDeep, as_record
from loadbook.spec.jobs import Load

# Fields that ride through the spool with each record.
_LINE, _WHY, _TEXT = "\0line", "\0why", "\0text"
_OURS = (_LINE, _WHY, _TEXT)


@dataclass(frozen=True)
class Document:
    facts: Facts
    spooled: Sequence[SpoolSlice]
    numbers: frozenset[str]

    def blocks(self) -> Iterator[Block]:
        for batch in (batch for piece in self.spooled for batch in piece.batches()):
            unreadable = []
            if _WHY in batch.schema.names:
                bad = batch.column(_WHY).is_valid()
                unreadable = [
                    (f"{self._where(row[_LINE])} cannot be read: {row[_WHY]}", row[_TEXT])
                    for row in batch.filter(bad).select(_OURS).to_pylist()
                ]
                batch = batch.filter(pc.invert(bad))
            lines = batch.column(_LINE)

            def locate(positions: Sequence[int], lines: pa.Array = lines) -> list[str]:
                return [self._where(lines[position].as_py()) for position in positions]

            exact = {name: batch.column(name) for name in self.facts.names}
            exact |= {name: pc.replace_substring(exact[name], "E", "e") for name in self.numbers}
            written = {name: exact.pop(name) for name in self.facts.texts}
            yield Block(batch.num_rows, locate, written, exact, unreadable=unreadable)

    def _where(self, line: str) -> str:
        return f"{self.facts.label}, line {line}"


def open_document(
    found: Iterator[tuple[int, Any]],
    label: str,
    detected: dict[str, str | int],
    load: Load,
    names: dict[Keys, str],
    scratch: Path,
    cancel: Cancel,
) -> Document:
    """`names` gains the columns that are new, so that the next file names them alike."""
    known = [JsonColumn(name, keys, UNKNOWN) for keys, name in names.items()]
    spool = Spool(scratch, known, named_columns(load))
    try:
        spool.add(_records(found, load, cancel))
    except TooDeep as error:
        raise LoadbookError(f"{label}: {error}") from None
    columns = spool.columns()
    spooled = spool.slices(columns)
    own = [
        column
        for column in columns
        if spooled and spooled[0].fields[column.name] and column.name not in _OURS
    ]
    if not own and (bad := _first_bad_line(spooled)):
        raise LoadbookError(
            f"{label}, line {bad[_LINE]} cannot be read: {bad[_WHY]}. Nor can any other line. "
            "Check `format`, or have the file sent again."
        )
    names.update({column.keys: column.name for column in own})
    texts = frozenset(column.name for column in own if column.type == pa.string())
    numbers = frozenset(c.name for c in own if re.match("double|decimal", str(c.type)))
    facts = Facts(label, tuple(column.name for column in own), detected, texts=texts)
    return Document(facts, spooled, numbers)


def _first_bad_line(spooled: Sequence[SpoolSlice]) -> dict[str, str] | None:
    batches = (batch for piece in spooled for batch in piece.batches())
    return next((row for batch in batches for row in batch.to_pylist() if row.get(_WHY)), None)


def _records(found: Iterator[tuple[int, Any]], load: Load, cancel: Cancel) -> Iterator[Record]:
    payloads = Payloads() if load.change_table else None
    for line, value in found:
        cancel.check()
        bad = isinstance(value, BadLine)
        record = {_WHY: value.why, _TEXT: value.text} if bad else as_record(value)
        if payloads:
            record = payloads.of(record)
        record[_LINE] = b"%d" % line
        yield record
