"""Do jobs in this process. The heavy imports wait until there is one to do."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from loadbook.engine.connections import Connections
from loadbook.engine.supervisor import Work
from loadbook.importing import IMPORTING
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task

if TYPE_CHECKING:
    from loadbook.engine.load import Ports
    from loadbook.engine.spark.cluster import Cluster

TableWork = Callable[[Load, Attempt, "Ports", Supervisor, Cancel], Outcome]


@dataclass(frozen=True)
class Executor:
    """What does the jobs."""

    address: Callable[[Load], str]  # of its target table
    work: Work
    expect: Callable[[Sequence[Load]], None] = lambda _: None  # loads that will soon start
    # Given a project and an environment too: the outcome, if the load surely has nothing to do.
    glance: Callable[[Load, str, str, Cancel], Outcome | None] | None = None


def local(
    connections: Connections, operation: TableWork | None = None, spark: "Cluster | None" = None
) -> Executor:
    """With an `operation`, that is done to a load's table in place of loading it."""

    def address(load: Load) -> str:
        """Asked before the attempt starts, so that importing counts towards no job's time."""
        return connections.ports(load).target.address(load.lands_in)

    def work(job: Load | Task, attempt: Attempt, supervisor: Any, cancel: Cancel) -> Outcome:
        if isinstance(job, Task):
            with IMPORTING:
                from loadbook.engine.tasking.running import run_task

            return run_task(job, attempt, connections, supervisor, cancel)
        from loadbook.engine.load import run_load

        ports = connections.ports(job)
        if spark and not operation:
            with IMPORTING:
                from loadbook.engine.spark.placing import SparkSpread

            ports = replace(ports, spread=SparkSpread(spark, job, connections, supervisor))
        return (operation or run_load)(job, attempt, ports, supervisor, cancel)

    def expect(loads: Sequence[Load]) -> None:
        """Lets a source describe many tables in one query. Each load meets its own faults."""
        by_source: dict[str, list[Load]] = {}
        for load in loads:
            if load.table:
                by_source.setdefault(load.source, []).append(load)
        for name, group in by_source.items():
            if len(group) > 1:
                with suppress(Exception):
                    source = connections.source(name)
                    from loadbook.model.source import Expectant  # Arrow is imported by now

                    if isinstance(source, Expectant):
                        source.expect(group)

    def glance(load: Load, project: str, environment: str, cancel: Cancel) -> Outcome | None:
        from loadbook.engine.load import unchanged

        return unchanged(load, connections.ports(load), project, environment, cancel)

    return Executor(address, work, expect, glance)
