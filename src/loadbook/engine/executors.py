"""Do loads and resets in this process. The heavy imports wait until there is one to do."""

from loadbook.engine.connections import Connections
from loadbook.engine.dispatch import Executor
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load


def local(connections: Connections, *, resets: bool = False) -> Executor:
    def work(load: Load, attempt: Attempt, supervisor: Supervisor, cancel: Cancel) -> Outcome:
        ports = connections.ports(load)
        from loadbook.engine.load import reset_load, run_load

        return (reset_load if resets else run_load)(load, attempt, ports, supervisor, cancel)

    return Executor(lambda load: connections.target(load.target).address(load.lands_in), work)
