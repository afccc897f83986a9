"""Publish versions of the specs, and read them back.

A version is stored as its changes, so the whole history stays small enough to be sealed and
checked by every run. The newest version is also spread over typed tables, for people to query."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, Table, Text, cast, func, select

from loadbook.control import identity
from loadbook.control.catalog_rows import fact_rows
from loadbook.control.database import Database
from loadbook.control.positions import forget_unfollowed
from loadbook.control.renames import carry_over
from loadbook.control.schema import (
    CATALOG_TABLES,
    FACT_TABLES,
    catalog_changes,
    catalog_versions,
)
from loadbook.control.scope import Scope
from loadbook.errors import LoadbookError
from loadbook.model.digests import digest
from loadbook.spec.documents import from_document, to_document
from loadbook.spec.project import Specs

_BY_NAME = ("connections", "batches", "jobs", "alerts")
_Entries = dict[tuple[str, str], str]  # JSON, by section and name


class CatalogEdited(LoadbookError):
    """The catalog's rows are not what the publisher wrote."""


class CatalogUnreadable(LoadbookError):
    """A version says something that this release of loadbook does not understand."""


@dataclass(frozen=True)
class Version:
    version: int
    published_at: datetime
    published_by: str
    git_commit: str | None
    restored: bool
    digest: str


@dataclass(frozen=True)
class Published:
    version: int
    specs: Specs
    is_new: bool = False  # this call made the version
    restored: bool = False  # and in doing so undid an edit by hand


