"""One call of a command: its project, its screen, and the exit status that its errors come to."""

import os
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from loadbook.errors import LoadbookError
from loadbook.spec.problems import Problem, SpecError

if TYPE_CHECKING:
    from loadbook.cli.screen import Screen
    from loadbook.project import Project

FAILED, BAD_CALL, BUSY, INTERRUPTED = 1, 2, 3, 130
_MANY, _FEW = 10, 3  # of many problems with one message, a few are shown


@dataclass(frozen=True)
class Call:
    screen: "Screen"
    folder: Path | None
    env: str | None

    def project(self) -> "Project":
        from loadbook.project import Project

        return Project.open(self.folder, self.env)

    def spell(self, *words: str) -> str:
        """A command for this same project and environment, even if typed in another shell."""
        folder = self.folder or os.environ.get("LOADBOOK_PROJECT")
        env = self.env or os.environ.get("LOADBOOK_ENV")
        where = ["--project", str(Path(folder).absolute())] if folder else []
        return shlex.join(["loadbook", *words, *where, *(["--env", env] if env else [])])

    def rerun(self, batch: str, date: str, *more: str) -> str:
        return self.spell("run", batch, "--date", date, *more)


@contextmanager
def calling(folder: Path | None, env: str | None, as_json: bool) -> Iterator[Call]:
    from loadbook.cli.screen import Screen

    screen = Screen(sys.stdout, sys.stderr, as_json=as_json)
    screen.env = env
    try:
        # What a plug-in or a driver prints must not spoil the JSON document.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield Call(screen, folder, env)
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        raise typer.Exit(_explain(screen, error)) from None


def refuse(screen: "Screen", message: str) -> None:
    screen.paragraph(("error: ", "bold red"), message, error=True)
    screen.document({"error": message, "problems": [Problem(None, None, None, message)]})


def show_problems(
    screen: "Screen", problems: Sequence[Problem], *, warn: bool = False, error: bool = False
) -> None:
    """As `file:line: job: message`, which editors can follow. Many alike are counted."""
    from loadbook.cli.words import some

    alike: dict[str, list[Problem]] = {}
    for problem in problems:
        alike.setdefault(problem.message, []).append(problem)
    for problem in problems:
        group = alike[problem.message]
        if len(group) > _MANY and not any(problem is one for one in group[:_FEW]):
            if problem is group[_FEW]:
                rest = [one.job or f"{one.file}:{one.line}" for one in group[_FEW:]]
                counted = f"The same for {len(rest):,} more: {some(rest)}."
                screen.paragraph(counted, indent=2, error=error)
            continue
        place = ":".join(str(part) for part in (problem.file, problem.line) if part)
        screen.paragraph(
            (f"{place}: " if place else "", "bold"),
            ("warning: ", "yellow") if warn else ("error: ", "bold red"),
            f"{problem.job}: " if problem.job else "",
            problem.message,
            error=error,
        )


def _explain(screen: "Screen", error: BaseException) -> int:
    if isinstance(error, SpecError):
        show_problems(screen, error.problems, error=True)
        found = f"{len(error.problems)} problem{'s' * (len(error.problems) != 1)}"
        screen.paragraph((f"{found}, so nothing was done.", "bold"), error=True)
        screen.document({"error": str(error), "problems": error.problems})
        return BAD_CALL
    if isinstance(error, LoadbookError):
        from loadbook.control.runs import BatchBusy

        refuse(screen, str(error))
        return BUSY if isinstance(error, BatchBusy) else BAD_CALL
    if isinstance(error, KeyboardInterrupt):
        refuse(screen, "Stopped by Ctrl-C.")
        return INTERRUPTED
    if isinstance(error, OSError):
        place = error.filename or "the current folder or the output"
        refuse(screen, f"Cannot use {place}: {error.strerror}. Check its path, rights and disk.")
        return BAD_CALL
    if isinstance(error, UnicodeEncodeError) and sys.getfilesystemencoding() != "utf-8":
        refuse(screen, f"This locale ({error.encoding}) cannot spell a name. Set PYTHONUTF8=1.")
        return BAD_CALL
    # The exception's own text is left out: nothing has checked it for secrets.
    screen.paragraph("".join(traceback.format_tb(error.__traceback__)).rstrip(), error=True)
    refuse(screen, f"loadbook met a fault of its own ({type(error).__name__}). Please report it.")
    return FAILED
