"""Keep records on disk as columns of text, and learn each column's name and type on the way."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.source import Column
from loadbook.sources.inference import (
    TEXT,
    TIMES,
    UNKNOWN,
    Evidence,
    choose,
    examine,
    type_from_text,
    type_to_text,
)
from loadbook.sources.json.flatten import Keys, encodable, flatten, name_columns
from loadbook.sources.json.values import Number, Record, as_text

MAX_COLUMNS = 4000

_RUN_ROWS = 64
_RUN_CHARACTERS = 200_000
_BATCH_CELLS = 200_000
_BATCH_CHARACTERS = 4_000_000
_FILE_BYTES = 64 * 2**20
_BOOLEAN = Evidence(frozenset({"boolean"}))
_BLANK = Evidence(frozenset({"blank"}))  # "": null among dates, and text anywhere else
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class JsonColumn:
    name: str
    keys: Keys
    type: pa.DataType

    def described(self) -> Column:
        return Column(self.name, self.type, "json")


def to_memory(columns: Iterable[JsonColumn]) -> list[list[Any]]:
    """[name, type], then the keys where they are not simply the name."""
    return [
        [one.name, type_to_text(one.type), *(() if one.keys == (one.name,) else one.keys)]
        for one in columns
    ]


def from_memory(memory: Iterable[Sequence[Any]] | None) -> list[JsonColumn]:
    return [
        JsonColumn(name, tuple(keys or [name]), type_from_text(kind))
        for name, kind, *keys in memory or ()
    ]


@dataclass(frozen=True)
class SpoolSlice:
    """A plain value: one file of a spool."""

    file: Path
    fields: Mapping[str, str | None]  # each column's field in the file, if it has one
    dates: frozenset[str | None] = frozenset()  # the fields in which "" is null

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every column, as text."""
        with pa.OSFile(str(self.file)) as stream:
            while stream.tell() < stream.size():  # each batch has a schema of its own
                for batch in pa.ipc.open_stream(stream):
                    held = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for place in self.dates & held.keys():
                        held[place] = _without_blanks(held[place])
                    nulls = pa.nulls(batch.num_rows, pa.string())
                    yield pa.record_batch(
                        {name: held.get(place, nulls) for name, place in self.fields.items()}
                    )


@dataclass
class _Cells:
    """One column of the batch in hand."""

    text: list[str | Number | None] = field(default_factory=list)
    kinds: set[type] = field(default_factory=set)


