"""Decide what a call runs, and what a failure holds back. Reads and writes nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from loadbook.errors import LoadbookError, suggest
from loadbook.spec import selection
from loadbook.spec.jobs import Job, Load
from loadbook.spec.project import Batch, Specs
from loadbook.spec.tasks import Task

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
PROMPT_CALLS = 3  # on a failing tick, before `--due` begins to rest between them
FIRST_REST, LONGEST_REST = timedelta(minutes=5), timedelta(hours=1)

_UNMET = {
    "failed": "which failed",
    "blocked": "which is blocked",
    "cancelled": "which was cancelled",
    "unknown": "which was interrupted",
    None: "which has never run",
}


class NothingToRun(LoadbookError):
    """A batch has no enabled job."""


@dataclass(frozen=True)
class Awaits:
    job: str


@dataclass(frozen=True)
class Blocked:
    reason: str


def choose_batch(specs: Specs, name: str | None) -> Batch:
    if name is None:
        enabled = [batch.name for batch in specs.batches.values() if batch.enabled]
        choices = enabled or list(specs.batches)
        if "default" not in choices and len(choices) != 1:
            raise LoadbookError(f"Name the batch to run: {', '.join(sorted(choices))}.")
        name = "default" if "default" in choices else choices[0]
    if name not in specs.batches:
        hint = (
            f"To run that job, use -s {name}."
            if name in specs.jobs
            else suggest(name, specs.batches)
        )
        raise LoadbookError(f"There is no batch {name!r}. {hint}")
    if not specs.batches[name].enabled:
        raise LoadbookError(f"Batch {name!r} is disabled. Give it `enabled: true` to run it.")
    return specs.batches[name]


def stages_of(specs: Specs, batch: Batch) -> list[str]:
    """In running order, which is the project's and not the batch's."""
    return [stage.name for stage in specs.stages if stage.enabled and stage.name in batch.stages]


def enabled_jobs(specs: Specs) -> set[str]:
    stages = {stage.name for stage in specs.stages if stage.enabled}
    return {name for name, job in specs.jobs.items() if job.enabled and job.stage in stages}


def precursor_of(specs: Specs, batch: Batch) -> Task | None:
    task = specs.tasks.get(batch.precursor or "")
    return task if task and task.enabled else None


def jobs_of(specs: Specs, batch: Batch) -> set[str]:
    """What must succeed for a run of the batch to be finished. A precursor is in no stage."""
    selected = selection.select(specs, batch.select, batch.exclude) & enabled_jobs(specs)
    jobs = {name for name in selected if specs.jobs[name].stage in batch.stages}
    jobs -= {other.precursor for other in specs.batches.values()}
    if not jobs:
        raise NothingToRun(
            f"Batch {batch.name!r} has no enabled job, so there is nothing to run. "
            "Enable one, or add one with `loadbook add` or `loadbook discover`."
        )
    return jobs


def narrow(specs: Specs, batch: Batch, select: Sequence[str], exclude: Sequence[str]) -> set[str]:
    selected = selection.select(specs, select, exclude)
    chosen = selected & jobs_of(specs, batch)
    if chosen or (selected == {batch.precursor} and precursor_of(specs, batch)):
        return chosen
    if not selected:
        raise LoadbookError("--exclude leaves no job to run. Exclude less.")
    names = ", ".join(sorted(selected)[:10]) + (", ..." if len(selected) > 10 else "")
    if selected & enabled_jobs(specs):
        raise LoadbookError(
            f"Batch {batch.name!r} runs none of the selected jobs ({names}). Name one that does."
        )
    raise LoadbookError(
        f"The selected jobs ({names}) are disabled, or their stage is. Enable them to run them."
    )


def holds_back(status: str | None, batch: Batch) -> bool:
    """Whether a job that stands so keeps other work from starting."""
    excused = (status == "cancelled" and not batch.cancelled_blocks) or (
        status == "unknown" and not batch.unknown_blocks
    )
    return status in _UNMET and batch.on_failure != "continue" and not excused


def gate(job: Job, statuses: Mapping[str, str | None], batch: Batch) -> Awaits | Blocked | None:
    """None if the job may start. `statuses` has its dependencies, but for disabled ones."""
    needed = {name: statuses[name] for name in job.depends_on if name in statuses}
    for name, status in needed.items():
        if holds_back(status, batch):
            return Blocked(f"It depends on {name}, {_UNMET[status]}. Load that first.")
    return next((Awaits(name) for name, status in needed.items() if status == "running"), None)


def later_stages_start(batch: Batch, statuses: Iterable[str]) -> bool:
    return batch.on_failure != "stop" or not any(holds_back(one, batch) for one in statuses)


def rest_before_resuming(failed_calls: int) -> timedelta:
    """How long `--due` leaves a failed tick alone, so that a cron line that fires every minute
    does not hammer a broken source all day."""
    if failed_calls < PROMPT_CALLS:
        return timedelta(0)
    return min(FIRST_REST * (1 << min(failed_calls - PROMPT_CALLS, 10)), LONGEST_REST)


def pause_before_retry(failures: int, chance: float) -> float:
    """Doubles each time. `chance`, from 0 to 1, spreads out jobs that failed together."""
    ceiling = min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 30), LONGEST_PAUSE_SECONDS)
    return ceiling * (1 + chance) / 2


def may_glance(load: Load) -> bool:
    """Whether a glance may find it unchanged. A digest would let masked values be guessed."""
    return bool(load.table and load.watermark and not (load.mask or load.takes_changes))
