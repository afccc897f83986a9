"""Airflow 3 DAGs from a project's specs. In a DAG file:

import loadbook

globals().update(loadbook.airflow.dags("path/to/project", env="prod"))
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loadbook.airflow.home import Home
from loadbook.errors import import_extra

__all__ = ["dags"]

_Folder = str | os.PathLike[str]


def dags(
    project: _Folder,
    env: str | None = None,
    *,
    python: _Folder | None = None,
    specs: _Folder | None = None,
    pools: bool = False,
    default_args: Mapping[str, Any] | None = None,
    **dag_args: Any,
) -> dict[str, Any]:
    """A DAG for each enabled batch, by its id. Reads only spec files.

    `python` is that of the virtual environment where loadbook is installed in full. `specs` is a
    folder that `loadbook export` wrote, to be read in place of the project's own spec files.
    With `pools`, each task takes a slot in its connection's pool, which must exist.
    `default_args` go to every task, and other keywords to every DAG. Relative paths start at
    the calling file."""
    import_extra("airflow.sdk", extra="airflow")
    from loadbook.airflow.graph import build

    caller = sys._getframe(1).f_globals.get("__file__")
    beside = Path(caller).absolute().parent if caller else Path.cwd()
    home = Home(
        project=os.path.realpath(_found(project, beside)),
        env=env or os.environ.get("LOADBOOK_ENV") or None,
        python=_found(python, beside) if python else None,
    )
    outline = home.outline(os.path.realpath(_found(specs, beside)) if specs else None)
    return build(outline, home, pools=pools, default_args=default_args or {}, dag_args=dag_args)


def _found(typed: _Folder, beside: Path) -> str:
    """Links stay: a virtual environment's python is one."""
    path = Path(typed).expanduser()
    return str(path.absolute() if path.exists() and not (beside / path).exists() else beside / path)
