"""Find the rows read that a target lacks, where equal rows may rightly stand more than once."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from loadbook.compare.in_duckdb.workspace import Workspace, listed, same
from loadbook.compare.matching import Difference
from loadbook.model.counts import Counts
from loadbook.model.target import FILE


def add_all(space: Workspace) -> Difference:
    space.run("CREATE TABLE adds AS SELECT id, false AS ended FROM fresh WHERE NOT flagged")
    return _difference(space)


def drop_shared(space: Workspace, columns: Sequence[str]) -> int:
    """Keep a row of several files as often as any one of them has it. Counts those dropped."""
    every, (file,) = listed(space.aliases(columns)), space.aliases([FILE])
    before = space.count("fresh")
    space.run(f"""
        DELETE FROM fresh WHERE id IN (
            SELECT id FROM (
                SELECT *, row_number() OVER (PARTITION BY {every}, {file} ORDER BY id) AS nth
                FROM (SELECT i.* FROM incoming i SEMI JOIN fresh f ON i.id = f.id)
            )
            QUALIFY row_number() OVER (PARTITION BY {every}, nth ORDER BY {file}) > 1
        )
    """)
    return before - space.count("fresh")


def add_missing(
    space: Workspace,
    columns: Sequence[str],
    identity: Sequence[str],
    held: Iterable[pa.RecordBatch],
) -> Difference:
    """Compare as multisets. Only `identity` has values in every held row, so only it counts them;
    the other columns tell which of several look-alikes is the new one."""
    with space.feeding(columns, held):
        space.run("CREATE TABLE held AS SELECT * EXCLUDE (place) FROM scanned")
    every, sure = space.aliases(columns), space.aliases(identity)
    rows = "SELECT i.* FROM incoming i SEMI JOIN (FROM fresh WHERE NOT flagged) f ON i.id = f.id"
    order = "id"
    if later := [column for column in every if column not in sure]:
        rows = _marked(rows, every, order, "exact")
        order = f"exact DESC, {listed(f'{column} NULLS FIRST' for column in later)}, id"
    marked = _marked(rows, sure, order, "known")
    space.run(f"CREATE TABLE adds AS SELECT id, false AS ended FROM ({marked}) WHERE NOT known")
    return _difference(space)


def _marked(rows: str, columns: Sequence[str], order: str, mark: str) -> str:
    """Of each group of equal rows, mark the first as many as the target holds."""
    if not columns:
        return f"SELECT *, false AS {mark} FROM ({rows})"
    return f"""
        SELECT n.* EXCLUDE (nth), n.nth <= coalesce(h.times, 0) AS {mark}
        FROM (
            SELECT *, row_number() OVER (PARTITION BY {listed(columns)} ORDER BY {order}) AS nth
            FROM ({rows})
        ) n
        LEFT JOIN (SELECT {listed(columns)}, count(*) AS times FROM held GROUP BY ALL) h
            ON {same(columns, "n", "h", "IS NOT DISTINCT FROM")}
    """


def _difference(space: Workspace) -> Difference:
    rows, flagged = space.row("SELECT count(*), count(*) FILTER (flagged) FROM fresh")
    added = space.count("adds")
    counts = Counts(inserted=added, flagged=flagged, unchanged=rows - flagged - added)
    return Difference(counts, added, live_change=added)
