"""Attempts and their leases. A job costs two commits: one to claim it and one to end it."""

import functools
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any, Literal

from sqlalchemy import Connection, Row, bindparam, func, select

from loadbook.control import calls, interventions, remote, schema, slots
from loadbook.control.attempt_rows import (
    advance_state,
    count_columns,
    outcome_columns,
    save_notes,
    state_after,
)
from loadbook.control.calls import Call
from loadbook.control.catalog_rows import resolved
from loadbook.control.database import Database
from loadbook.control.entries import Claim, Ending, Halt, NoAttempt, Note, Operation, Wait
from loadbook.control.runs import Run, Standing
from loadbook.control.schema import attempts, job_states, leases
from loadbook.errors import LeaseLost
from loadbook.model.attempt import Attempt, Outcome
from loadbook.model.counts import Counts
from loadbook.model.receipt import Receipt
from loadbook.model.task import RemoteRun
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task

# What every job needs is built once: building a statement costs more than running it.
_LEASE = select(leases).where(leases.c.address == bindparam("at"))
_SET_LEASE = leases.update().where(leases.c.address == bindparam("at"))
_HELD = (leases.c.address == bindparam("at")) & (leases.c.attempt == bindparam("holder"))
_HOLDS = select(leases.c.attempt).where(_HELD)
_FREE = leases.update().where(_HELD).values(call=None, attempt=None)
_DROP_LEASE = leases.delete().where(_HELD)
_NEW_LEASE, _NEW_ATTEMPT, _NEW_STATE = leases.insert(), attempts.insert(), job_states.insert()
_END = attempts.update().where(
    attempts.c.serial == bindparam("which"), attempts.c.ended_at.is_(None)
)
_FACTS = ("serial", "id", "kind", "run", "job", "attempt", "call", "error", "seconds")
_ATTEMPTS = select(*(attempts.c[name] for name in (*_FACTS, *Standing.COLUMNS)))


