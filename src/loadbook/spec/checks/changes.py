"""Rules for a load that follows a change log, or reads a change table."""

from collections.abc import Iterator

from loadbook.spec.jobs import UNUSED_WITH_A_LOG, Load
from loadbook.spec.patterns import HAVE_A_LOG, TAKE_CHANGES
from loadbook.spec.problems import Origin
from loadbook.spec.reading.drafts import Draft

Found = Iterator[tuple[Origin, str]]

_AS_A_TABLE = "`changes: {operation: COLUMN, order: [COLUMNS]}`"


def check_changes(job: Draft[Load]) -> Found:
    load = job.spec
    if not job.sound("pattern", "changes") or not load.takes_changes:
        return
    if load.pattern not in TAKE_CHANGES:
        message = f"{load.pattern} does not apply `changes`."
        yield job.at("changes"), f"{message} Use cdc_merge, or scd2_merge to keep every version."
        return
    if load.dedupe_keys and set(load.dedupe_keys) != set(load.keys):
        message = "Changes are told apart by their order, so `dedupe_keys` has no use. Remove it."
        yield job.at("dedupe_keys"), message
    if table := load.change_table:
        if table.operation in load.keys:
            message = f"The operation {table.operation!r} is no part of a row's key."
            yield job.at("keys"), f"{message} Name the keys of the table that was changed."
        for column in dict.fromkeys((table.operation, *table.order)):
            if column in load.mask and column not in load.watermark:
                message = f"`changes` needs the values of {column!r}, which is masked."
                yield job.at("mask", column), f"{message} Remove it from `mask`."
        if table.after and load.table:
            message = "Only the JSON of files and endpoints has `before` and `after` objects."
            yield job.at("changes"), f"{message} Remove them, and name a table of plain columns."
        if load.deletes_every:
            message = "A change table tells of its deletes, so no keys are scanned."
            yield job.at("deletes_every"), f"{message} Remove `deletes_every`."


def check_log(job: Draft[Load], source_type: str) -> Found:
    load = job.spec
    if job.sound("pattern", "changes") and load.follows_log and source_type not in HAVE_A_LOG:
        way_out = "remove `changes`" if load.pattern == "scd2_merge" else "use snapshot_merge"
        yield (
            job.at("changes" if load.changes else "pattern"),
            f"{load.source!r} is of type {source_type}, and only the change logs of "
            f"{', '.join(HAVE_A_LOG)} can be followed. If each row that it gives records a "
            f"change, say so with {_AS_A_TABLE}. Otherwise {way_out}.",
        )


def idle_with_a_log(job: Draft[Load]) -> Found:
    """No errors, so that one changed word turns a watermark load into this."""
    if job.sound("changes") and job.spec.follows_log:
        for name in (name for name in UNUSED_WITH_A_LOG if job.fields.get(name)):
            yield job.at(name), f"`{name}` has no effect on a load that follows a log. Remove it."
