"""A project's specs as one environment sees them: what a catalog version holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from pydantic import Field

from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load
from loadbook.spec.values import Duration, Names, Secret, Spec, Zone


class Stage(Spec):
    name: str
    enabled: bool = True


class Batch(Spec):
    name: str
    stages: Names
    enabled: bool = True
    select: Names = ()
    exclude: Names = ()
    schedule: str | None = None
    timezone: Zone | None = None
    on_failure: Literal["stop", "dependents", "continue"] = "stop"


class SecretStore(Spec):
    type: Literal["env"] = "env"


class Settings(Spec):
    """Top-level fields of loadbook.yaml that are published with the catalog."""

    mask_key: Secret = Field(default_factory=lambda: Secret(secret="LOADBOOK_MASK_KEY"))
    lease_timeout: Duration = timedelta(seconds=60)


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
    jobs: Mapping[str, Load]  # disabled ones too, but none that belong to other environments
    settings: Settings = field(default_factory=Settings)
