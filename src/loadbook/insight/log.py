"""Every attempt, with where its rows went and the spec that it ran under."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Label, Row, Table, func, select

from loadbook.control import calls
from loadbook.control.schema import (
    COUNT_COLUMNS,
    FAILED,
    activity_errors,
    attempts,
    job_states,
    notes,
    remote_runs,
    runs,
)
from loadbook.control.store import Control
from loadbook.errors import LoadbookError
from loadbook.insight.history import NO_SPECS, newest_specs
from loadbook.insight.liveness import attempt_status
from loadbook.model.counts import Counts
from loadbook.model.task import ActivityError
from loadbook.spec import selection
from loadbook.spec.documents import job_from
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task

FEW_JOBS = 20  # whose attempts are quicker found by job than by time
_AT_ONCE = 5000  # values that one statement is given


@dataclass(frozen=True)
class Note:
    kind: str  # info, warning, drift or traceback
    message: str
    noted_at: datetime


@dataclass(frozen=True)
class LogEntry:
    run: int | None  # None for an operation, such as a reset
    job: str
    attempt: int
    status: str
    rows_read: int
    rows_written: int
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_unchanged: int
    rows_duplicate: int
    rows_rejected: int
    rows_filtered: int
    rows_flagged: int
    requests: int | None  # these five are None unless the source is an API
    retries: int | None
    seconds_throttled: float | None
    rows_pulled: int | None
    rows_distinct: int | None
    watermark_from: str | None
    watermark_to: str | None
    catalog_version: int
    seconds: float | None
    error: str | None
    kind: str  # load, task, or an operation: reset, adopt...
    batch: str | None
    business_date: str | None
    trigger: str
    started_by: str
    host: str
    started_at: datetime
    ended_at: datetime | None
    committed: bool
    abandoned: bool  # its run has since been started afresh
    parameters: Mapping[str, Any] | None  # these five are a task's
    output: str | None
    remote_run_id: str | None
    remote_link: str | None
    activity_errors: tuple[ActivityError, ...]
    warnings: tuple[str, ...]
    notes: tuple[Note, ...]
    spec: Mapping[str, Any]

    @property
    def counts(self) -> Counts:
        return Counts(**{name: getattr(self, column) for name, column in COUNT_COLUMNS.items()})


def log(
    control: Control,
    *,
    chosen: Sequence[str] = (),
    exclude: Sequence[str] = (),
    run: int | None = None,
    failed: bool = False,
    last: int | None = None,
) -> list[LogEntry]:
    """Oldest first. An attempt whose process is gone reads `unknown`, as the ledger soon will."""
    lost = calls.lost(control.database, control.scope)
    wanted: list[ColumnElement[bool]] = []
    jobs = None
    if chosen or exclude:
        jobs = jobs_ever(control, chosen, exclude)
        # `job + ""` keeps SQLite off the index by job, where it would read their whole histories.
        by_job = len(jobs) <= FEW_JOBS and run is None and not failed
        wanted.append((attempts.c.job if by_job else attempts.c.job + "").in_(sorted(jobs)))
    if run is not None:
        _check_run(control, run)
        wanted.append(attempts.c.run == run)
    serial = attempts.c.serial
    found = select(serial).where(control.scope.owns(attempts), *wanted).limit(last)
    with control.read() as db:
        if failed:
            serials = {*db.scalars(found.where(FAILED).order_by(serial.desc()))}
            unended = select(serial).where(attempts.c.ended_at.is_(None), *wanted)
            for call in lost:
                its = unended.where(attempts.c.call == call, attempts.c.status == "running")
                serials.update(db.scalars(its))
        elif last is None or run is not None or (jobs is not None and len(jobs) <= FEW_JOBS):
            # `serial + 0` makes it find the rows by run or job and sort them, not scan by serial.
            serials = {*db.scalars(found.order_by((serial + 0).desc()))}
        else:
            serials = {*db.scalars(found.order_by(attempts.c.started_at.desc(), serial.desc()))}
        shown = sorted(serials)[-last:] if last else serials
        return list(entries_by_serial(control, db, shown, lost).values())


def entries_by_serial(
    control: Control, db: Connection, serials: Collection[int], lost: Mapping[str, str]
) -> dict[int, LogEntry]:
    """Oldest first."""
    its_run = control.scope.owns(runs) & (runs.c.run == attempts.c.run)
    query = select(attempts, runs.c.batch, runs.c.business_date)
    query = query.outerjoin_from(attempts, runs, its_run).order_by(attempts.c.serial)
    ordered, found = sorted(serials), {}
    for start in range(0, len(ordered), _AT_ONCE):
        some = ordered[start : start + _AT_ONCE]
        noted = _belonging(db, notes, "position", some)
        remote = _belonging(db, remote_runs, "asked_at", some)
        errors = _belonging(db, activity_errors, "position", some)
        for row in db.execute(query.where(attempts.c.serial.in_(some))):
            at = row.serial
            found[at] = _entry(row, noted[at], remote[at], errors[at], lost)
    return found


def of_remote_run(serial: ColumnElement[int], name: str) -> Label[Any]:
    """A column of an attempt's latest remote run."""
    its = select(remote_runs.c[name]).where(remote_runs.c.attempt_serial == serial)
    return its.order_by(remote_runs.c.asked_at.desc()).limit(1).scalar_subquery().label(name)


