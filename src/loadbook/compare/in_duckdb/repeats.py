"""Decide between rows of one read that share a key."""

from dataclasses import dataclass

import pyarrow as pa

from loadbook.compare.in_duckdb.stamps import text_order
from loadbook.compare.in_duckdb.workspace import Workspace, listed, same
from loadbook.compare.matching import Matching
from loadbook.errors import LoadbookError
from loadbook.model.target import FILE


@dataclass(frozen=True)
class Repeats:
    dropped: int = 0
    had_versions: bool = False


def settle_repeats(space: Workspace, matching: Matching, *, keep_versions: bool) -> Repeats:
    """Make `fresh`: the rows read, less duplicates and, unless kept, superseded versions."""
    narrow = dict.fromkeys((*matching.keys, *matching.dedupe_keys, *matching.watermark))
    is_text = bool(narrow) and space.db.sql("SELECT seq FROM incoming").types == ["VARCHAR"]
    seq = f"{text_order(space)}(seq)" if is_text else "seq"
    columns = listed(["id", f"{seq} AS seq", "flagged", *space.aliases(narrow)])
    space.run(f"CREATE TABLE fresh AS SELECT {columns} FROM incoming")
    dropped, had_versions = 0, False
    for keys in dict.fromkeys(keys for keys in (matching.dedupe_keys, matching.keys) if keys):
        found = _settle(space, matching, keys, keep_versions)
        dropped += found.dropped
        had_versions = had_versions or found.had_versions
    return Repeats(dropped, had_versions)


def _settle(
    space: Workspace, matching: Matching, keys: tuple[str, ...], keep_versions: bool
) -> Repeats:
    by = space.aliases(keys)
    space.run(f"""
        CREATE OR REPLACE TABLE repeated AS
        SELECT f.id,
            first_value(f.id) OVER (
                PARTITION BY {listed(by, "f")}, f.seq
                ORDER BY {listed([*space.aliases(matching.keys), "id"], "f")}
            ) AS first,
            rank() OVER (PARTITION BY {listed(by, "f")} ORDER BY f.seq DESC NULLS LAST) > 1 AS old
        FROM fresh f
        SEMI JOIN (SELECT {listed(by)} FROM fresh GROUP BY ALL HAVING count(*) > 1) r
            ON {same(by, "f", "r")}
    """)
    if not space.count("repeated"):
        return Repeats()
    superseded = "false" if keep_versions else "old"
    # A record sent twice may come under two keys: that is what `dedupe_keys` is for.
    compared = [name for name in matching.compared if name not in matching.keys]
    from_files = FILE in space.schema.names and FILE not in matching.compared
    files = [f"{side}.{space.aliases([FILE])[0]}" for side in "ba"] if from_files else []
    clashes = f"""
        SELECT {listed([*(f"a.{column}::VARCHAR" for column in by), *files])}
        FROM incoming b JOIN (
            SELECT i.*, r.first FROM incoming i
            JOIN (FROM repeated WHERE id <> first AND NOT {superseded}) r ON i.id = r.id
        ) a ON b.id = a.first
        WHERE {space.differ(compared, "a", "b")} OR a.flagged <> b.flagged
        LIMIT 1
    """
    for clash in space.stream(clashes, pa.schema((name, pa.string()) for name in (*keys, *files))):
        values = [column[0].as_py() for column in clash.columns]
        shown = ", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=False))
        if files:
            shown += f" (in {' and '.join(sorted(set(values[len(keys) :])))})"
        raise LoadbookError(
            f"The source has different rows for the key {shown}, and nothing tells which is "
            "newer. Nothing was written. Add the missing column to `keys`, or name a `watermark` "
            "that orders them."
        )
    lost = f"repeated WHERE id <> first OR {superseded}"
    space.run(f"DELETE FROM fresh WHERE id IN (SELECT id FROM {lost})")
    return Repeats(space.count(lost), space.count("repeated WHERE old") > 0)
