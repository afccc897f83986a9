"""One attempt at one load: receipt, slices, shaping, staging, one commit.

The code for that is imported only when a glance has not shown the table to be unchanged."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loadbook.engine.load.glance import unchanged
from loadbook.engine.load.ports import Ports
from loadbook.importing import IMPORTING

if TYPE_CHECKING:
    from loadbook.engine.load.previewing import Preview
    from loadbook.model.attempt import Attempt, Outcome, Supervisor
    from loadbook.model.cancel import Cancel
    from loadbook.spec.jobs import Load

__all__ = ["Ports", "preview", "reset_load", "run_load", "unchanged"]


def run_load(
    load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
) -> Outcome:
    with IMPORTING:
        from loadbook.engine.load import starting
    return starting.run_load(load, attempt, ports, supervisor, cancel)


def reset_load(
    load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
) -> Outcome:
    with IMPORTING:
        from loadbook.engine.load import starting
    return starting.reset_load(load, attempt, ports, supervisor, cancel)


def preview(load: Load, ports: Ports, project: str, environment: str) -> Preview:
    with IMPORTING:
        from loadbook.engine.load import previewing
    return previewing.preview(load, ports, project, environment)
