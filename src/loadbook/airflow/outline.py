"""What a DAG needs to know of the specs, as plain values that cross between environments."""

from dataclasses import dataclass
from typing import Any

FORMAT = 1  # of an outline, and of all that a task and its call say to each other


@dataclass(frozen=True)
class JobOutline:
    name: str
    depends_on: list[str]  # only jobs of this batch
    retries: int
    owner: str | None
    description: str | None
    pool: str | None
    asset: str | None  # a load's
    log: str | None  # the connection whose change log it follows


@dataclass(frozen=True)
class BatchOutline:
    name: str
    schedule: str | None
    timezone: str
    on_failure: str
    precursor: str | None
    tags: list[str]
    upstream: list[tuple[str, str]]  # ("load", its asset), or another DAG's by "name" or "uri"
    stages: dict[str, list[JobOutline]]  # in running order, and none empty


@dataclass(frozen=True)
class Outline:
    project: str
    environment: str
    batches: list[BatchOutline]


def from_json(fields: dict[str, Any]) -> Outline:
    def batch(given: dict[str, Any]) -> BatchOutline:
        stages = {
            name: [JobOutline(**job) for job in jobs] for name, jobs in given["stages"].items()
        }
        return BatchOutline(**{**given, "stages": stages})

    return Outline(**{**fields, "batches": [batch(one) for one in fields["batches"]]})
