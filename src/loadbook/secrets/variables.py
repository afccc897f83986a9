"""Secrets from environment variables, then from the project's `.env` file."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from loadbook.errors import LoadbookError, nearest
from loadbook.secrets.mounted import overwrite
from loadbook.spec.text import read_text


@dataclass(frozen=True)
class Variables:
    folder: Path

    def __call__(self, name: str) -> str:
        if name in os.environ:
            return os.environ[name]
        file, lines = self._file, self._lines()
        values = {line.key: line.value for line in lines if line.key and line.value is not None}
        if name in values:
            return values[name]
        message = f"The secret {name} is not set. Set that variable, or add {name}=... to {file}."
        if close := nearest(name, values):
            message += f" Did you mean {close[0]}?"
        if bad := next((line.original for line in lines if line.error), None):
            blank_lines = bad.string[: -len(bad.string.lstrip())].count("\n")
            message += (
                f" Line {bad.line + blank_lines} of .env is not NAME=value: check its quotes."
            )
        raise LoadbookError(message)

    def write(self, name: str, value: str) -> bool:
        """Only a line of `.env` can be changed for later runs."""
        if name in os.environ:
            return False
        lines = (
            f"{text.partition('=')[0].rstrip()}={_quoted(value)}\n" if key == name else text
            for key, _, (text, _), _ in self._lines()
        )
        overwrite(self._file, "".join(lines))
        return True

    def add(self, name: str, value: str) -> None:
        """A new `.env` is its owner's alone."""
        self._file.touch(mode=0o600)
        held = "".join(line.original.string for line in self._lines())
        gap = "\n" if held and not held.endswith("\n") else ""
        overwrite(self._file, f"{held}{gap}{name}={_quoted(value)}\n")

    @property
    def _file(self) -> Path:
        return self.folder / ".env"

    def _lines(self) -> list[Binding]:
        """By the parser itself, which expands no `${...}` in a password and tells of bad lines."""
        text = read_text(self._file) if self._file.exists() else ""
        return list(parse_stream(io.StringIO(text)))


def _quoted(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"
