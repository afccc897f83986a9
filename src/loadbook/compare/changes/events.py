"""Put changes in order, and leave out those that the target is already past.

It makes `events`, a narrow row for each change in the order `n`; `held`, the target's rows for
their keys; and `holding`, which sums those up by key."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from loadbook.compare.changes.series import TOMBSTONES, Series
from loadbook.compare.in_duckdb.workspace import Workspace, listed, same
from loadbook.compare.matching import MOST_KEYS_IN_SCOPE, Matching, Scan
from loadbook.errors import LoadbookError
from loadbook.model.changes import Gap
from loadbook.model.target import ORDER, Scope, ended_by

# Spools the tombstones of at least these keys, or of all.
FindTombstones = Callable[[pa.Table | None], Sequence[Path]]


@dataclass
class Events:
    space: Workspace
    matching: Matching
    series: Series
    scan: Scan

    @cached_property
    def keys(self) -> list[str]:
        return self.space.aliases(self.matching.keys)

    @cached_property
    def by_key(self) -> str:
        return f"OVER (PARTITION BY {listed(self.keys)} ORDER BY n)"

    def live(self, table: str) -> str:
        ended = self.space.aliases(ended_by(self.space.schema))
        return f"{table}.{ended[0]} IS NULL" if ended else "true"

    def scanning(self, columns: Sequence[str], wanted: str | None) -> AbstractContextManager[None]:
        """Let one query read `scanned`: at least the held rows with the wanted keys, or all."""
        space, keys = self.space, self.matching.keys
        names = list(dict.fromkeys((*keys, *columns, *ended_by(space.schema))))
        if wanted and not space.count(wanted):
            return space.feeding(names, ())
        scope = space.scope(keys, wanted) if wanted else Scope()
        return space.feeding(names, self.scan(names, scope))

    def keep(self, query: str) -> None:
        self.space.run(f"CREATE OR REPLACE TABLE events AS {query}")

    def put_in_order(self) -> None:
        space, keys = self.space, listed(self.keys)
        ids, orders = ([one[part] for one in self.series.truncations] for part in (0, 1))
        told = {"id": pa.array(ids, pa.int64()), "seq": pa.array(orders, pa.string())}
        space.db.register("emptied", pa.table(told))
        narrow = f"id, {keys}, flagged, moved, unsent"
        if self.series.ordered_by_value:
            self.keep(f"""
                SELECT row_number() OVER (ORDER BY seq, image DESC NULLS LAST, id) AS n, * FROM (
                    SELECT {narrow}, seq, image, deleted, key FROM incoming
                    UNION ALL BY NAME FROM emptied
                )
            """)
            space.run("CREATE TABLE truncations AS SELECT n, seq FROM events WHERE flagged IS NULL")
            space.run("DELETE FROM events WHERE flagged IS NULL")
        else:
            self.keep(f"SELECT id AS n, {narrow}, committed FROM incoming")
            space.run("CREATE TABLE truncations AS SELECT id AS n, seq FROM emptied")
        self._read_held()

    def _read_held(self) -> None:
        space, keys = self.space, listed(self.keys)
        stamped = [ORDER] if self.series.ordered_by_value else []
        stamp = listed(space.aliases(stamped), "s") or "NULL::VARCHAR"
        changed = f"SEMI JOIN events e ON {same(self.keys, 's', 'e')}"
        with self.scanning(stamped, None if self.series.truncations else "events"):
            space.run(f"""
                CREATE TABLE held AS
                SELECT {listed(self.keys, "s")}, s.place, {stamp} AS seq, {self.live("s")} AS live
                FROM scanned s {"" if self.series.truncations else changed}
                WHERE {same(self.keys, "s", "s")}
            """)
        space.run(f"""
            CREATE TABLE holding AS
            SELECT {keys}, count(*) FILTER (live) AS live, max(seq) AS seq FROM held GROUP BY ALL
        """)

    def refuse_ties(self) -> None:
        """Rows of a table come in no order, so only equal ones may share a key and an order."""
        space, keys = self.space, listed(self.keys)
        space.run(f"""
            CREATE TABLE tied AS SELECT min(id) AS first, list(id) AS ids FROM events
            WHERE id % 2 = 1 AND NOT image GROUP BY {keys}, seq HAVING count(*) > 1
        """)
        if not space.count("tied"):
            return
        clashes = f"""
            SELECT {listed(f"a.{key}::VARCHAR" for key in self.keys)}
            FROM incoming b JOIN (
                SELECT i.*, t.first FROM incoming i
                JOIN (SELECT first, unnest(ids) AS id FROM tied) t ON i.id = t.id
            ) a ON b.id = a.first
            WHERE {space.differ(self.matching.compared, "a", "b")} OR a.flagged <> b.flagged
            LIMIT 1
        """
        for values in space.db.execute(clashes).fetchall():
            pairs = zip(self.matching.keys, values, strict=True)
            raise LoadbookError(
                f"Different changes to the key {', '.join(f'{k}={v}' for k, v in pairs)} have the "
                "same `changes.order`, and nothing tells which came last. Nothing was written. "
                "Add a column to the end of `order` that does, such as a sequence number."
            )

    def drop_images(self) -> None:
        """A row's image before an update means that it left its key, unless it is back next."""
        if self.space.count("events WHERE image"):
            back = f"lead(NOT flagged, 1, false) {self.by_key}"
            self.keep(f"FROM events QUALIFY NOT (image AND {back})")

    def drop_outdated(self, tombstones: FindTombstones) -> None:
        """Drop the changes that are older than their key's held row, or than its tombstone.

        Tombstones are committed before the rows, and outlive a rollback. So one bars nothing
        from a read that also has the change that left it, or a later one."""
        space, keys = self.space, listed(self.keys)
        wanted = None
        if space.count("events") <= MOST_KEYS_IN_SCOPE:
            wanted = space.db.sql("SELECT DISTINCT key FROM events").to_arrow_table()
        space.view("buried", tombstones(wanted), TOMBSTONES)
        space.run("""
            CREATE TABLE graves AS SELECT key, max((seq, flagged)) AS last
            FROM buried SEMI JOIN events USING (key) GROUP BY key
        """)
        barred = """
            SELECT key FROM events e JOIN graves g USING (key) GROUP BY key
            HAVING NOT bool_or((e.seq, e.flagged) >= g.last)
        """
        last_of_tie = f"n = max(n) OVER (PARTITION BY {keys}, seq)"
        self.keep(f"FROM events ANTI JOIN ({barred}) USING (key)")
        self.keep(f"""
            WITH judged AS NOT MATERIALIZED (
                SELECT e.*, h.seq AS floor, h.live FROM events e LEFT JOIN holding h USING ({keys})
            )
            SELECT * EXCLUDE (floor, live) FROM judged WHERE coalesce(seq > floor, true)
            UNION ALL
            SELECT * EXCLUDE (floor, live) FROM judged WHERE seq = floor AND live > 0
            QUALIFY {last_of_tie}
        """)

    def spell_out_truncations(self) -> None:
        """Turn each truncation into the departure of each row that was there at the time."""
        if not self.series.truncations:
            return
        self.space.run(f"""
            INSERT INTO events BY NAME
            SELECT DISTINCT *, -1 AS id, true AS flagged, false AS moved FROM (
                SELECT {listed(self.keys, "e")}, t.n FROM (FROM events WHERE NOT flagged) e
                ASOF JOIN truncations t ON e.n < t.n
                UNION ALL
                SELECT {listed(self.keys, "h")}, t.n FROM (FROM holding WHERE live > 0) h
                ASOF JOIN (
                    SELECT coalesce(seq, 'any') AS seq, min(n) AS n FROM truncations GROUP BY 1
                ) t ON coalesce(h.seq, '') < t.seq
            )
        """)

    def check_moves(self, *, holds_deleted: bool) -> None:
        """Raises Gap where a row moved to a key that was taken, and one of the two then left it.

        A deferred constraint lets two rows have one key until the transaction ends."""
        keys, over = listed(self.keys), self.by_key
        at_once = "left_at IS NOT DISTINCT FROM committed"
        held_rival = f"live > 0 AND {at_once}" if holds_deleted else "live > 0"
        unseen_rival = f"(leaves AND {at_once})" if self.series.filtered else "false"
        shared = f"""(
            SELECT {keys}, moved, flagged, committed, lag(NOT flagged) {over} AS taken,
                lead(flagged) {over} AS leaves, lead(committed) {over} AS left_at
            FROM events SEMI JOIN (FROM events WHERE moved) USING ({keys})
        ) LEFT JOIN holding USING ({keys})
        WHERE moved AND NOT flagged AND leaves IS NOT NULL
            AND (coalesce(taken, {held_rival}, false) OR {unseen_rival})
        """
        if self.space.count(shared):
            raise Gap("rows exchanged keys, and the log does not tell which of them moved on")

    def tombstones(self) -> Iterator[pa.RecordBatch]:
        """For each key whose last change, in `latest`, leaves no row with its order."""
        query = f"""
            SELECT l.key, l.seq, l.deleted FROM latest l
            ANTI JOIN adds USING (id)
            LEFT JOIN holding h ON {same(self.keys, "l", "h")}
            LEFT JOIN graves g ON l.key = g.key
            WHERE (l.flagged OR coalesce(l.seq > h.seq, true))
                AND (g.key IS NULL OR (l.seq, l.deleted) > g.last)
        """
        return self.space.stream(query, TOMBSTONES)
