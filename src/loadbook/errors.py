"""Errors that a user can act on. Each message names the cause and the fix."""

import difflib
import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Self


class LoadbookError(Exception):
    """Shown without a traceback. Inside a job it fails that job; elsewhere it is a bad call."""

    connection: str | None = None  # that could not be used at all, so that any load would fail

    def blaming(self, connection: str) -> Self:
        self.connection = connection
        return self


class PassingError(LoadbookError):
    """A fault that may be gone on the next try, such as a dropped connection or a deadlock."""


class Unreachable(PassingError):
    """A server gives no answer at all, so the fault lies with no one load."""


class Interrupted(LoadbookError):
    """The work was told to end, by a stop or a timeout."""


class CommitRefused(PassingError):
    """The target table changed after it was opened. Nothing was committed."""


class LeaseLost(LoadbookError):
    """Another process has taken over this work, so this one must write nothing more."""


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """The known names that `name` may be a slip for, best first."""
    by_folded: dict[str, list[str]] = {}
    for candidate in known:
        by_folded.setdefault(candidate.casefold(), []).append(candidate)
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.6)
    return [candidate for match in matches for candidate in by_folded[match]]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest names, or else lists the known ones."""
    names = sorted(set(known))
    if close := nearest(name, names):
        return f"Did you mean {' or '.join(repr(match) for match in close)}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"Known: {', '.join(names[:20])}{more}."


@contextmanager
def blaming_plugin(name: str, doing: str, redact: Callable[[str], str] = str) -> Iterator[None]:
    """Around a call of another package's code, which may raise anything."""
    try:
        yield
    except LoadbookError:
        raise
    except Exception as error:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        module = name.partition(":")[0].partition(".")[0]
        own = [one for one in frames if module in Path(one.filename).with_suffix("").parts]
        where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        raise LoadbookError(
            f"The plug-in {name} could not {doing} ({type(error).__name__}{where}: "
            f"{redact(str(error))}). Check its fields in the specs, or report this to its makers."
        ) from None


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import a module that needs an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("loadbook"):
            raise
        raise LoadbookError(
            f"This needs the '{extra}' extra ({error.name} is not installed). Install it with: "
            f'pip install "path/to/loadbook[{extra}]", giving the path of your clone.'
        ) from None
