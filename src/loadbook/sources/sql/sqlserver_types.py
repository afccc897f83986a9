"""How SQL Server's columns are described, selected and compared."""

from datetime import date, datetime

import pyarrow as pa

from loadbook.model.source import Column
from loadbook.sources.sql.types import INSTANT, OWN_TEXT, TEXT, TIMESTAMP, TypeRule, TypeTable

SEVENTH_DIGIT = "digits past the microsecond are cut, counted"
TYPES = TypeTable(
    "SQL Server",
    (
        TypeRule(("bit",), pa.bool_()),
        TypeRule(("tinyint", "smallint"), pa.int16()),
        TypeRule(("int",), pa.int32()),
        TypeRule(("bigint",), pa.int64()),
        TypeRule(("decimal", "numeric"), None),
        TypeRule(("money",), pa.decimal128(19, 4)),
        TypeRule(("smallmoney",), pa.decimal128(10, 4)),
        TypeRule(("real",), pa.float32()),
        TypeRule(("float",), pa.float64()),
        TypeRule(("char", "varchar", "nchar", "nvarchar", "text", "ntext"), TEXT),
        TypeRule(("binary", "varbinary", "image"), pa.binary()),
        TypeRule(("rowversion",), pa.binary(), note="Also called `timestamp`. A sound watermark."),
        TypeRule(("date",), pa.date32()),
        TypeRule(("datetime2", "smalldatetime"), TIMESTAMP),
        TypeRule(("datetime2(7)",), TIMESTAMP, SEVENTH_DIGIT),
        TypeRule(
            ("datetime",),
            TIMESTAMP,
            "its steps of 1/300 s arrive as SQL Server shows them: .000, .003, .007",
        ),
        TypeRule(
            ("datetimeoffset",), INSTANT, f"arrives in UTC without its offset; {SEVENTH_DIGIT}"
        ),
        TypeRule(("time", "uniqueidentifier", "xml", "json", "hierarchyid"), TEXT, OWN_TEXT),
        TypeRule(
            ("geometry", "geography"),
            TEXT,
            "arrives as well-known text",
            "`SRID=4326;POINT (1 2)`, or without the prefix for SRID 0.",
        ),
        TypeRule(("sql_variant",), TEXT, "arrives as text, a float in it with 16 digits"),
    ),
    notes=(
        "An alias type arrives as its base type. Times travel as text with every digit, so "
        "`cast: {column: string}` keeps a seventh digit, and a `datetimeoffset`'s own offset."
    ),
)

_SIZED = {"char": 1, "varchar": 1, "binary": 1, "varbinary": 1, "nchar": 2, "nvarchar": 2}
_UTC = "CAST(SWITCHOFFSET({0}, '+00:00') AS datetime2(7))"
_SPATIAL = (
    "CASE {0}.STSrid WHEN 0 THEN N'' ELSE N'SRID=' + CAST({0}.STSrid AS nvarchar(11)) + N';' END"
    " + {0}.ToString()"
)
_SELECT = {
    **dict.fromkeys(("char", "varchar", "nchar", "nvarchar"), "{0}"),
    **dict.fromkeys(("datetime", "datetime2", "smalldatetime"), "CONVERT(varchar(27), {0}, 121)"),
    **dict.fromkeys(("geometry", "geography"), _SPATIAL),
    "datetimeoffset": f"CONVERT(varchar(27), {_UTC}, 121) + '+00:00'",
    "tinyint": "CAST({0} AS smallint)",
    "money": "CAST({0} AS decimal(19, 4))",
    "smallmoney": "CAST({0} AS decimal(10, 4))",
    "image": "CAST({0} AS varbinary(max))",
    "time": "CAST({0} AS varchar(16))",
    "uniqueidentifier": "CAST({0} AS char(36))",
    "sql_variant": "CONVERT(nvarchar(4000), {0}, 126)",
}
_FIRST_DATETIME = datetime(1753, 1, 1)


def column_of(
    name: str, base: str, length: int, digits: int, scale: int, *, nullable: bool
) -> Column:
    """From a row of sys.columns, where `length` counts bytes."""
    declared = base = "rowversion" if base == "timestamp" else base
    if base in _SIZED:
        declared += f"({length // _SIZED[base] if length > 0 else 'max'})"
    elif base in ("decimal", "numeric"):
        declared += f"({digits},{scale})"
    elif base in ("datetime2", "datetimeoffset", "time"):
        declared += f"({scale})"
    rule = declared if declared == "datetime2(7)" else base
    return TYPES.column(name, rule, declared, nullable=nullable, digits=digits, scale=scale)


def base_of(column: Column) -> str:
    return column.source_type.partition("(")[0]


def select(value: str, column: Column, as_text: bool) -> str:
    if as_text and column.type == INSTANT:
        return f"CONVERT(varchar(34), {value}, 121)"
    plain = "CAST({0} AS nvarchar(max))" if column.type == TEXT else "{0}"
    value = _SELECT.get(base_of(column), plain).format(value)
    return (
        f"CAST({value} AS varchar(41))" if as_text and pa.types.is_decimal(column.type) else value
    )


def time_literal(value: date, column: Column) -> str:
    """In the spellings that mean the same under every language and DATEFORMAT."""
    if not isinstance(value, datetime):
        return f"CAST('{value.isoformat()}' AS date)"
    base = base_of(column)
    if base not in ("datetime", "smalldatetime"):
        return f"CAST('{value.isoformat()}' AS {'datetimeoffset' if value.tzinfo else 'datetime2'})"
    # Beside a datetime2, the step shown as .007 counts as .006667 and would fall below its own
    # watermark. A smalldatetime is rounded to the minute, so a new row can lie below the clock.
    if base == "smalldatetime":
        value = value.replace(second=0, microsecond=0)
    return f"CAST('{max(value, _FIRST_DATETIME).isoformat(timespec='milliseconds')}' AS datetime)"
