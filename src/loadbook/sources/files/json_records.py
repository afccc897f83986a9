"""Stream the records of a JSON or JSON Lines file, each with its line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from loadbook.errors import LoadbookError, suggest
from loadbook.sources.files.blocks import Unfinished
from loadbook.sources.files.limits import MAX_ROW_BYTES, MB
from loadbook.sources.json.connect import is_envelope
from loadbook.sources.json.flatten import pick
from loadbook.sources.json.values import DECODER, TooDeep, find, loads, paths

WHOLE = "."  # as `records`: each document is one record
_SPACE = re.compile(r"[\s\x1e]*")
_BAD_BYTES = re.compile("[\udc80-\udcff]")
_USUAL_LISTS = {"data", "items", "records", "results", "rows", "value", "values"}
_READ_SIZE = MB
_TOKEN_ROOM = 8  # an error this near the end of what has been read may be for want of the rest


@dataclass(frozen=True)
class BadLine:
    why: str
    text: str


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def is_lines(path: Path, *, named_so: bool) -> bool:
    """Whether one of the first two lines is a whole object, and not the only one."""
    with open_text(path) as file:
        lines = [line for line in file.read(MB).split("\n") if line.strip()][:2]
    if named_so:  # unless it is a list, or an object laid out over several lines
        return not (lines and re.fullmatch(r"\s*(\[.*|\{\s*)", lines[0]))
    starts_well = len(lines) == 2 and lines[0].lstrip().startswith("{") and len(lines[0]) > 2
    whole = (not isinstance(_parsed(line), BadLine) for line in lines if line.startswith("{"))
    return starts_well and any(whole)


def lines_of(path: Path, label: str, *, may_grow: bool) -> Iterator[tuple[int, Any]]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES), ""), start=1):
            if len(line) == MAX_ROW_BYTES:
                raise _too_long(label, number)
            if text := line.strip(" \t\n\x1a\x1e\ufeff"):
                value = _parsed(text)
                if isinstance(value, BadLine) and may_grow and not line.endswith("\n"):
                    raise Unfinished("its last line breaks off")
                yield number, value


def _parsed(text: str) -> Any:
    if not text.isascii() and _BAD_BYTES.search(text):
        shown = text.encode(errors="surrogateescape").decode(errors="replace")
        return BadLine("it has bytes that are not UTF-8", shown)
    try:
        value = loads(text)
    except json.JSONDecodeError as error:
        return BadLine(f"it is not valid JSON ({error.msg} at column {error.colno})", text)
    return value if isinstance(value, dict) else BadLine("it is not a JSON object", text)


def find_records(
    path: Path, label: str, remembered: str | None, operation: str | None = None
) -> tuple[str, tuple[str, ...]]:
    """Where a document keeps its list of records, and a warning if it may be one record itself.

    One that has a change table's `operation`, or is Kafka Connect's envelope, is one change."""
    with open_text(path) as file:
        cursor = _Cursor(file, label)
        if cursor.peek() != "{":
            return WHOLE, ()
        document = cursor.value()
        if cursor.peek() or remembered == WHOLE:
            return WHOLE, ()
    if operation and (is_envelope(document) or pick(document, operation) is not None):
        return WHOLE, ()
    if remembered and isinstance(find(document, remembered), list):
        return remembered, ()
    lists = {
        path: value
        for path, value in paths(document)
        if isinstance(value, list) and all(isinstance(item, dict) for item in value)
    }
    usual = [path for path in lists if path.rpartition(".")[2].lower() in _USUAL_LISTS]
    choices = usual or [path for path, items in lists.items() if items] or list(lists)
    if not choices:
        return WHOLE, ()
    if len(choices) > 1 or any(key.lower() == "id" for key in document):
        raise LoadbookError(
            f"{label} may be one record, or hold its records under {' or '.join(choices)}. Say "
            f'which with `format: {{records: {choices[0]}}}`, or `records: "."` for one record.'
        )
    beside = [key for key in document if not f"{choices[0]}.".startswith(f"{key}.")]
    if usual or not beside:
        return choices[0], ()
    return choices[0], (
        f"{label}: the records are taken from {choices[0]!r}, and what stands beside it, such as "
        f'{beside[0]!r}, is not loaded. If it is all one record, set `format: {{records: "."}}`.',
    )


def records_of(path: Path, label: str, records: str) -> Iterator[tuple[int, Any]]:
    with open_text(path) as file:
        cursor = _Cursor(file, label)
        while cursor.peek():
            yield from cursor.records("" if records == WHOLE else records)


def _too_long(label: str, line: int) -> LoadbookError:
    return LoadbookError(
        f"{label}, line {line:,}: one value is longer than the limit of {MAX_ROW_BYTES // MB} MB. "
        "If it holds the list of records, name that with `format: {records: PATH}`."
    )


class _Cursor:
    """Holds one value at a time, so a list may be of any length."""

    def __init__(self, file: TextIO, label: str) -> None:
        self._file, self._label = file, label
        self._text, self._at, self._line = "", 0, 1

    def records(self, path: str) -> Iterator[tuple[int, Any]]:
        if path and self.peek() == "{":
            yield from self._inside(path)
        elif self.peek() == "[":
            for _ in self._each("]"):
                yield self._line, self.value()
        elif (line := self._line, value := self.value()) and value is not None:
            yield line, value

    def _inside(self, path: str) -> Iterator[tuple[int, Any]]:
        keys, found = [], False
        for _ in self._each("}"):
            keys.append(key := str(self.value()))
            self._expect(":")
            if path == key or path.startswith(f"{key}."):
                found = True
                yield from self.records(path[len(key) + 1 :])
            else:
                self.value()
        if not found:
            raise LoadbookError(
                f"{self._label} has no {path!r} to take its records from. {suggest(path, keys)}"
            )

    def _each(self, closer: str) -> Iterator[None]:
        self._move(self._at + 1)
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._expect(",")
        self._move(self._at + 1)

    def peek(self) -> str:
        """The next sign. Empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._move(space.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise TooDeep from None
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self._text) - _TOKEN_ROOM
                if not (near_end or error.msg.startswith("Unterminated")):
                    self._move(error.pos)
                    raise self._invalid(error.msg) from None
                if not self._read_more():
                    raise Unfinished(f"its JSON breaks off after line {self._line}") from None
                continue
            if end < len(self._text) - _TOKEN_ROOM or not self._read_more():  # a number may go on
                self._move(end)
                return value

    def _expect(self, sign: str) -> None:
        if not (found := self.peek()):
            raise Unfinished(f"its JSON breaks off at line {self._line}")
        if found != sign:
            raise self._invalid(f"Expecting {sign!r}")
        self._move(self._at + 1)

    def _invalid(self, why: str) -> LoadbookError:
        return LoadbookError(
            f"{self._label}, line {self._line:,} is not valid JSON ({why}). Have it sent again."
        )

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_ROW_BYTES:
            raise _too_long(self._label, self._line)
        if not (more := self._file.read(max(_READ_SIZE, held))):
            return False
        self._text, self._at = self._text[self._at :] + more, 0
        if bad := _BAD_BYTES.search(self._text):
            self._move(bad.start())
            raise self._invalid("it has bytes that are not UTF-8")
        return True
