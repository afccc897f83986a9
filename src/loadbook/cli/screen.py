"""Where words go. Users' text is never read as markup, nor sent to a terminal as control codes."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

Styled = str | tuple[str, str]  # text, or text and its style

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ADVICE = re.compile(r"`loadbook (?!init|demo|schema|[^`]*--(?:env|help))[a-z][^`\n]*`")
_WIDE = 32


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # The reader has left, as `head` does. A run must still finish and give its exit status.
        self.quiet = True


class Screen:
    """Text for people, or one JSON document on `out` with the text moved to `err`."""

    def __init__(self, out: TextIO, err: TextIO, *, as_json: bool = False) -> None:
        self.as_json = as_json
        self.env: str | None = None  # as the call named it
        self._out = out
        self.errors = _Console(file=err, soft_wrap=True, highlight=False, markup=False)
        self.console = (
            self.errors
            if as_json
            else _Console(file=out, soft_wrap=True, highlight=False, markup=False)
        )
        self._is_plain = not (self.console.is_terminal or self.console.is_jupyter)

    def document(self, value: object) -> None:
        if self.as_json:
            self.raw(json.dumps(value, indent=2, default=_plain) + "\n")

    def raw(self, text: str) -> None:
        try:
            self._out.write(text)
            self._out.flush()
        except BrokenPipeError:
            return

    def line(self, *parts: Styled) -> None:
        console = self.console
        if not self._is_plain:
            console.print(compose(*parts))
        elif not console.quiet:  # a run writes two lines a job, and rich is slow to lay them out
            text = _printable("".join(part if isinstance(part, str) else part[0] for part in parts))
            try:
                console.file.write(f"{text.expandtabs()}\n")
                console.file.flush()
            except BrokenPipeError:
                console.on_broken_pipe()

    def heading(self, title: str) -> None:
        self.line()
        self.line((title, "bold"))

    def paragraph(self, *parts: Styled, indent: int = 0, error: bool = False) -> None:
        """Wrapped on a terminal. Elsewhere a message stays on its line, where grep finds it."""
        console = self.errors if error else self.console
        text = compose(*map(self._in_env, parts))
        width = max(min(console.width, 120) - indent, 20)
        for line in text.wrap(console, width) if console.is_terminal else text.split():
            line.rstrip()
            console.print(Text(" " * indent) + line)

    def _in_env(self, part: Styled) -> Styled:
        """A command that a message advises must not lead from prod to dev."""
        if not self.env:
            return part
        words, style = (part, "") if isinstance(part, str) else part
        flag = f" --env {shlex.quote(self.env)}`"
        return _ADVICE.sub(lambda found: found[0][:-1] + flag, words), style

    def command(self, label: str, command: str) -> None:
        """Never wrapped by us, so that it can be copied."""
        self.line(f"{label} ", (command, "bold cyan"))

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[Styled]], *, indent: int = 0
    ) -> None:
        for line in align(headers, rows):
            self.indented(line, indent)

    def indented(self, line: Text, indent: int) -> None:
        self.console.print(Text(" " * indent) + line)


def _plain(value: object) -> object:
    if is_dataclass(value):
        return {item.name: getattr(value, item.name) for item in fields(value)}
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _printable(words: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], words)


def compose(*parts: Styled) -> Text:
    text = Text()
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(_printable(words), style)
    return text


def align(headers: Sequence[str], rows: Iterable[Sequence[Styled]]) -> list[Text]:
    """The header's line, then one per row. A header that starts with `>` is set to the right.

    No name is ever cut, and a column that is empty throughout is left out."""
    body = [[_cell(cell) for cell in row] for row in rows]
    titles = [Text(header.lstrip(">"), "dim") for header in headers]
    used = [index for index in range(len(headers)) if any(row[index] for row in body)]
    widths = {i: usual_width([cell_len(row[i].plain) for row in [titles, *body]]) for i in used}
    lines = []
    for row in [titles, *body]:
        line = Text()
        for index in used:
            gap = " " * (widths[index] - cell_len(row[index].plain))
            before, after = (gap, "") if headers[index].startswith(">") else ("", gap)
            line.append(before).append_text(row[index]).append(f"{after}  ")
        line.rstrip()
        lines.append(line)
    return lines


def usual_width(widths: Sequence[int]) -> int:
    """One very long name among many pushes only its own row to the right."""
    usual = [width for width in widths if width <= _WIDE]
    return max(usual if len(usual) >= 0.95 * len(widths) else widths, default=0)


def _cell(cell: Styled) -> Text:
    words, style = (cell, "") if isinstance(cell, str) else cell
    return compose((words.replace("\n", "\\n").replace("\t", "\\t"), style))
