"""What alert rules need to know, read from the ledger: a killed process tells nobody anything."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from loadbook.control import calls, schema
from loadbook.control.runs import Standing
from loadbook.control.schema import (
    alert_marks,
    alert_reviews,
    attempts,
    catalog_changes,
    catalog_versions,
    job_states,
    remote_runs,
    runs,
)
from loadbook.control.scope import Scope
from loadbook.control.verifications import failed_checks
from loadbook.model.alert import NO_RUN, JobEnd, Mark, RunEnd

_INTERRUPTED = "Interrupted: "  # as `calls.close` begins the error of an attempt that it ends


class AlertFacts:
    """For the length of one write transaction, so two processes never find the same news."""

    def __init__(self, db: Connection, scope: Scope, lost: Mapping[str, str]) -> None:
        """`lost` says, by id, why each dead call is gone."""
        self._db = db
        self._scope = scope
        self._lost = lost
        self._states = db.execute(select(job_states).where(scope.owns(job_states))).all()
        self.last_success = {row.job: row.last_success for row in self._states if row.last_success}
        self.paused = {row.job for row in self._states if row.pause}

    def first_versions(self) -> dict[str, int]:
        """The catalog version from which each rule has existed. Earlier runs are not its news."""
        changes = catalog_changes.c
        query = select(changes.name, changes.version, changes.spec.is_(None)).where(
            self._scope.owns(catalog_changes), changes.section == "alerts"
        )
        first: dict[str, int] = {}
        for name, version, removed in self._db.execute(query.order_by(changes.version)):
            first.setdefault(name, version)
            if removed:
                del first[name]
        return first

    def published_at(self, version: int) -> datetime:
        its = self._scope.owns(catalog_versions) & (catalog_versions.c.version >= version)
        moment: datetime = self._db.scalar(
            select(func.min(catalog_versions.c.published_at)).where(its)
        )
        return moment

    def take_ended_runs(self, since_version: int, precursors: Collection[str]) -> list[RunEnd]:
        """Those that have ended since they were last taken, and those whose process is gone."""
        reviews, owns = alert_reviews.c, self._scope.owns
        query = (
            select(runs, reviews.ended_at.label("reviewed"))
            .outerjoin(alert_reviews, owns(alert_reviews) & (reviews.run == runs.c.run))
            .where(owns(runs), runs.c.catalog_version >= since_version)
            .where(reviews.ended_at.is_(None) | runs.c.ended_at.is_distinct_from(reviews.ended_at))
        )
        rows = self._db.execute(query.order_by(runs.c.run)).all()
        at_work = self._db.execute(select(schema.calls).where(owns(schema.calls))).all()
        ended = []
        for row in rows:
            its_calls = [call.id for call in at_work if call.run == row.run]
            if row.status in calls.LIVE and any(call not in self._lost for call in its_calls):
                continue  # the last to leave will tell
            ended.append(self._end_of(row, its_calls, precursors))
            if row.ended_at:
                self._note_review(row)
        return ended

    def last_ended(self, batch: str) -> str:
        """When a run of it last ended: that tells one spell of refusals from the next."""
        its = self._scope.owns(runs) & (runs.c.batch == batch)
        return str(self._db.scalar(select(func.max(runs.c.ended_at)).where(its)) or "")

    def marks(self, of_runs: Collection[int]) -> dict[str, set[Mark]]:
        """By rule."""
        query = select(alert_marks).where(
            self._scope.owns(alert_marks), alert_marks.c.run.in_([NO_RUN, *of_runs])
        )
        found: dict[str, set[Mark]] = {}
        for row in self._db.execute(query):
            found.setdefault(row.rule, set()).add(Mark(row.run, row.job, row.kind, row.detail))
        return found

    def change_marks(self, rule: str, before: set[Mark], after: set[Mark]) -> None:
        own = {"rule": rule, **self._scope.values}
        if gone := [mark._asdict() | own for mark in before - after]:
            same = (alert_marks.c[name] == bindparam(name) for name in gone[0])
            self._db.execute(alert_marks.delete().where(*same), gone)
        if new := [mark._asdict() | own for mark in after - before]:
            self._db.execute(alert_marks.insert(), new)

    def _note_review(self, run: Row[Any]) -> None:
        if run.reviewed is None:
            change: Any = alert_reviews.insert().values(run=run.run, **self._scope.values)
        else:
            its = self._scope.owns(alert_reviews) & (alert_reviews.c.run == run.run)
            change = alert_reviews.update().where(its)
        self._db.execute(change.values(ended_at=run.ended_at))

    def _end_of(self, run: Row[Any], its_calls: list[str], precursors: Collection[str]) -> RunEnd:
        jobs = self._attempted(run.run, precursors)
        for state in self._states:
            has_succeeded = state.job in jobs and jobs[state.job].status == "succeeded"
            if state.blocked_in_run == run.run and not has_succeeded:
                jobs[state.job] = JobEnd("blocked", state.blocked_because or "")
        status, died = run.status, None
        if status in calls.LIVE:
            status, died = "failed", next((self._lost[c] for c in its_calls), "its process is gone")
        elif status == "failed":
            done = {job for job, end in jobs.items() if end.status == "succeeded"}
            checks = failed_checks(self._db, self._scope, done, run.started_at, run.ended_at)
            jobs |= {one.job: JobEnd("failed", one.error) for one in checks}
            if not checks and done == jobs.keys():
                died = "its process ended before every job had run"
        return RunEnd(
            run.run, run.batch, run.business_date, status, run.catalog_version, jobs, died
        )

    def _attempted(self, run: int, precursors: Collection[str]) -> dict[str, JobEnd]:
        columns = ("serial", "job", "kind", "call", "error", *Standing.COLUMNS)
        link = remote_runs.c.link
        its_link = select(link).where(remote_runs.c.attempt_serial == attempts.c.serial)
        query = select(
            *(attempts.c[name] for name in columns),
            its_link.order_by(remote_runs.c.asked_at.desc()).limit(1).label("link"),
        ).where(self._scope.owns(attempts), attempts.c.run == run, ~attempts.c.abandoned)
        standings: dict[str, Standing] = {}
        jobs = {}
        rows: Any = self._db.execute(query.order_by(attempts.c.serial))
        for row in rows:
            standings[row.job] = standings.get(row.job, Standing()).then(row)
            is_anew = row.job in precursors  # in every call, so only its last attempt counts
            is_done = row.status == "succeeded" if is_anew else standings[row.job].is_done
            jobs[row.job] = JobEnd("succeeded") if is_done else self._ended(row)
        return jobs

    def _ended(self, attempt: Row[Any]) -> JobEnd:
        status, error = attempt.status, attempt.error or ""
        if status == "running":
            gone = self._lost.get(attempt.call, "its process is gone")
            status, error = "unknown", calls.interrupted(attempt.kind, gone)
        interrupted = status == "unknown" and error.startswith(_INTERRUPTED)
        return JobEnd(status, error, attempt.serial, interrupted, attempt.link)
