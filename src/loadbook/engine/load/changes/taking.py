"""The way in for a load that applies changes."""

from typing import Any

from loadbook.engine.load.changes.log import follow_log
from loadbook.engine.load.course import Start
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.upkeep import keep_up
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.target import Opening, Table


def take_changes(
    start: Start,
    table: Table,
    opening: Opening,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
    second_thoughts: Any,
) -> Outcome:
    outcome = follow_log(start, table, opening, attempt, ports, supervisor)
    if outcome.committed:
        keep_up(table, ports, supervisor)
    return outcome
