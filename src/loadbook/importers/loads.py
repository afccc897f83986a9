"""What importers of loads share: names, watermarks, stages and batches."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime

from loadbook.importers.draft import Draft, DraftJob, Fields, off_or_none, slug, stated
from loadbook.importers.old_load import OldLoad
from loadbook.importers.rows import Row, folded
from loadbook.importers.source_facts import SourceCatalogs, settle_keys

_NEVER_RUN = re.compile(r"(0001|1753|1899|1900|1970)-\d\d-\d\d.*|0")
_SPELT = re.compile(r"-?\d+(\.\d+)?|0x[0-9A-Fa-f]+")


def add_loads(draft: Draft, loads: Sequence[OldLoad]) -> None:
    """Gives each its `name`."""
    choices = [
        (
            *([one.name] if one.name else []),
            f"{one.source} {one.table}",
            f"{one.source} {one.schema} {one.table}",
            f"{one.source} {one.table} {one.id}",
        )
        for one in loads
    ]
    landed: set[tuple[str, str]] = set()
    with ExitStack() as stack:
        catalogs = SourceCatalogs(draft, stack)
        for one, name in zip(loads, draft.job_names(choices), strict=True):
            one.name = name
            place = (one.target, (one.target_table or name).casefold())
            if place in landed:
                one.notes.append(
                    (
                        f"Another row writes to {one.target_table} too, and a table has one load, "
                        "so this one lands in a table of its own name.",
                        "Join the tables in a view, or remove one load.",
                    )
                )
                one.target_table = ""
            landed.add(place)
            settle_keys(one, catalogs)
            fields = _fields(draft, one)
            draft.jobs[name] = DraftJob(name, slug(one.source), "loads", fields, one.comment)
            for what, todo in one.notes:
                draft.leave(what, todo, name)


def add_batches(draft: Draft, batches: dict[str, Fields], shared: Fields) -> None:
    """Those, and one that runs everything, unless the implied one will do."""
    everything = {"stages": list(draft.stages), **shared}
    if batches or shared or draft.has_batches:
        draft.add_batch("default", dict(everything))
    for name, fields in sorted(batches.items()):
        draft.add_batch(name, {**everything, **fields})


def leave_unread(draft: Draft, table: str, rows: Sequence[Row], known: Sequence[str]) -> None:
    read = {folded(column) for column in known}
    titles = rows[0].titles if rows else ()
    if unread := [t for t in titles if folded(t) not in read and any(row.text(t) for row in rows)]:
        draft.leave(
            f"These columns of {table} are not read: {', '.join(unread)}.",
            "Check whether they change what is loaded.",
        )


def unbracketed(name: str) -> str:
    return name[1:-1] if re.fullmatch(r'\[[^\]]+\]|"[^"]+"|`[^`]+`', name) else name


def _fields(draft: Draft, one: OldLoad) -> Fields:
    by_watermark = one.pattern not in ("full_reload", "snapshot_merge") and bool(one.watermark)
    if by_watermark and not one.keys and (one.watermark in one.drop or one.watermark in one.cast):
        one.drop = [name for name in one.drop if name != one.watermark]
        one.cast.pop(one.watermark, None)
        what = "Without keys the watermark column is kept as it is, not dropped or cast."
        one.notes.append((what, "Add `keys`, then that rule."))
    kind = draft.type_of(one.source)
    reads = {"rest": "endpoint", "files": "files"}.get(kind, "table")
    if reads == "endpoint":
        what = "The tables do not say how its API gives pages, or takes a watermark."
        one.notes.append((what, "Give its `endpoint` the `paging` and `since` that it needs."))
    mark = _mark(one) if by_watermark else None
    new_only = draft.request.new_rows_only
    if mark and new_only:
        what = "Only rows from the old watermark on are loaded, the row at it included."
        one.notes.append((what, "For the history before it, remove `start_at`."))
    elif mark:
        what = "Its watermark is carried, and holds only for the table that the old load filled."
        todo = "Run `loadbook adopt` if that table is in the target. If not, a run loads every row."
        one.notes.append((what, todo))
    return stated(
        source=one.source,
        target=one.target,
        stage=one.stage,
        schema=one.schema if reads == "table" else None,
        **{reads: one.table},
        target_table=one.target_table if one.target_table != one.name else None,
        pattern=one.pattern,
        keys=one.keys,
        watermark=one.watermark if by_watermark else None,
        **{"start_at" if new_only else "carried_watermark": mark},
        partition=one.partition if reads == "table" else None,
        columns=one.columns,
        drop=one.drop,
        rename=one.rename,
        cast=one.cast,
        **one.more,
        tags=one.tags,
        enabled=off_or_none(one.enabled),
    )


def _mark(one: OldLoad) -> str | None:
    """Only in a spelling that cannot be misread."""
    if not one.mark or _NEVER_RUN.fullmatch(one.mark):
        return None
    if _SPELT.fullmatch(one.mark) and not one.is_by_time:  # a spreadsheet counts days
        return one.mark
    try:
        if re.match(r"\d{4}-\d\d-\d\d", one.mark):
            datetime.fromisoformat(re.sub(r" (?=[+-]\d\d:\d\d$)", "", one.mark))
            return one.mark
    except ValueError:
        pass
    expected = "an ISO date" if one.is_by_time else "an ISO date or a whole number"
    one.notes.append(
        (
            f"The watermark {one.mark[:40]!r} is not {expected}, as after a spreadsheet has saved "
            "it.",
            "`loadbook adopt` goes on from the table's highest value, or from --watermark.",
        )
    )
    return None
