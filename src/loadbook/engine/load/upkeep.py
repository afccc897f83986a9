"""Let a table tidy itself after a load, so that nobody has to schedule that."""

from loadbook.engine.load.ports import Ports
from loadbook.model.attempt import Supervisor
from loadbook.model.target import Table


def keep_up(table: Table, ports: Ports, supervisor: Supervisor) -> None:
    try:
        table.keep_up(ports.settings.retention)
    except Exception as error:  # the load is committed, and must not be reported as failed
        cause = str(error).partition("\n")[0].partition("?")[0]  # a query may hold a signature
        supervisor.note(
            "warning", f"The table was loaded, but not tidied ({cause}). Try `loadbook maintain`."
        )
