"""An attempt starts from the receipt: heal the ledger, fence the last holder, then load."""

import errno
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from loadbook.engine.load.course import Course, Start, check_owner
from loadbook.engine.load.expectations import check_size
from loadbook.engine.load.intake import intake_for
from loadbook.engine.load.kept import drop_kept
from loadbook.engine.load.loading import live_rows, loading_for
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.upkeep import keep_up
from loadbook.errors import CommitRefused, LoadbookError
from loadbook.importing import IMPORTING
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.feed import Delivery, FetchAgain
from loadbook.model.receipt import Receipt
from loadbook.model.target import Change, Opening, Table
from loadbook.model.writes import Replace
from loadbook.shaping.names import target_names
from loadbook.spec.jobs import Load

Result = TypeVar("Result")

_TRIES = 3  # a refused commit is never replayed: the load starts again from the receipt


def run_load(
    load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
) -> Outcome:
    def work(second_thoughts: Any, table: Table, opening: Opening, was_done: bool) -> Outcome:
        receipt = table.receipt
        if was_done and receipt and not receipt.doubt:
            supervisor.note("info", "An earlier attempt had committed this load before it ended.")
            with suppress(OSError):
                drop_kept(table, opening, attempt, ports, supervisor, expired_only=False)
            if ports.following and load.follows_log and receipt.position:
                ports.following.reached(load, receipt.position, receipt.position)
            return Outcome(Counts(), receipt.watermark, receipt.watermark)
        around = ports.surroundings(load)
        start = Start(load, ports.source_connection, around, table.schema, receipt)
        start.check()
        if load.follows_log:
            with IMPORTING:
                from loadbook.engine.load.changes.log import LogLoad
            return LogLoad(load, table, opening, attempt, ports, supervisor).run()
        intake = intake_for(start, ports, opening, supervisor, second_thoughts)
        with intake.rows() as (course, delivery):
            if course is None or _must_wait(course, delivery, receipt, supervisor):
                return _nothing_to_load(start, table, delivery, supervisor)
            loading = loading_for(load)(
                course, intake, delivery, table, opening, attempt, ports, supervisor, resumes=True
            )
            read = loading.read()
        outcome = loading.write(read)
        if outcome.committed:
            keep_up(table, ports, supervisor)
        return outcome

    return with_second_thoughts(
        lambda memory: on_table(load, attempt, ports, supervisor, cancel, partial(work, memory))
    )


def with_second_thoughts(try_with: Callable[[Any], Result]) -> Result:
    """Start over, with the memory that it gives, whenever a feed asks for that."""
    second_thoughts = None
    while True:
        try:
            return try_with(second_thoughts)
        except FetchAgain as again:
            if again.memory == second_thoughts:  # it has learnt nothing, and would loop
                raise
            second_thoughts = again.memory


def _must_wait(
    course: Course, delivery: Delivery, receipt: Receipt | None, supervisor: Supervisor
) -> bool:
    """To replace a table with an incomplete read would delete rows."""
    waits = isinstance(course.write, Replace) and not delivery.reading.complete and bool(receipt)
    if waits:
        supervisor.note("warning", "Not all of the source could be read, so the table was kept.")
    return waits


def _nothing_to_load(
    start: Start, table: Table, delivery: Delivery, supervisor: Supervisor
) -> Outcome:
    for warning in delivery.reading.warnings:
        supervisor.note("warning", warning)
    if table.receipt is None:
        check_size(start.load.expect, 0, 0)
        supervisor.note("warning", "The source gave nothing yet, so there is no table yet.")
    return Outcome(Counts(), start.watermark, start.watermark)


def reset_load(
    load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
) -> Outcome:
    """Forget the position, and any doubt. The rows stay, and the next run compares them all."""

    def work(table: Table, opening: Opening, was_done: bool) -> Outcome:
        receipt = table.receipt
        drop_kept(table, opening, attempt, ports, supervisor, expired_only=False)
        if receipt is None:
            supervisor.note("info", "Nothing has been loaded, so there is no position to forget.")
            return Outcome(Counts())
        forgetful = replace(
            receipt,
            attempt=attempt.id,
            counts=Counts(),
            live_rows=live_rows(table),
            watermark_from=receipt.watermark,
            watermark=None,
            fingerprint="",
            boundary=None,
            doubt=None,
            backfill=None,
            position=None,
        )
        _commit_receipt(table, forgetful, supervisor)
        return Outcome(Counts(), receipt.watermark, None, committed=True)

    return on_table(load, attempt, ports, supervisor, cancel, work)


def opening_for(load: Load, ports: Ports, attempt: str, scratch: Path, cancel: Cancel) -> Opening:
    names = target_names(load.target_partitions, load.rename, {}, ports.target.capabilities)
    partitions = tuple(names[column] for column in load.target_partitions)
    return Opening(load.lands_in, attempt, scratch, cancel, partitions, spread=ports.spread)


def on_table(
    load: Load,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
    cancel: Cancel,
    work: Callable[[Table, Opening, bool], Outcome],
    *,
    adopts: bool = False,
) -> Outcome:
    was_done = fenced = False
    tries = 0
    for folder in ports.scratch.glob(f"{attempt.taken_from}-*") if attempt.taken_from else ():
        shutil.rmtree(folder, ignore_errors=True)
    while True:
        tries += 1
        try:
            with _scratch(ports.scratch, attempt.id) as scratch:
                opening = opening_for(load, ports, attempt.id, scratch, cancel)
                with ports.target.open(opening) as table:
                    receipt = table.receipt
                    has_rows = not adopts and receipt is None and table.count() > 0
                    check_owner(
                        load.lands_in, receipt, has_rows, attempt.project, attempt.environment
                    )
                    was_done = (receipt is not None and supervisor.heal(receipt)) or was_done
                    if attempt.taken_from and receipt and not fenced:
                        _commit_receipt(table, receipt, supervisor)
                        fenced = True
                        if receipt.attempt != attempt.taken_from:
                            table.sweep(attempt.taken_from)
                    outcome = work(table, opening, was_done)
                    # Not sooner: until a commit of ours, that attempt might yet commit its files.
                    if attempt.taken_from and table.receipt and not receipt:
                        table.sweep(attempt.taken_from)
                    return outcome
        except CommitRefused as refusal:
            if tries == _TRIES:
                raise
            supervisor.check_lease()
            supervisor.note("info", f"{refusal} Starting again from the table's receipt.")


def last_check(cancel: Cancel, supervisor: Supervisor) -> Callable[[], None]:
    """For a target to call just before it commits."""

    def check() -> None:
        cancel.check()
        supervisor.check_lease()

    return check


def _commit_receipt(table: Table, receipt: Receipt, supervisor: Supervisor) -> None:
    """An empty commit. A holder that had only stalled finds its own commit refused after it."""
    following = replace(receipt, sequence=receipt.sequence + 1)
    table.commit(Change(table.schema), following, supervisor.check_lease)


@contextmanager
def _scratch(parent: Path, attempt: str) -> Iterator[Path]:
    try:
        folder = parent / f"{attempt}-{secrets.token_hex(4)}"
        folder.mkdir(0o700, parents=True)
        try:
            yield folder
        finally:
            try:
                folder.rmdir()  # most loads leave it empty
            except OSError:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        if error.errno != errno.ENOSPC and str(parent) not in str(error):
            raise
        raise LoadbookError(
            f"Cannot use the working folder {parent}: {error.strerror}. Free some space on that "
            "disk, or let this user write there."
        ) from None