class Catalog:
    def __init__(self, database: Database, scope: Scope) -> None:
        self._database = database
        self._scope = scope
        self._apply = f"`loadbook apply --env {scope.environment}`"

    def current(self) -> Published | None:
        """The newest version, if there is one. Raises CatalogEdited or CatalogUnreadable."""
        with self._database.read() as db:
            if not self._is_sealed(db):
                raise self._edited()
            newest = self._newest(db)
            entries = self._entries(db, newest)
        return Published(newest, self._understood(newest, entries)) if newest else None

    def holding(self, specs: Specs) -> Published | None:
        """The newest version, if it holds just these specs. Raises CatalogEdited."""
        entries = _entries_of(specs)
        with self._database.read() as db:
            version = self._is_sound(db, restore=False) and self._holding(db, entries)
        return Published(version, specs) if version else None

    def is_edited(self) -> bool:
        with self._database.read() as db:
            return not self._is_sealed(db)

    def versions(self) -> list[Version]:
        """Oldest first."""
        columns = [catalog_versions.c[item.name] for item in fields(Version)]
        query = select(*columns).where(self._scope.owns(catalog_versions)).order_by("version")
        with self._database.read() as db:
            return [Version(*row) for row in db.execute(query)]

    def last_with(self, section: str, name: str) -> int | None:
        """The version that last gave this entry a spec, even if it has since been removed."""
        change = catalog_changes.c
        its = (change.section == section) & (change.name == name) & change.spec.is_not(None)
        query = select(func.max(change.version)).where(self._scope.owns(catalog_changes), its)
        with self._database.read() as db:
            version: int | None = db.scalar(query)
        return version

    def read(self, version: int) -> Specs:
        """One version's specs. Raises CatalogEdited only if that version's own record was,
        and CatalogUnreadable."""
        with self._database.read() as db:
            stored_digest = self._stored(db, "digest", version)
            if stored_digest is None:
                known = self._newest(db)
                hint = f"The newest is {known}." if known else f"Publish one with {self._apply}."
                raise LoadbookError(f"The catalog has no version {version}. {hint}")
            entries = self._entries(db, version)
        if digest(sorted(entries.items())) != stored_digest:
            raise CatalogEdited(
                f"The record of catalog version {version} was edited by hand and cannot be "
                f"trusted. Its specs are in git; {self._apply} publishes today's."
            )
        return self._understood(version, entries)

    def publish(self, specs: Specs, folder: Path, *, restore: bool = False) -> Published:
        """Make these specs the newest version, unless they are already.

        An edited catalog raises CatalogEdited, or with `restore` (for `apply`) is rewritten.
        `folder` is the project's, and tells the git commit."""
        entries = _entries_of(specs)
        with self._database.read() as db:  # a runner that may not publish gets no further
            if self._is_sound(db, restore) and (version := self._holding(db, entries)):
                return Published(version, specs)
        commit = identity.git_commit(folder)
        with self._database.write() as db:
            sound = self._is_sound(db, restore)
            if sound and (version := self._holding(db, entries)):
                return Published(version, specs)
            version = self._newest(db) + 1
            self._write(db, version, specs, entries, git_commit=commit, restored=not sound)
            carry_over(db, self._scope, specs)
            forget_unfollowed(db, self._scope, specs)
        return Published(version, specs, is_new=True, restored=not sound)

    def _write(
        self, db: Connection, version: int, specs: Specs, entries: _Entries, **about: object
    ) -> None:
        owns, key = self._scope.owns, {**self._scope.values, "version": version}
        for table in reversed(FACT_TABLES):
            db.execute(table.delete().where(owns(table)))
        strays = owns(catalog_changes) & (catalog_changes.c.version >= version)
        db.execute(catalog_changes.delete().where(strays))
        before = self._entries(db, version)
        record = {
            "published_at": datetime.now(UTC),
            "published_by": identity.user(),
            "digest": digest(sorted(entries.items())),
            "seal": "",
            **about,
        }
        changes = [
            {"section": section, "name": name, "spec": entries.get((section, name))}
            for section, name in before.keys() | entries.keys()
            if before.get((section, name)) != entries.get((section, name))
        ]
        rows: dict[Table, list[dict[str, Any]]] = {
            catalog_versions: [record],
            catalog_changes: changes,
            **fact_rows(specs),
        }
        for table in CATALOG_TABLES:
            if rows[table]:
                db.execute(table.insert(), [key | row for row in rows[table]])
        this = owns(catalog_versions) & (catalog_versions.c.version == version)
        db.execute(catalog_versions.update().where(this).values(seal=self._seal(db, version)))

    def _is_sound(self, db: Connection, restore: bool) -> bool:
        sealed = self._is_sealed(db)
        if not sealed and not restore:
            raise self._edited()
        return sealed

    def _is_sealed(self, db: Connection) -> bool:
        newest = self._newest(db)
        return self._seal(db, newest) == (self._stored(db, "seal", newest) or digest([]))

    def _seal(self, db: Connection, newest: int) -> str:
        """Values are read as text, because SQLite lets an edit put anything in any column.
        A row's last nulls are left out, so that a migration may add a nullable column."""
        if not self._database.is_sqlite:
            db.exec_driver_sql("SET LOCAL TimeZone = 'UTC'")
            db.exec_driver_sql("SET LOCAL DateStyle = 'ISO'")
        parts = []
        for table in CATALOG_TABLES:
            texts = select(*(cast(column, Text) for column in table.c))
            rows: Sequence[Sequence[Any]] = db.execute(texts.where(self._scope.owns(table))).all()
            if table is catalog_versions:
                at, seal = (table.c.keys().index(name) for name in ("version", "seal"))
                rows = [
                    [*row[:seal], *row[seal + 1 :]] if row[at] == str(newest) else row
                    for row in rows
                ]
            parts.append([table.name, sorted(map(_without_last_nulls, rows))])
        return digest([part for part in parts if part[1]])

    def _newest(self, db: Connection) -> int:
        highest = select(func.max(catalog_versions.c.version))
        return db.scalar(highest.where(self._scope.owns(catalog_versions))) or 0

    def _stored(self, db: Connection, column: str, version: int) -> str | None:
        this = self._scope.owns(catalog_versions) & (catalog_versions.c.version == version)
        value: str | None = db.scalar(select(catalog_versions.c[column]).where(this))
        return value

    def _holding(self, db: Connection, entries: _Entries) -> int | None:
        newest = self._newest(db)
        same = self._stored(db, "digest", newest) == digest(sorted(entries.items()))
        return newest if same else None

    def _entries(self, db: Connection, version: int) -> _Entries:
        change = catalog_changes.c
        query = (
            select(change.section, change.name, change.spec)
            .where(self._scope.owns(catalog_changes), change.version <= version)
            .order_by(change.version)
        )
        latest = {(section, name): spec for section, name, spec in db.execute(query)}
        return {key: spec for key, spec in latest.items() if spec is not None}

    def _understood(self, version: int, entries: _Entries) -> Specs:
        try:
            return _specs(entries)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, (error.title, *first['loc'])))}: {first['msg']}"
        except ValueError as error:
            cause = str(error)
        raise CatalogUnreadable(
            f"Catalog version {version} was published by another release of loadbook, and this "
            f"one cannot read it ({cause}). Upgrade loadbook, or to stay on this release, publish "
            f"the spec files anew with {self._apply}."
        )

    def _edited(self) -> CatalogEdited:
        return CatalogEdited(
            f"The catalog in {self._database.where} was edited by hand, so nothing will run from "
            f"it. Make the change in the spec files, then run {self._apply}, which restores "
            "the catalog from them."
        )


def _without_last_nulls(row: Sequence[str | None]) -> str:
    end = len(row)
    while row[end - 1] is None:
        end -= 1
    return "\x00".join(["\x01" if text is None else text for text in row[:end]])


def _entries_of(specs: Specs) -> _Entries:
    return {
        (section, name): json.dumps(spec, sort_keys=True)
        for section, content in to_document(specs).items()
        for name, spec in (content.items() if section in _BY_NAME else [("", content)])
    }


def _specs(entries: _Entries) -> Specs:
    document: dict[str, Any] = {section: {} for section in _BY_NAME}
    for (section, name), spec in sorted(entries.items()):
        if name:
            document.setdefault(section, {})[name] = json.loads(spec)
        else:
            document[section] = json.loads(spec)
    return from_document(document)