class Ledger:
    """One call's writing. Each method may be repeated after a lost connection."""

    def __init__(self, database: Database, call: Call) -> None:
        self._database = database
        self._call = call
        self.call_id = call.id
        self._owns = call.scope.owns
        self._two = _ATTEMPTS.where(attempts.c.id.in_([bindparam("one"), bindparam("other")]))
        self._in_run = _ATTEMPTS.where(
            self._owns(attempts),
            attempts.c.run == bindparam("of_run"),
            attempts.c.job == bindparam("of_job"),
        ).order_by(attempts.c.attempt)
        its_state = self._owns(job_states) & (job_states.c.job == bindparam("of_job"))
        self._state = select(job_states).where(its_state)
        self._set_state = job_states.update().where(its_state)
        # All that a claim usually needs to know, in one query.
        state, own = job_states.c, schema.calls
        tried = self._in_run.order_by(None).exists().label("tried")
        other = own.alias()
        company = select(other.c.id).where(other.c.id != bindparam("of_call")).exists()
        self._outlook = (
            select(own.c.stop_because, state.job, state.pause, state.keys_scanned_at, leases, tried)
            .add_columns(company.label("has_company"), state.last_attempt, state.last_success)
            .select_from(own)
            .outerjoin(job_states, its_state)
            .outerjoin(leases, leases.c.address == bindparam("at"))
            .where(own.c.id == bindparam("of_call"))
        )

    def claim(
        self,
        job: Load | Task,
        address: str | None,
        attempt_id: str,
        within: Run | Operation,
        limits: slots.Limits | None = None,
    ) -> Claim | Wait | Halt | NoAttempt:
        """Take the job, its lease and a slot of each connection, and log the attempt."""
        run = within if isinstance(within, Run) else None
        kind = ("load" if isinstance(job, Load) else "task") if run else str(within)
        with self._database.write() as db:
            asked = {"of_call": self._call.id, "of_job": job.name, "of_run": run and run.number}
            found = db.execute(self._outlook, {**asked, "at": address}).first()
            if found is None:
                raise LeaseLost(calls.GIVEN_UP)
            earlier = self._earlier(db, job.name, run) if found.tried or not run else []
            repeated = earlier.pop() if earlier and earlier[-1].id == attempt_id else None
            lease, state = found if found.address else None, found if found.job else None
            if not repeated:
                if found.stop_because:
                    return Halt(found.stop_because)
                if run and state and state.pause:
                    return NoAttempt("paused", str(interventions.by_serial(db, state.pause)))
                if waiting := self._obstacle(db, job, earlier, lease):
                    return waiting
                if lease or (earlier and earlier[-1].status == "running"):  # either may be closed
                    earlier = self._earlier(db, job.name, run)
                    lease = db.execute(_LEASE, {"at": address}).first()
                if run and (done := self._done_elsewhere(job.name, run, earlier)):
                    return done
                shared = limits if found.has_company else None
                if shared and (full := slots.crowded(self._database, db, self._call, shared)):
                    return full
            standing = functools.reduce(Standing.then, earlier, Standing())
            attempt = Attempt(
                id=attempt_id,
                batch=run.batch if run else "",
                business_date=run.business_date if run else "",
                run=run.number if run else 0,
                run_started_at=run.started_at if run else datetime.now(UTC),
                again=standing.has_succeeded and run is not None,
                taken_from=lease.unfenced if lease else None,
                keys_scanned_at=state.keys_scanned_at if state else None,
                follows_failure=found.last_attempt != found.last_success,
                abandoned=sum(row.abandoned for row in earlier),
                **self._call.scope.values,
            )
            number = earlier[-1].attempt + 1 if earlier else 1  # older ones may be pruned
            if repeated:
                return Claim(attempt, job.name, number, repeated.serial, address, kind)
            serial = self._log(db, job, attempt, number, kind)
            facts = {"last_attempt": serial, "blocked_in_run": None, "blocked_because": None}
            self._put_state(db, job.name, state is not None, facts if run else {})
            used = dict(zip_longest(("uses", "also_uses"), limits or ()))
            held = {"call": self._call.id, "attempt": attempt_id, **used}
            if lease:
                db.execute(_SET_LEASE, {"at": address, **held})
            elif address:
                db.execute(_NEW_LEASE, {"address": address, **held})
        return Claim(attempt, job.name, number, serial, address, kind)

    def end(self, claim: Claim, ending: Ending, unsaved: Sequence[Note] = ()) -> bool:
        """False if the attempt had been given up for dead. What the ledger says then stands."""
        now = datetime.now(UTC)
        record = {
            "which": claim.serial,
            "status": ending.status,
            "ended_at": now,
            "seconds": ending.seconds,
            "error": ending.error,
            **outcome_columns(ending.outcome),
            **(vars(ending.traffic) if ending.traffic else {}),
        }
        with self._database.write() as db:
            if not db.execute(_END, record).rowcount:
                stored = select(attempts.c.seconds).where(attempts.c.serial == claim.serial)
                return bool(db.scalar(stored) == ending.seconds)  # True if this is a repeat
            save_notes(db, claim.serial, unsaved)
            if facts := state_after(claim, ending, now):
                db.execute(self._set_state, {"of_job": claim.job, **facts})
            if ending.remote_ended:
                remote.close(db, claim.serial, ending.activity_errors)
            to_fence = claim.attempt.taken_from and claim.kind != "task"
            if to_fence and ending.fenced:
                self._settle_unknown(db, claim)
            if not ending.will_retry:
                must_remember = to_fence and not ending.fenced
                db.execute(_FREE if must_remember else _DROP_LEASE, _held_by(claim))
        return True

    def heal(self, claim: Claim, receipt: Receipt) -> Literal["done", "healed"] | None:
        """Record the success that a receipt proves. "done" if that was this job's in this run:
        the claim's own attempt then succeeds in the same commit, so no crash repeats the work."""
        with self._database.glance() as db:
            found = db.execute(self._two, {"one": receipt.attempt, "other": claim.attempt.id})
            by_id = {row.id: row for row in found}
        if claim.is_in_run and by_id[claim.attempt.id].status == "succeeded":
            return "done"  # this is a repeat
        known = by_id.get(receipt.attempt)
        if known is None or known.status == "succeeded":
            return None
        with self._database.write() as db:
            self._require_lease(db, claim)
            outcome = Outcome(receipt.counts, receipt.watermark_from, receipt.watermark, True)
            its = attempts.update().where(attempts.c.serial == known.serial)
            db.execute(its.values(status="succeeded", error=None, **outcome_columns(outcome)))
            advance_state(db, self._call.scope, known)
            if not claim.is_in_run or (known.run, known.job) != (claim.attempt.run, claim.job):
                return "healed"
            own = attempts.update().where(attempts.c.serial == claim.serial)
            if receipt.doubt or known.abandoned:  # this attempt redoes a success
                db.execute(own.values(again=True))
                return "healed"
            db.execute(own.values(status="succeeded"))
        return "done"

    def check_lease(self, claim: Claim) -> None:
        with self._database.glance() as db:
            self._require_lease(db, claim)

    def add_notes(self, claim: Claim, new: Sequence[Note]) -> None:
        with self._database.write() as db:
            save_notes(db, claim.serial, new)

    def describe_task(self, claim: Claim, **columns: str) -> None:
        """Its `parameters` or its `output`."""
        with self._database.write() as db:
            db.execute(_END, {"which": claim.serial, **columns})

    def keep_remote_run(self, claim: Claim, run: RemoteRun) -> None:
        with self._database.write() as db:
            self._require_lease(db, claim)
            remote.keep(db, claim, run)

    def asked_to_stop(self) -> str | None:
        """Raises LeaseLost if the call has been given up for dead."""
        with self._database.glance() as db:
            return calls.asked_to_stop(db, self._call.id)

    def beat(self, progress: Mapping[int, Counts]) -> bool:
        """Renew this call's leases, and save the rows seen so far by each attempt's serial.
        False if the call has been given up for dead."""
        with self._database.write() as db:
            for serial, counts in progress.items():
                running = _END.where(attempts.c.status == "running")
                db.execute(running, {"which": serial, **count_columns(counts)})
            return calls.renew(self._database, db, self._call.id, self._call.lease_timeout)

    def block(self, run: int, reasons: Mapping[str, str]) -> None:
        """A blocked job has no attempt, so only its state tells why it did not run."""
        with self._database.write() as db:
            if not calls.is_open(db, self._call.id):
                return
            for job, reason in reasons.items():
                known = db.execute(self._state, {"of_job": job}).first() is not None
                self._put_state(db, job, known, {"blocked_in_run": run, "blocked_because": reason})

    def _earlier(self, db: Connection, job: str, run: Run | None) -> list[Row[Any]]:
        if run:
            return list(db.execute(self._in_run, {"of_run": run.number, "of_job": job}))
        operations = self._owns(attempts) & attempts.c.run.is_(None) & (attempts.c.job == job)
        newest = _ATTEMPTS.where(operations).order_by(
            attempts.c.run.desc(), attempts.c.attempt.desc()
        )
        return list(db.execute(newest.limit(2)))[::-1]  # the last may be this one, repeated

    def _obstacle(
        self, db: Connection, job: Load | Task, earlier: Sequence[Row[Any]], lease: Row[Any] | None
    ) -> Wait | None:
        """A holder that turns out to be gone is closed, and is no obstacle."""
        last = earlier[-1] if earlier else None
        running = last if last and last.status == "running" else None
        if running and (other := calls.holder(self._database, db, running.call)):
            return Wait(f"It is being run by {calls.describe(other)}.")
        if not lease or not lease.call:
            return None
        if lease.call == self._call.id:
            kept_for_retry = last and lease.attempt == last.id
            busy = Wait("Another job of this run loads its table.", for_own_call=True)
            return None if kept_for_retry else busy
        if other := calls.holder(self._database, db, lease.call):
            work = f"run {other.run} of {other.batch!r}" if other.run else "work outside a run"
            what = f"Its table {job.lands_in!r}" if isinstance(job, Load) else "It"
            return Wait(
                f"{what} is held by {calls.describe(other)}, "
                f"for {work} in {other.project}/{other.environment}."
            )
        return None

    def _done_elsewhere(self, job: str, run: Run, earlier: Sequence[Row[Any]]) -> NoAttempt | None:
        if not earlier or (last := earlier[-1]).call == self._call.id or last.abandoned:
            return None
        found = run.standings.get(job, Standing())
        is_later = last.attempt > found.attempts
        if last.status == "succeeded" and (is_later or found.status != "succeeded"):
            return NoAttempt(last.status, last.error)
        # An interrupted attempt becomes `failed` once it is fenced, but the job is still to try.
        ran_to_its_end = last.seconds is not None
        if last.status == "failed" and ran_to_its_end and (is_later or found.status == "running"):
            return NoAttempt(last.status, last.error)
        return None

    def _log(
        self, db: Connection, job: Load | Task, attempt: Attempt, number: int, kind: str
    ) -> int:
        row = {
            "id": attempt.id,
            "kind": kind,
            "run": attempt.run or None,
            "job": job.name,
            "attempt": number,
            "status": "running",
            "again": attempt.again,
            "abandoned": False,
            "started_at": datetime.now(UTC),
            "spec": resolved(job),
            **self._call.signature,
            **outcome_columns(Outcome(Counts())),
        }
        key: Any = db.execute(_NEW_ATTEMPT, row).inserted_primary_key
        return int(key[0])

    def _put_state(self, db: Connection, job: str, known: bool, facts: Mapping[str, Any]) -> None:
        if not known:
            db.execute(_NEW_STATE, {"job": job, **self._call.scope.values, **facts})
        elif facts:
            db.execute(self._set_state, {"of_job": job, **facts})

    def _settle_unknown(self, db: Connection, claim: Claim) -> None:
        """They are fenced, and the receipt did not name them: so they never committed."""
        open_question = attempts.update().where(
            self._owns(attempts), attempts.c.job == claim.job, attempts.c.status == "unknown"
        )
        error = func.replace(attempts.c.error, calls.NOT_KNOWN_YET, "It committed nothing.")
        db.execute(open_question.values(status="failed", error=error))

    def _require_lease(self, db: Connection, claim: Claim) -> None:
        if not db.execute(_HOLDS, _held_by(claim)).first():
            raise LeaseLost(calls.GIVEN_UP)


def _held_by(claim: Claim) -> dict[str, str | None]:
    return {"at": claim.address, "holder": claim.attempt.id}
