"""The catalog's versions: who published each, what it changed, and which runs used it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from loadbook.control.catalog import CatalogEdited, CatalogUnreadable
from loadbook.control.schema import attempts
from loadbook.control.store import Control
from loadbook.errors import LoadbookError, suggest
from loadbook.spec.diff import Difference, diff
from loadbook.spec.project import Specs


@dataclass(frozen=True)
class CatalogVersion:
    version: int
    published_at: datetime
    published_by: str
    git_commit: str | None
    restored: bool  # published to undo an edit by hand
    changes: tuple[Difference, ...] | None  # None: its record, or the one before, cannot be read
    runs: tuple[int, ...]  # that made an attempt under it


def history(control: Control, job: str | None = None) -> list[CatalogVersion]:
    """Oldest first. With `job`, only its changes and its runs, under its earlier names too."""
    versions = control.catalog.versions()
    changes: dict[int, list[Difference]] = {}
    before: Specs | None = None
    for index, version in enumerate(versions):
        specs = None
        with suppress(CatalogEdited, CatalogUnreadable):
            specs = control.catalog.read(version.version)
        if specs and (before or index == 0):
            changes[version.version] = diff(before, specs)
        before = specs
    if job is not None:
        changes = _of_job(changes, job)
    runs = _runs_by_version(control, job)
    return [
        CatalogVersion(
            one.version,
            one.published_at,
            one.published_by,
            one.git_commit,
            one.restored,
            tuple(changes[one.version]) if one.version in changes else None,
            tuple(runs[one.version]),
        )
        for one in versions
        if job is None or changes.get(one.version) or runs[one.version]
    ]


def newest_specs(control: Control) -> Specs | None:
    """None if its record was edited by hand: questions must still be answered."""
    versions = control.catalog.versions()
    try:
        return control.catalog.read(versions[-1].version) if versions else None
    except CatalogEdited:
        return None


def _of_job(changes: dict[int, list[Difference]], job: str) -> dict[int, list[Difference]]:
    known = {change.name for some in changes.values() for change in some if change.kind == "job"}
    if job not in known:
        raise LoadbookError(f"No catalog version has a job {job!r}. {suggest(job, known)}")
    name, kept = job, {}
    for version in sorted(changes, reverse=True):
        kept[version] = [c for c in changes[version] if (c.kind, c.name) == ("job", name)]
        for change in kept[version]:
            if change.change == "renamed":
                name = change.fields["name"][0]
    return kept


def _runs_by_version(control: Control, job: str | None) -> defaultdict[int, list[int]]:
    query = (
        select(attempts.c.catalog_version, attempts.c.run)
        .distinct()
        .where(control.scope.owns(attempts), attempts.c.run.is_not(None))
        .order_by(attempts.c.run)
    )
    if job is not None:
        query = query.where(attempts.c.job == job)
    runs = defaultdict(list)
    with control.read() as db:
        for version, run in db.execute(query):
            runs[version].append(run)
    return runs
