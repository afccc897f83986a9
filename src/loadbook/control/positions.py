"""Where each load stands in its connection's change log, and whose turn it is to use that log.

The receipts are the truth. These rows only keep the log from being let go too soon, and carry a
quiet table's position on. Without them a load may need a new snapshot, but never skips a change."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, select

from loadbook.control import calls
from loadbook.control.calls import Call
from loadbook.control.database import Database
from loadbook.control.schema import catalog_versions
from loadbook.control.schema.changes import change_logs, change_positions
from loadbook.control.scope import Scope
from loadbook.model.digests import digest
from loadbook.model.receipt import Position
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

STRANDED = ""  # in place of the name of a log that no longer reaches back to a position

Purpose = Literal["read", "acknowledge", "release"]
_Key = tuple[str, str, str, str]


@dataclass(frozen=True)
class Place:
    """One load's row."""

    position: Position | None  # the log is kept from here
    receipt: str | None
    as_of: datetime | None
    gap: str | None
    gap_at: datetime | None

    def carries(self, stored: Position) -> Position | None:
        """How far a receipt with this position is known to be good."""
        return self.position if self.receipt == _digest(stored) else None


@dataclass(frozen=True)
class Sighting:
    """What one look at a source found."""

    end: Position
    held_bytes: int | None
    lost: str | None
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @classmethod
    def stored(cls, row: Row[Any]) -> "Sighting | None":
        end = Position(row.log, row.end_at, row.end_text)
        return cls(end, row.held_bytes, row.lost, row.looked_at) if row.looked_at else None


def followers(specs: Specs) -> dict[str, list[Load]]:
    """By connection, the loads that follow its log. Disabled ones too: they hold it."""
    found: dict[str, list[Load]] = {}
    for load in specs.loads.values():
        if load.follows_log:
            found.setdefault(load.source, []).append(load)
    return found


def source_table(load: Load) -> str:
    return f"{load.source_schema}.{load.table}" if load.source_schema else load.table or ""


def places(db: Connection, scope: Scope, loads: Iterable[Load]) -> dict[str, Place]:
    """By job, for those of the loads that have one."""
    names = {_key(load): load.name for load in loads}
    rows = db.execute(select(change_positions).where(scope.owns(change_positions)))
    return {names[_row_key(row)]: _place(row) for row in rows if _row_key(row) in names}


def forget_unfollowed(db: Connection, scope: Scope, specs: Specs) -> None:
    """Given the newest specs: a load that no longer follows a log stops holding it."""
    wanted = {_key(load) for loads in followers(specs).values() for load in loads}
    for row in db.execute(select(change_positions).where(scope.owns(change_positions))).all():
        if _row_key(row) not in wanted:
            db.execute(change_positions.delete().where(_of(scope, row.target, row.target_table)))


def logs(db: Connection, scope: Scope) -> dict[str, Row[Any]]:
    rows = db.execute(select(change_logs).where(scope.owns(change_logs)))
    return {row.connection: row for row in rows}


class LogRecord:
    """One connection's row."""

    def __init__(
        self, database: Database, scope: Scope, connection: str, kind: str, name: str
    ) -> None:
        self.database = database
        self.scope = scope
        self.connection = connection
        self.name = name
        self._kind = kind
        self._mine = scope.owns(change_logs) & (change_logs.c.connection == connection)

    def saw(self, look: Sighting | str) -> None:
        """Text says why a look found nothing."""
        with self.database.write() as db:
            if isinstance(look, str):
                self._set(db, look_error=look)
                return
            end = {"log": look.end.log, "end_at": look.end.at, "end_text": look.end.text}
            found = {"held_bytes": look.held_bytes, "lost": look.lost, "looked_at": look.at}
            self._set(db, **end, **found, look_error=None)

    def released(self, tables: Collection[str] | None) -> None:
        with self.database.write() as db:
            if tables is None:
                db.execute(change_logs.delete().where(self._mine))
            else:
                kept = set(json.loads(self._row(db).tables)) - set(tables)
                self._set(db, tables=json.dumps(sorted(kept)))

    def _row(self, db: Connection, loads: Sequence[Load] = ()) -> Row[Any]:
        """Makes it if need be, and notes that these loads' tables are logged."""
        query = select(change_logs).where(self._mine)
        if (row := db.execute(query).first()) is None:
            new = {"connection": self.connection, "type": self._kind, "name": self.name}
            db.execute(change_logs.insert().values(**self.scope.values, **new, tables="[]"))
            row = db.execute(query).one()
        known = set(json.loads(row.tables))
        if more := set(map(source_table, loads)) - known:
            self._set(db, tables=json.dumps(sorted(known | more)))
        return row

    def _set(self, db: Connection, **values: object) -> None:
        db.execute(change_logs.update().where(self._mine).values(values))


