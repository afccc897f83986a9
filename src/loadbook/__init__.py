"""Load tables into a lakehouse from rows of facts.

from loadbook import Project

result = Project.open(".", env="dev").run("nightly", date="2026-10-01")
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loadbook.cli.notebook import NotebookView
    from loadbook.control.catalog import CatalogEdited
    from loadbook.control.runs import BatchBusy
    from loadbook.engine.events import JobResult, RunResult, StageResult
    from loadbook.engine.tasking.context import RunningTask, current_task
    from loadbook.errors import LoadbookError
    from loadbook.model.cancel import Cancel
    from loadbook.project import Project
    from loadbook.spec.problems import Problem, SpecError

__all__ = [
    "BatchBusy",
    "Cancel",
    "CatalogEdited",
    "JobResult",
    "LoadbookError",
    "NotebookView",
    "Problem",
    "Project",
    "RunResult",
    "RunningTask",
    "SpecError",
    "StageResult",
    "current_task",
]

# Each is imported on first use, so that `import loadbook` and `loadbook --help` stay quick.
_HOMES = {
    "cli.notebook": ("NotebookView",),
    "control.catalog": ("CatalogEdited",),
    "control.runs": ("BatchBusy",),
    "engine.events": ("JobResult", "RunResult", "StageResult"),
    "engine.tasking.context": ("RunningTask", "current_task"),
    "errors": ("LoadbookError",),
    "model.cancel": ("Cancel",),
    "project": ("Project",),
    "spec.problems": ("Problem", "SpecError"),
}

if not TYPE_CHECKING:  # a type checker would take every misspelt name for a real one

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name == "airflow":
            return importlib.import_module(f"{__name__}.airflow")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
