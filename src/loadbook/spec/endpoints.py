"""What a load may say about the API endpoint that it reads."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from loadbook.spec.passwords import names_a_secret, passwords_in
from loadbook.spec.values import SCALAR, SCALARS, Name, Names, Spec, Text, TimeLimit, lower_case

# {InvoiceNo}, or {invoice_id=id}: the parent's `id`, which the child gains as `invoice_id`.
PLACEHOLDER = re.compile(r"\{(?:([^{}=\":]+)=)?([^{}=\":]+)\}")
SINCE_FORMATS = ("iso", "date", "epoch", "epoch_ms")

_NO_CREDENTIAL = re.compile(r"page|next|continu|sync|delta|skip", re.IGNORECASE)
_PAGING_FIELDS = {
    "none": (),
    "offset": ("param", "size", "size_param", "start"),
    "page": ("param", "size", "size_param", "start"),
    "cursor": ("param", "size", "size_param", "start", "next"),
    "link": ("size", "size_param", "next"),
}


def _relative(path: str) -> str:
    if re.match(r"[a-zA-Z][\w+.-]*://|//", path):
        raise ValueError("Give only the part that follows the connection's `base_url`.")
    if re.search(r"[\x00-\x1f\x7f#]", path):
        raise ValueError("It holds a control character or a `#`. Write that as %0A or %23.")
    if re.search(r"[{}]", PLACEHOLDER.sub("", path.partition("?")[0])):
        raise ValueError("A brace is not closed. Write a placeholder as {InvoiceNo}.")
    if any(map(_is_credential, re.findall(r"[?&]([^=&]+)=", path))) and passwords_in(path):
        raise ValueError("It holds a credential. Move that to the connection's `auth`.")
    return path


def _is_credential(param: str) -> bool:
    return names_a_secret(param) and not _NO_CREDENTIAL.search(param)


def _no_credentials(params: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    for name in filter(_is_credential, params):
        raise ValueError(
            f"{name!r} is a credential. Give it on the connection, as "
            f"`auth: {{type: api_key, param: {name}, key: {{secret: NAME}}}}`."
        )
    return params


def _word(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _words(value: object) -> object:
    return [_word(one) for one in (value if isinstance(value, list | tuple) else [value])]


def _since_format(text: str) -> str:
    if text not in SINCE_FORMATS and "%" not in text:
        choices = ", ".join(SINCE_FORMATS)
        raise ValueError(f'{text!r} is not a format. Use {choices}, or a pattern like "%d.%m.%Y".')
    return text


def _alone(field: str, model: type[Spec]) -> BeforeValidator:
    """Lets a word stand for a mapping with that one field."""
    return BeforeValidator(
        lambda value: {field: value} if isinstance(value, str) else value,
        json_schema_input_type=model | str,
    )


_Word = Annotated[str, BeforeValidator(_word), WithJsonSchema(SCALAR)]
_Words = Annotated[tuple[str, ...], BeforeValidator(_words), WithJsonSchema(SCALARS)]


class Paging(Spec):
    type: Annotated[
        Literal["offset", "page", "cursor", "link", "none"] | None, BeforeValidator(lower_case)
    ] = Field(default=None, description="How to ask for the next page. Default: the style's.")
    size: int | None = Field(default=None, ge=1, le=1_000_000, description="Rows to ask for.")
    size_param: Text | None = Field(default=None, description="Sends the size. Default: limit.")
    param: Text | None = Field(default=None, description="Default: offset, page or cursor.")
    start: _Word | None = Field(default=None, description="The first offset, page or cursor.")
    next: Text | None = Field(default=None, description="Dotted path to the next cursor or link.")
    more: Text | None = Field(default=None, description="Dotted path to a flag like hasMore.")
    total: Text | None = Field(
        default=None, description="Dotted path to the number of all rows, or a header's name."
    )
    estimate: bool | None = Field(default=None, description="True if `total` is not exact.")

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for name in _PAGING_FIELDS["cursor"]:
            if self.type and getattr(self, name) and name not in _PAGING_FIELDS[self.type]:
                raise ValueError(f"Paging of type {self.type} has no use for `{name}`. Remove it.")
        if self.type == "cursor" and not self.next:
            raise ValueError("A cursor needs `next`: the dotted path to it in a page. Add that.")
        if self.type != "cursor" and self.start and not re.fullmatch("[0-9]{1,9}", self.start):
            raise ValueError("`start` is the first offset or page. Give a whole number.")
        return self


class Since(Spec):
    param: Names = Field(
        default=(), description="Sends the lower bound; or a list, one for each watermark column."
    )
    finder: Text | None = Field(default=None, description="The ADF finder that takes `param`.")
    format: Annotated[str, AfterValidator(_since_format)] = Field(
        default="iso", description="iso, date, epoch, epoch_ms, or a strftime pattern."
    )
    until: Text | None = Field(default=None, description="Sends the upper bound.")
    window: TimeLimit | None = Field(default=None, description="Cut longer ranges: 30d.")
    covers_nulls: bool = Field(
        default=False, description="True if the filter finds new rows whose watermark is null."
    )


class Endpoint(Spec):
    path: Annotated[Text, AfterValidator(_relative)] = Field(
        description="The path under the connection's base_url."
    )
    params: Annotated[dict[str, _Words], AfterValidator(_no_credentials)] = Field(
        default_factory=dict, description="Sent in the query: {status: posted}."
    )
    records: Text | None = Field(
        default=None, description="Dotted path to the list of rows; `.` is the whole response."
    )
    paging: Annotated[Paging, _alone("type", Paging)] | None = Field(
        default=None, description="How to get every page."
    )
    since: Annotated[Since, _alone("param", Since)] | None = Field(
        default=None, description="How the watermark is sent."
    )
    parent: Name | None = Field(default=None, description="Ask once for each row of this load.")
    parents: Literal["all", "changed"] = Field(
        default="all", description="Ask for every parent row, or for those that changed."
    )
    finder: Text | None = Field(
        default=None, description="An ADF finder: ByInvoice, or ByInvoice;number={InvoiceNo}."
    )

    @property
    def placeholders(self) -> dict[str, str]:
        """The columns that a child gains, each with the parent's column that fills it."""
        values = (value for values in self.params.values() for value in values)
        texts = (self.path, self.finder or "", *values) if self.parent else ()
        return {own or theirs: theirs for t in texts for own, theirs in PLACEHOLDER.findall(t)}


EndpointField = Annotated[Endpoint, _alone("path", Endpoint)]
