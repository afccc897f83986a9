"""Amounts of disk, as people write them. A kB is 1,024 bytes, as PostgreSQL has it."""

import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_BYTES_IN = {"TB": 1 << 40, "GB": 1 << 30, "MB": 1 << 20, "kB": 1 << 10}
_PATTERN = r"^([1-9][0-9]{0,5}) ?([kKmMgGtT])i?[bB]$"


def _parsed(value: object) -> int:
    if not (match := re.match(_PATTERN, str(value).strip())):
        raise ValueError(f"{value!r} is not a size. Write it as 500MB, 10GB or 1TB.")
    return int(match[1]) << 10 * ("kmgt".index(match[2].lower()) + 1)


def _exact(size: int) -> str:
    return next(f"{size // one}{unit}" for unit, one in _BYTES_IN.items() if size % one == 0)


def about_size(size: int) -> str:
    for unit, one in _BYTES_IN.items():
        if size >= one:
            return f"{size / one:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


Size = Annotated[
    int,
    BeforeValidator(_parsed),
    PlainSerializer(_exact),
    WithJsonSchema({"type": "string", "pattern": _PATTERN}),
]
