"""`plan` and `apply`. Both make one plan, so what is shown is what is published."""

from dataclasses import dataclass, replace

from loadbook.control.catalog import CatalogEdited, CatalogUnreadable
from loadbook.control.store import Control
from loadbook.engine import policy
from loadbook.engine.following.planning import gaps_ahead, inspect_logs, left_behind
from loadbook.engine.planning.live import LoadPlan, check_live
from loadbook.engine.planning.live_tasks import check_tasks
from loadbook.engine.planning.renames import with_renames_checked
from loadbook.engine.planning.workspace import Workspace
from loadbook.spec.diff import Difference, diff
from loadbook.spec.problems import Problem
from loadbook.spec.project import Specs


@dataclass(frozen=True)
class Plan:
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...] = ()
    changes: tuple[Difference, ...] = ()
    loads: tuple[LoadPlan, ...] = ()  # the enabled ones that passed their checks
    catalog_version: int | None = None  # the newest, after any publishing
    catalog_edited: bool = False  # by hand; publishing restores it
    published: bool = False  # this call made a new version
    tasks: tuple[str, ...] = ()  # the enabled ones that passed their checks


def plan(workspace: Workspace) -> Plan:
    return _planned(workspace)[0]


def apply(workspace: Workspace) -> Plan:
    planned, specs = _planned(workspace)
    if planned.problems or specs is None:
        return planned
    with workspace.control() as control:
        published = control.catalog.publish(specs, workspace.folder, restore=True)
    return replace(planned, catalog_version=published.version, published=published.is_new)


def _planned(workspace: Workspace) -> tuple[Plan, Specs | None]:
    checked = workspace.check_files()
    specs = checked.specs
    if specs is None:
        return Plan(tuple(checked.problems), tuple(checked.warnings)), None
    with workspace.control_if_any() as control:
        version, before, doubts = _newest(control)
        edited = control is not None and control.catalog.is_edited()
        leftovers = left_behind(control, before, specs) if control else ()
        doubts += [Problem(None, None, None, sentence) for sentence in leftovers]
    checked = with_renames_checked(checked, before)
    enabled = policy.enabled_jobs(specs)
    loads = [
        specs.loads[name] for name in checked.origins if name in enabled and name in specs.loads
    ]
    plans, problems, cautions = check_live(workspace, specs, loads, checked.origins)
    doubts += cautions
    passed = {one.job for one in plans}
    if following := [load for load in loads if load.follows_log and load.name in passed]:
        faults, cautions = inspect_logs(workspace, specs, following, checked.origins)
        problems, doubts = [*problems, *faults], [*doubts, *cautions]
        gaps = {} if faults else gaps_ahead(workspace, specs, following)
        plans = [_after_a_gap(one, gaps.get(one.job)) for one in plans]
    tasks = [task for name, task in specs.tasks.items() if name in enabled]
    if tasks:
        problems += check_tasks(workspace, specs, tasks, checked.origins)
    faulty = {problem.job for problem in problems}
    sound = tuple(task.name for task in tasks if task.name not in faulty)
    changes = tuple(diff(before, specs))
    found, warnings = (*checked.problems, *problems), (*doubts, *checked.warnings)
    return Plan(found, warnings, changes, tuple(plans), version, edited, tasks=sound), specs


def _after_a_gap(load: LoadPlan, why: str | None) -> LoadPlan:
    if why is None or load.rereads:
        return load
    return replace(load, reads=f"every row again, because {why}", rereads=True)


def _newest(control: Control | None) -> tuple[int | None, Specs | None, list[Problem]]:
    """A version that cannot be read is no obstacle: publishing anew is the way out of it."""
    if control is None or not (versions := control.catalog.versions()):
        return None, None, []
    version = versions[-1].version
    try:
        return version, control.catalog.read(version), []
    except CatalogEdited:
        return version, None, []
    except CatalogUnreadable as error:
        return version, None, [Problem(None, None, None, str(error))]
