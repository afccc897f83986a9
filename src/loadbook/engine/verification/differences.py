"""Decide in DuckDB which suspects really differ, and whether a run would set each one right.

Its tables, with the aliases that the queries give them:
  incoming i    the source's rows; `fresh` has the ids of those left once repeats are settled
  held_rows h   the target's live rows
  absent        the held rows that the source lacks
  found f       a row for each difference: its `kind`, whether it is `pending`, and the source's
                row by `id`, the held one by `number`, or both
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from loadbook.compare.in_duckdb.keyless import drop_shared
from loadbook.compare.in_duckdb.repeats import settle_repeats
from loadbook.compare.in_duckdb.stamps import text_order
from loadbook.compare.in_duckdb.workspace import Workspace, listed, same
from loadbook.compare.spool import positional
from loadbook.engine.verification.sides import Sides
from loadbook.engine.verification.sieve import Suspects
from loadbook.model.target import FILE
from loadbook.model.verification import Kind

KINDS: tuple[Kind, ...] = ("missing", "extra", "changed")
_SOURCE = "(SELECT i.* FROM incoming i SEMI JOIN fresh f ON i.id = f.id)"


@dataclass
class Differences:
    space: Workspace
    sides: Sides
    suspects: Suspects
    kept: int = 0
    null_keys: int = 0  # held rows with a null key, which no load would touch
    is_complete: bool = True  # or else it is not known which rows the source lacks

    def find(self) -> None:
        sides, suspects, space = self.sides, self.suspects, self.space
        held = suspects.held.take(0) if suspects.held else sides.held(suspects.columns)
        with space.feeding(suspects.columns, held):
            space.run(
                "CREATE TABLE held_rows AS SELECT *, row_number() OVER () AS number FROM scanned"
            )
        self.is_complete = sides.read.complete
        if sides.keys:
            self._by_key()
        else:
            self._by_value()
        self._judge_absent()

    def count(self, where: str) -> int:
        return self.space.count(f"found WHERE {where}")

    @property
    def likely_edits(self) -> str:
        """A query for the source's rows that share their stamp with a held row that it lacks."""
        if not self.sides.matching.watermark:
            return "SELECT 0 WHERE false"
        stamps = f"SELECT {self._stamp('h')} FROM absent h"
        return f"SELECT id FROM incoming i WHERE {self._stamp('i')} IN ({stamps})"

    @cached_property
    def identity(self) -> list[str]:
        return self.space.aliases(self.sides.keys or self.sides.compared)

    def _by_key(self) -> None:
        space, sides, keys = self.space, self.sides, self.identity
        settle_repeats(space, sides.matching, keep_versions=False)
        self.null_keys = space.count(
            f"held_rows h WHERE NOT coalesce({same(keys, 'h', 'h')}, false)"
        )
        older = f"coalesce({self._stamp('i')} < {self._stamp('h')}, false)"
        loses = (
            f"{older} AND {self._stamp('h')} <= {self._bound('settled', sides.matching.settled)}"
        )
        pending = f"{self._is_read} AND NOT coalesce({loses}, false)"
        space.run(f"""
            CREATE TABLE found AS FROM (
                SELECT i.id, h.number, coalesce(h.copies, 0) AS copies, {pending} AS pending,
                    CASE
                        WHEN {sides.outlook.held_may_be_newer} AND {older} THEN NULL
                        WHEN i.flagged THEN if(h.number IS NULL, NULL, 'extra')
                        WHEN h.number IS NULL THEN if({self._is_before_start}, NULL, 'missing')
                        WHEN h.copies > 1 OR {space.differ(sides.compared, "i", "h")} THEN 'changed'
                    END AS kind
                FROM {_SOURCE} i
                LEFT JOIN (
                    SELECT h.*, c.copies FROM held_rows h JOIN (
                        SELECT min(number) AS number, count(*) AS copies FROM held_rows
                        GROUP BY {listed(keys)}
                    ) c ON h.number = c.number
                ) h ON {same(keys, "i", "h")}
            ) WHERE kind IS NOT NULL
        """)
        space.run(f"""
            CREATE TABLE absent AS SELECT h.* FROM held_rows h
            ANTI JOIN incoming i ON {same(keys, "h", "i")} WHERE {same(keys, "h", "h")}
        """)
        self._drop_present(sides.read.all(lambda seen: seen.present))
        if sides.outlook.counts_absent and self._one_read_is_no_proof and space.count("absent"):
            present = sides.reader.keys()[0] if self.is_complete else None
            self.is_complete = present is not None
            self._drop_present(present or ())

    @property
    def _one_read_is_no_proof(self) -> bool:
        """That a key is gone: its row may have moved during the read, or lie before `start_at`."""
        delivery = self.sides.delivery
        is_whole = self.sides.course.since is None
        return not (is_whole and delivery.certain and delivery.reading.one_snapshot)

    def _drop_present(self, present: Sequence[Path]) -> None:
        """Keys in these files are in the source after all, and so leave `absent`."""
        if present:
            self.space.view("present", present, positional(self.sides.shaper.key_schema))
            found = " AND ".join(f"a.{key} = p.c{n}" for n, key in enumerate(self.identity))
            self.space.run(
                "CREATE OR REPLACE TABLE absent AS "
                f"SELECT a.* FROM absent a ANTI JOIN present p ON {found}"
            )

    def _by_value(self) -> None:
        space, sides, matching = self.space, self.sides, self.sides.matching
        repeats_by = matching.dedupe_keys or matching.keys
        by_file = bool(repeats_by) and sides.outlook.files is not None
        if by_file:  # which files were read together, and so shed their repeats, is not known
            keys, twins = (names and (*names, FILE) for names in (matching.keys, repeats_by))
            matching = replace(matching, keys=keys, dedupe_keys=twins)
        settle_repeats(space, matching, keep_versions=False)
        if sides.course.pools_files:
            drop_shared(space, matching.compared)
        in_source = f"(FROM {_SOURCE} WHERE NOT flagged)"
        lacked = self._surplus(in_source, "id", "held_rows")
        if by_file:
            twin = (
                f"{same(space.aliases(repeats_by), 'i', 'h')} AND i.{self._file} <> h.{self._file}"
            )
            lacked = f"""(
                FROM {lacked} i WHERE {self._is_read} OR NOT EXISTS (FROM held_rows h WHERE {twin})
            )"""
        space.run(f"""
            CREATE TABLE found AS
            SELECT i.id, NULL::BIGINT AS number, 0::BIGINT AS copies, {self._is_read} AS pending,
                'missing' AS kind
            FROM {lacked} i WHERE NOT {self._is_before_start}
        """)
        space.run(f"CREATE TABLE absent AS FROM {self._surplus('held_rows', 'number', in_source)}")

    def _surplus(self, rows: str, order: str, others: str) -> str:
        """Of each group of equal rows, those beyond as many as the other side has."""
        columns = self.identity
        return f"""(
            SELECT a.* EXCLUDE (nth) FROM (
                SELECT *, row_number() OVER (PARTITION BY {listed(columns)} ORDER BY {order}) AS nth
                FROM {rows}
            ) a
            LEFT JOIN (SELECT {listed(columns)}, count(*) AS times FROM {others} GROUP BY ALL) b
                ON {same(columns, "a", "b", "IS NOT DISTINCT FROM")}
            WHERE a.nth > coalesce(b.times, 0)
        )"""

    def _judge_absent(self) -> None:
        space, outlook = self.space, self.sides.outlook
        counts = str(outlook.counts_absent and self.is_complete)
        if outlook.files is not None:
            space.db.register("files", pa.table({"path": pa.array(outlook.files, pa.string())}))
            # A file that is still being written is not among them, so a short read is no matter.
            counts = f"coalesce(h.{self._file} IN (FROM files), false)"
        pending = f"{outlook.ends_absent} OR {self._is_owed('h')}"
        space.run(f"""
            INSERT INTO found BY NAME
            SELECT number, 1 AS copies, {pending} AS pending, 'extra' AS kind
            FROM absent h WHERE {counts}
        """)
        if self.is_complete:
            self.kept = space.count(f"absent h WHERE NOT {counts}") + self.suspects.passed_over

    @cached_property
    def _file(self) -> str:
        return self.space.aliases([FILE])[0]

    @cached_property
    def _is_read(self) -> str:
        """Whether the next run reads the source's row `i`."""
        outlook = self.sides.outlook
        recent = f"coalesce({self._seq} >= {self._bound('since', outlook.since)}, true)"
        tests = [
            f"({outlook.reads_others} AND {'true' if outlook.since is None else recent})",
            self._is_owed("i"),
            *(f"i.{column} IS NOT NULL" for column in self.space.aliases(outlook.filled)),
        ]
        return f"({' OR '.join(tests)})"

    def _is_owed(self, row: str) -> str:
        owed = self.sides.outlook.owed
        if owed is None or (row == "h" and not set(owed.column_names) <= {*self.suspects.columns}):
            return "false"
        columns = self.space.aliases(owed.column_names)
        self.space.db.register("owed", owed.rename_columns(columns))
        return f"EXISTS (FROM owed o WHERE {same(columns, 'o', row)})"

    @cached_property
    def _is_before_start(self) -> str:
        start = self.sides.outlook.start
        if start is None:
            return "false"
        return f"coalesce({self._seq} < {self._bound('start', start)}, false)"

    @property
    def _seq(self) -> str:
        """The watermark of `i`, as the source sent it. With no rows, that column has no type."""
        return f"{self._order}(i.seq)" if self.suspects.spooled else "NULL"

    def _stamp(self, row: str) -> str:
        columns = listed(self.space.aliases(self.sides.matching.watermark), row)
        return f"{self._order}(coalesce({columns}))" if columns else "NULL"

    def _bound(self, name: str, value: pa.Scalar | None) -> str:
        if value is None:
            return "NULL"
        self.space.db.register(f"{name}_at", pa.table({"stamp": pa.repeat(value, 1)}))
        return f"(SELECT {self._order}(stamp) FROM {name}_at)"

    @cached_property
    def _order(self) -> str:
        """The function, if any, through which stamps are compared."""
        cursor = self.sides.course.cursor
        return text_order(self.space) if cursor and cursor.kind == "text" else ""
