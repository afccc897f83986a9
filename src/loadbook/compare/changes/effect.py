"""Decide which rows a series of changes adds to a target, and which held rows it ends.

`steps` are the events that leave a trace: each key's last one for an upsert, and for a history
all that alter the row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from loadbook.compare.changes import unsent
from loadbook.compare.changes.events import Events, FindTombstones
from loadbook.compare.in_duckdb.workspace import listed, same
from loadbook.compare.matching import Difference
from loadbook.model.changes import Gap
from loadbook.model.counts import Counts
from loadbook.model.target import ORDER, SEQUENCE, Ends
from loadbook.model.writes import History, Upsert

_LONG_ROW_BYTES = 1 << 10
_BATCH_BYTES = 8 << 20


@dataclass
class Effect:
    events: Events
    write: Upsert | History
    unfilled: int = 0  # values that a change table left out, and that are null
    _row_bytes: int = 1  # on average

    def difference(self, tombstones: FindTombstones) -> Difference:
        """Raises Gap if only a snapshot can tell."""
        events, series, space = self.events, self.events.series, self.events.space
        events.put_in_order()
        puts = space.count("events WHERE NOT flagged")
        self._sift(tombstones)
        if series.unsent:
            unsent.trace(events)
        if self.write.deletes == "ignore":
            space.run("DELETE FROM events WHERE flagged")
        superseded = self._choose_steps()
        size = sum(file.stat().st_size for file in series.files)
        self._row_bytes = size // max(space.count("incoming"), 1) + 1
        if series.unsent:
            filled = unsent.fill(events, "steps")
            self.unfilled, self._row_bytes = filled.missing, max(self._row_bytes, filled.row_bytes)
        if self.unfilled and not series.ordered_by_value:
            raise Gap("the log left out a large value that the target does not hold")
        self._find_idle_steps()
        return self._settle(puts - superseded)

    def rows_to_add(self) -> Iterator[pa.RecordBatch]:
        numbered = {SEQUENCE: "number"} if self._history else {}
        rows = _BATCH_BYTES // self._row_bytes + 1
        return self.events.space.rows_to_add(self.events.matching.closing, numbered, rows)

    @property
    def _history(self) -> bool:
        return isinstance(self.write, History)

    @property
    def _soft(self) -> bool:
        return self.write == Upsert("soft")

    def _beside(self, function: str) -> str:
        """A window function over a key's steps. With one step a key, no sort is needed."""
        return f"{function} {self.events.by_key}" if self._history or self._soft else "NULL"

    def _sift(self, tombstones: FindTombstones) -> None:
        events, series = self.events, self.events.series
        deletes = self.write.deletes != "ignore"
        if series.ordered_by_value:
            if not series.arrival_breaks_ties:
                events.refuse_ties()
            events.drop_images()
            events.drop_outdated(tombstones)
            events.space.run(f"""
                CREATE TABLE latest AS FROM events WHERE n IN (
                    SELECT max(n) FROM events WHERE {deletes} OR NOT flagged GROUP BY key
                )
            """)
        events.spell_out_truncations()
        if series.moves and not series.ordered_by_value and (deletes or series.unsent):
            events.check_moves(holds_deleted=not deletes)

    def _choose_steps(self) -> int:
        """Make `steps`. Returns how many rows a later change has made needless."""
        space, keys = self.events.space, listed(self.events.keys)
        last = f"SELECT {keys}, max(n) AS n, arg_max(id, n) AS id"
        if self._history:
            steps = f"SELECT {keys}, n, id, flagged FROM events"
        elif self._soft:  # a row that is marked as deleted keeps its last values
            steps = f"""
                FROM ({last}, flagged FROM events GROUP BY {keys}, flagged)
                QUALIFY NOT flagged OR {self._beside("lead(n)")} IS NULL
            """
        else:
            steps = f"{last}, arg_max(flagged, n) AS flagged FROM events GROUP BY {keys}"
        space.run(f"CREATE TABLE steps AS {steps}")
        return space.count("events WHERE NOT flagged") - space.count("steps WHERE NOT flagged")

    def _find_idle_steps(self) -> None:
        """Make `idle`: the steps that put the very row that is already there."""
        events, space, keys = self.events, self.events.space, self.events.keys
        compared = list(events.matching.compared)
        if self._history:
            compared = [name for name in compared if name not in events.series.incidental]
        space.run(f"""
            CREATE TABLE linked AS FROM (
                SELECT *, {self._beside("lag(id)")}::BIGINT AS last,
                    {self._beside("lag(flagged)")}::BOOLEAN AS after_departure
                FROM steps
            ) WHERE NOT flagged
        """)
        rival = "holding WHERE live = 1"
        if events.series.ordered_by_value and not self._history:  # a row shows its latest order
            compared.append(ORDER)
            rival = f"holding SEMI JOIN latest USING ({listed(keys)}, seq) WHERE live = 1"
        space.run(f"""
            CREATE TABLE firsts AS SELECT id, {listed(keys)} FROM linked
            SEMI JOIN (FROM {rival}) USING ({listed(keys)}) WHERE last IS NULL
        """)
        values = self._comparable(compared)
        with events.scanning(compared, "firsts"):
            space.run(f"""
                CREATE TABLE idle AS SELECT i.id FROM (
                    SELECT {values} FROM scanned s SEMI JOIN firsts USING ({listed(keys)})
                    WHERE {events.live("s")}
                ) h
                JOIN (SELECT id, {values} FROM incoming SEMI JOIN firsts USING (id)) i
                    ON {same(keys, "h", "i")}
                WHERE NOT {space.differ(compared, "h", "i")}
            """)
        if space.count("linked WHERE NOT after_departure"):
            space.run(f"""
                INSERT INTO idle SELECT i.id FROM (SELECT id, {values} FROM incoming) h JOIN (
                    SELECT id, last, {values} FROM incoming JOIN (
                        SELECT id, last FROM linked WHERE NOT after_departure
                    ) USING (id)
                ) i ON h.id = i.last
                WHERE NOT {space.differ(compared, "h", "i")}
            """)

    def _comparable(self, names: Sequence[str]) -> str:
        """Long rows are compared by digests, so that a join need not hold their values."""
        space, keys = self.events.space, self.events.matching.keys
        long = (pa.string(), pa.binary()) if self._row_bytes > _LONG_ROW_BYTES else ()
        return listed(
            f"sha256({column}) AS {column}"
            if space.schema.field(name).type in long and name not in keys
            else column
            for name, column in zip(names, space.aliases(names), strict=True)
        )

    def _settle(self, puts: int) -> Difference:
        space, keys = self.events.space, listed(self.events.keys)
        space.run(f"""
            CREATE TABLE fates AS
            SELECT {keys}, id, flagged, live IS NOT NULL AS known,
                coalesce({self._beside("lag(NOT flagged)")}, live > 0, false) AS was_live,
                {self._beside("lead(n)")} IS NOT NULL AS ended,
                {self._beside("count(*) FILTER (NOT flagged)")}::BIGINT AS number
            FROM (FROM steps ANTI JOIN idle USING (id)) LEFT JOIN holding USING ({keys})
        """)
        space.run("CREATE VIEW adds AS SELECT id, ended, number FROM fates WHERE NOT flagged")
        added, inserted, living, deleted = space.row(f"""
            SELECT count(*) FILTER (NOT flagged),
                count(*) FILTER (NOT (flagged OR was_live) AND ({self._history} OR NOT known)),
                count(*) FILTER (NOT (flagged OR ended)), count(*) FILTER (flagged AND was_live)
            FROM fates
        """)
        counts = Counts(
            inserted=inserted, updated=added - inserted, unchanged=puts - added, deleted=deleted
        )
        ends = tuple(end for end in self._ends() if end.rows)
        ended = space.count(f"held SEMI JOIN fates USING ({keys}) WHERE live")
        return Difference(counts, added, ends, living - ended)

    def _ends(self) -> Iterator[Ends]:
        space, matching, keys = self.events.space, self.events.matching, listed(self.events.keys)
        held = f"SELECT {keys}, place FROM held"
        touched = f"{held} SEMI JOIN fates USING ({keys})"
        put = f"JOIN (FROM fates WHERE NOT flagged) USING ({keys})"
        if self._history:
            yield space.ends("ended", f"{touched} WHERE live", matching, close=True)
        elif self._soft:
            yield space.ends("replaced", f"{held} SEMI {put}", matching, close=False)
            yield space.ends("gone", f"{touched} ANTI {put} WHERE live", matching, close=True)
        else:
            yield space.ends("removed", touched, matching, close=False)