def _belonging(
    db: Connection, table: Table, order: str, serials: Sequence[int]
) -> defaultdict[int, list[Row[Any]]]:
    """A table's rows, by the serial of each wanted attempt."""
    query = select(table).where(table.c.attempt_serial.in_(serials))
    found = defaultdict(list)
    for row in db.execute(query.order_by(table.c[order])):
        found[row.attempt_serial].append(row)
    return found


def _entry(
    row: Row[Any],
    noted: Sequence[Row[Any]],
    remote: Sequence[Row[Any]],
    errors: Sequence[Row[Any]],
    lost: Mapping[str, str],
) -> LogEntry:
    status, error = attempt_status(row, lost)
    values = {
        **row._asdict(),
        "status": status,
        "error": error,
        "warnings": tuple(note.message for note in noted if note.kind in ("warning", "drift")),
        "notes": tuple(Note(note.kind, note.message, note.noted_at) for note in noted),
        "parameters": row.parameters and json.loads(row.parameters),
        "remote_run_id": remote[-1].remote_id if remote else None,
        "remote_link": remote[-1].link if remote else None,
        "activity_errors": tuple(
            ActivityError(one.name, one.type, one.code, one.message, one.id) for one in errors
        ),
        "spec": json.loads(row.spec),
    }
    return LogEntry(**{item.name: values[item.name] for item in fields(LogEntry)})


def _check_run(control: Control, run: int) -> None:
    with control.read() as db:
        newest = db.scalar(select(func.max(runs.c.run)).where(control.scope.owns(runs))) or 0
    if not 1 <= run <= newest:
        hint = f"The newest is {newest}." if newest else "Nothing has run yet."
        raise LoadbookError(f"There is no run {run}. {hint}")


def jobs_ever(control: Control, chosen: Sequence[str], exclude: Sequence[str]) -> set[str]:
    """A selection among today's jobs, and removed ones as they last ran."""
    owns = control.scope.owns
    with control.read() as db:
        known = {*db.scalars(select(job_states.c.job).where(owns(job_states)))}
    if chosen and not exclude and known.issuperset(chosen):  # which spares reading the catalog
        return {*chosen}
    jobs = dict((newest_specs(control) or NO_SPECS).jobs)
    with control.read() as db:
        for job in known - jobs.keys():
            its = select(attempts.c.spec).where(owns(attempts), attempts.c.job == job)
            if spec := db.scalar(its.order_by(attempts.c.serial.desc()).limit(1)):
                jobs[job] = _as_it_ran(job, spec)
    return selection.select_among(jobs, chosen, exclude)


def _as_it_ran(job: str, spec: str) -> Load | Task:
    try:
        return job_from(json.loads(spec))
    except ValidationError:  # another release logged it: it can still be chosen by name
        return Load.model_construct(name=job, stage="", source="", target="")
