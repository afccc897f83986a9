"""Secrets from environment variables, then from the project's `.env` file."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

from dotenv.parser import parse_stream

from loadbook.errors import LoadbookError, nearest
from loadbook.spec.text import read_text


@dataclass(frozen=True)
class Variables:
    folder: Path

    def __call__(self, name: str) -> str:
        if name in os.environ:
            return os.environ[name]
        file = self.folder / ".env"
        # The parser itself, because it expands no `${...}` in a password and tells of bad lines.
        lines = list(parse_stream(io.StringIO(read_text(file)))) if file.exists() else []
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
