"""Split delimited text into records, strictly. Slow, but it knows each record's line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_LINE = re.compile(r"([^\r\n]*)(\r*\n|\r|\Z)")
LINE_END = re.compile(r"\r*\n|\r")
OPEN_QUOTE = "a quote is not closed"
_STRAY_QUOTE = "text follows a closing quote (a quote inside a value is written twice)"


class Record(NamedTuple):
    line: int  # where it starts, from 0
    start: int
    end: int  # after its line end
    cells: list[str]
    fault: str | None = None  # the record is then its first line alone


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    quote: str = '"'

    def records(self, text: str) -> Iterator[Record]:
        at = line = 0
        while at < len(text):
            first = _LINE.match(text, at)
            assert first
            if not self.quote or self.quote not in first[1]:
                record = Record(line, at, first.end(), first[1].split(self.delimiter))
                line += 1
            elif isinstance(found := self._quoted(text, at), str):
                record = Record(line, at, first.end(), first[1].split(self.delimiter), found)
                line += 1
            else:
                record = Record(line, at, found[1], found[0])
                line += len(LINE_END.findall(text, at, record.end))
            at = record.end
            yield record

    @cached_property
    def well_formed(self) -> str:
        """For RE2: whole records that Arrow reads just as `records` does."""
        quote, mark = self.quote, f"\\x{ord(self.delimiter):02x}"
        plain = f" *([^ {quote}{mark}\\r\\n][^{mark}\\r\\n]*)?"
        return f"^(({quote}([^{quote}]|{quote}{quote})*{quote}|{plain})[{mark}\\r\\n])*$"

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        quote, mark = self.quote, re.escape(self.delimiter)
        gap = "" if self.delimiter == " " else " *"
        quoted = f"{gap}{quote}((?:[^{quote}]++|{quote}{quote})*+)({quote}{gap})?"
        return re.compile(f"(?:{quoted}|([^{mark}\\r\\n]*))({mark}|\\r*\\n|\\r|\\Z)?")

    def _quoted(self, text: str, at: int) -> tuple[list[str], int] | str:
        cells = []
        while True:
            cell = self._cell.match(text, at)
            assert cell
            inside, closed, plain, after = cell.groups()
            if plain is None and closed is None:
                return OPEN_QUOTE
            if after is None:
                return _STRAY_QUOTE
            cells.append(inside.replace(self.quote * 2, self.quote) if plain is None else plain)
            at = cell.end()
            if after != self.delimiter:
                return cells, at


def line_count(data: bytes) -> int:
    feeds = data.count(b"\n")
    if b"\r" not in data or data.count(b"\r") == data.count(b"\r\n"):
        return feeds
    return len(re.findall(rb"\r*\n|\r", data))


def decoded(data: bytes) -> str:
    """Bad bytes are kept, so that offsets stay true and their rows can be told."""
    return data.decode("utf-8", "surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
