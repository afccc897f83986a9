"""Bring a table and its position back to before a run, in one commit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from loadbook.control import undoing
from loadbook.control.undoing import Since
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import last_check, on_table
from loadbook.engine.mending.desk import Desk, Mended
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Attempt, Outcome, Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.mending import Past, PastIsGone, Versioned
from loadbook.model.receipt import Receipt
from loadbook.model.target import Opening, Table
from loadbook.spec.jobs import Load
from loadbook.spec.values import format_duration

_RUNS_NAMED = 8


@dataclass(frozen=True)
class _Rewind:
    """From the table as it is to the table as it was."""

    since: Since
    past: Past
    now: Receipt
    then: Receipt


def rollback(desk: Desk, job: str, run: int | None, *, undo: bool = False) -> Mended:
    """With `undo`, to before the last rollback in place of before a run."""
    load, control = desk.load(job), desk.control
    _check_call(desk, load, run, undo=undo)
    if control is None:
        raise LoadbookError("Nothing has run yet, so there is nothing to roll back.")
    with desk.ports(load) as ports, desk.look(ports, load.lands_in) as table:
        seen = undoing.since(control.database, control.scope, job, run)
        plan = _plan(desk, job, _find_rewind(seen, load, table, ports))
    if halted := desk.halts(plan):
        return halted
    taken: list[_Rewind] = []

    def attempt_it(
        load: Load, attempt: Attempt, ports: Ports, supervisor: Supervisor, cancel: Cancel
    ) -> Outcome:
        def work(table: Table, opening: Opening, _: bool) -> Outcome:
            # From the planned point: by now a killed `--undo` may count as the last rollback.
            since = undoing.since(control.database, control.scope, job, run, attempt.id, seen.first)
            taken[:] = [rewind := _find_rewind(since, load, table, ports)]
            for step in _steps(rewind):
                supervisor.note("info", step)
            if list(rewind.since.runs) != plan.facts["runs_undone"]:
                supervisor.note("warning", f"Others came in between. {_runs_undone(rewind.since)}")
            recheck = last_check(cancel, supervisor)

            def reopen_runs() -> None:
                # Before the commit: to repeat a load does no harm, and to skip one would.
                recheck()
                undoing.reopen(control.database, rewind.since)

            outcome = _restore(table, rewind, attempt, reopen_runs)
            try:
                _restore_rejects(load, ports, opening, rewind.since, recheck)
            except LoadbookError as error:
                supervisor.note("warning", f"{load.rejects_land_in} was left as it is: {error}")
            return outcome

        return on_table(load, attempt, ports, supervisor, cancel, work)

    done = desk.operate(plan, "rollback", attempt_it)
    if not taken:
        return done
    final = _plan(desk, job, taken[0])
    return replace(done, steps=final.steps, facts=final.facts)


def _check_call(desk: Desk, load: Load, run: int | None, *, undo: bool) -> None:
    job = load.name
    if (kind := desk.specs.connections[load.target].type) != "delta":
        raise LoadbookError(
            f"{job!r} loads into {load.target!r}, and a {kind} target keeps no history of a table, "
            "so it cannot be rolled back. Nothing was touched. Correct the source, then use "
            f"`loadbook backfill {job}` for a range, or `loadbook reset {job}` and run."
        )
    if undo == (run is not None):
        raise LoadbookError(
            f"Give either --run N or --undo. `loadbook log -s {job}` lists the job's runs."
        )


def _find_rewind(since: Since, load: Load, table: Table, ports: Ports) -> _Rewind:
    now, retention = table.receipt, ports.settings.retention
    if now is None or not isinstance(table, Versioned):
        raise LoadbookError(f"There is no loaded table {load.lands_in!r} to roll back.")
    try:
        past = table.past(since.attempts)
        if not since.committed <= past.undone or _may_be_pruned(since, past, retention):
            raise PastIsGone("its log no longer has all the commits since then")
    except PastIsGone as reason:
        raise LoadbookError(
            f"{load.lands_in!r} cannot be brought back to before {since.name}: {reason}. Nothing "
            f"was touched. `retention` is {format_duration(retention)}. Choose a later run, or "
            f"correct the source and use `loadbook backfill {load.name}` or `loadbook reset "
            f"{load.name}`."
        ) from None
    if not past.undone:
        raise LoadbookError(
            f"{load.name!r} has committed nothing in {since.name} or since, so there is nothing "
            f"to undo. `loadbook log -s {load.name}` shows which runs wrote rows."
        )
    then = past.receipt or _unloaded(now, keeps_columns=past.version is None)
    clear = {column.source for column in then.columns if not column.mask}
    if exposed := [one.source for one in now.columns if one.mask and one.source in clear]:
        raise LoadbookError(
            f"Before {since.name}, {exposed[0]!r} was not masked, and a rollback would show its "
            f"values again. Nothing was touched. Use `loadbook reset {load.name}` and run."
        )
    return _Rewind(since, past, now, then)


def _may_be_pruned(since: Since, past: Past, retention: timedelta) -> bool:
    """An old run can outlast the ledger's later ones. Only a commit of its own then places it."""
    is_old = datetime.now(UTC) - since.started_at > retention
    return is_old and since.own.isdisjoint(past.undone)


