"""What a job's row of facts may say."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from loadbook.spec.changes import ChangesField, ChangeTable
from loadbook.spec.endpoints import EndpointField
from loadbook.spec.formats import FilePattern, GivenFormat
from loadbook.spec.type_names import usual_type_name
from loadbook.spec.values import (
    DURATION,
    SCALAR,
    SCALARS,
    Duration,
    Name,
    Names,
    Spec,
    Text,
    TimeLimit,
    as_list,
    lower_case,
    parse_duration,
)

Deletes = Literal["hard", "soft", "ignore"]
READS = ("table", "endpoint", "files")  # a load has exactly one of these
UNUSED_WITH_A_LOG = ("watermark", "lookback", "start_at", "carried_watermark", "deletes_every")
_MAX_COUNT = 2**63 - 1


def _share(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d*\.?\d+(?:e-\d{1,3})?) ?(%?)", value)
    if not match or (share := Decimal(match[1]) / (100 if match[2] else 1)) > 1:
        raise ValueError(f'{value!r} is not a share from 0 to 1. Write a fifth as 0.2 or "20%".')
    return float(share)


def _lookback(value: object) -> object:
    if re.fullmatch(r"\d{1,18}", str(value)):
        return int(str(value))
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ValueError(
            f"{error} For a watermark that is a number, write a whole number."
        ) from None


def _one_reading(text: str) -> str:
    if re.match(r"\d\d?/\d\d?/\d\d|\d\d?[.-]\d\d?[.-]\d{4}", text):
        raise ValueError(f"{text!r} is in a form that mixes up days and months. Write YYYY-MM-DD.")
    return text


def _column_alone(value: object) -> object:
    return {"column": value} if isinstance(value, str) else value


def as_masks(value: object) -> object:
    value = as_list(value)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value, "hash")
    if isinstance(value, dict):
        return {name: "null" if how is None else lower_case(how) for name, how in value.items()}
    return value


def _kept_values(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    if not values:
        raise ValueError("An empty list would keep no row. List the values to keep.")
    return [str(one) if isinstance(one, int | float) else one for one in values]


_VALUE: dict[str, Any] = {"type": [*SCALAR["type"], "null"]}
_Share = Annotated[
    float,
    Field(ge=0, le=1),
    BeforeValidator(_share),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0, "maximum": 1}),
]
_Lookback = Annotated[
    int | Duration,
    BeforeValidator(_lookback),
    WithJsonSchema({"anyOf": [DURATION, {"type": "integer", "minimum": 0}]}),
]
_Masks = Annotated[
    dict[str, Literal["hash", "null"]],
    BeforeValidator(as_masks),
    WithJsonSchema(
        {
            "anyOf": [
                SCALARS,
                {"type": "object", "additionalProperties": {"enum": ["hash", "null", None]}},
            ]
        }
    ),
]
_KeptValues = Annotated[
    tuple[str | None, ...],
    BeforeValidator(_kept_values),
    WithJsonSchema({"anyOf": [_VALUE, {"type": "array", "items": _VALUE, "minItems": 1}]}),
]


class Partition(Spec):
    column: Text = Field(description="The column by whose range the read is cut.")
    count: int | None = Field(default=None, ge=1, le=1024, description="How many slices.")


class Expect(Spec):
    min_rows: int | None = Field(
        default=None, ge=0, le=_MAX_COUNT, description="Fail with fewer rows than this."
    )
    max_shrink: _Share | None = Field(
        default=None, description='Fail if the table would lose more than this: 0.2 or "20%".'
    )
    max_rejected: int = Field(
        default=0, ge=0, le=_MAX_COUNT, description="How many bad rows may go to <table>_rejects."
    )
    not_null: Names = Field(default=(), description="Reject a row with a null in any of these.")


class Job(Spec):
    name: Name
    stage: Name = Field(description="A name from `stages`, or a number. Default: the first.")
    depends_on: Names = Field(default=(), description="Jobs of this or an earlier stage.")
    enabled: bool = Field(default=True, description="If false, it is published but does not run.")
    environments: Names = Field(default=(), description="Where the job exists. Default: in all.")
    owner: str | None = Field(default=None, description="Whom to ask about it.")
    description: str | None = Field(default=None, description="What it is for.")
    tags: Names = Field(default=(), description="For selection, as tag:NAME.")
    sla: TimeLimit | None = Field(
        default=None, description="It is late after this long without a success."
    )
    timeout: TimeLimit | None = Field(default=None, description="End an attempt after this long.")
    renamed_from: Name | None = Field(
        default=None, description="The old name, whose table, position and history carry over."
    )


class Load(Job):
    """One table, endpoint or set of files into one target table.

    Columns are named as the source spells them."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    retries: int = Field(default=2, ge=0, le=1000, description="More tries after a passing error.")
    source: Text = Field(description="The connection to read. Default: the only one that fits.")
    table: Text | None = Field(
        default=None, description="The table or view to read: name, or schema.name."
    )
    endpoint: EndpointField | None = Field(
        default=None, description="The API endpoint to read: its path, or its facts."
    )
    files: FilePattern | None = Field(
        default=None, description='The files to read, below the source\'s path: "prices/*.csv".'
    )
    format: GivenFormat | None = Field(default=None, description="Overrides what is detected.")
    source_schema: Text | None = Field(
        default=None, alias="schema", description="The source table's schema."
    )
    target: Text = Field(description="The connection to write to. Default: the only one that fits.")
    target_table: Name | None = Field(default=None, description="Default: the job's name.")
    target_partitions: Names = Field(default=(), description="Partition a Delta table by these.")

    pattern: Text = Field(default="full_reload", description="What is read, and how it is written.")
    keys: Names = Field(default=(), description="The columns that identify a row.")
    changes: ChangesField | None = Field(
        default=None, description="`log`, or the columns of a change table: {operation, order}."
    )
    dedupe_keys: Names = Field(
        default=(), description="The columns that show a record was sent twice. Default: `keys`."
    )
    watermark: Names = Field(
        default=(), description="A column that rises with changes; of several, the first not null."
    )
    lookback: _Lookback | None = Field(
        default=None, description="Read again this far below the watermark: 2h, or a whole number."
    )
    start_at: Annotated[Text, AfterValidator(_one_reading)] | None = Field(
        default=None, description="The lowest watermark that the first load reads."
    )
    carried_watermark: Annotated[Text, AfterValidator(_one_reading)] | None = Field(
        default=None, description="How far another tool loaded the table. Only `adopt` reads it."
    )
    deletes: Annotated[Deletes, BeforeValidator(lower_case)] | None = Field(
        default=None, description="Remove, mark or keep rows that the source no longer has."
    )
    deleted_flag: Text | None = Field(default=None, description="A column that marks deleted rows.")
    deletes_every: Duration = Field(
        default=timedelta(0), description="Scan keys for deletes this often. Default: every run."
    )
    partition: (
        Annotated[Partition, BeforeValidator(_column_alone, json_schema_input_type=Partition | str)]
        | None
    ) = Field(default=None, description="How to cut a parallel read. Default: chosen for you.")

    columns: Names = Field(default=(), description="Load only these columns.")
    drop: Names = Field(default=(), description="Load all but these columns.")
    rename: dict[str, Text] = Field(default_factory=dict, description="New names, as {old: new}.")
    cast: dict[str, Annotated[str, AfterValidator(usual_type_name)]] = Field(
        default_factory=dict, description='New types, as {code: string, price: "decimal(10,2)"}.'
    )
    mask: _Masks = Field(
        default_factory=dict,
        description="{email: hash, notes: null}, or a list of columns to hash.",
    )
    only: dict[str, _KeptValues] = Field(
        default_factory=dict, description="Keep rows by value: {region: [EU, UK]}."
    )
    on_drift: Annotated[Literal["evolve", "fail", "ignore"], BeforeValidator(lower_case)] = Field(
        default="evolve", description="What to do when the source's columns change."
    )
    expect: Expect = Field(default_factory=Expect, description="Checked before the commit.")

    @model_validator(mode="after")
    def _as_changes_imply(self) -> Self:
        """So that whatever asks for the watermark gets the one that is read by."""
        if self.follows_log:
            vars(self).update({name: Load.model_fields[name].default for name in UNUSED_WITH_A_LOG})
        elif self.change_table and not self.watermark:
            vars(self)["watermark"] = self.change_table.order[:1]
        return self

    @property
    def follows_log(self) -> bool:
        return self.changes == "log" or (self.pattern == "cdc_merge" and self.changes is None)

    @property
    def change_table(self) -> ChangeTable | None:
        return self.changes if isinstance(self.changes, ChangeTable) else None

    @property
    def takes_changes(self) -> bool:
        return self.follows_log or self.changes is not None

    @property
    def reads(self) -> str:
        """What is read, as the spec names it."""
        return self.endpoint.path if self.endpoint else self.table or self.files or ""

    @property
    def lands_in(self) -> str:
        """The target table. A renamed job keeps the table that it had."""
        return self.target_table or self.renamed_from or self.name

    @property
    def rejects_land_in(self) -> str:
        return f"{self.lands_in}_rejects"

    @property
    def tombstones_land_in(self) -> str:
        return f"{self.lands_in}_tombstones"
