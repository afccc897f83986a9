"""All that the control database knows of one job: how it stands, what blocks it, what to do."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from loadbook.control import calls
from loadbook.control.backlogs import LoadInLog
from loadbook.control.schema import attempts, catalog_changes, job_states
from loadbook.control.store import Control
from loadbook.control.verifications import LastVerification, last_verifications
from loadbook.errors import LoadbookError, suggest
from loadbook.insight import obstacles
from loadbook.insight.history import newest_specs
from loadbook.insight.log import LogEntry, entries_by_serial
from loadbook.insight.obstacles import HoldsBack, Obstacle
from loadbook.insight.status import JobsOf, JobStatus, RunStatus, jobs_due, standing_of
from loadbook.model.drift import SourceLook
from loadbook.model.verification import Trace
from loadbook.spec.documents import every_field
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Specs
from loadbook.spec.tasks import Task

_TROUBLE = ("failed", "unknown", "cancelled")
_ALL_IS_WELL = "Nothing needs doing."


@dataclass(frozen=True)
class SpecChange:
    field: str  # a connection's is CONNECTION.FIELD
    old: Any
    new: Any


@dataclass(frozen=True)
class Why:
    job: str
    kind: str  # `load`, or a task's
    status: (
        str  # its last attempt's, or paused, blocked, disabled, rolled_back, restored, never_run
    )
    spec: Mapping[str, Any]  # as published
    batches: tuple[str, ...]  # the enabled ones that run it
    watermark: str | None
    last_succeeded_at: datetime | None
    late_because: str | None
    last_attempt: LogEntry | None
    last_success: LogEntry | None
    last_failure: LogEntry | None
    failures_since_success: int
    blocked_by: tuple[Obstacle, ...]
    spec_changes: tuple[SpecChange, ...]  # since its last success
    verification: LastVerification | None
    advice: str  # leads up to the next step, if there is one
    next_step: tuple[str, ...]  # the words after `loadbook`
    source: SourceLook | None = None  # what the live source shows, if it was asked
    trace: Trace | None = None  # of one record, if one was asked for
    change_log: LoadInLog | None = None  # if it follows one


def job_named(specs: Specs | None, name: str) -> Load | Task:
    if specs is None:
        raise LoadbookError(
            "There is no catalog to ask: nothing has been published, or it was edited by hand. "
            "Run `loadbook apply`."
        )
    if name in specs.jobs:
        return specs.jobs[name]
    if renamed := [job.name for job in specs.jobs.values() if job.renamed_from == name]:
        raise LoadbookError(f"The job {name!r} is now named {renamed[0]!r}.")
    raise LoadbookError(
        f"The catalog has no job {name!r}. {suggest(name, specs.jobs)} "
        "A new job is published by `loadbook apply`, or, where not protected, by a run."
    )


def why(
    control: Control,
    name: str,
    jobs_of: JobsOf,
    holds_back: HoldsBack,
    specs: Specs | None = None,
    address_of: Callable[[Load], str | None] = lambda load: None,
) -> Why:
    """`specs` are the newest version's, if the caller has them. `address_of` names a load's table
    as leases do, and is asked only while some process is at work."""
    specs = specs or newest_specs(control)
    job = job_named(specs, name)
    assert specs is not None
    batches = [
        batch
        for batch in specs.batches.values()
        if batch.enabled
        and (name == batch.precursor or name in (jobs_due(specs, batch.name, jobs_of) or ()))
    ]
    lost = calls.lost(control.database, control.scope)
    own, needed, runs = standing_of(control, specs, jobs_of, job, [b.name for b in batches], lost)
    with control.read() as db:
        its = control.scope.owns(job_states) & (job_states.c.job == name)
        pointers = select(*job_states.c["last_attempt", "last_success", "last_failure"])
        serials = tuple(db.execute(pointers.where(its)).first() or (None, None, None))
        entries = entries_by_serial(control, db, [one for one in serials if one], lost)
        last, good, bad = (entries.get(serial or 0) for serial in serials)
        failures = _failures_since(control, db, name, serials[1])
        verification = last_verifications(db, control.scope, name).get(name)
        address = address_of(job) if isinstance(job, Load) and calls.any_at_work(db) else None
        held = list(obstacles.lease_holder(db, address, serials[0], lost))
        changes = _changes(control, db, specs, job, good) if good else []
    # The latest run that still owes it decides what holds it back, and what to rerun.
    run = next((one for one in reversed(runs) if _owes(one, name)), None)
    batch = specs.batches[run.batch] if run else next(iter(batches), None)
    blocked_by = (
        *_standing_obstacles(control, specs, job, own, batch),
        *held,
        *(obstacles.dependencies(needed, batch, holds_back) if batch else ()),
        *(obstacles.earlier_stage(specs, job, run, holds_back) if run else ()),
    )
    is_disabled = any(one.kind == "disabled" for one in blocked_by)
    found = Why(
        job=name,
        kind=own.kind,
        status="disabled" if is_disabled else own.word.replace(" ", "_"),
        spec=every_field(job),
        batches=tuple(batch.name for batch in batches),
        watermark=own.watermark,
        last_succeeded_at=own.last_succeeded_at,
        late_because=own.late_because,
        last_attempt=last,
        last_success=good,
        last_failure=last if last and last.status in _TROUBLE else bad,
        failures_since_success=failures,
        blocked_by=blocked_by,
        spec_changes=tuple(changes),
        verification=verification,
        advice="",
        next_step=(),
    )
    advice, step = _next_step(found, run, batch, runs)
    return replace(found, advice=advice, next_step=step)


def with_findings(
    found: Why,
    source: SourceLook | None,
    trace: Trace | None,
    log: LoadInLog | None = None,
    *,
    protected: bool = False,
    edited: bool = False,
) -> Why:
    """What the live systems show outweighs a rerun that is bound to fail. `edited` is whether the
    spec files have changed the job, or a connection of it, since they were published."""
    found = replace(found, source=source, trace=trace, change_log=log)
    if trace and trace.next_step:
        return replace(found, advice="To put this record right:", next_step=trace.next_step)
    if protected and edited and not found.blocked_by:
        advice = (
            "The spec files have changed it, but this environment is protected, so runs keep to "
            "the catalog. Publish the change, then run it again:"
        )
        return replace(found, advice=advice, next_step=("apply",))
    if source and source.problems and not found.blocked_by:
        applied = " A changed spec needs `loadbook apply` here." if protected else ""
        advice = f"The next run would fail.{applied} Put the spec or the source right, then check:"
        return replace(found, advice=advice, next_step=("plan",))
    shared = log.log if log else None
    is_lost = shared and (shared.lost or found.job in shared.stranded)
    if is_lost and found.batches and found.advice == _ALL_IS_WELL:
        advice = "Its place in the log is lost. Its next run takes a new snapshot, or to do so now:"
        again = ("run", found.batches[0], "-s", found.job, "--again")
        return replace(found, advice=advice, next_step=again)
    return found


def _standing_obstacles(
    control: Control, specs: Specs, job: Load | Task, own: JobStatus, batch: Batch | None
) -> list[Obstacle]:
    found = list(obstacles.in_specs(specs, job, batch is not None))
    if own.pause:
        found.append(Obstacle("paused", str(own.pause), "Let it run again:", ("unpause", job.name)))
    if control.catalog.is_edited():
        message = "The catalog was edited by hand, and nothing will run from it."
        found.insert(0, Obstacle("catalog", message, "Restore it from the files:", ("apply",)))
    return found


def _owes(run: RunStatus, job: str) -> bool:
    return job in (*run.not_started, *run.running, *run.paused, *(one.job for one in run.troubles))


def _next_step(
    found: Why, run: RunStatus | None, batch: Batch | None, runs: Sequence[RunStatus]
) -> tuple[str, tuple[str, ...]]:
    only = ("-s", found.job)
    if found.status == "running":
        return "It is running. Follow it:", ("log", *only, "--limit", "1")
    if found.blocked_by or batch is None:
        return found.blocked_by[0].advice, found.blocked_by[0].next_step
    if run and run.status in calls.LIVE and found.job in run.not_started:
        return f"Run {run.run} is at work and has not reached it yet. Follow it:", ("status",)
    if run:
        resume = ("run", run.batch, "--date", run.business_date)
        if found.status == "restored":
            advice = (
                "Its rollback was taken back, so its rows and position are in place. "
                f"Run {run.run} counts it as done only once it has run again, which is safe:"
            )
            return advice, resume
        lead = "Once the cause is put right, resume" if found.status == "failed" else "Resume"
        if run.status in calls.LIVE or found.status == "never_run":
            return f"Run it in run {run.run}:", (*resume, *only)
        return f"{lead} run {run.run}. What succeeded in it is not redone:", resume
    if found.verification and found.verification.unrepaired:
        if found.verification.backfilled:
            advice = "A backfill may have mended what its last verification found. Check again:"
            return advice, ("verify", *only)
        return "Its last verification found differences. Mend them:", ("verify", *only, "--repair")
    for one in reversed(runs):
        if errors := [check.error for check in one.failed_checks if check.job == found.job]:
            is_mended = found.verification and one.ended_at and found.verification.at > one.ended_at
            cause = ", which has been verified since." if is_mended else f": {errors[0]}"
            advice = f"Run {one.run} failed on verifying this load{cause} A resume verifies again:"
            return advice, ("run", one.batch, "--date", one.business_date)
    if found.status == "succeeded" and not found.late_because:
        return _ALL_IS_WELL, ()
    again = ("--again",) if any(found.job in one.succeeded for one in runs) else ()
    lead = "It is late: check what starts its batch. Run" if found.late_because else "Run"
    return f"{lead} it now:", ("run", batch.name, *only, *again)


def _failures_since(control: Control, db: Connection, job: str, success: int | None) -> int:
    later = select(attempts.c.status).where(
        control.scope.owns(attempts), attempts.c.job == job, attempts.c.serial > (success or 0)
    )
    in_runs = later.where(attempts.c.kind.in_(["load", "task"]))
    return sum(status in ("failed", "unknown") for status in db.scalars(in_runs))


def _changes(
    control: Control, db: Connection, specs: Specs, job: Load | Task, good: LogEntry
) -> list[SpecChange]:
    """In the job, and in the connections that it uses."""
    found = _differences("", good.spec, every_field(job))
    ends = (job.source, job.target) if isinstance(job, Load) else (job.connection,)
    change = catalog_changes.c
    for name in filter(None, dict.fromkeys(ends)):
        then = (
            select(change.spec)
            .where(control.scope.owns(catalog_changes), change.section == "connections")
            .where(change.name == name, change.version <= good.catalog_version)
            .order_by(change.version.desc())
        )
        with suppress(ValueError):  # after an edit by hand
            if old := db.scalar(then.limit(1)):
                now = every_field(specs.connections[name])
                found += _differences(f"{name}.", json.loads(old), now)
    return found


def _differences(prefix: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[SpecChange]:
    """A field that only one of them has came or went with a release of loadbook."""
    found = []
    for name in (name for name in new if name in old):
        was, now = old[name], new[name]
        if isinstance(was, dict) and isinstance(now, dict) and was.keys() == now.keys():
            found += _differences(f"{prefix}{name}.", was, now)
        elif json.dumps(was, sort_keys=True) != json.dumps(now, sort_keys=True):
            found.append(SpecChange(prefix + name, was, now))
    return found
