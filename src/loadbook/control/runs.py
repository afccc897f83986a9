"""Open, join and close runs, and tell how each job stands in one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import Connection, Row, Update, func, select

from loadbook.control import blocks, calls, holds, interventions, schema
from loadbook.control.calls import Call
from loadbook.control.database import Database
from loadbook.control.interventions import Intervention
from loadbook.control.renames import carry_over
from loadbook.control.schema import attempts, job_states, runs
from loadbook.control.scope import Scope
from loadbook.errors import LoadbookError
from loadbook.spec.project import Specs


class BatchBusy(LoadbookError):
    """The batch already has a live run. The command line's exit status is 3."""


@dataclass(frozen=True)
class Standing:
    """A job's attempts in one run, summed up."""

    COLUMNS: ClassVar = ("status", "again", "abandoned")  # of `attempts`, that `then` reads

    attempts: int = 0
    status: str | None = None  # of the last
    has_succeeded: bool = False
    is_done: bool = False

    def then(self, attempt: Row[Any]) -> "Standing":
        """A success stands until an attempt that was meant to redo it goes wrong. An attempt that
        failed before it could learn of an earlier one's commit undoes nothing."""
        succeeded = attempt.status == "succeeded"
        ever = self.has_succeeded or succeeded
        if attempt.abandoned:  # it counts for nothing, but its rows must not be added twice
            return Standing(self.attempts + 1, None, ever)
        done = succeeded or (self.is_done and not attempt.again)
        return Standing(self.attempts + 1, attempt.status, ever, done)


@dataclass(frozen=True)
class Run:
    number: int
    batch: str
    business_date: str
    started_at: datetime
    resumed: bool
    standings: Mapping[str, Standing]  # as this call found them
    to_run: frozenset[str]  # by this call
    paused: Mapping[str, Intervention]  # by job, as this call found them
    joined: bool = False  # another call was in it, or an orchestrator held it open


