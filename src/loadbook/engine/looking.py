"""A brief look at one load's live source and target, for `why`. It writes to neither."""

import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.engine.connections import Connections
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError
from loadbook.importing import IMPORTING
from loadbook.model.cancel import Cancel
from loadbook.model.drift import ColumnChange, SourceLook
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.engine.load import Ports
    from loadbook.model.receipt import LoadedColumn
    from loadbook.model.source import Description

_UNDECIDED = "null"  # the type of a column in which only nulls were seen


def address_of(here: Workspace, specs: Specs, load: Load) -> str | None:
    with suppress(LoadbookError), Connections(specs, here.folder, here.secrets) as connections:
        return connections.target(load.target).address(load.lands_in)
    return None


def look(here: Workspace, specs: Specs, load: Load, seconds: float) -> SourceLook:
    """Never raises, and leaves behind a server that has not answered in time."""
    with IMPORTING:  # which is no part of the time allowed
        import loadbook.engine.load  # noqa: F401

    cancel, seen = Cancel(), []

    def work() -> None:
        try:
            with here.connections(specs) as connections:
                seen.append(_look(here, load, connections.ports(load), cancel))
        except LoadbookError as error:
            seen.append(SourceLook(error=here.secrets.redact(str(error))))
        except Exception as error:  # its text has not been checked for values
            seen.append(SourceLook(error=f"Unexpected {type(error).__name__}."))

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
    if seen:
        return seen[0]
    threading.Thread(target=cancel.fire, args=["Out of time."], daemon=True).start()
    thread.join(0.1)
    return SourceLook(error=f"No answer within {seconds:g}s. --wait allows longer.")


def _look(here: Workspace, load: Load, ports: "Ports", cancel: Cancel) -> SourceLook:
    from loadbook.engine.load.course import ColumnProblems, Start, check_owner, set_course
    from loadbook.engine.load.intake import intake_for
    from loadbook.engine.load.starting import opening_for
    from loadbook.model.attempt import Unsupervised

    with tempfile.TemporaryDirectory() as scratch:
        opening = opening_for(load, ports, uuid.uuid4().hex, Path(scratch), cancel)
        with ports.target.open(opening) as target:
            receipt, held = target.receipt, target.schema
            has_rows = receipt is None and target.count() > 0
        start = Start(load, ports.source_connection, ports.surroundings(load), held, receipt)
        table = intake_for(start, ports, opening, Unsupervised()).describe()
    if table is None:
        return SourceLook()
    loaded = receipt.columns if receipt else ()
    changes = tuple(_changes(load, ports, table, loaded)) if loaded else ()
    problems: list[str] = []
    rereads = None
    try:
        check_owner(load.lands_in, receipt, has_rows, here.site.name, here.site.environment)
        start.check()
        rereads = set_course(start, table).starts_over
    except LoadbookError as error:
        problems = error.problems if isinstance(error, ColumnProblems) else [str(error)]
    return SourceLook(changes, bool(loaded), tuple(map(here.secrets.redact, problems)), rereads)


def _changes(
    load: Load, ports: "Ports", table: "Description", loaded: Sequence["LoadedColumn"]
) -> Iterator[ColumnChange]:
    """Types are loadbook's own. What a column rule drops, casts or masks is no news."""
    from loadbook.shaping.columns import kept_columns
    from loadbook.shaping.rules import rule_for
    from loadbook.shaping.types import type_name

    before = {column.source: column for column in loaded if not column.gone}
    kept, around = set(kept_columns(load, table)), ports.surroundings(load)
    for column in table.columns:
        old, now = before.pop(column.name, None), type_name(column.type)
        if old is None and column.name in kept:
            yield ColumnChange(column.name, None, now)
        elif old and column.name in kept and not (old.cast or old.mask):
            if column.name in (*load.cast, *load.mask) or _UNDECIDED in (old.type, now):
                continue
            stored = type_name(rule_for(column, old.name, load, around).stored)
            if stored != old.type:
                yield ColumnChange(column.name, old.type, stored)
    if load.table:  # a sample of an API or of files may simply lack a column
        yield from (ColumnChange(name, old.type, None) for name, old in before.items())
