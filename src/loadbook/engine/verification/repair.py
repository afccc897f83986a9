"""Set right what a check has found, in one commit. The load's position stays where it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from loadbook.compare.in_duckdb.workspace import listed, same
from loadbook.compare.spool import Pile, alias, spool
from loadbook.engine.load.expectations import check_emptied, check_size
from loadbook.engine.load.loading import live_rows
from loadbook.engine.load.reading import Read
from loadbook.engine.load.replaced import ends_of_files
from loadbook.engine.load.slices import Seen
from loadbook.engine.load.starting import last_check
from loadbook.engine.verification.differences import Differences
from loadbook.engine.verification.outlook import with_paths
from loadbook.engine.verification.sides import Sides
from loadbook.errors import LoadbookError
from loadbook.model.counts import Counts
from loadbook.model.target import FILE, PLACE, Change, Ends, ended_by
from loadbook.model.writes import Append, Replace, Upsert


@dataclass
class RepairPlan:
    """What is to be written, in local files."""

    differences: int = 0
    rows: Sequence[Path] = ()  # of the source
    ends: list[Ends] = field(default_factory=list)
    ended: int = 0
    # A table in a database cannot be told to drop one of several equal rows. These are written
    # anew: the rows of some files, or with no files all rows.
    anew: Sequence[str] | None = None
    missing: int = 0
    left: str = ""  # why some differences are not mended


def plan_repair(found: Differences) -> RepairPlan:
    sides, space = found.sides, found.space
    left = _leave_what_would_double(found)
    plan = RepairPlan(found.count("true"), missing=found.count("kind = 'missing'"), left=left)
    if not plan.differences:
        return plan
    _check_columns(sides)
    keys = space.aliases(sides.keys)
    layout = Pile.of(found.suspects.spooled, space.schema).schema
    gone = "held_rows h SEMI JOIN (FROM found WHERE id IS NULL) f ON h.number = f.number"
    plan.ended = space.count(gone)
    if not keys and space.count(f"{gone} WHERE place IS NULL"):
        plan.anew, plan.rows = _anew(found, gone, layout)
        return plan
    if plan.ended:
        places = f"SELECT {listed([*keys, 'place'], 'h')} FROM {gone}"
        plan.ends = [_ends(found, places, plan.ended)]
    rows = "SELECT i.* FROM incoming i SEMI JOIN found f ON i.id = f.id"
    if keys:  # with every version of them, as a history keeps those
        rows = f"SELECT a.* FROM incoming a SEMI JOIN ({rows}) b ON {same(keys, 'a', 'b')}"
        if sides.matching.dedupe_keys and set(sides.matching.dedupe_keys) != set(sides.keys):
            rows += " WHERE a.id IN (SELECT id FROM fresh)"
    plan.rows = _spooled(sides, space.stream(rows, layout))
    return plan


def _anew(found: Differences, gone: str, layout: pa.Schema) -> tuple[list[str], list[Path]]:
    """The files whose rows are written again, and those rows."""
    sides, space = found.sides, found.space
    everything = sides.read.all(lambda seen: seen.spooled)
    if sides.outlook.files is None:
        return [], everything
    file = alias(space.schema, FILE)
    troubled = f"""
        SELECT {file} FROM {gone}
        UNION SELECT {file} FROM incoming i SEMI JOIN found f ON i.id = f.id
    """
    paths = [path for (path,) in space.db.execute(troubled).fetchall()]
    if sides.matching.keys or sides.matching.dedupe_keys:  # without the repeats that were shed
        alike = same(space.aliases(sides.compared), "i", "h", "IS NOT DISTINCT FROM")
        owed = f"""
            FROM incoming i WHERE i.{file} IN ({troubled})
            AND (i.id IN (SELECT id FROM found) OR EXISTS (FROM held_rows h WHERE {alike}))
        """
        return paths, _spooled(sides, space.stream(owed, layout))
    wanted, batches = pa.array(paths), Pile.of(everything, space.schema).read(None)
    return paths, _spooled(sides, (one.filter(pc.is_in(one[file], wanted)) for one in batches))


def _leave_what_would_double(found: Differences) -> str:
    """Takes those rows out of `found`, and says why."""
    course, space = found.sides.course, found.space
    if not isinstance(course.write, Append):
        return ""
    if not course.by_watermark:
        space.run("DELETE FROM found WHERE pending")
        return "Left to the next run, which would otherwise append them twice"
    space.run(f"DELETE FROM found WHERE NOT pending AND id IN ({found.likely_edits})")
    return (
        "Left alone, since each has the stamp of a held row that the source lacks, and may be an "
        "edit of it. Only with `keys` can a row be replaced"
    )


def commit_repair(sides: Sides, plan: RepairPlan, attempt: str) -> Counts:
    check, table = sides.check, sides.check.table
    change, counts, live_change = (_merged if sides.keys else _added)(sides, plan)
    change = replace(change, ends=[*change.ends, *plan.ends])
    before, expect = live_rows(table), check.load.expect
    after = before + live_change - plan.ended
    if plan.ended:
        check_size(expect, before, after)
        if not after and not sides.read.flagged:  # the source may be about to be filled again
            check.supervisor.note("warning", check_emptied(before, believed=expect.min_rows == 0))
    counts = with_the_rest(sides, counts + Counts(deleted=plan.ended))
    assert table.receipt is not None
    was = table.receipt.fingerprint
    receipt = replace(
        table.receipt,
        sequence=table.receipt.sequence + 1,
        attempt=attempt,
        counts=counts,
        live_rows=after,
        watermark_from=table.receipt.watermark,
        # Rows were written by other rules than the receipt's, so undoing that edit proves nothing.
        fingerprint=was if check.start.fingerprint == was else "",
        boundary=None,  # what these two say of the rows at the watermark may no longer be so
        glance=None,
    )
    table.commit(change, receipt, last_check(check.opening.cancel, check.supervisor))
    return counts


def with_the_rest(sides: Sides, written: Counts) -> Counts:
    """The counts of the read, in which every row that was not written is unchanged."""
    read = sides.read
    return read.counts + Counts(
        inserted=written.inserted,
        updated=written.updated,
        deleted=written.deleted,
        flagged=read.flagged,
        unchanged=read.kept - read.flagged - written.written,
    )


def _check_columns(sides: Sides) -> None:
    load, table = sides.check.load, sides.check.table
    if table.receipt is None:
        raise LoadbookError(f"There is no table to repair yet. Run {load.name} first.")
    if table.schema is None or set(sides.schema.names) != set(table.schema.names):
        raise LoadbookError(
            f"The columns have changed since the last load, and a repair changes none. Run "
            f"{load.name} first. If only old rows have a new column, `loadbook reset {load.name}` "
            "makes that run read them."
        )


def _merged(sides: Sides, plan: RepairPlan) -> tuple[Change, Counts, int]:
    """By the load's own merge. With no position, the row just read always wins."""
    schema = sides.check.table.schema
    if not plan.rows:
        return Change(schema), Counts(), 0
    write = Upsert("hard") if isinstance(sides.course.write, Replace) else sides.course.write
    course = replace(sides.course, write=write, mark=None, whole=False)
    change, difference, _ = sides.writer(course, _read_of(sides, plan.rows)).change(None, None)
    return change, difference.counts, difference.live_change


