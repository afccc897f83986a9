"""List a load's rejected rows, and try them again.

They are kept as text, with masked values masked, so a retry takes them from the source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.spool import Pile
from loadbook.engine.load.changes.log import LogLoad
from loadbook.engine.load.course import Start
from loadbook.engine.load.intake import intake_for
from loadbook.engine.load.loading import Loading, loading_for
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import Read
from loadbook.engine.load.starting import on_table, with_second_thoughts
from loadbook.engine.mending.desk import Desk, Mended
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.rows import fitted
from loadbook.model.target import (
    FILE,
    LOADED_AT,
    PLACE,
    RAW,
    REASON,
    RUN,
    Change,
    Opening,
    Scope,
    Table,
)
from loadbook.model.writes import Append, Decision
from loadbook.patterns import decide
from loadbook.shaping.names import target_names
from loadbook.spec.jobs import Load

HIDDEN = "(masked)"


@dataclass(frozen=True)
class Rejected:
    run: int | None  # None: by a backfill or a retry
    rejected_at: str
    reason: str
    row: dict[str, str | None]


@dataclass(frozen=True)
class Rejects:
    job: str
    table: str
    total: int
    rows: tuple[Rejected, ...]  # the newest first


def list_rejects(desk: Desk, job: str, limit: int) -> Rejects:
    if limit < 1:
        raise LoadbookError(f"--limit is {limit}. Give 1 or more.")
    load, total = desk.load(job), 0
    newest: pa.Table | None = None
    with desk.ports(load) as ports, desk.look(ports, load.rejects_land_in) as table:
        masked = target_names(tuple(load.mask), load.rename, {}, ports.target.capabilities)
        for batch in _rows(table):
            total += batch.num_rows
            rows = pa.concat_tables([*([newest] if newest else []), pa.table(batch)])
            newest = rows.sort_by([(LOADED_AT, "descending")]).slice(0, limit)
    listed = (_shown(row, masked) for row in (newest.to_pylist() if newest else ()))
    return Rejects(job, load.rejects_land_in, total, tuple(listed))


def _rows(table: Table) -> Iterator[pa.RecordBatch]:
    if table.receipt and table.schema and REASON in table.schema.names:
        yield from (
            batch.drop_columns([PLACE]) for batch in table.scan(table.schema.names, Scope())
        )


def _shown(row: dict[str, Any], masked: dict[str, str]) -> Rejected:
    """Rows that were rejected before a mask was added hold the clear value."""
    run, at, reason = row.pop(RUN), row.pop(LOADED_AT), row.pop(REASON)
    for source in masked:
        if (place := reason.find(f"{source!r} holds ")) >= 0:
            reason = f"{reason[:place]}{source!r} holds a masked value that does not fit its type"
    hidden = {name.casefold() for name in (*masked.values(), RAW)} if masked else set()
    values = {
        name: HIDDEN if name.casefold() in hidden and value is not None else value
        for name, value in row.items()
        if name != RAW or value is not None
    }
    return Rejected(run or None, at.isoformat(), reason, values)


def retry_rejects(desk: Desk, job: str) -> Mended:
    load = desk.load(job)
    if decide(load) == Decision(Append()) and not load.files:
        raise LoadbookError(
            f"{job!r} appends all that it reads, so a retry would add the other rows twice. Its "
            "next run reads the rejected rows again."
        )
    held = list_rejects(desk, job, 1).total
    what = "every file that is still there" if load.files else "the whole source"
    steps = [
        f"Read {what} again under the present spec, and write what differs, as after a reset.",
        f"Keep in {load.rejects_land_in}, which holds {held:,}, only the rows still rejected.",
    ]
    if not held:
        steps = ["Nothing: there are no rejected rows."]
    plan = desk.plan(job, "rejects", steps, rejects_before=held, rejects_after=None if held else 0)
    if (halted := desk.halts(plan)) or not held:
        return halted or plan
    done = desk.operate(plan, "repair", partial(_retry, allowed=held))
    if done.status != "succeeded":
        return done
    return replace(done, facts={**done.facts, "rejects_after": list_rejects(desk, job, 1).total})


def _retry(
    load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel, allowed: int
) -> Outcome:
    # `max_rejected` is for one run's rows, and these are the rejects of many.
    expect = load.expect.model_copy(update={"max_rejected": load.expect.max_rejected + allowed})
    load = load.model_copy(update={"expect": expect})
    supervisor.note("info", f"Retrying {allowed:,} rejected rows.")

    def work(memory: Any, table: Table, opening: Opening, _: bool) -> Outcome:
        receipt, around = table.receipt, ports.surroundings(load)
        Start(load, ports.source_connection, around, table.schema, receipt).check()
        if load.follows_log:
            following = LogLoad(load, table, opening, attempt, ports, supervisor)
            outcome, loading, read = following.afresh()
            _drop_mended(loading, read, None)
            return outcome
        anew = receipt and replace(receipt, fingerprint="")
        start = Start(load, ports.source_connection, around, table.schema, anew)
        intake = intake_for(start, ports, opening, supervisor, memory)
        with intake.rows() as (course, delivery):
            if course is None or not delivery.reading.complete:
                raise LoadbookError(
                    "The source gave nothing, or not all of it could be read, so the rejected rows "
                    f"stay. {' '.join(delivery.reading.warnings)}".strip()
                )
            course = replace(course, starts_over=None)
            rest = (table, opening, attempt, ports, supervisor)
            loading = loading_for(load)(course, intake, delivery, *rest)
            read = loading.read()
        outcome = loading.write(read)
        accumulates = start.decision.by_watermark or isinstance(start.decision.write, Append)
        files = delivery.replaces if load.files and accumulates else None
        _drop_mended(loading, read, files)
        return outcome

    return with_second_thoughts(
        lambda memory: on_table(load, attempt, ports, supervisor, cancel, partial(work, memory))
    )


def _drop_mended(loading: Loading, read: Read, files: Sequence[str] | None) -> None:
    """After the data's commit, so that no row is ever in neither table. With `files`, rejects of
    other files stay: those were not read."""
    load, ports, supervisor = loading.course.load, loading.ports, loading.supervisor
    opening = replace(loading.opening, table=load.rejects_land_in, partitions=())
    with ports.target.open(opening) as table:
        schema, receipt = table.schema, table.receipt
        if schema is None or receipt is None:
            return
        spelled = {name.casefold(): name for name in schema.names}
        names = [spelled.get(name.casefold(), name) for name in loading.shaper.rejects_schema.names]

        def staying() -> Iterator[pa.RecordBatch]:
            for batch in _rows(table) if files is not None else ():
                yield batch.filter(pc.invert(_is_from(batch, files or ())))
            again = Pile.of(read.all(lambda seen: seen.rejects), loading.shaper.rejects_schema)
            for batch in again.read(None):
                yield fitted(pa.record_batch(batch.columns[: len(names)], names=names), schema)

        change = Change(schema, table.staging(schema).write(staying()), replace=True)
        table.commit(
            change, replace(receipt, sequence=receipt.sequence + 1), supervisor.check_lease
        )


def _is_from(rows: pa.RecordBatch, files: Sequence[str]) -> pa.Array:
    """A line that could not be split names its file only in its reason."""
    reasons, known = rows[REASON].to_pylist(), set(files)
    starts = tuple(f"{file}{mark}" for file in files for mark in ",:")
    return pa.array(
        [
            file in known if file else reason.startswith(starts)
            for file, reason in zip(rows[FILE].to_pylist(), reasons, strict=True)
        ],
        pa.bool_(),
    )
