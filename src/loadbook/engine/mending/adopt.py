"""Take over tables that another tool wrote, each as a logged attempt under its table's lease."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from loadbook.engine.events import Event, JobNoted
from loadbook.engine.load import Ports
from loadbook.engine.load.adoption.taking import AdoptOptions, Findings, adopt_load, examine_load
from loadbook.engine.mending.desk import MendRequest, desk_for, load_named
from loadbook.engine.operations import operate
from loadbook.engine.planning.publish import Tell, catalog_to_run
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.selection import select


@dataclass(frozen=True)
class AdoptRequest:
    job: str | None = None
    select: Sequence[str] = ()
    exclude: Sequence[str] = ()
    watermark: str | None = None
    scan: bool = True
    dry_run: bool = False
    trigger: str = "python"


@dataclass(frozen=True)
class Adoption:
    job: str
    status: Literal["adopted", "ready", "skipped", "failed", "cancelled"]  # ready: in a dry run
    rows: int | None = None  # live
    watermark: str | None = None
    steps: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None

    @property
    def succeeded(self) -> bool:
        return self.status not in ("failed", "cancelled")


def adopt(
    here: Workspace, request: AdoptRequest, tell: Tell, on_result: Callable[[Adoption], object]
) -> list[Adoption]:
    """One refused table does not hold back the others."""
    options = AdoptOptions(request.watermark, request.scan, must_exist=request.job is not None)
    results = []
    for result in (_examined if request.dry_run else _adopted)(here, request, options, tell):
        on_result(result)
        results.append(result)
    return results


def _adopted(
    here: Workspace, request: AdoptRequest, options: AdoptOptions, tell: Tell
) -> Iterator[Adoption]:
    found: dict[str, Findings] = {}

    def work(
        load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
    ) -> Outcome:
        outcome, found[load.name] = adopt_load(load, attempt, ports, supervisor, cancel, options)
        return outcome

    def tell_but_notes(event: Event) -> None:
        if not isinstance(event, JobNoted):  # they are in the result
            tell(event)

    with here.control() as control:
        catalog = catalog_to_run(here, control, tell)
        for name in _chosen(catalog.specs, request):
            done = operate(
                *(control, catalog, here.folder, here.secrets, name, "adopt", work),
                trigger=request.trigger,
                on_event=tell_but_notes,
            )
            if done.status == "succeeded":
                yield _result(name, found[name])
            elif done.status == "failed":
                yield Adoption(name, "failed", error=done.error)
            else:
                yield Adoption(name, "cancelled", error=done.error)
                return


def _examined(
    here: Workspace, request: AdoptRequest, options: AdoptOptions, tell: Tell
) -> Iterator[Adoption]:
    """From the specs that the real call would use: where protected, those that were applied."""
    owner = (here.site.name, here.site.environment)
    with desk_for(here, MendRequest(True, request.trigger, tell, None, None)) as desk:
        specs = desk.specs
    with here.connections(specs) as connections:
        for name in _chosen(specs, request):
            load = specs.loads[name]
            try:
                result = _result(name, examine_load(load, connections.ports(load), owner, options))
            except LoadbookError as error:
                result = Adoption(name, "failed", error=here.secrets.redact(str(error)))
            yield replace(result, status="ready") if result.status == "adopted" else result


def _chosen(specs: Specs, request: AdoptRequest) -> list[str]:
    job = request.job
    if job is not None and (request.select or request.exclude):
        raise LoadbookError("Name one job, or choose several with --select, but not both.")
    if job is not None:
        return [load_named(specs, job).name]
    if not (request.select or request.exclude):
        raise LoadbookError('Name a job, or choose several: --select "*" takes every load.')
    if request.watermark is not None:
        raise LoadbookError("--watermark is for one job. Name it in place of --select.")
    chosen = select(specs, request.select, request.exclude)
    names = [name for name, load in specs.loads.items() if name in chosen and load.enabled]
    if not names:
        raise LoadbookError("That selection has no enabled load. Choose other jobs.")
    return names


def _result(job: str, found: Findings) -> Adoption:
    return Adoption(
        job,
        "adopted" if found.receipt else "skipped",
        found.receipt.live_rows if found.receipt else None,
        found.watermark.text if found.watermark else None,
        tuple(found.steps),
        tuple(found.warnings),
    )
