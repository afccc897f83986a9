"""Say why one record is, or is not, in the target."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.engine.verification.checking import why_kept
from loadbook.engine.verification.sides import Sides
from loadbook.model.source import Chunk
from loadbook.model.target import FILE, LOADED_AT, RUN, ended_by
from loadbook.model.verification import Reason, Sample, Trace, Values, Verification
from loadbook.shaping.convert import shown

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Record:
    sides: Sides
    key: Values
    chunks: Sequence[Chunk]  # the source's rows with that key, as it sent them
    held: pa.RecordBatch  # the target's, ended ones too
    found: Verification

    @cached_property
    def versions(self) -> list[dict[str, Any]]:
        """The live one last, or else the newest."""
        rows: list[dict[str, Any]] = self.held.to_pylist()
        return sorted(rows, key=lambda row: (not self.ended_at(row), row[LOADED_AT] or _LONG_AGO))

    def ended_at(self, row: dict[str, Any]) -> datetime | None:
        return next((row[name] for name in ended_by(self.sides.schema)), None)

    @property
    def is_held(self) -> bool:
        return bool(self.versions) and not self.ended_at(self.versions[-1])

    @cached_property
    def stamp(self) -> str | None:
        cursor = self.sides.course.cursor
        if cursor is None or not self.chunks:
            return None
        marks = (cursor.highest(one.rows, cursor.values(one.rows), None) for one in self.chunks)
        if newest := max(filter(None, marks), default=None):  # spelt as the load's own is
            return cursor.stored(newest).text
        stamps = pa.concat_arrays([cursor.values(chunk.rows) for chunk in self.chunks])
        text: str | None = shown(pa.repeat(pc.max(stamps), 1))[0].as_py()
        return text

    @property
    def watermark(self) -> str | None:
        receipt = self.sides.check.table.receipt
        return receipt.watermark.text if receipt and receipt.watermark else None


def explain(record: Record) -> Trace:
    job, sample = record.sides.check.load.name, next(iter(record.found.samples), None)
    reason, explanation = _of_a_difference(record, sample) if sample else _of_no_difference(record)
    newest = record.versions[-1] if record.versions else {}
    if not record.sides.read.complete and not record.chunks:
        explanation += " Not all of the source could be read, so it may be in the rest."
    return Trace(
        job,
        record.key,
        reason,
        explanation,
        in_source=bool(record.chunks),
        in_target=record.is_held,
        run=newest.get(RUN) or None,
        loaded_at=newest.get(LOADED_AT),
        source_watermark=record.stamp,
        watermark=record.watermark,
        columns=tuple(sample.source) if sample else (),
        next_step=("verify", "--repair", "-s", job) if reason in ("late", "differs") else (),
    )


def _of_a_difference(record: Record, sample: Sample) -> tuple[Reason, str]:
    counts = record.sides.read.counts
    if sample.kind == "extra" and counts.filtered and counts.filtered == counts.read:
        return "filtered", f"{_filter(record)} The target still has it, until a run removes it."
    if sample.kind == "missing":
        what = "The source has it, and the target does not."
    elif sample.kind == "extra":
        gone = "marks it as deleted" if record.sides.read.flagged else "no longer has it"
        what = f"The source {gone}, and the target still has it. {_loaded(record)}"
    elif sample.source:
        what = f"Source and target differ in {', '.join(sample.source)}. {_loaded(record)}"
    else:
        what = f"The target has it {sample.copies} times."
    if record.sides.check.load.follows_log:
        return "waiting", (
            f"{what} If it has changed since the last run, the next will set that right. If not, "
            "`loadbook verify --repair` does."
        )
    if sample.pending:
        later = (
            sample.kind == "extra" and not record.chunks and record.sides.check.load.deletes_every
        )
        run = "The next run that looks for deletes" if later else "The next run"
        return "waiting", f"{what} {run} will set that right."
    is_late = record.sides.outlook.since is not None and record.chunks
    reason: Reason = "late" if is_late and sample.kind == "missing" else "differs"
    return reason, f"{what} No run will set that right: {_why_unread(record)}."


def _why_unread(record: Record) -> str:
    load, outlook = record.sides.check.load, record.sides.outlook
    if load.files:
        return "its file has been loaded already"
    if not outlook.reads_others:
        return "its parent has not changed, and only changed parents are asked for"
    if outlook.since is None or not record.stamp:
        return "the target holds a version that is stamped later"
    return (
        f"its {load.watermark[0]} is {record.stamp}, behind the watermark {record.watermark}. "
        "It was committed late, or changed without a new stamp; `lookback` re-reads such a margin"
    )


def _of_no_difference(record: Record) -> tuple[Reason, str]:
    sides, read = record.sides, record.sides.read
    load, older = sides.check.load, f" The target has an older version. {_loaded(record)}"
    if read.counts.rejected:
        why = next(one.first_reason for one in read.slices if one.first_reason)
        fate = (
            f"Such rows land in {load.rejects_land_in}."
            if load.expect.max_rejected
            else "No rejects are allowed, so a run that reads it fails."
        )
        return "rejected", f"The load rejects it: {why}. {fate}{older * record.is_held}"
    if read.counts.filtered and not read.kept:
        return "filtered", _filter(record) + older * record.is_held
    ended = record.ended_at(record.versions[-1]) if record.versions else None
    if record.is_held:
        if read.kept:
            return "loaded", f"Source and target agree. {_loaded(record)}"
        return "kept", f"The source lacks it, and it is kept {why_kept(sides)}. {_loaded(record)}"
    closed = f"the target closed it at {_moment(ended)}" if ended else "the target does not have it"
    if read.flagged:
        return "deleted", f"The source's {load.deleted_flag} marks it as deleted, and {closed}."
    if read.kept and sides.outlook.start is not None:
        return "before_start", (
            f"Its {load.watermark[0]} is {record.stamp}, before `start_at` {load.start_at}, so "
            "it is not meant to be loaded."
        )
    if read.kept:
        return "filtered", "It repeats a record that was loaded under another key."
    if ended:
        return "deleted", f"The source no longer has it, and {closed}."
    forgets = sides.outlook.counts_absent and not ended_by(sides.schema)
    unless = ", or has since deleted it" if forgets else ""
    return "never_sent", f"Neither side has it: the source never sent it{unless}."


def _filter(record: Record) -> str:
    only = record.sides.check.load.only
    rules = " and ".join(f"{name} is {' or '.join(map(str, one))}" for name, one in only.items())
    row, masked = record.chunks[0].rows, record.sides.check.load.mask
    values = {name: shown(row[name])[0].as_py() for name in only if name not in masked}
    own = [
        f"{name} is {'null' if value is None else repr(value)}" for name, value in values.items()
    ]
    here = f", and here {' and '.join(own)}" if own else ""
    return f"The source has it, but `only` keeps rows where {rules}{here}."


def _loaded(record: Record) -> str:
    if not record.versions:
        return ""
    row, older = record.versions[-1], len(record.versions) - 1
    if row[RUN] is None:
        return "It was in the table when that was adopted."
    by = f"run {row[RUN]}" if row[RUN] else "a repair or a backfill"
    source = f" from {record.chunks[0].rows[FILE][0]}" if _is_from_one_file(record) else ""
    more = f" The target has {older:,} more with this key." if older else ""
    return f"It was loaded{source} by {by} at {_moment(row[LOADED_AT])}.{more}"


def _is_from_one_file(record: Record) -> bool:
    alone = sum(len(chunk.rows) for chunk in record.chunks) == 1
    return alone and not record.found.differences and FILE in record.chunks[0].rows.schema.names


def _moment(when: datetime | None) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if when else "an unknown time"