def _unloaded(now: Receipt, *, keeps_columns: bool) -> Receipt:
    """The receipt of a table that no run has loaded."""
    owner = (now.sequence, now.project, now.environment, now.job)
    return Receipt(*owner, "", "", 0, "", "", columns=now.columns if keeps_columns else ())


def _restore(
    table: Table, rewind: _Rewind, attempt: Attempt, recheck: Callable[[], None]
) -> Outcome:
    assert isinstance(table, Versioned)
    now, then = rewind.now, rewind.then
    receipt = replace(
        then,
        sequence=now.sequence + 1,
        job=now.job,
        attempt=attempt.id,
        counts=Counts(),
        watermark_from=now.watermark,
        glance=None,
    )
    table.restore(rewind.past, receipt, recheck)
    return Outcome(Counts(), now.watermark, then.watermark, committed=True)


def _restore_rejects(
    load: Load, ports: Ports, opening: Opening, since: Since, recheck: Callable[[], None]
) -> None:
    with ports.target.open(replace(opening, table=load.rejects_land_in, partitions=())) as table:
        if (receipt := table.receipt) and isinstance(table, Versioned):
            past = table.past(since.attempts)
            if past.undone:
                table.restore(past, replace(receipt, sequence=receipt.sequence + 1), recheck)


def _plan(desk: Desk, job: str, rewind: _Rewind) -> Mended:
    return desk.plan(
        job,
        "rollback",
        _steps(rewind),
        table_version=rewind.past.version,
        runs_undone=list(rewind.since.runs),
        rows_from=rewind.now.live_rows,
        rows_to=rewind.then.live_rows,
        watermark_from=rewind.now.watermark and rewind.now.watermark.text,
        watermark_to=rewind.then.watermark and rewind.then.watermark.text,
    )


def _runs_undone(since: Since) -> str:
    runs = [str(number) for number in since.runs]
    if not runs:
        return "Undo no run's work."
    if len(runs) == 1:
        return f"Undo the job's work in run {runs[0]}. Running that date again will redo it."
    if len(runs) > _RUNS_NAMED:
        runs = [*runs[:2], f"{len(runs) - 3:,} more", runs[-1]]
    return (
        f"Undo the job's work in runs {', '.join(runs)}. Running one of those dates again will "
        "redo it."
    )


def _steps(rewind: _Rewind) -> list[str]:
    since, past, now, then = rewind.since, rewind.past, rewind.now, rewind.then
    rows = f"{then.live_rows:,} rows in place of {now.live_rows:,}"
    state = "which leaves it empty" if past.version is None else f"its version {past.version}"
    steps = [f"Bring the table back to before {since.name}, {state}: {rows}."]
    steps.append(_runs_undone(since))
    others = sorted({kind for one, kind in since.operations.items() if one in past.undone})
    if others:
        steps.append(f"Undo what was done since by: {', '.join(others)}.")
    if past.outside:
        steps.append(f"Undo what other tools did since: {', '.join(past.outside[:_RUNS_NAMED])}.")
    if past.lost_columns:
        steps.append(f"Take away the columns added since: {', '.join(past.lost_columns)}.")
    if now.watermark or then.watermark:
        texts = [mark.text if mark else "none" for mark in (now.watermark, then.watermark)]
        steps.append(f"Move the watermark from {texts[0]} to {texts[1]}.")
    if now.position:
        steps.append(
            "Move its place in the change log back too. If the source has let that part go, the "
            "next run merges a new snapshot."
        )
    return steps
