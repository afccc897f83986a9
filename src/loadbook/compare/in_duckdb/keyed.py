"""Decide, key by key, what an upsert or a history write does to a target.

The first pass reads only keys and watermarks from the target. Whole rows are read just for the
keys that this leaves tied."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from loadbook.compare.in_duckdb.stamps import text_order
from loadbook.compare.in_duckdb.workspace import Workspace, listed, same
from loadbook.compare.matching import Difference, Matching, Scan
from loadbook.compare.spool import positional
from loadbook.model.counts import Counts
from loadbook.model.target import Ends, Scope, ended_by
from loadbook.model.writes import History, Upsert


def merge(space: Workspace, matching: Matching, write: Upsert | History, scan: Scan) -> Difference:
    return _Merge(space, matching, write, scan).difference()


@dataclass
class _Merge:
    space: Workspace
    matching: Matching
    write: Upsert | History
    scan: Scan

    def difference(self) -> Difference:
        self._read_held()
        self._decide_fates()
        self._break_ties()
        self._find_absent()
        history, soft = isinstance(self.write, History), self.write == Upsert("soft")
        self.space.run(f"""
            CREATE TABLE adds AS
            SELECT id, fate = 'delete' AS ended FROM fates
            WHERE fate IN ('insert', 'update') OR (fate = 'delete' AND {soft})
            UNION ALL SELECT id, true FROM between_versions
        """)
        changed = self._held_with_key_in("fates WHERE fate IN ('update', 'delete')")
        absent = "SELECT * EXCLUDE (live) FROM absent"
        if history:
            ends = [self._ends("ended", f"{changed} WHERE h.live UNION ALL {absent}", True)]
        elif soft:
            ends = [self._ends("replaced", changed, False), self._ends("gone", absent, True)]
        else:
            ends = [self._ends("removed", f"{changed} UNION ALL {absent}", False)]
        counts, live_change = self._count()
        added = self.space.count("adds")
        return Difference(counts, added, tuple(end for end in ends if end.rows), live_change)

    @cached_property
    def keys(self) -> list[str]:
        return self.space.aliases(self.matching.keys)

    @cached_property
    def key_schema(self) -> pa.Schema:
        return pa.schema(map(self.space.schema.field, self.matching.keys))

    @cached_property
    def ended_by(self) -> tuple[str, ...]:
        return ended_by(self.space.schema)

    @cached_property
    def spared_by(self) -> list[str]:
        presence = self.matching.presence
        return presence.spared.column_names if presence and presence.spared is not None else []

    def _live(self, table: str) -> str:
        ended = self.space.aliases(self.ended_by)
        return f"{table}.{ended[0]} IS NULL" if ended else "true"

    def _stamp(self, table: str) -> str:
        columns = listed(self.space.aliases(self.matching.watermark), table)
        return f"{self.order}(coalesce({columns or 'NULL::INTEGER'}))"

    @cached_property
    def order(self) -> str:
        """The function, if any, through which stamps are compared."""
        kinds = {self.space.schema.field(name).type for name in self.matching.watermark}
        return text_order(self.space) if kinds == {pa.string()} else ""

    def _read_held(self) -> None:
        matching = self.matching
        whole = matching.presence is not None
        columns = list(
            dict.fromkeys((*matching.keys, *matching.watermark, *self.ended_by, *self.spared_by))
        )
        wanted = "" if whole else f"SEMI JOIN fresh f ON {same(self.keys, 's', 'f')}"
        kept = self.space.aliases(dict.fromkeys((*matching.keys, *self.spared_by)))
        scope = Scope() if whole else self.space.scope(matching.keys, "fresh")
        with self.space.feeding(columns, self.scan(columns, scope)):
            self.space.run(f"""
                CREATE TABLE held AS
                SELECT {listed(kept, "s")}, s.place,
                    {self._stamp("s")} AS stamp, {self._live("s")} AS live
                FROM scanned s {wanted}
            """)

    def _decide_fates(self) -> None:
        """Give the newest version of each key its fate, and find the versions between."""
        matching, keys = self.matching, listed(self.keys)
        history = isinstance(self.write, History)
        older = "false"
        if matching.settled is not None:
            self.space.db.register("settled", pa.table({"stamp": pa.repeat(matching.settled, 1)}))
            below = f"coalesce({self._stamp('n')} < h.newest, {matching.versions_in_source})"
            settled = f"(SELECT {self.order}(stamp) FROM settled)"
            older = f"coalesce(h.newest <= {settled} AND {below}, false)"
        newest = f"QUALIFY row_number() OVER (PARTITION BY {keys} ORDER BY seq DESC NULLS LAST) = 1"
        self.space.run(f"""
            CREATE TABLE fates AS
            SELECT n.id, {listed(self.keys, "n")}, n.flagged, coalesce(h.live, 0) AS live, h.ever,
                CASE
                    WHEN {older} THEN 'same'
                    WHEN coalesce(h.live, 0) = 0 THEN CASE
                        WHEN n.flagged THEN 'same'
                        WHEN h.live IS NULL OR {history} THEN 'insert'
                        ELSE 'update' END
                    WHEN n.flagged THEN 'delete'
                    WHEN h.live > 1 OR {self._stamp("n")} IS DISTINCT FROM h.newest THEN 'update'
                    ELSE 'tie'
                END AS fate
            FROM (FROM fresh {newest if history else ""}) n
            LEFT JOIN (
                SELECT {keys}, count(*) FILTER (live) AS live, max(stamp) AS ever,
                    if(bool_or(live), max(stamp) FILTER (live), max(stamp)) AS newest
                FROM held GROUP BY ALL
            ) h ON {same(self.keys, "n", "h")}
        """)
        # Only stamps in the target can tell a replayed version from a new one.
        self.space.run(f"""
            CREATE TABLE between_versions AS
            SELECT n.id, {listed(self.keys, "n")}
            FROM fresh n JOIN fates f ON {same(self.keys, "n", "f")}
            WHERE {history and bool(matching.watermark)} AND n.id <> f.id AND NOT n.flagged
                AND {self._stamp("n")} IS NOT NULL AND coalesce({self._stamp("n")} > f.ever, true)
        """)

    def _break_ties(self) -> None:
        tied = "fates WHERE fate = 'tie'"
        if not self.space.count(tied):
            return
        columns = list(dict.fromkeys((*self.matching.compared, *self.ended_by)))
        with self.space.feeding(
            columns, self.scan(columns, self.space.scope(self.matching.keys, tied))
        ):
            self.space.run(f"""
                CREATE TABLE differing AS
                SELECT n.id FROM scanned h
                JOIN (SELECT i.* FROM incoming i SEMI JOIN (FROM {tied}) t ON i.id = t.id) n
                    ON {same(self.keys, "h", "n")}
                WHERE {self._live("h")} AND {self.space.differ(self.matching.compared, "h", "n")}
            """)
        self.space.run("UPDATE fates SET fate = 'update' WHERE id IN (FROM differing)")

    def _find_absent(self) -> None:
        space, presence = self.space, self.matching.presence
        spared = ""
        if presence and presence.spared is not None:
            by = space.aliases(self.spared_by)
            space.db.register("spared", presence.spared.rename_columns(by))
            spared = f"ANTI JOIN spared s ON {same(by, 'h', 's')}"
        space.run(f"""
            CREATE TABLE absent AS
            SELECT {listed(self.keys, "h")}, h.place, h.live FROM held h
            ANTI JOIN incoming i ON {same(self.keys, "h", "i")} {spared}
            WHERE {presence is not None} AND {same(self.keys, "h", "h")}
                AND (h.live OR {self.write == Upsert("hard")})
        """)
        if presence:
            self._acquit(presence.keys)
            if presence.second_opinion and space.count("absent"):
                self._acquit(presence.second_opinion())

    def _acquit(self, present: Sequence[Path] | None) -> None:
        """These keys are in the source after all. None: any may be."""
        self.space.view("present", present or (), positional(self.key_schema))
        found = " AND ".join(f"a.{key} = p.c{index}" for index, key in enumerate(self.keys))
        self.space.run(f"""
            CREATE OR REPLACE TABLE absent AS
            SELECT a.* FROM absent a ANTI JOIN present p ON {found} WHERE {present is not None}
        """)

    def _held_with_key_in(self, rows: str) -> str:
        return f"""
            SELECT {listed(self.keys, "h")}, h.place FROM held h
            SEMI JOIN (FROM {rows}) f ON {same(self.keys, "h", "f")}
        """

    def _ends(self, name: str, rows: str, close: bool) -> Ends:
        return self.space.ends(name, rows, self.matching, close=close)

    def _count(self) -> tuple[Counts, int]:
        space = self.space
        rows, flagged = space.row("SELECT count(*), count(*) FILTER (flagged) FROM fresh")
        inserted, updated, deleted, live_change = space.row("""
            SELECT count(*) FILTER (fate = 'insert'), count(*) FILTER (fate = 'update'),
                coalesce(sum(CASE fate WHEN 'delete' THEN live
                    WHEN 'update' THEN greatest(live - 1, 0) END), 0),
                coalesce(sum(CASE WHEN fate = 'delete' THEN -live
                    WHEN fate IN ('insert', 'update') THEN 1 - live END), 0)
            FROM fates
        """)
        updated += space.count("between_versions")
        absent = space.count("absent")
        counts = Counts(
            inserted=inserted,
            updated=updated,
            flagged=flagged,
            unchanged=rows - flagged - inserted - updated,
            deleted=deleted + absent,
        )
        return counts, live_change - space.count("absent WHERE live")
