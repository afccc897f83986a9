"""Do loads and resets in this process. The heavy imports wait until there is one to do."""

from loadbook.engine.connections import Connections
from loadbook.engine.dispatch import Executor
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load


def local(connections: Connections, *, resets: bool = False) -> Executor:
    def address(load: Load) -> str:
        """Asked before the attempt starts, so that importing counts towards no job's time."""
        return connections.ports(load).target.address(load.lands_in)

    def work(load: Load, attempt: Attempt, supervisor: Supervisor, cancel: Cancel) -> Outcome:
        from loadbook.engine.load import reset_load, run_load

        ports = connections.ports(load)
        return (reset_load if resets else run_load)(load, attempt, ports, supervisor, cancel)

    return Executor(address, work)
