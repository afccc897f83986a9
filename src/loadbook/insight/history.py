"""The catalog's versions: who published each, what it changed, and which runs used it."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from loadbook.control.catalog import CatalogEdited, CatalogUnreadable
from loadbook.control.schema import attempts, catalog_changes, runs
from loadbook.control.store import Control
from loadbook.errors import LoadbookError, suggest
from loadbook.spec.diff import Difference, diff
from loadbook.spec.project import Specs

NO_SPECS = Specs({}, (), {}, {})  # stands in where no version can be read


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
    used = _runs_by_version(control, job)
    return [
        CatalogVersion(
            one.version,
            one.published_at,
            one.published_by,
            one.git_commit,
            one.restored,
            tuple(changes[one.version]) if one.version in changes else None,
            tuple(used[one.version]),
        )
        for one in versions
        if job is None or changes.get(one.version) or used[one.version]
    ]


def newest_specs(control: Control) -> Specs | None:
    """None if its record was edited by hand: questions must still be answered."""
    versions = control.catalog.versions()
    try:
        return control.catalog.read(versions[-1].version) if versions else None
    except CatalogEdited:
        return None


def change_counts(control: Control, versions: Collection[int]) -> dict[int, dict[str, int]]:
    """How many entries of each section these versions changed."""
    change = catalog_changes.c
    query = (
        select(change.version, change.section, func.count())
        .where(control.scope.owns(catalog_changes), change.version.in_(versions))
        .group_by(change.version, change.section)
    )
    found: dict[int, dict[str, int]] = defaultdict(dict)
    with control.read() as db:
        for version, section, size in db.execute(query):
            found[version][section] = size
    return found


def runs_under(control: Control, version: int) -> int:
    under = control.scope.owns(runs) & (runs.c.catalog_version == version)
    with control.read() as db:
        return db.scalar(select(func.count()).where(under)) or 0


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
    column, owns = attempts.c, control.scope.owns
    pairs = select(column.catalog_version, column.run).where(owns(attempts))
    with control.read() as db:
        if job is not None:
            found = {*db.execute(pairs.where(column.job == job))}
        else:
            # Reading every attempt is slow. Only a run that changed version on its way needs it.
            ends = select(
                func.min(column.serial).label("low"), func.max(column.serial).label("high")
            )
            span = (
                ends.add_columns(column.run).where(owns(attempts)).group_by(column.run).subquery()
            )
            first, last = attempts.alias(), attempts.alias()
            query = (
                select(runs.c.run, *(one.c.catalog_version for one in (runs, first, last)))
                .join_from(span, runs, owns(runs) & (runs.c.run == span.c.run))
                .join(first, first.c.serial == span.c.low)
                .join(last, last.c.serial == span.c.high)
            )
            found = set()
            for run, *versions in db.execute(query).all():
                if len(set(versions)) == 1:
                    found.add((versions[0], run))
                else:
                    found.update(db.execute(pairs.where(column.run == run)))
    used = defaultdict(list)
    for version, run in sorted(pair for pair in found if pair[1] is not None):
        used[version].append(run)
    return used
