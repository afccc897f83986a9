"""Writing, checking and publishing specs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.engine.planning.workspace import Validation, validate
from loadbook.errors import LoadbookError
from loadbook.project.base import Folder, Located, Names, listed, resolved
from loadbook.spec.problems import SpecError

if TYPE_CHECKING:
    from loadbook.engine.planning.discovery import Addition, Discovery
    from loadbook.engine.planning.plan import Plan
    from loadbook.importers.moving import Imported


class Building(Located):
    def discover(
        self,
        connection: str,
        *,
        schema: str | None = None,
        select: Names = (),
        exclude: Names = (),
        write: bool = False,
        target: str | None = None,
        stage: str | None = None,
    ) -> Discovery:
        """Propose a load for each table that has none. `select` and `exclude` match tables."""
        from loadbook.engine.planning.discovery import discover

        return discover(
            self._workspace(),
            connection,
            schema=schema,
            select=listed(select),
            exclude=listed(exclude),
            write=write,
            target=target,
            stage=stage,
        )

    def add(
        self,
        connection: str,
        table: str,
        *,
        schema: str | None = None,
        name: str | None = None,
        pattern: str | None = None,
        keys: Names = (),
        watermark: Names = (),
        target: str | None = None,
        stage: str | None = None,
    ) -> Addition:
        """Check one load against its source and target, and write it to a job file."""
        from loadbook.engine.planning.discovery import Wishes, add

        wishes = Wishes(name, pattern, listed(keys), listed(watermark))
        return add(
            self._workspace(), connection, table, wishes, schema=schema, target=target, stage=stage
        )

    def import_from(
        self,
        kind: str,
        origin: Folder,
        *,
        sources: Names = (),
        target: str | None = None,
        table: str | None = None,
        mapping: str | None = None,
        notebooks: str | None = None,
        mail: str | None = None,
        name: str | None = None,
        new_rows_only: bool = False,
        offline: bool = False,
        dry_run: bool = False,
    ) -> Imported:
        """Turn another framework's control tables into specs."""
        from loadbook.importers.draft import ImportRequest
        from loadbook.importers.moving import import_into

        request = ImportRequest(
            kind,
            os.fspath(origin),
            sources=listed(sources),
            target=target,
            table=table,
            mapping=mapping,
            notebooks=notebooks,
            mail=mail,
            name=name,
            new_rows_only=new_rows_only,
            offline=offline,
            dry_run=dry_run,
        )
        return import_into(self.folder, self.env, request)

    def validate(self) -> Validation:
        """Check the specs alone. Problems are in the result."""
        return validate(self.folder, self.env)

    def plan(self) -> Plan:
        """Check the specs against the live systems, and compare them with the catalog.
        Problems are in the result."""
        from loadbook.engine.planning.plan import Plan, plan

        try:
            return plan(self._workspace())
        except SpecError as error:
            return Plan(tuple(error.problems))

    def apply(self) -> Plan:
        """Plan, then publish. Raises SpecError, having published nothing, if a check fails."""
        from loadbook.engine.planning.plan import apply

        applied = apply(self._workspace())
        if applied.problems:
            raise SpecError(applied.problems)
        return applied

    def export(self, folder: Folder, *, version: int | None = None) -> list[Path]:
        """Write a catalog version, by default the newest, as a project. Overwrites nothing."""
        from loadbook.spec.writing import export

        here = self._workspace()
        with here.control_if_any() as control:
            if control is None or not (versions := control.catalog.versions()):
                apply = f"loadbook apply --env {here.site.environment}"
                raise LoadbookError(f"Nothing has been published yet. Run `{apply}` first.")
            specs = control.catalog.read(versions[-1].version if version is None else version)
        return export(here.site, specs, resolved(folder))