class Runs:
    def __init__(self, database: Database, scope: Scope) -> None:
        self._database = database
        self._scope = scope

    def latest_unfinished(self, batches: Collection[str]) -> tuple[str, str] | None:
        """Its batch and business date."""
        query = (
            select(runs.c.batch, runs.c.business_date)
            .where(self._scope.owns(runs), runs.c.batch.in_(batches), runs.c.status != "succeeded")
            .order_by(runs.c.run.desc())
            .limit(1)
        )
        with self._database.read() as db:
            found = db.execute(query).first()
        return found and (found.batch, found.business_date)

    def find(self, batch: str, business_date: str) -> Row[Any] | None:
        with self._database.glance() as db:
            return self._find(db, batch, business_date)

    def batches_of(self, numbers: Collection[int]) -> dict[int, tuple[str, str]]:
        """Each run's batch and business date."""
        query = select(runs).where(self._scope.owns(runs), runs.c.run.in_(numbers))
        with self._database.glance() as db:
            return {row.run: (row.batch, row.business_date) for row in db.execute(query)}

    def enter(
        self,
        call: Call,
        specs: Specs,
        *,
        batch: str,
        business_date: str,
        jobs: Collection[str],
        again: bool,
        may_join: bool,
        afresh: bool = False,
        has_precursor: bool = False,
        hold: bool = False,
    ) -> Run:
        """Open the run, resume it, or join it while it is live. Raises BatchBusy."""
        with self._database.write() as db:
            calls.close(db, call.id)  # this may be a repeat, after a lost connection
            live = self._live_calls(db, batch)
            found = self._find(db, batch, business_date)
            for other in live:
                if other.stop_because or not (may_join and found and other.run == found.run):
                    raise self._busy(db, other)
            carry_over(db, self._scope, specs)
            row = found or self._create(db, call, batch, business_date)
            if afresh and found:
                self._abandon(db, found)
            run = Run(
                row.run, batch, business_date, row.started_at, bool(found), {}, frozenset(), {}
            )
            run = self._with_work(db, replace(run, joined=bool(live)), jobs, again)
            if found:
                unfinished = [job for job, was in run.standings.items() if not was.is_done]
                blocks.lift(db, self._scope, specs, run.number, run.to_run, unfinished)
            # Otherwise it keeps the time at which it ended.
            if run.to_run - run.paused.keys() or has_precursor or row.status != "succeeded":
                same = row.catalog_version == call.catalog_version and not afresh
                reopen = self._update(row.run).values(
                    status="running",
                    ended_at=None,
                    stopped_because=None,
                    catalog_version=call.catalog_version,
                    failed_calls=row.failed_calls if same else 0,
                )
                db.execute(reopen)
            calls.begin(self._database, db, call, row.run, batch)
            if hold:
                holds.take(self._database, db, call, row.run, batch)
        return run

    def replan(self, call: Call, run: Run, *, jobs: Collection[str], again: bool) -> Run:
        """The run as it stands after a precursor, which may have changed the catalog."""
        with self._database.write() as db:
            db.execute(self._update(run.number).values(catalog_version=call.catalog_version))
            return self._with_work(db, run, jobs, again)

    def leave(
        self,
        call: Call,
        run: Run,
        *,
        jobs: Collection[str],
        status: str,
        broken: bool = False,
        hold: Literal["renew", "release"] | None = None,
    ) -> list[str]:
        """End the call. The last to leave gives the run its status, which is never a success if
        it is `broken`. Returns those of the batch's `jobs` that are still to do, and not paused."""
        with self._database.write() as db:
            was_live = calls.close(db, call.id)
            if hold == "renew":
                holds.renew(self._database, db, holds.id_of(self._scope, run.batch, call.trigger))
            elif hold == "release":
                calls.close(db, holds.id_of(self._scope, run.batch, call.trigger))
            standings = self._standings(db, run.number)
            owed = set(jobs) - interventions.paused(db, self._scope).keys()
            left = {job: standings.get(job, Standing()) for job in owed}
            left = {job: standing for job, standing in left.items() if not standing.is_done}
            if was_live and not self._live_calls(db, run.batch):
                if not left and not broken:
                    status = "succeeded"
                elif status == "succeeded":  # this call did, but the run is unfinished
                    failed = any(one.status in ("failed", "unknown") for one in left.values())
                    status = "failed" if failed else "stopped"
                still_open = self._update(run.number).where(runs.c.status.in_(calls.LIVE))
                failures = runs.c.failed_calls + 1 if status == "failed" else 0
                now = datetime.now(UTC)
                db.execute(still_open.values(status=status, ended_at=now, failed_calls=failures))
        return sorted(left)

    def standings(self, run: int) -> dict[str, Standing]:
        with self._database.glance() as db:
            return self._standings(db, run)

    def dependency_status(self, job: str, run: int) -> str | None:
        """Of a job that this call does not run: its status in this run if it has one there, or
        else its latest attempt's. None if it has never been attempted."""
        latest = (
            select(attempts.c.status, attempts.c.call)
            .join_from(job_states, attempts, attempts.c.serial == job_states.c.last_attempt)
            .where(self._scope.owns(job_states), job_states.c.job == job)
        )
        with self._database.write() as db:
            row = db.execute(latest).first()
            if row and row.status == "running" and not calls.holder(self._database, db, row.call):
                row = db.execute(latest).first()
            if (standing := self._standings(db, run, job).get(job)) and standing.status:
                return "succeeded" if standing.is_done else standing.status
        return row and row.status

    def _with_work(self, db: Connection, run: Run, jobs: Collection[str], again: bool) -> Run:
        standings = self._standings(db, run.number)
        done = {job for job, standing in standings.items() if standing.is_done and not again}
        paused = interventions.paused(db, self._scope)
        return replace(run, standings=standings, to_run=frozenset(jobs) - done, paused=paused)

    def _abandon(self, db: Connection, run: Row[Any]) -> None:
        its = self._scope.owns(attempts) & (attempts.c.run == run.run)
        db.execute(attempts.update().where(its).values(abandoned=True))
        blocked = self._scope.owns(job_states) & (job_states.c.blocked_in_run == run.run)
        db.execute(
            job_states.update().where(blocked).values(blocked_in_run=None, blocked_because=None)
        )
        interventions.record(db, self._scope, "abandon", f"It had {run.status}", run=run.run)

    def _live_calls(self, db: Connection, batch: str) -> list[Row[Any]]:
        """A silent call of another batch is in nobody's way yet, and may still wake up."""
        rows = db.execute(select(schema.calls).where(self._scope.owns(schema.calls))).all()
        calls.still_live(db, [row for row in rows if row.batch != batch], now=None)
        own = [row for row in rows if row.batch == batch]
        return calls.still_live(db, own, self._database.now(db))

    def _find(self, db: Connection, batch: str, business_date: str) -> Row[Any] | None:
        named = (runs.c.batch == batch) & (runs.c.business_date == business_date)
        return db.execute(select(runs).where(self._scope.owns(runs), named)).first()

    def _create(self, db: Connection, call: Call, batch: str, business_date: str) -> Row[Any]:
        highest = db.scalar(select(func.max(runs.c.run)).where(self._scope.owns(runs))) or 0
        new = runs.insert().values(
            run=highest + 1,
            batch=batch,
            business_date=business_date,
            status="running",
            catalog_version=call.catalog_version,
            trigger=call.trigger,
            failed_calls=0,
            started_at=datetime.now(UTC),
            **self._scope.values,
        )
        return db.execute(new.returning(runs)).one()

    def _update(self, run: int) -> Update:
        return runs.update().where(self._scope.owns(runs), runs.c.run == run)

    def _standings(self, db: Connection, run: int, job: str | None = None) -> dict[str, Standing]:
        query = (
            select(attempts.c.job, *(attempts.c[name] for name in Standing.COLUMNS))
            .where(self._scope.owns(attempts), attempts.c.run == run)
            .order_by(attempts.c.job, attempts.c.attempt)
        )
        found: dict[str, Standing] = {}
        for row in db.execute(query.where(attempts.c.job == job) if job else query):
            found[row.job] = found.get(row.job, Standing()).then(row)
        return found

    def _busy(self, db: Connection, other: Row[Any]) -> BatchBusy:
        its = select(runs.c.business_date).where(self._scope.owns(runs), runs.c.run == other.run)
        seconds = (other.expires_at - self._database.now(db)).total_seconds()
        advice = "Wait for it, or join it with -s and the same date."
        if other.stop_because:
            advice = "It is stopping: wait for it."
        otherwise = f"If that process is gone, the batch frees itself in {max(seconds, 1):.0f}s."
        if other.pid_space == calls.HELD:
            otherwise = "If it is no longer running there, `loadbook stop` frees the batch."
        return BatchBusy(
            f"Batch {other.batch!r} already has a live run: run {other.run} for {db.scalar(its)}, "
            f"in {calls.describe(other)} since {other.started_at:%Y-%m-%d %H:%M:%S} UTC. {advice} "
            f"{otherwise}"
        )
