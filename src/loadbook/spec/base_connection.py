"""What every connection may say, whatever its type."""

from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from loadbook.spec.values import Spec, Zone

# Named here, so that a project without such connections never imports their models.
REMOTE_TYPE_NAMES = ("data_factory", "synapse", "fabric", "databricks")


def _refuse(given: object) -> None:
    if given is not None:
        raise ValueError("It has no effect on this type of connection. Remove it.")


Unused = SkipJsonSchema[Annotated[None, BeforeValidator(_refuse)]]  # for a type to drop a field


class Connection(Spec):
    type: str
    enabled: bool = Field(default=True, description="If false, no enabled job may use it.")
    description: str | None = Field(default=None, description="What it is.")
    timezone: Zone | None = Field(default=None, description="Of a source's zoneless times.")
    max_parallel: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="How many jobs and readers may use it at once, over all processes.",
    )
