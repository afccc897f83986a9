"""The Python API. Each command is one method, and imports only what it needs."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from loadbook.engine.planning import scaffold
from loadbook.errors import LoadbookError
from loadbook.project.asking import Asking
from loadbook.project.base import Folder, resolved
from loadbook.project.building import Building
from loadbook.project.mending import Mending
from loadbook.project.running import Running
from loadbook.spec.files import find_project


class Project(Building, Running, Mending, Asking):
    """A project in one environment. It holds nothing open, and reads its files on every call."""

    @classmethod
    def open(cls, folder: Folder | None = None, env: str | None = None) -> Self:
        """By default LOADBOOK_PROJECT or the nearest project, and LOADBOOK_ENV or `dev`."""
        named = folder or os.environ.get("LOADBOOK_PROJECT")
        start = resolved(named or ".")
        if start.name == "loadbook.yaml":
            start = start.parent
        found = find_project(start)
        if named and found != start and start != Path.cwd():
            raise LoadbookError(f"{start} has no loadbook.yaml. Did you mean {found}?")
        return cls(found, env or os.environ.get("LOADBOOK_ENV") or None)

    @classmethod
    def init(
        cls,
        folder: Folder = ".",
        *,
        source: str | None = None,
        ask_password: Callable[[str], str] | None = None,
    ) -> Self:
        """Write a new project. `source` is a database's URL or a path, and is tried first.
        `ask_password` is given a secret's name, if neither the URL nor that secret has one."""
        scaffold.write_project(resolved(folder), source, ask_password)
        return cls.open(folder)


def open_or_new(folder: Folder | None, env: str | None) -> Project:
    """As `Project.open`; where there is no project, the folder in which an import starts one."""
    named = folder or os.environ.get("LOADBOOK_PROJECT")
    start = resolved(named or ".")
    places = [start] if named else [start, *start.parents]
    if start.is_file() or any(any(place.glob("loadbook.y*ml")) for place in places):
        return Project.open(folder, env)
    return Project(start, env or os.environ.get("LOADBOOK_ENV") or None)
