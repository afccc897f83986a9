"""Secrets from a folder with one file each, as Docker, Kubernetes and systemd mount them."""

import os
from dataclasses import dataclass
from pathlib import Path

from dotenv.main import rewrite

from loadbook.errors import LoadbookError, nearest
from loadbook.spec.text import read_text


def parts_of(name: str) -> list[str]:
    """Of a name that is used as a path."""
    parts = name.split("/")
    if any(part in ("", ".", "..") for part in parts):
        raise LoadbookError(
            f"The secret's name {name!r} does not lead to a place inside the store. "
            "Write it as NAME or folder/NAME."
        )
    return parts


def overwrite(file: Path, text: str) -> None:
    """All at once, and with the file's own permissions, which no copy ever exceeds."""
    with rewrite(file.resolve(), "utf-8") as (_, sink):
        sink.write(text)
        sink.flush()
        os.fsync(sink.fileno())


def _value_in(file: Path) -> str:
    """Editors and `echo` end a file with a line break. A space may be part of a password."""
    text = read_text(file)
    if not (end := len(text.rstrip())):
        raise LoadbookError(f"The file {file} is empty. Put the secret's value in it.")
    return text[:end] + text[end:].partition("\n")[0]


@dataclass(frozen=True)
class Mounted:
    folder: Path

    def __call__(self, name: str) -> str:
        file = self.folder.joinpath(*parts_of(name))
        try:
            if file.is_file():
                return _value_in(file)
            beside = [other.name for other in file.parent.iterdir() if other.is_file()]
        except OSError as error:
            raise LoadbookError(
                f"The secret {name} cannot be read from {file.parent}: {error.strerror}. "
                "Mount the folder, or correct `secrets.path` in loadbook.yaml."
            ) from None
        close = nearest(file.name, beside)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise LoadbookError(f"The secret {name} is not set. Put its value in {file}.{hint}")

    def write(self, name: str, value: str) -> bool:
        overwrite(self.folder.joinpath(*parts_of(name)), f"{value}\n")
        return True
