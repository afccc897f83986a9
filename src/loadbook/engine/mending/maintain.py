"""Tidy each table under its lease, then prune what has outlived the retention."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from loadbook.control import pruning
from loadbook.engine.dates import business_date
from loadbook.engine.load.changes.tombstones import Tombstones
from loadbook.engine.load.kept import drop_kept, expire_local
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import last_check, on_table
from loadbook.engine.mending.desk import Desk, Mended
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.mending import Tidied, Versioned
from loadbook.model.target import Opening, Table
from loadbook.spec.jobs import Load
from loadbook.spec.selection import select
from loadbook.spec.values import format_duration

_SCRATCH = re.compile(r"([0-9a-f]{32})-.*")
_LONGEST = timedelta(days=36_500)


@dataclass(frozen=True)
class Maintained:
    retention: str
    dry_run: bool
    tables: tuple[Mended, ...]
    pruned: dict[str, int] = field(default_factory=dict)  # by control table or kind of local file

    @property
    def succeeded(self) -> bool:
        return all(table.status == "succeeded" for table in self.tables)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "tables": [table.to_json() for table in self.tables]}


def maintain(desk: Desk, chosen: Sequence[str], exclude: Sequence[str]) -> Maintained:
    """One table that fails does not hold back the others. A selection prunes no history."""
    specs = desk.specs
    names, retention = select(specs, chosen, exclude), specs.settings.retention
    loads = [load for name, load in specs.loads.items() if name in names]
    prunes = not (chosen or exclude)
    result = Maintained(format_duration(retention), desk.request.dry_run, ())
    steps = [
        "Compact small files and write a checkpoint in each Delta table, and remove the files of "
        f"dead attempts and of versions replaced more than {result.retention} ago.",
        *([f"Prune history that is older than {result.retention}."] if prunes else []),
    ]
    if desk.request.on_plan:
        whole = Mended("", "", "succeeded", operation="maintain", dry_run=result.dry_run)
        if desk.request.on_plan(replace(whole, steps=tuple(steps))) is False:
            return result
    for load in loads:
        desk.tell_result(done := _table(desk, load))
        result = replace(result, tables=(*result.tables, done))
        if done.status == "cancelled":
            return result
    horizon = datetime.now(UTC) - min(retention, _LONGEST)
    return replace(result, pruned=_prune(desk, horizon)) if prunes else result


def _table(desk: Desk, load: Load) -> Mended:
    plan = desk.plan(load.name, "maintain", ())
    found: list[Tidied] = []

    def attempt_it(
        load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
    ) -> Outcome:
        recheck = last_check(cancel, supervisor)

        def work(table: Table, opening: Opening, _: bool) -> Outcome:
            held, retention = table.receipt, ports.settings.retention
            drop_kept(table, opening, attempt, ports, supervisor, expired_only=True)
            found[:] = [_tidy(table, retention, recheck)]
            series = (held and held.changes) or {}
            for name in _beside(load):
                with ports.target.open(replace(opening, table=name, partitions=())) as aside:
                    if _is_ours(aside, attempt):
                        if name == load.tombstones_land_in and "series" in series:
                            buried = Tombstones(aside, series["series"], opening.scratch)
                            found.append(Tidied(tombstones_removed=buried.prune(cancel, recheck)))
                        found.append(_tidy(aside, retention, recheck))
            for step in _steps(sum(found, Tidied())):
                supervisor.note("info", step)
            stays = held.watermark if held else None
            return Outcome(Counts(), stays, stays, committed=bool(found[0].committed))

        return on_table(load, attempt, ports, supervisor, cancel, work, adopts=True)

    if not plan.dry_run:
        plan = desk.operate(plan, "maintain", attempt_it)
    else:
        try:
            with desk.ports(load) as ports:
                for name in (load.lands_in, *_beside(load)):
                    with desk.look(ports, name) as table:
                        found.append(_tidy(table, ports.settings.retention, None))
        except LoadbookError as error:
            plan = replace(plan, status="failed", error=str(error))
    total = sum(found, Tidied())
    facts = {name: size for name, size in asdict(total).items() if name != "committed"}
    return replace(plan, steps=_steps(total), facts=facts)


def _beside(load: Load) -> list[str]:
    return [load.rejects_land_in, *([load.tombstones_land_in] if load.change_table else [])]


def _is_ours(table: Table, attempt: Attempt) -> bool:
    held = table.receipt
    owner = (attempt.project, attempt.environment)
    return held is not None and (held.project, held.environment) == owner


def _tidy(table: Table, retention: timedelta, recheck: Callable[[], None] | None) -> Tidied:
    if table.receipt and isinstance(table, Versioned):
        return table.maintain(retention, recheck)
    return Tidied()


def _steps(tidied: Tidied) -> tuple[str, ...]:
    megabytes = f"{tidied.bytes_removed / 1e6:,.1f} MB"
    lines = {
        f"Small files compacted: {tidied.files_compacted:,}, into {tidied.files_written:,}.": (
            tidied.files_compacted
        ),
        f"Unused data files removed: {tidied.files_removed:,} ({megabytes}).": tidied.files_removed,
        f"Old log files removed: {tidied.log_files_removed:,}.": tidied.log_files_removed,
        f"Needless tombstones removed: {tidied.tombstones_removed:,}.": tidied.tombstones_removed,
    }
    return tuple(line for line, number in lines.items() if number)


def _prune(desk: Desk, horizon: datetime) -> dict[str, int]:
    control, dry_run = desk.control, desk.request.dry_run
    if control is None:
        return {}
    home = desk.here.folder / ".loadbook"
    folders = {path: _SCRATCH.fullmatch(path.name) for path in (home / "scratch").glob("*")}
    by_attempt = {path: match[1] for path, match in folders.items() if match}
    ended = pruning.ended(control.database, set(by_attempt.values()))
    # Another environment, with a control database of its own, may be working in this folder.
    scratch = [path for path, one in by_attempt.items() if one in ended or _before(path, horizon)]
    environment = re.sub(r"[^\w-]", "_", control.scope.environment)
    notebooks = list(_old_notebooks(home / "notebooks" / environment, horizon))
    now, batches = datetime.now(UTC), desk.specs.batches.values()
    due = {batch.name: business_date(batch, None, now) for batch in batches if batch.schedule}
    pruned = pruning.prune(control.database, control.scope, horizon, due, dry_run=dry_run)
    if not dry_run:
        expire_local(home / "scratch")
        for folder in scratch:
            shutil.rmtree(folder, ignore_errors=True)
        for notebook in notebooks:
            notebook.unlink(missing_ok=True)
    return pruned | {"notebooks": len(notebooks), "scratch_folders": len(scratch)}


def _old_notebooks(folder: Path, horizon: datetime) -> Iterator[Path]:
    return (path for path in folder.glob("*/run-*.ipynb") if _before(path, horizon))


def _before(path: Path, moment: datetime) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime < moment.timestamp()
    return False
