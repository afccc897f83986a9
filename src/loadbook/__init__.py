"""Load tables into a lakehouse from rows of facts.

from loadbook import Project

result = Project.open(".", env="dev").run("nightly", date="2026-10-01")
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loadbook.cli.notebook import NotebookView
    from loadbook.control.alert_queue import QueuedAlert
    from loadbook.control.catalog import CatalogEdited
    from loadbook.control.interventions import Intervention
    from loadbook.control.runs import BatchBusy
    from loadbook.engine.alerts.desk import AlertTest
    from loadbook.engine.events import DueResult, JobResult, RunResult, StageResult
    from loadbook.engine.following.releasing import Released
    from loadbook.engine.mending.adopt import Adoption
    from loadbook.engine.mending.desk import Mended
    from loadbook.engine.mending.maintain import Maintained
    from loadbook.engine.mending.rejects import Rejects
    from loadbook.engine.pausing import PauseResult
    from loadbook.engine.planning.discovery import Addition, Discovery
    from loadbook.engine.planning.plan import Plan
    from loadbook.engine.planning.workspace import Validation
    from loadbook.engine.stop import StopResult
    from loadbook.engine.tasking.context import RunningTask, current_task
    from loadbook.engine.telemetry.lake import CopiedTable
    from loadbook.errors import LoadbookError
    from loadbook.importers.moving import Imported
    from loadbook.insight.history import CatalogVersion
    from loadbook.insight.log import LogEntry
    from loadbook.insight.reports import Report
    from loadbook.insight.status import Status
    from loadbook.insight.why import Why
    from loadbook.model.cancel import Cancel
    from loadbook.model.verification import Verification
    from loadbook.project import Project
    from loadbook.spec.problems import Problem, SpecError

__all__ = [
    "Addition",
    "Adoption",
    "AlertTest",
    "BatchBusy",
    "Cancel",
    "CatalogEdited",
    "CatalogVersion",
    "CopiedTable",
    "Discovery",
    "DueResult",
    "Imported",
    "Intervention",
    "JobResult",
    "LoadbookError",
    "LogEntry",
    "Maintained",
    "Mended",
    "NotebookView",
    "PauseResult",
    "Plan",
    "Problem",
    "Project",
    "QueuedAlert",
    "Rejects",
    "Released",
    "Report",
    "RunResult",
    "RunningTask",
    "SpecError",
    "StageResult",
    "Status",
    "StopResult",
    "Validation",
    "Verification",
    "Why",
    "current_task",
]

# Each is imported on first use, so that `import loadbook` and `loadbook --help` stay quick.
_HOMES = {
    "cli.notebook": ("NotebookView",),
    "control.alert_queue": ("QueuedAlert",),
    "control.catalog": ("CatalogEdited",),
    "control.interventions": ("Intervention",),
    "control.runs": ("BatchBusy",),
    "engine.alerts.desk": ("AlertTest",),
    "engine.events": ("DueResult", "JobResult", "RunResult", "StageResult"),
    "engine.following.releasing": ("Released",),
    "engine.mending.adopt": ("Adoption",),
    "engine.mending.desk": ("Mended",),
    "engine.mending.maintain": ("Maintained",),
    "engine.mending.rejects": ("Rejects",),
    "engine.pausing": ("PauseResult",),
    "engine.planning.discovery": ("Addition", "Discovery"),
    "engine.planning.plan": ("Plan",),
    "engine.planning.workspace": ("Validation",),
    "engine.stop": ("StopResult",),
    "engine.tasking.context": ("RunningTask", "current_task"),
    "engine.telemetry.lake": ("CopiedTable",),
    "errors": ("LoadbookError",),
    "importers.moving": ("Imported",),
    "insight.history": ("CatalogVersion",),
    "insight.log": ("LogEntry",),
    "insight.reports": ("Report",),
    "insight.status": ("Status",),
    "insight.why": ("Why",),
    "model.cancel": ("Cancel",),
    "model.verification": ("Verification",),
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
