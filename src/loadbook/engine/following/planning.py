"""What `plan` says of change logs: whether each can be followed, and what would be left behind."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from loadbook.control.backlogs import KEEPS_A_SLOT, log_statuses
from loadbook.control.positions import STRANDED, places
from loadbook.control.store import Control
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError
from loadbook.sources.changes import log_name
from loadbook.spec.jobs import Load
from loadbook.spec.problems import Origin, Problem
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.model.changes import Finding

_WHEREABOUTS = {"type", "host", "port", "database"}
_ROUTINE, _ROUTINE_SHOWN = "The first run does", 3


def inspect_logs(
    here: Workspace, specs: Specs, loads: Sequence[Load], origins: Mapping[str, Origin]
) -> tuple[list[Problem], list[Problem]]:
    """Problems and warnings, for these loads that follow a log."""
    from loadbook.model.changes import Finding  # which needs Arrow

    problems: list[Problem] = []
    warnings: list[Problem] = []
    with here.connections(specs) as connections:
        for name in sorted({load.source for load in loads}):
            try:
                log = connections.log(name, log_name(here.site.name, here.site.environment, name))
                findings = log.inspect([load for load in loads if load.source == name])
            except LoadbookError as error:
                findings = [Finding(str(error))]
            for one in _without_routine(findings):
                at = origins[one.job] if one.job else here.origin_of(name)
                found = Problem(at.file, at.line, one.job, here.secrets.redact(one.message))
                (problems if one.blocks else warnings).append(found)
    return problems, warnings


def gaps_ahead(here: Workspace, specs: Specs, loads: Sequence[Load]) -> dict[str, str]:
    """By load, why the log no longer reaches back to where the last run left it."""
    with here.control_if_any() as control:
        if control is None:
            return {}
        with control.read() as db:
            known = places(db, control.scope, loads)
    gaps: dict[str, str] = {}
    asked: dict[tuple[str, str, str], str | None] = {}  # most loads stand at the same place
    with here.connections(specs) as connections, suppress(LoadbookError):  # `inspect_logs` tells
        for load in loads:
            since = known[load.name].position if load.name in known else None
            if since is None:
                continue
            if since.log == STRANDED:
                gaps[load.name] = known[load.name].gap or "its place in the log is gone"
                continue
            if (place := (load.source, since.log, since.text)) not in asked:
                name = log_name(here.site.name, here.site.environment, load.source)
                asked[place] = connections.log(load.source, name).backlog(since).lost
            if lost := asked[place]:
                gaps[load.name] = here.secrets.redact(lost)
    return gaps


def _without_routine(findings: Sequence["Finding"]) -> list["Finding"]:
    """The same step for each of 200 new tables would bury the warnings that need reading."""
    routine = [one for one in findings if not one.blocks and one.message.startswith(_ROUTINE)]
    if len(rest := routine[_ROUTINE_SHOWN:]) < 2:
        return list(findings)
    summary = replace(rest[0], job=None, message=f"{_ROUTINE} the same for {len(rest)} more loads.")
    return [*(one for one in findings if one not in rest), summary]


def left_behind(control: Control, before: Specs | None, specs: Specs) -> Iterator[str]:
    """What a source would go on keeping for no load, were these the specs."""
    with control.read() as db:
        logs = [one for one in log_statuses(db, control.scope, specs) if one.type == KEEPS_A_SLOT]
    for log in logs:
        name = log.connection
        command = shlex.join(["loadbook", "release", name, "--env", control.scope.environment])
        if before and _has_moved(name, before, specs):
            yield (
                f"Connection {name!r} now leads elsewhere. If its former database is still there, "
                f"that keeps its log until you run on it: SELECT pg_drop_replication_slot("
                f"'{log.name}'); DROP PUBLICATION {log.name};"
            )
        elif not log.loads:
            yield (
                f"No load follows the change log of {name!r} any more, but its slot {log.name} "
                f"makes the source keep that log until the disk is full. Drop it with `{command}`."
            )
        elif log.unfollowed:
            yield (
                f"The source of {name!r} still publishes {', '.join(log.unfollowed)}, which no "
                f"load follows. End that with `{command} --tables`."
            )


def _has_moved(name: str, before: Specs, specs: Specs) -> bool:
    old, new = before.connections.get(name), specs.connections.get(name)
    if old is None or new is None:
        return False
    return old.model_dump(include=_WHEREABOUTS) != new.model_dump(include=_WHEREABOUTS)
