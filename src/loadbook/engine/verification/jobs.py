"""Verify loads side by side, each as a logged attempt: when asked, or after a batch's stages."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from loadbook.control import verifications
from loadbook.control.calls import Call
from loadbook.control.store import Control
from loadbook.engine import events, policy
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.dispatch import dispatching
from loadbook.engine.events import JobResult
from loadbook.engine.load import Ports
from loadbook.engine.operations import outside_a_run
from loadbook.engine.signals import StopRequests
from loadbook.engine.verification.checking import VerifyOptions, verify_load
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.verification import Verification
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.selection import select

if TYPE_CHECKING:
    from loadbook.engine.planning.publish import Tell
    from loadbook.engine.planning.workspace import Workspace

WORKERS = 2  # a check reads with every core, and holds both sides of a table on the scratch disk


@dataclass(frozen=True)
class VerifyRequest:
    select: Sequence[str] = ()
    exclude: Sequence[str] = ()
    quick: bool = False
    repair: bool = False
    trigger: str = "python"


def verify(
    here: "Workspace",
    request: VerifyRequest,
    tell: "Tell",
    on_result: Callable[[Verification], object],
) -> list[Verification]:
    """One load that cannot be checked does not hold back the others."""
    from loadbook.engine.planning.publish import catalog_to_run

    with here.control() as control:
        catalog = catalog_to_run(here, control, tell)
        specs = catalog.specs
        loads = _chosen(specs, request)
        checks = _Checks(control, VerifyOptions(request.quick, request.repair))

        def hear(event: events.Event) -> None:
            if isinstance(event, events.JobEnded):
                on_result(checks.result(event.result))
            else:
                tell(event)

        context = CallContext(control, here.folder, here.secrets, StopRequests(None), Teller(hear))
        with outside_a_run(context, catalog, request.trigger) as call:
            ended, stopped = checks.run(context, call, specs, loads, WORKERS)
    results = {one.job: checks.result(one) for one in ended}
    return [
        results.get(load.name) or Verification(load.name, "cancelled", error=stopped)
        for load in loads
    ]


def verify_batch(
    context: CallContext, call: Call, specs: Specs, how: str, jobs: Collection[str], workers: int
) -> tuple[list[JobResult], bool]:
    """The loads that fail their check, and whether it was stopped. A source goes on changing
    after a load, so only a difference that no run would set right is a failure."""
    loads = [specs.loads[name] for name in sorted(jobs) if name in specs.loads]
    checks = _Checks(context.control, VerifyOptions(how == "quick", how == "repair"), strict=True)
    context.tell(events.StageStarted("verify", tuple(load.name for load in loads)))
    ended, stopped = checks.run(context, call, specs, loads, min(workers, WORKERS))
    return [one for one in ended if one.status == "failed"], stopped is not None


def _chosen(specs: Specs, request: VerifyRequest) -> list[Load]:
    names = select(specs, request.select, request.exclude) & policy.enabled_jobs(specs)
    if loads := [load for name, load in specs.loads.items() if name in names]:
        return loads
    raise LoadbookError(
        "There is no enabled load to verify"
        + (" in that selection. Choose other jobs." if request.select or request.exclude else ".")
    )


@dataclass
class _Checks:
    control: Control
    options: VerifyOptions
    strict: bool = False  # a lasting difference fails the attempt
    found: dict[str, Verification] = field(default_factory=dict)

    def run(
        self, context: CallContext, call: Call, specs: Specs, loads: Sequence[Load], workers: int
    ) -> tuple[list[JobResult], str | None]:
        context = replace(context, executor=None, operation=self._work)
        with dispatching(context, call, specs, workers) as dispatcher:
            ended = dispatcher.run(loads, "repair" if self.options.repair else "verify")
        return ended, dispatcher.stop_reason

    def result(self, ended: JobResult) -> Verification:
        if ended.status == "succeeded":
            return replace(self.found[ended.job], seconds=ended.seconds)
        blank = Verification(ended.job, "failed", seconds=ended.seconds, error=ended.error)
        return blank if ended.status == "failed" else replace(blank, status="cancelled")

    def _work(
        self, load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
    ) -> Outcome:
        outcome, found = verify_load(load, attempt, ports, supervisor, cancel, self.options)
        found = replace(found, notes=tuple(map(ports.secrets.redact, found.notes)))
        self.found[load.name] = found
        unrepaired, cure = found.lasting, ", and add --repair to mend them"
        if self.options.repair:  # without a watermark, what it leaves is the next run's
            left = found.differences - found.rows_repaired if load.watermark else 0
            unrepaired, cure = found.unloadable + left, ""
        with self.control.database.write() as db:
            verifications.record(db, attempt.id, found, unrepaired)
        is_news = self.strict and found.rows_repaired and found.lasting
        supervisor.note("warning" if is_news else "info", _verdict(found))
        for line in found.notes:
            supervisor.note("info", line)
        if self.strict and unrepaired:
            raise LoadbookError(
                f"It loaded, but differs from its source in rows that no run will set right: "
                f"{unrepaired:,} ({found.tally}). See them with `loadbook verify -s "
                f"{load.name}`{cure}."
            )
        return outcome


def _verdict(found: Verification) -> str:
    if found.status != "differs":
        return "Source and target are equal." if found.status == "equal" else "Not compared."
    repaired = f" Repaired: {found.rows_repaired:,}." if found.rows_repaired else ""
    return f"The target differed from its source: {found.tally}.{repaired}"
