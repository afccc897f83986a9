"""Prove a PostgreSQL slice unchanged: each version of a row names the transaction that wrote it.

That holds while the rows stay in their files, and the catalog spells their values as it did."""

from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.values import quoted_text

_FARTHEST = 1 << 30  # transactions. A row has only the low 32 bits of its number

# After a failover or a recovery, the same transaction numbers are given out again. A standby may
# be behind whatever answered at its address before, so it is the same server only while it runs.
_SERVER = """
SELECT concat((pg_control_system()).system_identifier, ' ', CASE WHEN pg_is_in_recovery()
    THEN concat((pg_control_checkpoint()).timeline_id, ' standby ',
        extract(epoch FROM pg_postmaster_start_time()))
    ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END)"""

_BASIS = """
WITH RECURSIVE tree(id) AS (
    SELECT {relation}::regclass::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
SELECT CASE WHEN bool_and(c.relkind IN ('r', 'm', 'p') AND NOT c.relrowsecurity
        AND c.relpersistence = 'p' AND coalesce(m.amname, 'heap') = 'heap')
    AND has_table_privilege({relation}::regclass, 'SELECT')
THEN concat(txid_snapshot_xmin(txid_current_snapshot()), ' ',
    txid_snapshot_xmax(txid_current_snapshot()), ' ', encode(sha256(convert_to(concat(
    string_agg(concat(c.oid, ':', c.relfilenode), ',' ORDER BY c.oid),
    (SELECT string_agg(concat(attrelid, ':', attnum, ':', a.xmin), ',' ORDER BY attrelid, attnum)
        FROM pg_attribute a JOIN pg_class k ON k.oid = attrelid
        WHERE attnum > 0 AND (k.oid IN (SELECT id FROM tree) OR k.relkind = 'c')),
    (SELECT string_agg(concat(oid, ':', enumlabel), ',' ORDER BY oid) FROM pg_enum)
), 'UTF8')), 'hex')) END
FROM tree JOIN pg_class c ON c.oid = id LEFT JOIN pg_am m ON m.oid = c.relam"""


class PostgresProver:
    def server(self, session: Session) -> str | None:
        try:
            return str(session.rows(_SERVER)[0][0])
        except Exception as error:
            if not getattr(error, "sqlstate", None):
                raise
            return None  # a hosted server may withhold these functions

    def basis(self, relation: str) -> str:
        """The snapshot sees every transaction below the first number, and none from the second
        on. A digest of the catalog follows."""
        return _BASIS.format(relation=quoted_text(relation))

    def is_still(self, before: str, now: str) -> bool:
        """Statistics would speak for one table, but they lag and are reset, so prove nothing."""
        return before.split()[0] == now.split()[1]

    def changes(self, before: str, now: str) -> str | None:
        (first, _, catalog), (last, _, catalog_now) = before.split(), now.split()
        if catalog != catalog_now or not 0 <= int(last) - int(first) < _FARTHEST:
            return None
        oldest = f"(SELECT age('{int(first) % (1 << 32)}'::xid))"
        return f"count(*) FILTER (WHERE age(xmin) BETWEEN 0 AND {oldest})"
