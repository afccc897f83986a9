"""Write docs/types.md from the dialects' own tables: `python -m tests.sources.type_docs`."""

import importlib
from pathlib import Path

import pyarrow as pa

from loadbook.sources import DIALECTS
from loadbook.sources.sql.types import INSTANT, TIMESTAMP
from loadbook.spec.type_names import MAX_DECIMAL_DIGITS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "types.md"
OPENING = f"""\
# Types

<!-- Written by `python -m tests.sources.type_docs` from the tables in src/loadbook/sources/sql. -->

A column's declared type decides what it becomes, never its values, so an empty table gets the same
types as a full one. A value arrives exact unless a rule is given below; `plan` shows each rule that
applies to a load. Types are named as `cast` names them: `timestamp_ntz` has no zone, and
`timestamp_ltz` is an instant. Both keep microseconds.

A decimal that has no declared size, or more than {MAX_DECIMAL_DIGITS} digits, arrives as exact
text. Give it a size with `cast: {{amount: "decimal(18,4)"}}`; a value that does not fit then
rejects its row.
[Columns](columns.md) covers casts, and [targets](targets.md) how each target stores these types.
"""
NAMES = {
    None: "decimal(p,s)",
    pa.bool_(): "boolean",
    pa.int8(): "tinyint",
    pa.int16(): "smallint",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.date32(): "date",
    TIMESTAMP: "timestamp_ntz",
    INSTANT: "timestamp_ltz",
}


def type_name(kind):
    return NAMES.get(kind) or str(kind).replace("decimal128", "decimal").replace(" ", "")


def row(rule, names):
    sentence = rule.rule and f"{rule.rule[0].upper()}{rule.rule[1:]}."
    remark = " ".join(filter(None, (sentence, rule.note))).replace("|", "\\|")
    return f"| {names} | `{type_name(rule.type)}` | {remark} |"


def section(table):
    rows = [row(rule, ", ".join(f"`{name}`" for name in rule.names)) for rule in table.rules]
    rows.append(row(table.other, ", ".join(table.other.names)))
    head = ["| Declared | Becomes | Rule |", "| --- | --- | --- |"]
    return "\n\n".join(filter(None, (f"## {table.title}", "\n".join(head + rows), table.notes)))


def page():
    tables = {}
    for module, dialect, _ in DIALECTS.values():
        table = getattr(importlib.import_module(f"loadbook.sources.sql.{module}"), dialect).types
        tables[table.title] = table
    return "\n".join([OPENING, *(f"{section(table)}\n" for table in tables.values())])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
