"""The type names that `cast` takes: Spark's and SQL's usual spellings."""

import re

from loadbook.errors import suggest

MAX_DECIMAL_DIGITS = 38

SPELLINGS = {
    "string": ("text", "varchar", "nvarchar", "char", "nchar", "character varying", "str"),
    "boolean": ("bool", "bit"),
    "tinyint": ("byte",),
    "smallint": ("short", "int16"),
    "int": ("integer", "int32"),
    "bigint": ("long", "int64"),
    "float": ("real", "float32"),
    "double": ("double precision", "float64"),
    "date": (),
    "timestamp": ("datetime", "datetime2"),
    "timestamp_ntz": ("timestamp without time zone",),
    "timestamp_ltz": ("timestamptz", "timestamp with time zone", "datetimeoffset"),
    "binary": ("bytes", "varbinary", "bytea", "blob"),
}
_USUAL = {other: usual for usual, others in SPELLINGS.items() for other in (usual, *others)}


def usual_type_name(name: str) -> str:
    """A key of SPELLINGS, or `decimal(p,s)`."""
    text = " ".join(name.lower().split())
    if decimal := re.fullmatch(r"(?:decimal|numeric|dec) ?\( ?(\d+) ?(?:, ?(\d+) ?)?\)", text):
        digits, scale = int(decimal[1]), int(decimal[2] or 0)
        if not 1 <= digits <= MAX_DECIMAL_DIGITS or scale > digits:
            raise ValueError(
                f"{name!r} does not exist: a decimal has 1 to {MAX_DECIMAL_DIGITS} digits and a "
                "scale no larger. Cast longer numbers to string."
            )
        return f"decimal({digits},{scale})"
    if text.startswith(("decimal", "numeric")):
        raise ValueError(f'{name!r} needs its digits and scale, in quotes: "decimal(10,2)".')
    bare = re.sub(r" ?\((\d+|max)\)$", "", text)
    if bare not in _USUAL:
        raise ValueError(f"{name!r} is not a type. {suggest(bare, [*SPELLINGS, 'decimal(p,s)'])}")
    return _USUAL[bare]
