"""A project's specs as one environment sees them: what a catalog version holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field

from loadbook.spec.base_connection import REMOTE_TYPE_NAMES, Connection
from loadbook.spec.jobs import Load
from loadbook.spec.lineage import Lineage
from loadbook.spec.parameters import Parameters
from loadbook.spec.spark import Engine, Spark
from loadbook.spec.stores import SecretStore as SecretStore
from loadbook.spec.tasks import Task
from loadbook.spec.values import Name, Names, Secret, Spec, TimeLimit, Zone, lower_case

if TYPE_CHECKING:
    from loadbook.spec.alerts import Alert

NAMED_ASSET = "asset:"

_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def _cron(text: str) -> str:
    parts = _CRON_NAMES.get(text.lower(), text).split()
    try:
        if len(parts) != 5:
            raise CronSimError("It does not have five fields")
        next(CronSim(" ".join(parts), datetime(2000, 1, 1)))
    except (CronSimError, StopIteration, ValueError) as error:
        raise ValueError(
            f"{text!r} is not a cron schedule. {str(error) or 'It never comes round'}. Write "
            'minute, hour, day of month, month and day of week: "0 3 * * *" is 03:00 daily.'
        ) from None
    return " ".join(parts)


def is_outside_asset(named: str) -> bool:
    """Whether an entry of `upstream_assets` is another DAG's, and not a load of the project."""
    return named.startswith(NAMED_ASSET) or "://" in named


class Stage(Spec):
    name: Name = Field(description="What jobs give as their `stage`.")
    enabled: bool = Field(default=True, description="If false, none of its jobs runs.")


class Batch(Spec):
    name: Name
    stages: Names = Field(description="The stages to run. Default: all.")
    enabled: bool = Field(default=True, description="If false, the batch does not run.")
    select: Names = Field(default=(), description="Only these jobs: name, raw_*, tag:ap, +name.")
    exclude: Names = Field(default=(), description="Jobs to leave out, written as in `select`.")
    schedule: Annotated[str, AfterValidator(_cron)] | None = Field(
        default=None,
        description='Five cron fields, such as "0 3 * * *"; or @hourly, @daily, @weekly, '
        "@monthly or @yearly.",
    )
    timezone: Zone | None = Field(default=None, description="Of the schedule: Europe/London.")
    upstream_assets: Names = Field(
        default=(),
        description="Under Airflow, run once all have new data: a load, asset:NAME or a URI.",
    )
    on_failure: Annotated[
        Literal["stop", "dependents", "continue"], BeforeValidator(lower_case)
    ] = Field(
        default="stop",
        description="After a failed job: start no later stage, block its dependents, or go on.",
    )
    cancelled_blocks: bool = Field(
        default=True,
        description="Whether a cancelled job holds later work back, as a failure does.",
    )
    unknown_blocks: bool = Field(
        default=True, description="Whether a job whose result is unknown holds later work back."
    )
    precursor: Name | None = Field(
        default=None, description="A task that runs first in every call, resumed ones too."
    )
    verify: Annotated[Literal["quick", "full", "repair"], BeforeValidator(lower_case)] | None = (
        Field(default=None, description="After its stages, compare each load with its source.")
    )
    parameters: Parameters = Field(
        default_factory=dict, description="Values that a task takes with {from: batch.NAME}."
    )


class Settings(Spec):
    """Top-level fields of loadbook.yaml that are published with the catalog."""

    mask_key: Secret = Field(
        default_factory=lambda: Secret(secret="LOADBOOK_MASK_KEY"),
        description="Hashes masked columns. Default: LOADBOOK_MASK_KEY.",
    )
    lease_timeout: TimeLimit = Field(
        default=timedelta(seconds=60),
        description="How long a silent worker keeps its table before another may take over.",
    )
    engine: Engine = Field(
        default="local", description="Where `run` reads and rewrites big tables."
    )
    spark: Spark | None = Field(default=None, description="The cluster of the `spark` engine.")
    lineage: Lineage | None = Field(default=None, description="Where OpenLineage events go.")
    retention: TimeLimit = Field(
        default=timedelta(days=30),
        description="How far back `rollback` reaches, and how much history `maintain` keeps.",
    )


@dataclass(frozen=True)
class Site:
    """What the files must say before the catalog can be opened."""

    name: str
    environment: str
    protected: bool
    control: Connection
    secrets: SecretStore


@dataclass(frozen=True)
class Specs:
    """Checked, with defaults and the environment's overrides applied."""

    connections: Mapping[str, Connection]
    stages: tuple[Stage, ...]  # in running order
    batches: Mapping[str, Batch]
    jobs: Mapping[str, Load | Task]  # disabled ones too, but none of other environments
    settings: Settings = field(default_factory=Settings)
    alerts: "Mapping[str, Alert]" = field(default_factory=dict)

    @cached_property
    def loads(self) -> Mapping[str, Load]:
        return {name: job for name, job in self.jobs.items() if isinstance(job, Load)}

    @cached_property
    def tasks(self) -> Mapping[str, Task]:
        return {name: job for name, job in self.jobs.items() if isinstance(job, Task)}

    def is_remote(self, job: Load | Task) -> bool:
        """Whether a service does the work, while loadbook only watches."""
        on = self.connections.get(job.connection or "") if isinstance(job, Task) else None
        return on is not None and on.type in REMOTE_TYPE_NAMES
