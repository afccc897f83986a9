"""Count a connection's use by every process of one project and environment.

A running attempt's lease names its connections, so a job's own slot costs no statement."""

from collections import Counter
from collections.abc import Mapping

from sqlalchemy import Connection, Row, exists, literal, select, union_all

from loadbook.control import calls, schema
from loadbook.control.calls import Call
from loadbook.control.database import Database
from loadbook.control.entries import Wait
from loadbook.control.schema import attempts, borrowed_slots, leases

Limits = Mapping[str, float]  # by connection


def crowded(database: Database, db: Connection, call: Call, limits: Limits) -> Wait | None:
    """Why a job that needs a slot of each of these connections cannot start now."""
    used, others = _in_use(database, db, call, limits, dict.fromkeys(limits, 1))
    for name, limit in limits.items():
        if used[name] >= limit and name in others:
            return Wait(
                f"Connection {name!r} is at its max_parallel of {limit:.0f}, counting "
                f"{others[name]}.",
                for_connection=name,
            )
    return None


def borrow(
    database: Database, call: Call, loan: str, limits: Limits, wanted: Mapping[str, int]
) -> dict[str, int]:
    """As many of the wanted slots as are free. May be repeated after a lost connection."""
    with database.write() as db:
        db.execute(borrowed_slots.delete().where(borrowed_slots.c.loan == loan))
        if not calls.is_open(db, call.id):
            return dict.fromkeys(wanted, 0)
        used, _ = _in_use(database, db, call, limits, wanted)
        lent = {name: int(max(0, min(n, limits[name] - used[name]))) for name, n in wanted.items()}
        if rows := [{"connection": name, "slots": n} for name, n in lent.items() if n]:
            db.execute(borrowed_slots.insert().values(loan=loan, call=call.id), rows)
    return lent


def give_back(database: Database, loan: str) -> None:
    with database.write() as db:
        db.execute(borrowed_slots.delete().where(borrowed_slots.c.loan == loan))


def _in_use(
    database: Database, db: Connection, call: Call, limits: Limits, wanted: Mapping[str, int]
) -> tuple[Counter[str], dict[str, str]]:
    """By connection: the slots taken, and another process that has some. A dead one has none."""
    rows = _uses(db, call, limits)
    used = _sum(rows)
    others: dict[str, str] = {}
    short = {name for name, more in wanted.items() if used[name] + more > limits[name]}
    for other in sorted({row.call for row in rows if row.name in short} - {call.id}):
        theirs = _sum([row for row in rows if row.call == other])
        if holder := calls.holder(database, db, other):
            others = dict.fromkeys(theirs, calls.describe(holder)) | others
        else:
            used -= theirs
    return used, others


def _uses(db: Connection, call: Call, limits: Limits) -> list[Row[str, str, int]]:
    # A subquery, since in a join SQLite starts from the attempts and reads them all.
    running = exists().where(attempts.c.id == leases.c.attempt, attempts.c.ended_at.is_(None))
    held = (
        select(leases.c.call, column.label("name"), literal(1).label("slots"))
        .join(schema.calls, schema.calls.c.id == leases.c.call)
        .where(call.scope.owns(schema.calls), column.in_(limits), running)
        for column in (leases.c.uses, leases.c.also_uses)
    )
    loans = borrowed_slots.c
    borrowed = (
        select(loans.call, loans.connection, loans.slots)
        .join(schema.calls, schema.calls.c.id == loans.call)
        .where(call.scope.owns(schema.calls), loans.connection.in_(limits))
    )
    return list(db.execute(union_all(*held, borrowed)))


def _sum(rows: list[Row[str, str, int]]) -> Counter[str]:
    total = Counter[str]()
    for _, name, slots in rows:
        total[name] += slots
    return total
