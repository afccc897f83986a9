"""Describe one PostgreSQL table, or all of them, in a single query that takes no table lock."""

import json
from collections.abc import Sequence
from functools import lru_cache

from loadbook.model.source import Column, Description
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.names import Name
from loadbook.sources.sql.postgres_types import column_of
from loadbook.sources.sql.values import quoted_text

_RELATIONS = """
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"""
_NOT_SYSTEM = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
_WORTH_LOADING = """NOT c.relispartition
AND NOT EXISTS (SELECT FROM pg_depend d
                WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')"""

# Walks from each column's type through domains and arrays to the type of a single value.
# Arrays whose text has another delimiter than the comma count as nested, and so go as text.
# Without the OFFSET, the planner reads every type in the database for each column.
_COLUMNS = """
SELECT json_agg(json_build_array(
    a.attname, format_type(leaf.type, NULL), format_type(leaf.type, leaf.size),
    CASE WHEN leaf.arrays = 0 THEN 0 ELSE greatest(leaf.arrays, a.attndims, leaf.dimensions) END,
    a.attnotnull) ORDER BY a.attnum)
FROM pg_attribute a, LATERAL (
    WITH RECURSIVE step (type, size, arrays, dimensions, depth) AS (
        SELECT a.atttypid, a.atttypmod, 0, 0, 0
        UNION ALL
        SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
               CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE s.size END,
               s.arrays + (t.typtype <> 'd')::integer,
               greatest(s.dimensions, t.typndims, 2 * (t.typdelim <> ',')::integer), s.depth + 1
        FROM step s, LATERAL (SELECT * FROM pg_type WHERE oid = s.type OFFSET 0) t
        WHERE t.typtype = 'd' OR t.typinput = 'array_in'::regproc)
    SELECT * FROM step ORDER BY depth DESC LIMIT 1) leaf
WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped"""

# A parent's index does not cover the rows of the tables that inherit from it.
_KEYS = """
SELECT json_agg(json_build_array(i.indisprimary, (
    SELECT json_agg(a.attname ORDER BY k.place)
    FROM unnest(i.indkey) WITH ORDINALITY k (number, place)
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number
    WHERE k.place <= i.indnkeyatts)) ORDER BY NOT i.indisprimary, i.indexrelid)
FROM pg_index i
WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
AND i.indpred IS NULL AND i.indexprs IS NULL
AND (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))"""

_ROWS = """
CASE WHEN c.relkind = 'p' THEN (
    SELECT sum(part.reltuples::bigint)
    FROM pg_inherits h JOIN pg_class part ON part.oid = h.inhrelid
    WHERE h.inhparent = c.oid AND part.reltuples >= 0)::bigint
WHEN c.relkind <> 'v' AND c.reltuples >= 0 THEN c.reltuples::bigint END"""
_FACTS = (
    f"n.nspname::text, c.relname::text, c.relkind IN ('v', 'm'), {_ROWS},"
    f" ({_COLUMNS})::text, ({_KEYS})::text"
)


def names(session: Session) -> list[tuple[str | None, str]]:
    listed = session.rows(f"SELECT n.nspname::text, c.relname::text {_RELATIONS} AND {_NOT_SYSTEM}")
    return [(schema, name) for schema, name in listed]


def tables(session: Session, schema: str | None, name: str | None) -> list[Description]:
    # Compared as text, since a name of over 63 bytes would be cut short and match another.
    where = [_NOT_SYSTEM if schema is None else f"n.nspname = {quoted_text(schema)}::text"]
    if name is None:
        where.append(_WORTH_LOADING)
    else:
        where.append(f"c.relname = {quoted_text(name)}::text")
        if schema is None:
            where[0] = "pg_table_is_visible(c.oid)"
    listed = session.rows(f"SELECT {_FACTS} {_RELATIONS} AND {' AND '.join(where)}")
    return [_description(*row) for row in listed]


def several(session: Session, wanted: Sequence[Name]) -> dict[Name, Description]:
    """Those that are found. No schema means the session's default, as in `tables`."""
    among = ", ".join(quoted_text(name) for name in dict.fromkeys(name for _, name in wanted))
    schemas = ", ".join(quoted_text(name) for name in {schema or "" for schema, _ in wanted})
    listed = session.rows(
        f"SELECT pg_table_is_visible(c.oid), {_FACTS} {_RELATIONS}"
        f" AND c.relname = ANY (ARRAY[{among}]::name[])"
        f" AND (n.nspname = ANY (ARRAY[{schemas}]::name[]) OR pg_table_is_visible(c.oid))"
    )
    found: dict[Name, Description] = {}
    for visible, *facts in listed:
        table = _description(*facts)
        found[table.schema, table.table] = table
        if visible:
            found[None, table.table] = table
    return found


def denial(session: Session, table: Description, columns: Sequence[str]) -> str | None:
    denied = session.rows(
        "SELECT quote_ident(current_user), quote_ident(n.nspname), quote_ident(c.relname),"
        " has_schema_privilege(n.oid, 'USAGE'), has_any_column_privilege(c.oid, 'SELECT'),"
        " (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute"
        f"  WHERE attrelid = c.oid AND attname::text IN ({', '.join(map(quoted_text, columns))})"
        f"  AND NOT has_column_privilege(c.oid, attnum, 'SELECT')) {_RELATIONS}"
        f" AND n.nspname = {quoted_text(table.schema or '')}"
        f" AND c.relname = {quoted_text(table.table)}"
    )
    for user, schema, name, may_enter, may_read_some, closed in denied:
        grants = [] if may_enter else [f"GRANT USAGE ON SCHEMA {schema} TO {user};"]
        what, other_way = f"{schema}.{name}", ""
        if closed and may_read_some:
            grants.append(f"GRANT SELECT ({closed}) ON {what} TO {user};")
            what, other_way = f"{closed} in {what}", " Or leave them out with `drop` or `columns`."
        elif closed:
            grants.append(f"GRANT SELECT ON {what} TO {user};")
        if grants:
            return f"The user {user} may not read {what}. Run `{' '.join(grants)}`{other_way}"
    return None


@lru_cache(maxsize=4096)
def _column(name: str, base: str, declared: str, dimensions: int, required: bool) -> Column:
    return column_of(name, base, declared, dimensions, nullable=not required)


def _description(
    schema: str, table: str, is_view: bool, rows: int | None, columns: str | None, keys: str | None
) -> Description:
    indexes = [(primary, tuple(key)) for primary, key in json.loads(keys or "[]")]
    return Description(
        schema=schema,
        table=table,
        columns=tuple(_column(*facts) for facts in json.loads(columns or "[]")),
        primary_key=next((key for primary, key in indexes if primary), ()),
        unique=tuple(dict.fromkeys(key for _, key in indexes)),
        estimated_rows=rows,
        is_view=is_view,
    )
