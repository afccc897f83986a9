"""The ledger's side of a rollback: what was attempted since a run, and making that to do again."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, func, select

from loadbook.control.database import Database
from loadbook.control.schema import attempts, notes
from loadbook.control.scope import Scope
from loadbook.errors import LoadbookError

_RUNS_OFFERED = 5
_LAST_ROLLBACK = "its last rollback"  # stored too: the notes of an `--undo` name it


@dataclass(frozen=True)
class Since:
    """A job's attempts from some point on."""

    name: str  # of the point: "run 7"
    first: int  # the serial of the attempt at that point
    started_at: datetime
    attempts: frozenset[str]
    own: frozenset[str]  # of that run, or that rollback
    committed: frozenset[str]
    runs: tuple[int, ...]  # in which the job counts as done
    operations: Mapping[str, str]  # the kind of each that changes rows or the position
    loads: ColumnElement[bool]  # picks their rows


def since(
    database: Database,
    scope: Scope,
    job: str,
    run: int | None,
    but: str = "",
    first: int | None = None,
) -> Since:
    """From its first attempt in `run`; or with None, from the rollback `first`, or its last."""
    at = attempts.c
    its = scope.owns(attempts) & (at.job == job) & (at.id != but)
    with database.read() as db:
        if run is None:
            rollbacks = its & (at.kind == "rollback") & at.committed
            first = first or db.scalar(select(func.max(at.serial)).where(rollbacks))
            if first is None:
                raise LoadbookError(
                    f"{job!r} has not been rolled back, so there is nothing to undo."
                )
        else:
            first = _first_in(db, its, job, run)
        columns = (at.serial, at.id, at.kind, at.run, at.status, at.committed, at.abandoned)
        query = select(*columns, at.started_at).where(its, at.serial >= first).order_by(at.serial)
        rows = db.execute(query).all()
    done = (row.run for row in rows if row.run and row.status == "succeeded" and not row.abandoned)
    return Since(
        name=_LAST_ROLLBACK if run is None else f"run {run}",
        first=first,
        started_at=rows[0].started_at,
        attempts=frozenset(row.id for row in rows),
        own=frozenset(row.id for row in rows if row.serial == first or (run and row.run == run)),
        committed=frozenset(row.id for row in rows if row.committed),
        runs=tuple(sorted(set(done))),
        operations={row.id: row.kind for row in rows if row.kind not in ("load", "maintain")},
        loads=its & (at.kind == "load") & at.serial.between(first, rows[-1].serial),
    )


def reopen(database: Database, undone: Since) -> None:
    """The runs keep their status, so that no schedule loads the range again unasked."""
    with database.write() as db:
        db.execute(attempts.update().where(undone.loads).values(abandoned=True))


def is_restored(db: Connection, scope: Scope, job: str, serial: int) -> bool:
    """Whether the rollbacks since that attempt have come to nothing, by `--undo`."""
    at, note = attempts.c, notes.c
    its_notes = select(notes).where(note.attempt_serial == at.serial)
    undoes = its_notes.where(note.message.contains(f"before {_LAST_ROLLBACK},")).exists()
    later = (at.job == job) & (at.serial > serial) & (at.kind == "rollback") & at.committed
    query = select(undoes).select_from(attempts).where(scope.owns(attempts), later)
    rollbacks = db.scalars(query.order_by(at.serial)).all()
    stood, stands = False, True  # its work: before the latest rollback, and after it
    for is_undo in rollbacks:
        stood, stands = stands, bool(is_undo) and stood
    return stands and bool(rollbacks)


def _first_in(db: Connection, its: ColumnElement[bool], job: str, run: int) -> int:
    at = attempts.c
    first = (
        db.scalar(select(func.min(at.serial)).where(its, at.run == run))
        if 0 < run < 2**31
        else None
    )
    if first is not None:
        return int(first)
    latest = select(at.run).where(its, at.run.is_not(None)).distinct().order_by(at.run.desc())
    known = ", ".join(map(str, db.scalars(latest.limit(_RUNS_OFFERED))))
    offer = f"Its latest runs: {known}." if known else "It has not run yet."
    raise LoadbookError(f"The log has no attempt of {job!r} in run {run}. {offer}")