class Positions(LogRecord):
    """What one call records of one connection's log. Any thread may use it."""

    def __init__(
        self, database: Database, call: Call, connection: str, kind: str, name: str
    ) -> None:
        super().__init__(database, call.scope, connection, kind, name)
        self.call = call
        self._here = self.scope.owns(change_positions) & (
            change_positions.c.connection == connection
        )

    def of(self, load: Load) -> Place | None:
        with self.database.glance() as db:
            row = db.execute(select(change_positions).where(self._its(load))).first()
        return _place(row) if row and _row_key(row) == _key(load) else None

    def of_all(self, loads: Sequence[Load]) -> dict[str, Place]:
        with self.database.glance() as db:
            return places(db, self.scope, loads)

    def take_turn(self, purpose: Purpose) -> tuple[str, Purpose] | None:
        """None if it is now this call's. Otherwise whose it is, and what for."""
        with self.database.write() as db:
            calls.asked_to_stop(db, self.call.id)  # raises if this call was given up for dead
            if rival := self._rival(db, self._row(db)):
                return rival
            self._set(db, turn=self.call.id, turn_for=purpose)
        return None

    def end_turn(self) -> None:
        ours = change_logs.update().where(self._mine, change_logs.c.turn == self.call.id)
        with self.database.write() as db:
            db.execute(ours.values(turn=None, turn_for=None))

    def join(self, load: Load) -> tuple[str, Purpose] | None:
        """Nothing more is let go until `keep` or `leave`. Tells who may be letting go just now."""
        with self.database.write() as db:
            calls.asked_to_stop(db, self.call.id)
            rival = self._rival(db, self._row(db, [load]))
            self._put(db, load, joining=self.call.id)
        return rival if rival and rival[1] != "read" else None

    def leave(self, load: Load) -> None:
        ours = self._its(load) & (change_positions.c.joining == self.call.id)
        with self.database.write() as db:
            db.execute(change_positions.update().where(ours).values(joining=None))

    def keep(
        self, load: Load, stored: Position | None, through: Position, as_of: datetime | None
    ) -> None:
        """Keep the log from `through`. `stored` is the receipt's position that is good so far."""
        with self.database.write() as db:
            calls.asked_to_stop(db, self.call.id)  # or a stalled call might undo its successor
            if not self._put(db, load, **_values(stored, through), as_of=as_of, joining=None):
                self._row(db, [load])

    def recover(self, found: Sequence[tuple[Load, Position, datetime]]) -> None:
        """From receipts, for loads that still have no position here."""
        with self.database.write() as db:
            loads = [load for load, _, _ in found]
            known = places(db, self.scope, loads)
            self._row(db, loads)
            for load, stored, as_of in found:
                if load.name not in known or known[load.name].position is None:
                    self._put(db, load, **_values(stored, stored), as_of=as_of)

    def forget(self, load: Load, unless_moved_from: Place) -> None:
        with self.database.write() as db:
            if places(db, self.scope, [load]).get(load.name) == unless_moved_from:
                nowhere = dict.fromkeys([*_values(None, Position("", 0, "")), "as_of"])
                self._put(db, load, **nowhere)

    def note_gap(self, load: Load, why: str) -> None:
        with self.database.write() as db:
            self._put(db, load, gap=why, gap_at=datetime.now(UTC))

    def needed(self, log: str, specs: Specs) -> list[Position] | None:
        """Where loads stand in this log, lowest first, whichever catalog version they came with.
        None while a snapshot is finding its position."""
        with self.database.write() as db:
            if self.is_newest(db):
                forget_unfollowed(db, self.scope, specs)
            rows = db.execute(select(change_positions).where(self._here)).all()
            if any(row.joining and calls.holder(self.database, db, row.joining) for row in rows):
                return None
        held = {row.position_at: at for row in rows if row.log == log and (at := _position(row))}
        return [held[at] for at in sorted(held)]

    def strand(self, last: Position, why: str) -> None:
        """The log up to here is gone, so keeping the rest is of no use to loads that need it."""
        column = change_positions.c
        behind = (self._here, column.log == last.log, column.position_at <= last.at)
        stranded = {"log": STRANDED, "receipt": None, "gap": why, "gap_at": datetime.now(UTC)}
        with self.database.write() as db:
            db.execute(change_positions.update().where(*behind).values(stranded))

    def is_newest(self, db: Connection) -> bool:
        """Whether this call's catalog version is."""
        later = catalog_versions.c.version > self.call.catalog_version
        query = select(catalog_versions.c.version).where(self.scope.owns(catalog_versions), later)
        return db.execute(query.limit(1)).first() is None

    def _rival(self, db: Connection, row: Row[Any]) -> tuple[str, Purpose] | None:
        if row.turn in (None, self.call.id):
            return None
        holder = calls.holder(self.database, db, row.turn)
        return (calls.describe(holder), row.turn_for) if holder else None

    def _its(self, load: Load) -> ColumnElement[bool]:
        return _of(self.scope, load.target, load.lands_in)

    def _put(self, db: Connection, load: Load, **values: object) -> bool:
        """False if it had no row."""
        reads = {"connection": load.source, "source_table": source_table(load)}
        same = (change_positions.c[name] == value for name, value in reads.items())
        update = change_positions.update().where(self._its(load), *same)
        if db.execute(update.values(values)).rowcount:
            return True
        db.execute(change_positions.delete().where(self._its(load)))
        key = {**self.scope.values, "target": load.target, "target_table": load.lands_in}
        db.execute(change_positions.insert().values(**key, **reads, **values))
        return False


def _of(scope: Scope, target: str, table: str) -> ColumnElement[bool]:
    column = change_positions.c
    return scope.owns(change_positions) & (column.target == target) & (column.target_table == table)


def _key(load: Load) -> _Key:
    return load.target, load.lands_in, load.source, source_table(load)


def _row_key(row: Row[Any]) -> _Key:
    return row.target, row.target_table, row.connection, row.source_table


def _values(stored: Position | None, through: Position) -> Mapping[str, object]:
    return {
        "log": through.log,
        "position_at": through.at,
        "position_text": through.text,
        "facts": json.dumps(through.facts),
        "receipt": stored and _digest(stored),
    }


def _position(row: Row[Any]) -> Position | None:
    if row.position_at is None:
        return None
    return Position(row.log, row.position_at, row.position_text, json.loads(row.facts))


def _place(row: Row[Any]) -> Place:
    return Place(_position(row), row.receipt, row.as_of, row.gap, row.gap_at)


def _digest(position: Position) -> str:
    as_stored = json.loads(json.dumps(vars(position)))  # a receipt's JSON has only text for keys
    return digest(as_stored)
