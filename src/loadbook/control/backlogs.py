"""How far behind each change log is followed, and what its source holds for that."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row

from loadbook.control import interventions
from loadbook.control.positions import Place, Sighting, followers, logs, places, source_table
from loadbook.control.scope import Scope
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

# Only such a source keeps its log for loadbook's sake. The others expire theirs by age.
KEEPS_A_SLOT = "postgres"


@dataclass(frozen=True)
class LogStatus:
    connection: str
    type: str
    name: str  # on the source
    loads: int  # that follow it. With none, it is only waiting to be released
    unfollowed: tuple[str, ...]  # tables that the source still logs for no load
    stranded: tuple[str, ...]  # loads whose place in the log is gone, so they need a snapshot
    held_by: str | None  # the load that is furthest behind
    held_because: str | None  # `paused` or `disabled`, if that load is
    position: str | None  # that load's
    lag_seconds: float | None  # the longest that any load has gone since it was at the log's end
    log_end: str | None  # from here on, as of `looked_at`
    held_bytes: int | None
    lost: str | None
    looked_at: datetime | None
    look_error: str | None  # why a later look found nothing


@dataclass(frozen=True)
class LoadInLog:
    position: str | None
    as_of: datetime | None
    gap: str | None  # why it last needed a new snapshot
    gap_at: datetime | None
    log: LogStatus | None


def log_statuses(
    db: Connection, scope: Scope, specs: Specs, seen: Mapping[str, Sighting | str] | None = None
) -> tuple[LogStatus, ...]:
    """`seen` has, by connection, what a look has just found or why it failed."""
    rows, following = logs(db, scope), followers(specs)
    shown = [row for name, row in rows.items() if name in following or row.type == KEEPS_A_SLOT]
    if not shown:
        return ()
    known = places(db, scope, (load for loads in following.values() for load in loads))
    stages = {stage.name for stage in specs.stages if stage.enabled}
    idle = dict.fromkeys(interventions.paused(db, scope), "paused") | {
        load.name: "disabled"
        for load in specs.loads.values()
        if not (load.enabled and load.stage in stages)
    }
    return tuple(
        _status(row, following.get(row.connection, []), known, idle, seen or {})
        for row in sorted(shown, key=lambda row: row.connection)
    )


def load_in_log(
    db: Connection, scope: Scope, specs: Specs, load: Load, seen: Mapping[str, Sighting | str]
) -> LoadInLog:
    every = log_statuses(db, scope, specs, seen)
    log = next((one for one in every if one.connection == load.source), None)
    if (place := places(db, scope, [load]).get(load.name)) is None:
        return LoadInLog(None, None, None, None, log)
    position = place.position.text if place.position else None
    return LoadInLog(position, place.as_of, place.gap, place.gap_at, log)


def healed_gaps(db: Connection, scope: Scope, specs: Specs) -> dict[str, tuple[datetime, str]]:
    """By job, when and why it last met a gap, once the snapshot for that has been committed."""
    loads = [load for loads in followers(specs).values() for load in loads]
    return {
        job: (place.gap_at, place.gap)
        for job, place in (places(db, scope, loads) if loads else {}).items()
        if place.gap and place.gap_at and place.receipt and place.as_of
        if place.as_of >= place.gap_at
    }


def unfollowed(row: Row[Any], loads: Sequence[Load]) -> tuple[str, ...]:
    """A table that a load may be reading under another spelling counts as followed."""
    followed: dict[str, set[str]] = {}
    for load in loads:
        schema, table = _parts(source_table(load))
        followed.setdefault(table, set()).add(schema)

    def is_followed(schema: str, table: str) -> bool:
        return table in followed and (not schema or bool(followed[table] & {schema, ""}))

    return tuple(name for name in json.loads(row.tables) if not is_followed(*_parts(name)))


def _parts(name: str) -> tuple[str, str]:
    schema, _, table = name.replace('"', "").casefold().rpartition(".")
    return schema, table


def _status(
    row: Row[Any],
    loads: Sequence[Load],
    known: Mapping[str, Place],
    idle: Mapping[str, str],
    seen: Mapping[str, Sighting | str],
) -> LogStatus:
    look = seen.get(row.connection, row.look_error)
    last = look if isinstance(look, Sighting) else Sighting.stored(row)
    placed = {
        load.name: at for load in loads if load.name in known and (at := known[load.name].position)
    }
    stranded = {name for name, at in placed.items() if last and at.log != last.end.log}
    # A place in a log that the source no longer has holds nothing, so it comes last.
    job = min(placed, key=lambda n: (n in stranded, placed[n].at, n not in idle, n), default=None)
    as_of = {name: moment for name in placed if (moment := known[name].as_of)}
    for name in as_of.keys() - stranded:
        if last and placed[name].at >= last.end.at:  # nothing has happened since
            as_of[name] = max(as_of[name], last.at)
    now = datetime.now(UTC)
    lag = round((now - min(now, *as_of.values())).total_seconds(), 1) if as_of else None
    return LogStatus(
        connection=row.connection,
        type=row.type,
        name=row.name,
        loads=len(loads),
        unfollowed=unfollowed(row, loads) if row.type == KEEPS_A_SLOT else (),
        stranded=tuple(sorted(stranded)),
        held_by=job,
        held_because=idle.get(job or ""),
        position=placed[job].text if job else None,
        lag_seconds=lag,
        log_end=last.end.text if last else None,
        held_bytes=last.held_bytes if last else None,
        lost=last.lost if last else None,
        looked_at=last.at if last else None,
        look_error=look if isinstance(look, str) else None,
    )
