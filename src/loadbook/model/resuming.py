"""What a source and a target offer so that a failed attempt's slices serve the next one."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from loadbook.model.cancel import Cancel
from loadbook.model.digests import digest

FEWEST_SLICES = 16  # a smaller read keeps nothing, and so pays nothing

Note = Mapping[str, Any]  # plain JSON


def sealed(note: Note) -> bytes:
    return json.dumps({"seal": digest(note), "note": note}).encode()


def note_from(text: bytes) -> Note:
    """Empty if it has been damaged or edited."""
    try:
        stored = json.loads(text)
        return dict(stored["note"]) if stored["seal"] == digest(stored["note"]) else {}
    except (ValueError, KeyError, TypeError):
        return {}


class Resumption(Protocol):
    """One read's slices."""

    @property
    def slices(self) -> Sequence[Any]: ...

    @property
    def outline(self) -> Any:
        """Plain JSON: where the read is cut."""

    @property
    def column(self) -> str | None:
        """The one by whose ranges it is cut, if it is."""

    def recut(self, outline: Any) -> "Resumption | None":
        """This same read, cut where an earlier one was. None if that cannot be."""

    def name(self, piece: Any) -> str:
        """Says which rows the slice asks for, in the same words in every process."""

    def basis(self, cancel: Cancel) -> Any:
        """Plain JSON by which a later read can prove slices unchanged. None: there is no way."""

    def is_same_table(self, before: Any, now: Any) -> bool:
        """Whether, between two bases, rows can have changed only one by one."""

    def is_unchanged(self, piece: Any, basis: Any, rows: int, cancel: Cancel) -> bool:
        """Whether reading it now would surely give the very rows that the read of `basis` got."""


class Shelf(Protocol):
    """Where notes, and the files that they name, outlive an attempt. It raises OSError."""

    def notes(self) -> dict[str, Note]:
        """By name. One that cannot be understood is empty."""

    def put(self, name: str, note: Note, files: Sequence[Any] = ()) -> Note:
        """From here the files are no longer removed with the attempt. Gives the note as kept."""

    def take(self, note: Note) -> list[Any] | None:
        """Its files, for this attempt's use. None unless all are there and whole."""

    def forget(self, names: Iterable[str]) -> None:
        """Only the notes."""

    def remove(self, notes: Iterable[Note]) -> None:
        """The files of forgotten notes, unless the table holds them."""


@runtime_checkable
class Resumable(Protocol):
    """A source whose slices can be told again in a later read."""

    def resumption(self, slices: Sequence[Any]) -> Resumption | None: ...


@runtime_checkable
class HasShelf(Protocol):
    """A Table whose staged files can outlive their attempt where they lie."""

    def shelf(self) -> Shelf: ...


@runtime_checkable
class StagesLocally(Protocol):
    """A Table that stages Parquet files in the attempt's scratch folder."""

    stages_locally: Callable[..., Any]  # the dataclass that names one, with `path` first
