"""Decide which catalog version a command that loads will work from."""

from collections.abc import Callable
from dataclasses import dataclass

from loadbook.control.catalog import Published
from loadbook.control.store import Control
from loadbook.engine.events import Event
from loadbook.engine.planning.renames import with_renames_checked
from loadbook.engine.planning.workspace import Workspace, sound_specs
from loadbook.errors import LoadbookError
from loadbook.spec.diff import Difference, diff


@dataclass(frozen=True)
class CatalogPublished:
    version: int
    differences: tuple[Difference, ...]


@dataclass(frozen=True)
class Notice:
    message: str


ProjectEvent = Event | CatalogPublished | Notice
Tell = Callable[[ProjectEvent], object]


def catalog_to_run(
    workspace: Workspace, control: Control, tell: Tell, *, offers_release: bool = True
) -> Published:
    """The files, published if they have changed; where protected, only ever what was applied."""
    if workspace.site.protected:
        return _applied(workspace, control, tell)
    checked = workspace.check_files()
    if checked.specs and (held := control.catalog.holding(checked.specs)):
        return held  # nothing has changed, so no rename can have left a table behind
    newest = control.catalog.current()
    before = newest.specs if newest else None
    checked = with_renames_checked(checked, before)
    specs = sound_specs(checked)
    published = control.catalog.publish(specs, workspace.folder)
    if published.is_new:
        tell(CatalogPublished(published.version, tuple(diff(before, specs))))
        for warning in checked.warnings:
            tell(Notice(str(warning)))
        if offers_release and before and any(load.follows_log for load in before.loads.values()):
            from loadbook.engine.following.planning import left_behind

            for sentence in left_behind(control, before, specs):
                tell(Notice(sentence))
    return published


def _applied(workspace: Workspace, control: Control, tell: Tell) -> Published:
    environment = workspace.site.environment
    published = control.catalog.current()
    if published is None:
        raise LoadbookError(
            f"Environment {environment!r} is protected, so only `apply` publishes to it, and "
            f"nothing has been published yet. Run `loadbook apply --env {environment}` first."
        )
    try:
        differences = diff(published.specs, sound_specs(workspace.check_files()))
    except LoadbookError:
        differ = f"have problems, which `loadbook validate --env {environment}` lists"
    else:
        if not differences:
            return published
        differ = (
            f"differ from the catalog: `loadbook plan --env {environment}` shows how, and "
            f"`loadbook apply --env {environment}` publishes them"
        )
    tell(
        Notice(
            f"The spec files {differ}. Environment {environment!r} is protected, so catalog "
            f"version {published.version} is used as it stands."
        )
    )
    return published
