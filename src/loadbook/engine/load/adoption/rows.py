"""Check a foreign table's rows: its keys, and how they stand to the source's."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace, listed, same
from loadbook.compare.spool import spool
from loadbook.engine.load.course import Course
from loadbook.errors import LoadbookError
from loadbook.model.rows import fitted
from loadbook.model.source import Bound, Request, Source
from loadbook.model.target import PLACE, Opening, Scope, Table, ended_by
from loadbook.model.writes import History
from loadbook.shaping.convert import convert
from loadbook.shaping.shape import Shaper

_SLACK = "INTERVAL 1 SECOND"  # other tools cut and round fractions


@dataclass(frozen=True)
class HeldRows:
    course: Course
    table: Table
    opening: Opening

    def check_keys(self) -> int:
        """Counts the live rows. A merge needs each key once among them."""
        load, schema = self.course.load, self.course.layout.schema
        keys, ended = self.course.layout.names(load.keys), ended_by(schema)

        def work(space: Workspace) -> tuple[int, int, int, tuple[Any, ...]]:
            columns = space.aliases(keys)
            live = f"{space.aliases(ended)[0]} IS NULL" if ended else "true"
            self._hold(space, [*keys, *ended], Scope())
            whole = same(columns, "held", "held")
            rows, keyed = space.row(
                f"SELECT count(*), count({whole} OR NULL) FROM held WHERE {live}"
            )
            space.run(f"""
                CREATE TABLE repeated AS SELECT {listed(columns)} FROM held
                WHERE {live} AND {whole} GROUP BY ALL HAVING count(*) > 1
            """)
            repeated = space.count("repeated")
            as_text = listed(f"{column}::VARCHAR" for column in columns)
            first = f"SELECT {as_text} FROM repeated ORDER BY ALL LIMIT 1"
            return rows, rows - keyed, repeated, space.row(first) if repeated else ()

        rows, nulls, repeated, example = self._in_workspace(schema, [], work)
        if nulls:
            raise LoadbookError(
                f"Rows of the table with a null in `keys` ({', '.join(load.keys)}): {nulls:,}. No "
                "load could match them. Delete them, or choose other keys."
            )
        if repeated:
            key = ", ".join(f"{k} = {value}" for k, value in zip(load.keys, example, strict=True))
            way_out = "remove `keys`, to go on adding a row for each version"
            if isinstance(self.course.write, History):
                way_out = "name its columns of history _lb_valid_from, _lb_valid_to and _lb_current"
            raise LoadbookError(
                f"Keys that stand in several rows of the table: {repeated:,}, such as {key}. Keep "
                f"one row of each, choose other `keys`, or {way_out}."
            )
        return int(rows)

    @cached_property
    def can_compare(self) -> bool:
        """Whether the table holds the watermark, in one type."""
        layout, held = self.course.layout, self.table.schema
        rules = [layout.rule(name) for name in self.course.load.watermark]
        kinds = {
            rule.stored if rule and held and rule.name in held.names else None for rule in rules
        }
        return None not in kinds and len(kinds) == 1

    def behind(self, source: Source, since: Bound) -> tuple[int, str | None]:
        """How many source rows below `since` the table lacks or has an older version of, and the
        lowest watermark among them. Reads only keys and watermarks."""
        load, layout = self.course.load, self.course.layout
        keys = load.keys if self.course.merges else ()
        columns = tuple(dict.fromkeys((*keys, *load.watermark)))
        names = layout.names(columns)

        def work(space: Workspace) -> tuple[Any, ...]:
            self._hold(space, names, Scope())
            self._register(space, since)
            stamp = self._stamp(space)
            read = f"SELECT *, {stamp} AS stamp FROM incoming WHERE stamp < (FROM bound)"
            if keys:
                by = space.aliases(layout.names(keys))
                return space.row(f"""
                    SELECT count(*), min(n.stamp)::VARCHAR FROM ({read}) n
                    LEFT JOIN (
                        SELECT {listed(by)}, max({stamp}) AS stamp, true AS found
                        FROM held GROUP BY ALL
                    ) h ON {same(by, "n", "h")}
                    WHERE {same(by, "n", "n")}
                        AND (h.found IS NULL OR {self._later("h.stamp")} < n.stamp)
                """)
            second = "date_trunc('second', stamp)" if self._is_time else "stamp"
            tally = f"SELECT {second} AS at_, count(*) AS n FROM ({{}}) GROUP BY ALL"
            return space.row(f"""
                SELECT coalesce(sum(n.n - coalesce(h.n, 0)), 0), min(at_)::VARCHAR
                FROM ({tally.format(read)}) n
                LEFT JOIN ({tally.format(f"SELECT {stamp} AS stamp FROM held")}) h USING (at_)
                WHERE n.n > coalesce(h.n, 0)
            """)

        with self._read(source, columns, self.course.since) as (schema, files):
            count, lowest = self._in_workspace(schema, files, work)
        return int(count), lowest

    def check_boundary(self, source: Source, since: Bound | None) -> None:
        """Without keys, the rows that the next run reads again are known only by their values."""
        load, layout = self.course.load, self.course.layout
        columns = tuple(column.source for column in layout.columns if column.complete)
        names, stamps = layout.names(columns), layout.names(load.watermark)
        scope = Scope()
        if since is not None and len(stamps) == 1 and self._stamp_type != pa.string():
            held = self.table.schema
            if held is not None and held.field(stamps[0]).type == self._stamp_type:
                scope = Scope(since=(stamps[0], self._as_stored(since)[0]))

        def work(space: Workspace) -> list[str]:
            self._hold(space, names, scope)
            self._register(space, since)
            stamp, every = self._stamp(space), space.aliases(names)
            within = f"coalesce({stamp} >= (FROM bound), true)"
            top = f"(SELECT {self._later(f'max({stamp})')} FROM held)"
            ours = f"SELECT {listed(every)} FROM held WHERE {within}"
            theirs = (
                f"SELECT {listed(every)} FROM incoming "
                f"WHERE {within} AND coalesce({stamp} <= {top}, true)"
            )
            space.run(f"CREATE TABLE unknown AS {ours} EXCEPT ALL {theirs}")
            space.run(f"CREATE TABLE unheld AS {theirs} EXCEPT ALL {ours}")
            rest = listed(space.aliases(name for name in names if name not in stamps))
            again = f"(SELECT {rest} FROM unknown INTERSECT SELECT {rest} FROM incoming)"
            if not space.count("unheld"):  # but they may come back under another time zone
                return list(stamps) if rest and space.count(again) else []
            if not space.count("unknown"):
                return []
            differing = [
                name
                for name, column in zip(names, every, strict=True)
                if space.count(f"(SELECT {column} FROM unknown EXCEPT SELECT {column} FROM unheld)")
            ]
            return differing or list(names)

        with self._read(source, columns, since) as (schema, files):
            differing = self._in_workspace(schema, files, work)
        if differing:
            raise LoadbookError(
                "The table's newest rows differ from the source's in "
                f"{', '.join(map(repr, differing))}, so the next run would add them again. Give "
                "the load `keys`, or a --watermark just above the last row that was loaded."
            )

    @contextmanager
    def _read(
        self, source: Source, columns: tuple[str, ...], since: Bound | None
    ) -> Iterator[tuple[pa.Schema, list[Path]]]:
        """Those source columns in local files, as the target would hold them."""
        course, load, cancel = self.course, self.course.load, self.opening.cancel
        narrow = load.model_copy(update={"keys": columns})
        shaper = Shaper(narrow, course.table, course.layout, course.around, {})
        wanted = tuple(dict.fromkeys((*columns, *load.only)))
        as_text = frozenset(name for name in wanted if load.cast.get(name) == "string")
        request = Request(wanted, as_text, watermark=load.watermark, since=since)
        with tempfile.TemporaryDirectory(dir=self.opening.scratch) as folder:
            with (
                source.plan(load, course.table, request, cancel) as reading,
                spool(Path(folder), "source", 0) as rows,
            ):
                for chunk in (c for piece in reading.slices for c in source.read(piece, cancel)):
                    rows.add(shaper.keys(chunk))
            yield shaper.key_schema, rows.files

    def _in_workspace(
        self, schema: pa.Schema, files: Sequence[Path], work: Callable[[Workspace], Any]
    ) -> Any:
        return in_workspace(schema, files, self.opening.scratch, self.opening.cancel, work)

    def _hold(self, space: Workspace, names: Sequence[str], scope: Scope) -> None:
        assert self.table.schema is not None
        schema = pa.schema([*map(space.schema.field, names), (PLACE, pa.int64())])
        held = [name for name in names if name in self.table.schema.names]
        with space.feeding(names, (fitted(one, schema) for one in self.table.scan(held, scope))):
            space.run("CREATE TABLE held AS SELECT * EXCLUDE (place) FROM scanned")

    def _register(self, space: Workspace, bound: Bound | None) -> None:
        space.db.register("bound", pa.table({"bound": self._as_stored(bound)}))

    def _as_stored(self, bound: Bound | None) -> pa.Array:
        cursor = self.course.cursor
        if bound is None or cursor is None:
            return pa.nulls(1, self._stamp_type)
        return convert(pa.repeat(cursor.scalar(bound), 1), self._stamp_type, cursor.zone).values

    def _stamp(self, space: Workspace) -> str:
        names = self.course.layout.names(self.course.load.watermark)
        return f"coalesce({listed(space.aliases(names))})"

    def _later(self, stamp: str) -> str:
        return f"{stamp} + {_SLACK}" if self._is_time else stamp

    @property
    def _stamp_type(self) -> pa.DataType:
        layout = self.course.layout
        return layout.schema.field(layout.names(self.course.load.watermark)[0]).type

    @property
    def _is_time(self) -> bool:
        return bool(pa.types.is_timestamp(self._stamp_type))
