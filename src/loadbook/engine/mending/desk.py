"""What every mending command does: look without the lease, say what it will do, then operate."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loadbook.control.catalog import Published
from loadbook.control.entries import Operation
from loadbook.control.store import Control
from loadbook.engine.events import JobResult
from loadbook.engine.executors import Executor, TableWork
from loadbook.engine.operations import operate
from loadbook.engine.planning.publish import Tell, catalog_to_run
from loadbook.engine.planning.workspace import Workspace, sound_specs
from loadbook.errors import LoadbookError, suggest
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.engine.load import Ports
    from loadbook.model.target import Table


@dataclass(frozen=True)
class Mended(JobResult):
    """What an operation did to one job, or in a dry run would do."""

    operation: str = ""
    dry_run: bool = False
    steps: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)  # the operation's own

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        facts = document.pop("facts")
        return {**document, **facts}


# Given the plan before anything is touched. If it returns False, nothing is.
OnPlan = Callable[[Mended], bool | None]


@dataclass(frozen=True)
class MendRequest:
    dry_run: bool
    trigger: str
    on_event: Tell
    on_plan: OnPlan | None
    on_result: Callable[[Mended], object] | None  # after each chunk or table


@dataclass(frozen=True)
class Desk:
    """What one call of a mending command works with: the project, its specs and its ledger."""

    here: Workspace
    request: MendRequest
    specs: Specs
    control: Control | None  # None in a dry run, if there is no control database yet
    catalog: Published | None  # None in a dry run

    def load(self, job: str) -> Load:
        return load_named(self.specs, job)

    @contextmanager
    def ports(self, load: Load) -> Iterator["Ports"]:
        try:
            with self.here.connections(self.specs) as connections:
                yield connections.ports(load)
        except LoadbookError as error:
            raise LoadbookError(self.here.secrets.redact(str(error))) from None

    @contextmanager
    def look(self, ports: "Ports", name: str) -> Iterator["Table"]:
        """A table as it stands, to be read only."""
        from loadbook.engine.load.course import check_owner
        from loadbook.model.target import Opening

        site = self.here.site
        with tempfile.TemporaryDirectory(prefix="loadbook-") as scratch:
            opening = Opening(name, uuid.uuid4().hex, Path(scratch), Cancel())
            with ports.target.open(opening) as table:
                check_owner(name, table.receipt, False, site.name, site.environment)
                yield table

    def plan(self, job: str, operation: str, steps: Sequence[str], **facts: Any) -> Mended:
        return Mended(
            job,
            self.specs.jobs[job].stage,
            "succeeded",
            kind="task" if job in self.specs.tasks else "load",
            operation=operation,
            dry_run=self.request.dry_run,
            steps=tuple(steps),
            facts=facts,
        )

    def halts(self, plan: Mended) -> Mended | None:
        """Say what will be done. Gives the result if it is not to be done after all."""
        declined = self.request.on_plan and self.request.on_plan(plan) is False
        if declined:
            return replace(plan, status="cancelled", error="It was declined, so nothing was done.")
        return plan if plan.dry_run else None

    def operate(self, plan: Mended, kind: Operation, work: TableWork | Executor) -> Mended:
        assert self.control is not None
        assert self.catalog is not None
        here, request = self.here, self.request
        done = operate(
            *(self.control, self.catalog, here.folder, here.secrets, plan.job, kind, work),
            trigger=request.trigger,
            on_event=request.on_event,
        )
        return replace(plan, **vars(done))

    def tell_result(self, result: Mended) -> None:
        if self.request.on_result:
            self.request.on_result(result)


def load_named(specs: Specs, job: str) -> Load:
    if job in specs.tasks:
        raise LoadbookError(f"{job!r} is a task, and has no table. Name a load.")
    if job not in specs.loads:
        raise LoadbookError(f"There is no job {job!r}. {suggest(job, specs.jobs)}")
    return specs.loads[job]


@contextmanager
def desk_for(here: Workspace, request: MendRequest) -> Iterator[Desk]:
    """A dry run publishes nothing, and works from the specs that a real one would."""
    if request.dry_run and not here.site.protected:
        with here.control_if_any() as control:
            yield Desk(here, request, sound_specs(here.check_files()), control, None)
        return
    with here.control() as control:
        catalog = catalog_to_run(here, control, request.on_event)
        yield Desk(here, request, catalog.specs, control, None if request.dry_run else catalog)
