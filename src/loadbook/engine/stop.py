"""Stop runs from another process or host, and cancel the remote runs that nobody watches."""

import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from loadbook.control.remote import Leftover, RemoteRuns
from loadbook.control.store import Control
from loadbook.engine.connections import Connections
from loadbook.engine.pausing import checked_reason
from loadbook.engine.tasking.leftovers import Leftovers
from loadbook.errors import LoadbookError, suggest
from loadbook.model.access import Secrets
from loadbook.model.attempt import Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.spec.project import Specs

DEFAULT_WAIT_SECONDS = 120
_ASK_AGAIN_SECONDS = 0.2
_CANCELS_AT_ONCE = 32


@dataclass(frozen=True)
class StoppedRun:
    run: int
    batch: str
    business_date: str
    status: str  # `stopping` if its process had not ended when the wait did


@dataclass(frozen=True)
class CancelledRemote:
    job: str
    run: int
    remote_run_id: str | None
    remote_link: str | None
    status: str  # how it ended, or `running` if it could not be ended
    error: str | None


@dataclass(frozen=True)
class StopResult:
    runs: tuple[StoppedRun, ...] = ()
    remote_runs: tuple[CancelledRemote, ...] = ()  # those that no live process was watching

    @property
    def succeeded(self) -> bool:
        statuses = [run.status for run in self.runs] + [one.status for one in self.remote_runs]
        return not {"stopping", "running"} & set(statuses)


class _Onlooker(Unsupervised):
    def __init__(self, records: RemoteRuns) -> None:
        self._records = records

    def known_remote_ids(self, place: str, since: datetime) -> frozenset[str]:
        return self._records.known_ids(place, since)


def stop_runs(
    control: Control,
    specs: Specs,
    folder: Path,
    secrets: Secrets,
    batch: str | None,
    *,
    every: bool = False,
    reason: str | None = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> StopResult:
    """With no `batch`, the only one that is at work; or with `every`, all of them."""
    live = {call.run for call in control.interventions.live_calls() if call.run}
    at_work = control.runs.batches_of(live | {one.run for one in control.remote_runs.leftovers()})
    batches = _chosen(specs, {name for name, _ in at_work.values()}, batch, every)
    chosen = {number: named for number, named in sorted(at_work.items()) if named[0] in batches}
    control.interventions.stop(chosen, checked_reason(reason))
    deadline = time.monotonic() + wait
    while _any_live(control, chosen) and time.monotonic() < deadline:
        time.sleep(_ASK_AGAIN_SECONDS)
    left = [one for one in control.remote_runs.leftovers() if one.run in chosen]
    with Connections(specs, folder, secrets, control.budgets) as connections:
        leftovers = Leftovers(control.remote_runs, specs, connections, secrets, lambda do: do())
        with ThreadPoolExecutor(_CANCELS_AT_ONCE) as threads:
            cancelled = tuple(threads.map(lambda one: _cancel(leftovers, one), left))
    runs = (control.runs.find(*named) for named in chosen.values())
    return StopResult(
        tuple(StoppedRun(one.run, one.batch, one.business_date, one.status) for one in runs if one),
        cancelled,
    )


def _chosen(specs: Specs, at_work: set[str], batch: str | None, every: bool) -> set[str]:
    if batch is None:
        if len(at_work) > 1 and not every:
            names = ", ".join(sorted(at_work))
            raise LoadbookError(f"Several batches are at work: {names}. Name one, or give --all.")
        return at_work
    if every:
        raise LoadbookError("Name a batch or give --all, but not both.")
    if batch not in specs.batches and batch not in at_work:
        is_job = batch in specs.jobs
        hint = "To hold one job, use `loadbook pause`." if is_job else suggest(batch, specs.batches)
        raise LoadbookError(f"There is no batch {batch!r}. {hint}")
    return {batch}


def _any_live(control: Control, runs: Collection[int]) -> bool:
    return any(
        call.run in runs and call.stop_because for call in control.interventions.live_calls()
    )


def _cancel(leftovers: Leftovers, left: Leftover) -> CancelledRemote:
    remote, status = left.remote, "running"
    try:
        end = leftovers.ask(left, "cancel", _Onlooker(leftovers.records), Cancel())
        assert end is not None  # only a look finds one alive
        remote, status, error = end.run, leftovers.record(left, end), end.error
    except LoadbookError as problem:
        error = str(problem)
    error = error and leftovers.secrets.redact(error)
    return CancelledRemote(left.job, left.run, remote.id, remote.link, status, error)
