"""What `init`, `discover`, `add` and `validate` say."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.cli import words
from loadbook.cli.call import Call, show_problems

if TYPE_CHECKING:
    from loadbook.engine.planning.discovery import Addition, Discovery, Skipped
    from loadbook.engine.planning.proposals import Proposal
    from loadbook.engine.planning.workspace import Validation


def started(call: Call, folder: Path, source: str | None) -> None:
    screen = call.screen
    reads = f", and connected to its source, {source}" if source else ""
    screen.line(f"Started a project in {folder}{reads}.")
    screen.heading("Next")
    if folder != Path.cwd():
        screen.command(" ", f"cd {shlex.quote(str(folder))}")
    if not source:
        screen.line("  Name a source under `connections:` in loadbook.yaml, say `shop`. Then:")
    screen.command(" ", f"loadbook discover {source or 'shop'} --write")
    screen.command(" ", "loadbook run")


def discovered(call: Call, found: Discovery) -> None:
    screen = call.screen
    if found.loads:
        _proposals(call, found.loads)
        screen.line()
    tables = defaultdict(list)
    for one in found.skipped:
        tables[one.reason].append(_table(one))
    for reason, names in tables.items():
        screen.paragraph((f"Skipped {words.some(names)}: {reason}.", "dim"))
    show_problems(screen, found.warnings, warn=True)
    loads = words.count(len(found.loads), "load")
    if len(found.loads) > words.SCREENFUL:
        screen.line(f"By pattern: {words.tally(load.pattern for load in found.loads)}.")
    if not found.loads:
        none = "no new tables" if found.skipped else "no tables that this user can read"
        screen.line(f"Connection {found.connection} has {none}.")
    elif found.file:
        screen.line((f"Wrote {loads} to {found.file}.", "green"))
        _next(call, "run", needs_apply=found.needs_apply)
    else:
        screen.line(f"Proposed {loads}. Add --write to keep them.")


def added(call: Call, addition: Addition) -> None:
    _proposals(call, [addition.load])
    for rule in addition.plan.rules:
        call.screen.paragraph(rule, indent=2)
    call.screen.line()
    show_problems(call.screen, addition.warnings, warn=True)
    call.screen.line((f"Checked {addition.load.name} and wrote it to {addition.file}.", "green"))
    _next(call, "run", "-s", addition.load.name, needs_apply=addition.needs_apply)


def _next(call: Call, *run: str, needs_apply: bool) -> None:
    if needs_apply:
        call.screen.command("Next:", call.spell("apply"))
    call.screen.command("Then:" if needs_apply else "Next:", call.spell(*run))


def validated(call: Call, validation: Validation) -> None:
    show_problems(call.screen, validation.warnings, warn=True)
    show_problems(call.screen, validation.problems)
    if validation.problems:
        call.screen.line((f"{words.count(len(validation.problems), 'problem')}.", "bold red"))
    else:
        call.screen.line((f"No problems in {words.count(len(validation.jobs), 'job')}.", "green"))


def _proposals(call: Call, loads: Sequence[Proposal]) -> None:
    call.screen.table(
        ["job", "table", ">rows (est.)", "pattern", "keys", "watermark"],
        [
            [
                load.name,
                _table(load),
                words.number(load.estimated_rows),
                load.pattern,
                ", ".join(load.keys),
                ", ".join(load.watermark),
            ]
            for load in loads
        ],
    )
    noted = defaultdict(list)
    for load in loads:
        noted[load.note].append(load.name)
    notes = [f"{words.some(names)}: {note}." for note, names in noted.items() if note]
    if any(load.pattern == "incremental_by_watermark" for load in loads):
        notes.append("An incremental load keeps deleted rows, unless you give it `deletes: hard`.")
    if notes:
        call.screen.line()
    for note in notes:
        call.screen.paragraph(note)


def _table(one: Proposal | Skipped) -> str:
    return f"{one.schema}.{one.table}" if one.schema else one.table
