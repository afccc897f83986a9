"""What people do by hand: pause and unpause a job, stop or abandon a run. All stays on record."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from socket import gethostname
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from loadbook.control import calls, identity, schema
from loadbook.control.database import Database
from loadbook.control.schema import interventions, job_states, runs
from loadbook.control.scope import Scope

Kind = Literal["pause", "unpause", "stop", "abandon"]
_DONE = {"pause": "Paused", "unpause": "Unpaused", "stop": "Stopped", "abandon": "Abandoned"}


@dataclass(frozen=True)
class Intervention:
    kind: Kind
    job: str | None
    run: int | None
    made_at: datetime
    made_by: str
    host: str
    reason: str | None

    def __str__(self) -> str:
        who = f"{self.made_by} on {self.host} at {self.made_at:%Y-%m-%d %H:%M} UTC"
        why = f": {self.reason.rstrip('.')}" if self.reason else ""
        return f"{_DONE[self.kind]} by {who}{why}."


_EVERY = select(*(interventions.c[item.name] for item in fields(Intervention)))


class Interventions:
    def __init__(self, database: Database, scope: Scope) -> None:
        self._database = database
        self._scope = scope

    def every(self) -> list[Intervention]:
        """Oldest first."""
        query = _EVERY.where(self._scope.owns(interventions)).order_by(interventions.c.serial)
        with self._database.glance() as db:
            return [Intervention(*row) for row in db.execute(query)]

    def paused(self) -> dict[str, Intervention]:
        """By job."""
        with self._database.glance() as db:
            return paused(db, self._scope)

    def pause(self, jobs: Collection[str], reason: str | None) -> list[Intervention]:
        """A job that is paused already takes the new reason."""
        with self._database.write() as db:
            return [self._mark(db, "pause", job, reason) for job in sorted(jobs)]

    def unpause(self, jobs: Collection[str], reason: str | None) -> list[Intervention]:
        with self._database.write() as db:
            held = paused(db, self._scope).keys() & jobs
            return [self._mark(db, "unpause", job, reason) for job in sorted(held)]

    def live_calls(self) -> list[Row[Any]]:
        """Those that are gone are closed, which makes leftovers of their remote runs."""
        with self._database.write() as db:
            rows = db.execute(select(schema.calls).where(self._scope.owns(schema.calls))).all()
            return calls.still_live(db, rows, self._database.now(db))

    def stop(self, numbers: Collection[int], reason: str | None) -> None:
        """Ask these runs' calls to end, and keep `--due` from resuming them."""
        with self._database.write() as db:
            for number in sorted(numbers):
                why = str(record(db, self._scope, "stop", reason, run=number)[1])
                its_calls = self._scope.owns(schema.calls) & (schema.calls.c.run == number)
                db.execute(schema.calls.update().where(its_calls).values(stop_because=why))
                run = runs.update().where(self._scope.owns(runs), runs.c.run == number)
                db.execute(run.values(stopped_because=why))
                db.execute(run.where(runs.c.status == "running").values(status="stopping"))
                is_hold = schema.calls.c.pid_space == calls.HELD  # it has no process to hear this
                for hold in db.execute(select(schema.calls).where(its_calls, is_hold)).all():
                    calls.close(db, hold.id)
                    calls.end_if_deserted(db, hold, "stopped")

    def _mark(self, db: Connection, kind: Kind, job: str, reason: str | None) -> Intervention:
        serial, made = record(db, self._scope, kind, reason, job=job)
        pause = serial if kind == "pause" else None
        state = job_states.update().where(self._scope.owns(job_states), job_states.c.job == job)
        if not db.execute(state.values(pause=pause)).rowcount:
            db.execute(job_states.insert().values(job=job, pause=pause, **self._scope.values))
        return made


def record(
    db: Connection,
    scope: Scope,
    kind: Kind,
    reason: str | None,
    *,
    job: str | None = None,
    run: int | None = None,
) -> tuple[int, Intervention]:
    made = Intervention(kind, job, run, datetime.now(UTC), identity.user(), gethostname(), reason)
    key: Any = db.execute(interventions.insert(), asdict(made) | scope.values).inserted_primary_key
    return int(key[0]), made


def by_serial(db: Connection, serial: int) -> Intervention:
    return Intervention(*db.execute(_EVERY.where(interventions.c.serial == serial)).one())


def paused(db: Connection, scope: Scope) -> dict[str, Intervention]:
    query = (
        _EVERY.add_columns(job_states.c.job.label("named_now"))
        .join(job_states, job_states.c.pause == interventions.c.serial)
        .where(scope.owns(job_states))
    )
    return {row.named_now: Intervention(*row[:-1]) for row in db.execute(query)}