def _added(sides: Sides, plan: RepairPlan) -> tuple[Change, Counts, int]:
    table, schema, scratch = sides.check.table, sides.schema, sides.check.opening.scratch
    counts = Counts(inserted=plan.missing)
    if plan.anew is None:
        batches = Pile.of(plan.rows, schema).read(None)
        rows = (pa.record_batch(batch.columns[: len(schema)], schema=schema) for batch in batches)
        staged: list[Any] = table.staging(schema).write(rows) if plan.rows else []
        return Change(schema, staged), counts, plan.missing
    what = "the rows of those files" if plan.anew else "all rows"
    sides.check.supervisor.note(
        "info", f"This target cannot remove a row without a key, so {what} were written anew."
    )
    change = sides.writer(sides.course, _read_of(sides, plan.rows)).change(None, None)[0]
    loaded = sides.outlook.loaded_names
    ends = ends_of_files(table, [loaded.get(path, path) for path in plan.anew], scratch)[0]
    return replace(change, ends=[*change.ends, *ends]), counts, plan.missing


def _read_of(sides: Sides, files: Sequence[Path]) -> Read:
    seen = Seen(spooled=list(files), flagged=sides.read.flagged)
    return Read([seen], staged_directly=False, complete=False, counts=Counts(), mark=None)


def _spooled(sides: Sides, batches: Iterable[pa.RecordBatch]) -> list[Path]:
    loaded = sides.outlook.loaded_names
    with spool(sides.check.opening.scratch, "mending", 0) as file:
        for batch in (batch for batch in batches if batch.num_rows):
            file.put_back(with_paths(batch, alias(sides.schema, FILE), loaded) if loaded else batch)
    return file.files


def _ends(found: Differences, query: str, rows: int) -> Ends:
    sides = found.sides
    file = found.space.folder / "extra.parquet"
    schema = pa.schema([*map(sides.schema.field, sides.keys), (PLACE, pa.int64())])
    with pq.ParquetWriter(file, schema) as writer:
        for batch in found.space.stream(query, schema):
            writer.write_batch(batch)
    closing = sides.matching.closing
    return Ends(file, rows, sides.keys, ended_by(sides.schema)[0] if closing else None, closing)
