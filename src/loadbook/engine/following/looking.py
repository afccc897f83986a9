"""A brief look at how much log each source holds. It changes nothing there."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.control.backlogs import log_statuses
from loadbook.control.positions import STRANDED, LogRecord, Sighting, places
from loadbook.control.store import Control
from loadbook.engine.connections import Connections
from loadbook.engine.supervisor import fit
from loadbook.errors import LoadbookError, suggest
from loadbook.importing import IMPORTING
from loadbook.model.access import Secrets
from loadbook.model.receipt import Position
from loadbook.sources.changes import log_name
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.model.changes import ChangeLog

LOOK_EVERY = timedelta(minutes=5)  # unasked, as by `run --due`
UNASKED_SECONDS = 10.0


def look_at_logs(
    control: Control,
    folder: Path,
    secrets: Secrets,
    seconds: float,
    specs: Specs,
    only: Collection[str] | None = None,
) -> dict[str, Sighting | str]:
    """By connection, what was found or why nothing was. A silent server is left behind."""
    if seconds <= 0 or not specs.connections:
        return {}
    with control.read() as db:
        every = log_statuses(db, control.scope, specs)
        wanted = [one for one in every if only is None or one.connection in only]
        known = places(db, control.scope, specs.loads.values()) if wanted else {}
    seen: dict[str, Sighting | str] = {}

    def look(name: str, since: Position | None, opened: threading.Event) -> None:
        try:
            with opened_log(control, specs, folder, secrets, name) as log:
                opened.set()
                found = log.backlog(since)
                seen[name] = Sighting(found.end, found.held_bytes, found.lost)
        except LoadbookError as error:
            seen.setdefault(name, fit(secrets, str(error)))
        except Exception as error:  # its text has not been checked for values
            seen.setdefault(name, f"Unexpected {type(error).__name__}.")
        finally:
            opened.set()

    threads = []
    for one in wanted:
        since = known[one.held_by].position if one.held_by in known else None
        since = since if since and since.log != STRANDED else None
        arguments = (one.connection, since, opened := threading.Event())
        threads.append(threading.Thread(target=look, args=arguments, daemon=True))
        threads[-1].start()
        opened.wait()  # importing a driver is no part of the time allowed
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    silent = f"No answer within {seconds:g}s."
    return {one.connection: seen.get(one.connection, silent) for one in wanted}


def refresh(control: Control, specs: Specs, folder: Path, secrets: Secrets) -> None:
    """Keep the stored figures true for metrics and alerts, even while nothing loads."""
    with control.read() as db:
        stored = {one.connection: one for one in log_statuses(db, control.scope, specs)}
    recent = datetime.now(UTC) - LOOK_EVERY
    old = [name for name, one in stored.items() if not one.looked_at or one.looked_at < recent]
    if old:
        seen = look_at_logs(control, folder, secrets, UNASKED_SECONDS, specs, old)
        for name, look in seen.items():
            where = (name, stored[name].type, stored[name].name)
            LogRecord(control.database, control.scope, *where).saw(look)


@contextmanager
def opened_log(
    control: Control, specs: Specs, folder: Path, secrets: Secrets, name: str
) -> Iterator["ChangeLog"]:
    with Connections(with_connection(control, specs, name), folder, secrets) as connections:
        with IMPORTING:
            scope = control.scope
            log = connections.log(name, log_name(scope.project, scope.environment, name))
        yield log


def with_connection(control: Control, specs: Specs, name: str) -> Specs:
    """A connection may have been removed with its last load. The catalog still knows it."""
    if name in specs.connections:
        return specs
    if version := control.catalog.last_with("connections", name):
        return replace(specs, connections={name: control.catalog.read(version).connections[name]})
    raise LoadbookError(f"There is no connection {name!r}. {suggest(name, specs.connections)}")
