"""The table of types in docs/targets.md. Rewrite it with `python -m tests.targets.test_docs`."""

import re
from pathlib import Path

import pyarrow as pa
from deltalake import Schema

from loadbook.targets.duckdb.table import TYPES as DUCKDB
from loadbook.targets.postgres.columns import CAPABILITIES
from loadbook.targets.postgres.columns import TYPES as POSTGRES
from tests.sources.type_docs import type_name

PAGE = Path(__file__).resolve().parents[2] / "docs" / "targets.md"


def in_delta(kind):
    stored = Schema.from_arrow(pa.schema({"c": kind})).fields[0].type
    return f"array<{stored.element_type.type}>" if stored.type == "array" else stored.type


def page():
    lines = ["| Loaded as | Delta | DuckDB | PostgreSQL |", "| --- | --- | --- | --- |"]
    for kind in (*DUCKDB.plain | POSTGRES.plain, pa.decimal128(10, 2), pa.list_(pa.int32())):
        in_postgres = POSTGRES.to_sql(CAPABILITIES.stored_as.get(kind, kind))
        name = f"list<{type_name(kind.value_type)}>" if pa.types.is_list(kind) else type_name(kind)
        cells = (name, in_delta(kind), DUCKDB.to_sql(kind), in_postgres)
        lines.append("| " + " | ".join(f"`{cell}`" for cell in cells) + " |")
    written = PAGE.read_text(encoding="utf-8")
    page, found = re.subn(r"(?m)^\| Loaded as .*(\n\|.*)*", "\n".join(lines), written)
    assert found == 1
    return page


def test_the_table_of_types_is_what_the_code_says():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: python -m tests.targets.test_docs"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
