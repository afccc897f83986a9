"""What a job's row of facts may say."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from loadbook.spec.type_names import usual_type_name
from loadbook.spec.values import Duration, Names, Spec

Deletes = Literal["hard", "soft", "ignore"]


class Partition(Spec):
    column: str
    count: int | None = Field(default=None, ge=1, le=1024)


class Expect(Spec):
    min_rows: int | None = Field(default=None, ge=0)
    max_shrink: float | None = Field(default=None, ge=0, le=1)
    max_rejected: int = Field(default=0, ge=0)
    not_null: Names = ()


class Job(Spec):
    name: str
    stage: str
    depends_on: Names = ()
    enabled: bool = True
    environments: Names = ()
    owner: str | None = None
    description: str | None = None
    tags: Names = ()
    sla: Duration | None = None
    timeout: Duration | None = None
    renamed_from: str | None = None


class Load(Job):
    """One source table into one target table. Columns are named as the source spells them."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    retries: int = Field(default=2, ge=0)
    source: str
    table: str
    source_schema: str | None = Field(default=None, alias="schema")
    target: str
    target_table: str | None = None
    target_partitions: Names = ()

    pattern: str = "full_reload"
    keys: Names = ()
    dedupe_keys: Names = ()
    watermark: Names = ()
    lookback: int | Duration | None = None
    start_at: str | None = None
    deletes: Deletes | None = None
    deleted_flag: str | None = None
    deletes_every: Duration = timedelta(0)
    partition: Partition | None = None

    columns: Names = ()
    drop: Names = ()
    rename: dict[str, str] = Field(default_factory=dict)
    cast: dict[str, Annotated[str, AfterValidator(usual_type_name)]] = Field(default_factory=dict)
    mask: dict[str, Literal["hash", "null"]] = Field(default_factory=dict)
    only: dict[str, tuple[str | None, ...]] = Field(default_factory=dict)
    on_drift: Literal["evolve", "fail", "ignore"] = "evolve"
    expect: Expect = Field(default_factory=Expect)

    @property
    def lands_in(self) -> str:
        """The target table. A renamed job keeps the table that it had."""
        return self.target_table or self.renamed_from or self.name

    @property
    def rejects_land_in(self) -> str:
        return f"{self.lands_in}_rejects"
