"""What the catalog says of the tables that are followed, in one query that locks none of them."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from loadbook.sources.sql.postgres_session import PostgresSession
from loadbook.sources.sql.values import quoted_text

TableName = tuple[str, str]

# ATTACH PARTITION rewrites the catalog's row for each of a table's own columns. So where one of
# them still dates from the command that wrote the system columns, it was a partition from birth.
_PARTS = """
WITH RECURSIVE tree (oid, link, born) AS (
    SELECT c.oid, '', true
    UNION ALL
    SELECT h.inhrelid, t.link || h.xmin || '.', t.born AND EXISTS (
        SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
        WHERE attrelid = h.inhrelid AND own.attnum > 0 AND system.attnum = -1
        AND own.xmin = system.xmin AND own.cmin = system.cmin)
    FROM tree t JOIN pg_inherits h ON h.inhparent = t.oid WHERE c.relkind = 'p')
SELECT json_agg(json_build_object(
    'oid', p.oid::bigint, 'sql', format('%s.%I', p.relnamespace::regnamespace, p.relname),
    'kind', p.relkind, 'logged', p.relpersistence = 'p', 'file', p.relfilenode::bigint,
    'link', t.link, 'born', t.born, 'full', p.relreplident = 'f',
    'identity', (
        SELECT json_agg(a.attname) FROM pg_index i JOIN pg_attribute a ON a.attrelid = p.oid
        AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
        WHERE i.indrelid = p.oid AND i.indisvalid AND i.indimmediate
        AND CASE p.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END),
    'defaulted', (SELECT json_agg(attname) FROM pg_attribute
                  WHERE attrelid = p.oid AND atthasmissing)))
FROM tree t JOIN pg_class p ON p.oid = t.oid"""

_COLUMNS = """
SELECT json_agg(json_build_object(
    'name', a.attname, 'number', a.attnum, 'type', a.atttypid::bigint, 'size', a.atttypmod,
    'written', a.xmin::text::bigint, 'generated', a.attgenerated,
    'expression', CASE WHEN a.attgenerated <> '' THEN (
        SELECT oid::bigint FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum) END,
    'spelling', CASE WHEN a.atttypid >= 16384 THEN (
        WITH RECURSIVE inner_type (oid) AS (
            SELECT a.atttypid
            UNION
            SELECT unnest(ARRAY[t.typbasetype, t.typelem] || ARRAY(
                SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0))
            FROM inner_type i JOIN pg_type t ON t.oid = i.oid)
        SELECT json_object_agg(part, left(md5(spelled), 8)) FROM inner_type i, LATERAL (
            SELECT e.oid, e.enumlabel::text FROM pg_enum e WHERE e.enumtypid = i.oid
            UNION ALL
            SELECT t.oid, string_agg(f.attnum::text, ',' ORDER BY f.attnum)
            FROM pg_type t JOIN pg_attribute f ON f.attrelid = t.typrelid
            WHERE t.oid = i.oid AND f.attnum > 0 AND NOT f.attisdropped GROUP BY t.oid
        ) parts (part, spelled)) END) ORDER BY a.attnum)
FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped"""

_INDEXES = """
SELECT json_agg(json_build_object(
    'sql', (SELECT quote_ident(relname) FROM pg_class WHERE oid = i.indexrelid),
    'primary', i.indisprimary, 'columns', k.names, 'required', k.required))
FROM pg_index i, LATERAL (
    SELECT json_agg(attname) AS names, bool_and(attnotnull) AS required FROM pg_attribute
    WHERE attrelid = c.oid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])) k
WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indimmediate
AND i.indpred IS NULL AND i.indexprs IS NULL"""

# Each of these rows is new whenever the table is put back, or its filter or columns are set.
_LISTED = """
SELECT min(r.oid::text) FROM pg_publication_rel r
WHERE r.prpubid = pub.oid AND r.prrelid = c.oid"""
_IN_SCHEMA = """
SELECT min(s.oid || '.' || d.xmin) FROM pg_publication_namespace s JOIN pg_depend d
ON d.classid = 'pg_class'::regclass AND d.objid = c.oid
AND d.refclassid = 'pg_namespace'::regclass AND d.refobjid = s.pnnspid WHERE s.pnpubid = pub.oid"""
_NARROWED = """
EXISTS (SELECT FROM pg_publication_rel r WHERE r.prpubid = pub.oid
        AND (r.prqual IS NOT NULL OR r.prattrs IS NOT NULL)
        AND coalesce(pg_partition_root(r.prrelid), r.prrelid)
            = coalesce(pg_partition_root(c.oid), c.oid))"""
_TABLES = """
SELECT n.nspname::text, c.relname::text, json_build_object(
    'oid', c.oid::bigint, 'family', coalesce(pg_partition_root(c.oid), c.oid)::bigint,
    'sql', format('%I.%I', n.nspname, c.relname), 'kind', c.relkind, 'numbered', c.relnatts,
    'ours', pg_has_role(c.relowner, 'USAGE'), 'secured', row_security_active(c.oid),
    'inherited', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
    'listed', ({listed}),
    'included', CASE WHEN pub.puballtables THEN 'all' ELSE ({in_schema}) END,
    'narrowed', {narrowed}, 'parts', ({parts}), 'columns', ({columns}), 'indexes', ({indexes})
)::text
FROM (VALUES {names}) wanted (schema, name)
JOIN pg_namespace n ON n.nspname = wanted.schema::name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name::name
LEFT JOIN pg_publication pub ON pub.pubname = {publication}"""


@dataclass(frozen=True)
class Part:
    """The table itself, or one of its partitions at any depth."""

    oid: int
    sql: str
    kind: str
    logged: bool
    file: int  # changes when its rows are rewritten or truncated
    link: str  # changes when it is attached again
    born: bool  # it was made as a partition, so it brought no rows with it
    full: bool  # REPLICA IDENTITY FULL
    identity: list[str] | None
    defaulted: list[str] | None  # columns that older rows got by a default, with no write


@dataclass(frozen=True)
class Attribute:
    name: str
    number: int
    type: int
    size: int
    written: int  # the transaction that last altered it
    generated: str  # "s" if stored, "v" if virtual
    expression: int | None  # that generates it
    spelling: dict[str, str] | None  # digests of the enum labels and composites within its type


@dataclass(frozen=True)
class Index:
    """Unique, and checked at once."""

    sql: str
    primary: bool
    columns: list[str]
    required: bool


@dataclass(frozen=True)
class Table:
    oid: int
    family: int  # the root of its partition tree
    sql: str
    kind: str
    numbered: int  # how many columns it has ever had
    ours: bool
    secured: bool  # row-level security hides rows from this user
    inherited: bool
    listed: str | None  # in the publication, by name
    included: str | None  # in the publication, with its schema or all tables
    narrowed: bool  # by a row filter or a column list
    parts: list[Part]
    columns: list[Attribute]
    indexes: list[Index]

    @property
    def published(self) -> str | None:
        return self.listed or self.included

    @property
    def leaves(self) -> list[Part]:
        return [part for part in self.parts if part.kind != "p"]

    def enforces(self, keys: Collection[str]) -> bool:
        return any(set(index.columns) <= set(keys) for index in self.indexes)


def tables(
    session: PostgresSession, publication: str, names: Collection[TableName]
) -> dict[TableName, Table]:
    if not names:
        return {}
    modern = session.version >= 150000
    query = _TABLES.format(
        listed=_LISTED,
        in_schema=_IN_SCHEMA if modern else "NULL",
        narrowed=_NARROWED if modern else "false",
        parts=_PARTS,
        columns=_COLUMNS,
        indexes=_INDEXES,
        names=", ".join(f"({quoted_text(schema)}, {quoted_text(name)})" for schema, name in names),
        publication=quoted_text(publication),
    )
    return {(schema, name): _table(facts) for schema, name, facts in session.rows(query)}


def _table(given: str) -> Table:
    facts = json.loads(given)
    for field, kind in (("parts", Part), ("columns", Attribute), ("indexes", Index)):
        facts[field] = [kind(**one) for one in facts[field] or ()]
    return Table(**facts)
