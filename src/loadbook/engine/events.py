"""What a run tells its caller, while it goes and when it ends. Every text is already redacted."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from loadbook.model.counts import Counts

JobStatus = Literal["succeeded", "failed", "blocked", "cancelled", "unknown", "paused"]
RunStatus = Literal["succeeded", "failed", "stopped"]


@dataclass(frozen=True)
class JobResult:
    job: str
    stage: str
    status: JobStatus
    attempt: int | None = None  # the last one's number; None if this call made none
    counts: Counts = field(default_factory=Counts)
    seconds: float = 0.0
    error: str | None = None
    warnings: tuple[str, ...] = ()  # its notes of warning and drift
    remote_link: str | None = None
    kind: Literal["load", "task"] = "load"

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self)
        counts = {**facts.pop("counts"), "written": self.counts.written}
        rows = {f"rows_{name}": count for name, count in counts.items()}
        return {**facts, "warnings": list(self.warnings), **rows}


@dataclass(frozen=True)
class StageResult:
    """Covers this call. Jobs that were blocked, cancelled or never started are only `to_run`,
    and paused ones are not counted."""

    name: str
    to_run: int
    succeeded: int
    failed: int


@dataclass(frozen=True)
class RunResult:
    run: int
    batch: str
    business_date: str
    status: RunStatus  # of this call: a narrowed one succeeds if the jobs that it chose do
    stages: tuple[StageResult, ...]  # those that started
    jobs: tuple[JobResult, ...]  # in order of ending
    catalog_version: int
    left_to_do: tuple[str, ...]  # the batch's jobs that are neither done in this run nor paused
    seconds: float
    error: str | None = None  # why the call could not go on, where no job is to blame

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"

    def to_json(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "batch": self.batch,
            "business_date": self.business_date,
            "status": self.status,
            "stages": [asdict(stage) for stage in self.stages],
            "jobs": [job.to_json() for job in self.jobs],
            "catalog_version": self.catalog_version,
            "left_to_do": list(self.left_to_do),
            "seconds": self.seconds,
            "error": self.error,
        }


@dataclass(frozen=True)
class Skipped:
    """A scheduled batch that `--due` did not run."""

    batch: str
    business_date: str
    reason: Literal["succeeded", "running", "stopped", "resting", "refused"]
    explanation: str | None = None


@dataclass(frozen=True)
class DueResult:
    runs: tuple[RunResult, ...]  # in order of batch name, as is `skipped`
    skipped: tuple[Skipped, ...]

    @property
    def succeeded(self) -> bool:
        """Of this call: a tick that was left alone does not count."""
        refused = any(one.reason == "refused" for one in self.skipped)
        return not refused and all(run.succeeded for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        return {
            "status": "succeeded" if self.succeeded else "failed",
            "runs": [run.to_json() for run in self.runs],
            "skipped": [asdict(one) for one in self.skipped],
        }


@dataclass(frozen=True)
class RunStarted:
    run: int
    batch: str
    business_date: str
    catalog_version: int
    resumed: bool
    to_run: int
    already_done: int
    afresh: bool = False
    joined: bool = False  # it was live already


@dataclass(frozen=True)
class StageStarted:
    stage: str
    jobs: tuple[str, ...]  # to run


@dataclass(frozen=True)
class JobWaiting:
    job: str
    reason: str  # a sentence


@dataclass(frozen=True)
class JobStarted:
    job: str
    attempt: int
    is_hopeless: bool = False  # it is about to fail, with no server asked


@dataclass(frozen=True)
class JobProgress:
    job: str
    counts: Counts  # the attempt's total so far


@dataclass(frozen=True)
class JobNoted:
    job: str
    kind: str  # info, warning or drift
    message: str


@dataclass(frozen=True)
class JobRetrying:
    job: str
    attempt: int  # the one that failed
    error: str
    in_seconds: float


@dataclass(frozen=True)
class RetryLeft:
    """The job's failure is worth another try, which is left to the orchestrator."""

    job: str


@dataclass(frozen=True)
class JobEnded:
    result: JobResult


@dataclass(frozen=True)
class StageEnded:
    result: StageResult


@dataclass(frozen=True)
class RunStopping:
    reason: str


@dataclass(frozen=True)
class InBatch:
    """What `--due` passes on from one of its batches."""

    batch: str
    event: Any  # as a plain run would give it


Event = (
    InBatch
    | RunStarted
    | StageStarted
    | JobWaiting
    | JobStarted
    | JobProgress
    | JobNoted
    | JobRetrying
    | RetryLeft
    | JobEnded
    | StageEnded
    | RunStopping
)
Listener = Callable[[Event], object]  # called in the thread that started the run