class Spool:
    """`add` records, then ask for `columns` and `slices`. Rows keep their order.

    `known` columns keep their names and never get narrower. Objects named in `whole` stay JSON."""

    def __init__(
        self, folder: Path, known: Sequence[JsonColumn] = (), whole: Collection[str] = ()
    ) -> None:
        self.rows = 0
        self._folder = folder
        self._known = {column.keys: column for column in known}
        self._whole = whole
        self._fields: dict[Keys, str] = {}
        self._evidence: dict[Keys, Evidence] = {}
        self._files: list[Path] = []
        self._batch: dict[Keys, _Cells] = {}
        self._waiting = self._characters = 0

    def add(self, records: Iterable[Record]) -> None:
        """Takes a few at a time and follows their size, since one may hold megabytes."""
        waiting, size = iter(records), 1
        while run := list(islice(waiting, size)):
            characters = sum(self._keep(*column) for column in flatten(run, self._whole))
            size = max(1, min(_RUN_ROWS, size * 2, len(run) * _RUN_CHARACTERS // (characters + 1)))
            self.rows += len(run)
            self._waiting += len(run)
            self._characters += characters
            cells_held = self._waiting * (len(self._batch) + 1)
            if cells_held >= _BATCH_CELLS or self._characters >= _BATCH_CHARACTERS:
                self._flush()

    def columns(self, as_text: Collection[str] = ()) -> list[JsonColumn]:
        """The known ones, then the new. Those named in `as_text` are not inferred."""
        self._flush()
        objects = {keys[:n] for keys in (*self._fields, *self._known) for n in range(len(keys))}
        new = [
            keys
            for keys in self._fields
            if keys not in self._known
            and (self._evidence[keys].forms or keys not in objects)  # or it is an object's null
        ]
        names = name_columns(new, {keys: column.name for keys, column in self._known.items()})
        columns = []
        for keys in (*self._known, *new):
            known = self._known[keys].type if keys in self._known else UNKNOWN
            found = self._evidence.get(keys, Evidence())
            kind = choose(replace(found, forms=found.forms - _BLANK.forms), known)
            kind = kind if pa.types.is_temporal(kind) else choose(found, known)
            name = names[keys]
            columns.append(JsonColumn(name, keys, pa.string() if name in as_text else kind))
        return columns

    def slices(self, columns: Sequence[JsonColumn]) -> list[SpoolSlice]:
        self._flush()
        fields = {column.name: self._fields.get(column.keys) for column in columns}
        dates = frozenset(fields[one.name] for one in columns if pa.types.is_temporal(one.type))
        return [SpoolSlice(file, fields, dates) for file in self._files]

    def _keep(self, keys: Keys, values: list[Any], kinds: set[type]) -> int:
        cells = self._batch.get(keys) or self._start(keys)
        if not kinds <= {str, Number}:
            values = list(map(as_text, values))
        cells.text += [None] * (self._waiting - len(cells.text))
        cells.text += values
        cells.kinds |= kinds
        return sum(map(len, filter(None, values)))

    def _start(self, keys: Keys) -> _Cells:
        if keys not in self._fields:
            if len(self._fields) >= MAX_COLUMNS:
                holder = keys[0] if len(keys) > 1 else "NAME"
                raise LoadbookError(
                    f"The records have more than {MAX_COLUMNS:,} columns, which is past loadbook's "
                    "limit. An object whose keys are data, such as ids, can stay one JSON column: "
                    f"`cast: {{{holder}: string}}`."
                )
            self._fields[keys] = str(len(self._fields))
            self._evidence[keys] = Evidence()
        self._batch[keys] = _Cells()
        return self._batch[keys]

    def _flush(self) -> None:
        if not self._waiting:
            return
        arrays = {"rows": pa.nulls(self._waiting)}  # gives a batch of empty records its length
        for keys, cells in self._batch.items():
            if cells.kinds:
                values = _array(cells.text + [None] * (self._waiting - len(cells.text)))
                arrays[self._fields[keys]] = values
                if "text" not in self._evidence[keys].forms:
                    self._evidence[keys] |= _evidence(values, cells.kinds)
        if not self._files or self._files[-1].stat().st_size >= _FILE_BYTES:
            self._files.append(self._folder / f"json-{uuid.uuid4().hex}.arrows")
        batch = pa.record_batch(arrays)
        with self._files[-1].open("ab") as file, pa.ipc.new_stream(file, batch.schema) as stream:
            stream.write_batch(batch)
        self._batch = {}
        self._waiting = self._characters = 0


def _array(text: list[str | Number | None]) -> pa.Array:
    try:
        return pa.array(text, pa.string())
    except UnicodeEncodeError:
        return pa.array(
            [encodable(one) if isinstance(one, str) else one for one in text], pa.string()
        )


def _evidence(values: pa.Array, kinds: set[type]) -> Evidence:
    """JSON says what is a number. Of strings, only dates and times are anything but text."""
    if kinds == {Number}:
        return examine(pc.replace_substring(values, "E", "e"))
    if kinds == {bool}:
        return _BOOLEAN
    if kinds == {str}:
        filled = _without_blanks(values)
        if (found := examine(filled)).forms <= TIMES:
            return found | _BLANK if filled.null_count > values.null_count else found
    return TEXT


def _without_blanks(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(values, ""), _NO_TEXT, values)
