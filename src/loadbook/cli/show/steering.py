"""What `stop`, `pause` and `unpause` say."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.control.interventions import Intervention
from loadbook.engine.pausing import PauseResult

if TYPE_CHECKING:
    from loadbook.engine.stop import StopResult


def stopped(call: Call, result: "StopResult") -> None:
    screen = call.screen
    if not result.runs:
        screen.line("Nothing to stop: no such run is at work.")
    for run in result.runs:
        screen.line(
            (f"Run {run.run}", "bold"),
            f" of batch {run.batch} for {run.business_date}: ",
            words.state(run.status),
        )
        for remote in (one for one in result.remote_runs if one.run == run.run):
            name = " ".join(filter(None, ["remote run", remote.remote_run_id, remote.remote_link]))
            screen.line("  ", words.state(remote.status), f" {remote.job}: {name}")
            if remote.error and remote.status != "cancelled":
                screen.paragraph(remote.error, indent=4)
        if run.status == "stopping":
            screen.command("  Its jobs have not all ended yet. See:", call.spell("status"))
        elif run.status != "succeeded":
            screen.command("  Resume with:", call.rerun(run.batch, run.business_date))


def paused(call: Call, result: PauseResult) -> None:
    jobs = _jobs(result)
    call.screen.paragraph((f"Paused {words.some(jobs)}.", "yellow"), " Runs go on without it.")
    if result.dependents:
        call.screen.paragraph(f"Still running, on its old data: {words.some(result.dependents)}.")
        call.screen.command("Hold those too with:", call.spell("pause", *(f"{j}+" for j in jobs)))
    call.screen.command("Undo with:", call.spell("unpause", *jobs))


def unpaused(call: Call, result: PauseResult) -> None:
    if jobs := _jobs(result):
        call.screen.paragraph((f"Unpaused {words.some(jobs)}.", "green"), " The next run has it.")
    else:
        call.screen.line("Nothing to do: no such job is paused.")


def by_hand(call: Call, record: Sequence[Intervention]) -> None:
    if not record:
        call.screen.line("Nothing has been paused, stopped or abandoned.")
        return
    rows = [
        [
            words.moment(one.made_at),
            one.kind,
            one.job or f"run {one.run}",
            f"{one.made_by} on {one.host}",
            one.reason or "",
        ]
        for one in record
    ]
    call.screen.table(["when", "what", "of", "by", "why"], rows)


def _jobs(result: PauseResult) -> list[str]:
    return [change.job for change in result.changes if change.job]
