"""Where a load's changes come from: the database's own log, or rows that each record one."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WrapValidator, model_validator
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from loadbook.spec.values import Names, Spec, Text, lower_case

SQL_SERVER_OPERATION = "__$operation"
_USUAL = {
    "upsert": ("i", "insert", "c", "create", "u", "update", "upsert", "r", "read"),
    "delete": ("d", "delete"),
    "truncate": ("t", "truncate"),
    "skip": ("m",),  # Debezium's messages
}
# Numbers mean something else in every system, so they are known only under this column's name.
_SQL_SERVER = {"delete": ("1",), "upsert": ("2", "4", "5"), "before": ("3",)}


class Codes(Spec):
    upsert: Names = Field(default=(), description="The row is as an insert or update left it.")
    delete: Names = Field(default=(), description="The row was deleted.")
    before: Names = Field(default=(), description="The row is as it was before an update.")
    truncate: Names = Field(default=(), description="Every row was deleted.")
    skip: Names = Field(default=(), description="The record is no change to a row.")

    @model_validator(mode="after")
    def _one_meaning_each(self) -> Self:
        meant: dict[str, str] = {}
        for meaning, codes in self:
            for code in codes:
                if (first := meant.setdefault(code.strip().lower(), meaning)) != meaning:
                    raise ValueError(f"{code!r} is under both `{first}` and `{meaning}`. Keep one.")
        return self


class ChangeTable(Spec):
    operation: Text = Field(description="The column that says what happened to the row.")
    order: Names = Field(description="The columns that put the changes in order, such as an LSN.")
    codes: Codes = Field(default_factory=Codes, description="The operations, if not the usual.")
    after: Text | None = Field(default=None, description="The object that holds the changed row.")
    before: Text | None = Field(default=None, description="The object that holds the former row.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.order:
            raise ValueError("`order` is empty. Name the columns that put the changes in order.")
        if bool(self.after) != bool(self.before) or (self.after and self.after == self.before):
            raise ValueError(
                "A delete has its key in `before`, and other changes have their row in `after`. "
                "Name both objects, as in `before: before, after: after`."
            )
        return self

    @property
    def meanings(self) -> dict[str, str]:
        """By code, in lower case."""
        usual = _SQL_SERVER if self.operation.lower() == SQL_SERVER_OPERATION else _USUAL
        return {
            code.strip().lower(): meaning
            for meaning, codes in (*usual.items(), *self.codes)
            for code in codes
        }


def _word_or_facts(value: object, either: ValidatorFunctionWrapHandler) -> object:
    """Without this, a fault in the facts would also be reported as not being the word."""
    if isinstance(value, dict):
        return ChangeTable.model_validate(value)
    if not isinstance(value, ChangeTable) and value != "log":
        raise ValueError(
            "Write `log` to follow the database's own log, or for a table or files of changes, "
            "`{operation: COLUMN, order: [COLUMNS]}`."
        )
    return either(value)


ChangesField = Annotated[
    Literal["log"] | ChangeTable,
    WrapValidator(_word_or_facts),
    BeforeValidator(lower_case),
]
