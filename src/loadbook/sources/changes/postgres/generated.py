"""The log leaves generated columns out. They are immutable, so the server can compute them anew."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.cancel import Cancel
from loadbook.model.changes import Gap
from loadbook.sources.changes.postgres.catalog import Attribute, Table
from loadbook.sources.changes.postgres.server import Server, sqlstate
from loadbook.sources.sql.types import TEXT
from loadbook.sources.sql.values import quoted_name

_DOING = "compute a generated column on"
_EXPRESSIONS = """
SELECT DISTINCT format('CAST(%s AS %s)',
    pg_get_expr(d.adbin, d.adrelid), format_type(a.atttypid, a.atttypmod))
FROM pg_attrdef d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
WHERE d.adrelid IN ({parts}) AND a.attname = (
    SELECT attname FROM pg_attribute WHERE attrelid = {table} AND attnum = {number})"""
# Before PostgreSQL 15, it is the column that depends on its inputs, and not its expression.
_INPUTS = """
SELECT a.attname::text, format_type(a.atttypid, a.atttypmod) || coalesce(
    (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname)
     FROM pg_collation WHERE oid = a.attcollation), '')
FROM pg_attribute a WHERE a.attrelid = {table} AND a.attnum > 0 AND a.attnum <> {number}
AND EXISTS (
    SELECT FROM pg_depend
    WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
    AND (classid, objid, objsubid) IN (
        ('pg_attrdef'::regclass, {expression}, 0), ('pg_class'::regclass, a.attrelid, {number})))"""


@dataclass(frozen=True)
class Formula:
    server: Server
    cancel: Cancel
    name: str
    inputs: tuple[str, ...]
    query: str

    @classmethod
    def of(cls, server: Server, table: Table, column: Attribute, cancel: Cancel) -> "Formula":
        known = {
            "table": table.oid,
            "parts": ", ".join(str(part.oid) for part in table.parts),
            "number": column.number,
            "expression": column.expression,
        }
        with server.session(_DOING, cancel) as session:
            expressions = session.rows(_EXPRESSIONS.format(**known))
            inputs = session.rows(_INPUTS.format(**known))
        if len(expressions) != 1:
            raise Gap(f"the generated column {column.name!r} has more than one expression")
        # The first array only numbers the rows, since an expression may have no inputs.
        arrays = ", ".join(["$1::bigint[]", *(f"${n + 2}::text[]" for n in range(len(inputs)))])
        fields = "".join(f", c{n}" for n in range(len(inputs)))
        typed = ", ".join(
            f"given.c{n}::{kind} AS {quoted_name(name)}" for n, (name, kind) in enumerate(inputs)
        )
        query = (
            "SELECT CASE WHEN num_nulls(made.value) = 0 THEN concat(made.value) END"
            f" FROM unnest({arrays}) given (place{fields}),"
            f" LATERAL (SELECT {expressions[0][0]} FROM (SELECT {typed}) inputs) made (value)"
            " ORDER BY given.place"
        )
        return cls(server, cancel, column.name, tuple(name for name, _ in inputs), query)

    def values(
        self,
        raw: Mapping[str, pa.BinaryArray],
        unsent: Mapping[str, pa.BooleanArray],
        live: pa.BooleanArray,
    ) -> tuple[pa.BinaryArray, pa.BooleanArray | None]:
        """As the log would have sent them: where no input was sent, the value has not changed."""
        if not raw.keys() >= set(self.inputs):
            raise Gap(f"an input of the generated column {self.name!r} was renamed")
        unchanged = None
        if lacking := [unsent[name] for name in self.inputs if name in unsent]:
            unchanged = reduce(pc.and_, lacking)
            if len(lacking) < len(self.inputs) or not unchanged.equals(reduce(pc.or_, lacking)):
                raise Gap(
                    f"the log left out a long value that the generated column {self.name!r} needs "
                    "(drop that column from the load, or give the table REPLICA IDENTITY FULL)"
                )
            live = pc.and_not(live, unchanged)
        values = pa.nulls(len(live), pa.binary())
        if live.true_count:
            computed = self._computed([raw[name].filter(live) for name in self.inputs], live)
            values = pc.replace_with_mask(values, live, computed.cast(pa.binary()))
        return values, unchanged

    def _computed(self, inputs: list[pa.BinaryArray], live: pa.BooleanArray) -> pa.StringArray:
        failed = Gap(f"the generated column {self.name!r} could not be computed from the log")
        try:
            arrays = [pa.arange(0, live.true_count), *(one.cast(TEXT) for one in inputs)]
        except ValueError:
            raise failed from None
        lists = {str(n): pa.ListArray.from_arrays([0, len(a)], a) for n, a in enumerate(arrays)}
        with self.server.session(_DOING, self.cancel) as session:
            try:
                return session.table(self.query, pa.record_batch(lists))[0].combine_chunks()
            except Exception as error:  # its words may show a value
                if (sqlstate(error) or "08").startswith(("08", "5")):
                    raise
                raise failed from None
