"""Which files a load reads, and what it may say about them in place of what would be detected."""

import codecs
import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from loadbook.spec.values import Names, Spec, Text, field_names

FileType = Literal["csv", "json", "jsonl", "parquet", "excel", "delta"]
DateOrder = Literal["day_first", "month_first", "year_first"]

_OTHER_TYPE_NAMES = {"tsv": "csv", "ndjson": "jsonl", "xlsx": "excel", "xls": "excel"}
_MARKS = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
    "point": ".",
    "dot": ".",
    "none": "",
}
_ORDERS = {"d": "day_first", "m": "month_first", "y": "year_first"}


def _file_type(value: object) -> object:
    return _OTHER_TYPE_NAMES.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _mark(value: object) -> object:
    return _MARKS.get(value.lower(), value) if isinstance(value, str) else value


def _delimiter(text: str) -> str:
    if len(text) != 1 or text.isalnum() or text in '\r\n"\0':
        raise ValueError(f'{text!r} cannot separate values. Write one sign, such as ";", or tab.')
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(
            f"{name!r} is not a known encoding. Write one such as utf-8, utf-16, cp1252 or cp1250."
        ) from None
    return codecs.lookup(name).name


def _date_order(value: object) -> object:
    """`dmy`, `DD/MM/YYYY` and `%d/%m/%Y` all say the one thing that cannot be detected."""
    spelling = r"(day|month|year).?first|([dmy]{3}|%?[dmy]+([-/. ]%?[dmyb]+){2})([ T].*)?"
    if isinstance(value, str) and re.fullmatch(spelling, value, re.IGNORECASE):
        return _ORDERS[value.lstrip("%")[0].lower()]
    return value


def _below_the_folder(pattern: str) -> str:
    parts = [part for part in pattern.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or re.match(r"[/\\~]($|[^$])|\w+:[/\\]", pattern):
        raise ValueError(
            f"{pattern!r} is not below the connection's `path`. Put the folder there, and a "
            'pattern such as "prices/*.csv" here.'
        )
    return "/".join(parts) or "."


_ANY_TEXT = WithJsonSchema({"type": "string"})


class Format(Spec):
    type: Annotated[FileType, BeforeValidator(_file_type), _ANY_TEXT] | None = Field(
        default=None, description="csv, json, jsonl, parquet, excel or delta."
    )
    sheet: Text | None = Field(
        default=None, description="A workbook's sheet: its name, its number from 1, or a pattern."
    )
    header_row: int | None = Field(
        default=None, ge=0, le=10_000, description="The header's line, from 1. 0: there is none."
    )
    footer_rows: int | None = Field(
        default=None, ge=0, le=10, description="How many last rows are totals or remarks. 0: none."
    )
    delimiter: Annotated[str, BeforeValidator(_mark), AfterValidator(_delimiter)] | None = Field(
        default=None, description='What separates values: ";", "|", tab.'
    )
    quote: Annotated[Literal['"', "'", ""], BeforeValidator(_mark), _ANY_TEXT] | None = Field(
        default=None, description="What encloses a value, or none."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] | None = Field(
        default=None, description="Such as utf-8 or cp1250."
    )
    dates: Annotated[DateOrder, BeforeValidator(_date_order), _ANY_TEXT] | None = Field(
        default=None, description="How to read 03/04/2024: day_first or month_first."
    )
    decimal: Annotated[Literal[".", ","], BeforeValidator(_mark), _ANY_TEXT] | None = Field(
        default=None, description="The decimal mark: point or comma."
    )
    nulls: Names = Field(default=(), description="Values that mean null, such as [N/A].")
    member: Text | None = Field(default=None, description="Of a zip archive: a pattern of names.")
    records: Text | None = Field(
        default=None, description="In a JSON document, the dotted path to the list."
    )


_TEXT = ("csv", "json", "jsonl")
# The types of file that each setting applies to.
_APPLIES_TO = {
    "sheet": ("excel",),
    **dict.fromkeys(("header_row", "footer_rows"), ("csv", "excel")),
    **dict.fromkeys(("delimiter", "quote"), ("csv",)),
    "encoding": _TEXT,
    "records": ("json", "jsonl"),
    **dict.fromkeys(("dates", "decimal", "nulls"), (*_TEXT, "excel")),
    "member": (*_TEXT, "excel", "parquet"),
}


def unused_settings(file_type: object) -> list[str]:
    """None where the type is left to be detected, or is not one."""
    kind = _file_type(file_type)
    known = kind in get_args(FileType)
    return [name for name, kinds in _APPLIES_TO.items() if known and kind not in kinds]


def _type_alone(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


FilePattern = Annotated[Text, AfterValidator(_below_the_folder)]
GivenFormat = Annotated[Format, BeforeValidator(_type_alone, json_schema_input_type=Format | str)]
# These may also stand beside `files`, which suits a column in a sheet of jobs.
FLAT_FORMAT_FIELDS = frozenset(field_names(Format)) - {"type", "records", "member"}
