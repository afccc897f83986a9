"""Find the large values that a log leaves out of an update which did not change them.

They are taken from rows that have been shaped already, so no cast or mask is applied twice."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.changes.events import Events
from loadbook.compare.in_arrow.arrays import positions, whole
from loadbook.compare.in_duckdb.workspace import Workspace, listed, same
from loadbook.compare.shelves import Shelves
from loadbook.compare.spool import Pile, alias, spool
from loadbook.model.rows import gathered

_FEW_ROWS = 256  # at a time, while their size is not known
_PART_BYTES = 16 << 20


@dataclass(frozen=True)
class _Spooled:
    pile: Pile
    files: list[Path]


@dataclass(frozen=True)
class Filled:
    missing: int = 0  # values that were nowhere to be found
    row_bytes: int = 0  # of a completed row, on average


def trace(events: Events) -> None:
    """Make `links_COLUMN`: for each change that lacks it, the earlier change that has its value
    (`origin`), or else the key of the held row that does; or that it is `lost`."""
    space, keys = events.space, events.keys
    former = listed(f"coalesce(f.{key}, e.{key}) AS {key}" for key in keys)
    space.run(f"""
        CREATE TABLE lacking AS
        SELECT e.id, e.unsent, coalesce(f.n, e.n) AS n, {former}
        FROM (FROM events WHERE unsent IS NOT NULL AND NOT flagged) e
        LEFT JOIN (FROM events WHERE id % 2 = 0) f ON e.id - 1 = f.id
    """)
    for column in space.aliases(events.series.unsent):
        links, lacks = f"links_{column}", f"coalesce(contains(unsent, '{column},'), false)"
        space.run(f"""
            CREATE TABLE {links} AS
            SELECT l.id, a.id AS origin, coalesce(a.flagged, false) AS lost,
                coalesce(a.lacks AND NOT a.flagged, false) AS further, {listed(keys, "l")}
            FROM (FROM lacking WHERE {lacks}) l
            ASOF LEFT JOIN (
                SELECT *, {lacks} AS lacks FROM events WHERE flagged OR moved OR NOT {lacks}
            ) a ON {same(keys, "l", "a")} AND l.n > a.n
        """)
        while space.count(f"{links} WHERE further"):  # each round halves a chain of key changes
            space.run(f"""
                CREATE OR REPLACE TABLE {links} AS FROM {links} WHERE NOT further
                UNION ALL SELECT l.id, p.* EXCLUDE (id)
                FROM (FROM {links} WHERE further) l JOIN {links} p ON l.origin = p.id
            """)


def fill(events: Events, needed: str) -> Filled:
    """Complete those rows of `incoming`. The values only ever stream through DuckDB, whose joins
    would hold them all at once.

    A history needs a value once for each version, which can be far more than the log held. So each
    copy of the values is removed as soon as the next is made."""
    space, series = events.space, events.series
    space.run(f"""
        CREATE TABLE ranked AS SELECT id, row_number() OVER (ORDER BY id) - 1 AS rank
        FROM lacking SEMI JOIN {needed} USING (id)
    """)
    if not (rows := space.count("ranked")):
        return Filled()
    values, missing = {}, 0
    for name in sorted(series.unsent):
        column = alias(space.schema, name)
        space.run(f"CREATE OR REPLACE TABLE links AS FROM links_{column} JOIN ranked USING (id)")
        values[column] = _spooled(space, f"values-{column}", _values(events, name))
        missing += space.count("links") - values[column].pile.rows
    columns = Pile.of(series.files, space.schema).schema.append(pa.field("rank", pa.int64()))
    partial = "SELECT i.*, r.rank FROM incoming i JOIN ranked r USING (id)"
    lacking = _spooled(space, "lacking", space.stream(partial, columns, _FEW_ROWS))
    size = sum(one.pile.bytes for one in (lacking, *values.values()))
    with spool(space.folder, "filled", 0) as filled:
        for batch in _completed(space, lacking, values, max(rows * _PART_BYTES // size, 1)):
            filled.put_back(batch)
    filled.path.with_suffix(".parquet").unlink(missing_ok=True)  # of a try in less memory
    space.view("sent", series.files, columns)
    space.view("filled", filled.files, columns)
    filled.path.unlink()  # the view reads a copy
    space.db.unregister("incoming")
    space.run("CREATE VIEW incoming AS FROM sent ANTI JOIN ranked USING (id) UNION ALL FROM filled")
    return Filled(missing, size // rows)


def _values(events: Events, name: str) -> Iterator[pa.RecordBatch]:
    space, keys, column = events.space, listed(events.keys), alias(events.space.schema, name)
    kind = space.schema.field(name).type
    schema = pa.schema([("rank", pa.int64()), ("value", kind), ("flagged", pa.bool_())])
    found = f"SELECT l.rank, s.{column}, false"
    earlier = f"{found} FROM incoming s JOIN (FROM links WHERE NOT lost) l ON s.id = l.origin"
    yield from space.stream(earlier, schema, _FEW_ROWS)
    space.run(f"""
        CREATE OR REPLACE TABLE asked AS FROM links
        SEMI JOIN (FROM holding WHERE live = 1) USING ({keys}) WHERE origin IS NULL
    """)
    with events.scanning([name], "asked"):
        held = f"{found} FROM scanned s JOIN asked l USING ({keys}) WHERE {events.live('s')}"
        yield from space.stream(held, schema, _FEW_ROWS)


def _spooled(space: Workspace, purpose: str, batches: Iterable[pa.RecordBatch]) -> _Spooled:
    with spool(space.folder, purpose, 0) as file:
        for part in gathered(batches, _PART_BYTES // 4):
            file.put_back(whole(part.to_batches(), part.schema))
    return _Spooled(Pile.of(file.files, space.schema), file.files)


def _completed(
    space: Workspace, lacking: _Spooled, values: Mapping[str, _Spooled], rows_in_a_part: int
) -> Iterator[pa.RecordBatch]:
    with ExitStack() as stack:

        def in_parts(spooled: _Spooled) -> Shelves:
            shelves = stack.enter_context(Shelves(space.folder, spooled.pile.schema))
            for batch in spooled.pile.read(None):
                shelves.deal(batch, pc.divide(batch["rank"], rows_in_a_part))
            for file in spooled.files:
                file.unlink()
            return shelves

        parts = in_parts(lacking)
        found = {column: in_parts(one) for column, one in values.items() if one.files}
        for number in parts.numbers:
            rows = whole(list(parts.take(number)), parts.schema)
            for column, shelves in found.items():
                if shelves.rows[number]:
                    theirs = whole(list(shelves.take(number)), shelves.schema)
                    value = theirs["value"].take(positions([rows["rank"]], [theirs["rank"]]))
                    place = rows.schema.get_field_index(column)
                    rows = rows.set_column(place, column, pc.coalesce(rows[column], value))
            yield rows.drop_columns(["rank"])
