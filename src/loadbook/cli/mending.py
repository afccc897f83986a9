"""Commands that put a loaded table right, and keep it so."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from loadbook.cli.call import FAILED, Call, calling
from loadbook.cli.options import DryRun, Env, Exclude, Folder, Json, Select
from loadbook.cli.running import TRIGGER
from loadbook.errors import LoadbookError

if TYPE_CHECKING:
    from loadbook.engine.mending.desk import Mended
    from loadbook.engine.mending.rejects import Rejects

Job = Annotated[str, Argument(metavar="JOB", help="The job's name.")]
_NOTHING_CHANGED = "This was a dry run, so nothing was changed."
_LONGEST_VALUE = 60


def backfill(
    job: Job,
    start: Annotated[str, Option("--from", metavar="A", help="The lowest watermark to read.")],
    end: Annotated[str, Option("--to", metavar="B", help="The first watermark not to read.")],
    chunk: Annotated[
        str | None,
        Option(
            "--chunk",
            metavar="SIZE",
            help="How much is committed at once: 7d, or a number. Default: up to 20 round chunks.",
        ),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Start at --from, though an earlier call came further.")
    ] = False,
    dry_run: DryRun = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Read a range of watermarks again, and keep the position.

    Rows that the table lacks are added and none is doubled. If it is interrupted, the same command
    goes on at the chunk that it had reached.
    """
    with calling(project, env, json) as call:
        from loadbook.cli import words

        def show_chunk(done: "Mended") -> None:
            if done.status == "succeeded":
                place = f"  {done.facts['chunks_done']}/{done.facts['chunks']}"
                call.screen.line(f"{place}  {done.facts['chunk']}  {words.rows(done.counts)}")

        with _shown(call, dry_run) as options:
            result = call.project().backfill(
                job, start, end, chunk=chunk, again=again, on_result=show_chunk, **options
            )
        if result.status != "succeeded":
            same = ["--from", start, "--to", end, *(["--chunk", chunk] if chunk else [])]
            call.screen.command("To go on:", call.spell("backfill", job, *same))
        _end(call, result, f"Backfilled {job}.", words.rows(result.counts) + ".")


def rollback(
    job: Job,
    run: Annotated[int | None, Option("--run", metavar="N", help="The first run to undo.")] = None,
    undo: Annotated[bool, Option("--undo", help="Take back the job's last rollback.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask, even on a terminal.")] = False,
    dry_run: DryRun = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Bring a job's table and position back to before a run.

    Later runs are undone too, and the next run loads their range again. It needs a Delta target,
    and reaches back as far as the project's `retention`.
    """
    with calling(project, env, json) as call:
        asks = not (yes or json) and sys.stdin is not None and sys.stdin.isatty()
        with _shown(call, dry_run, asks=asks and call.screen.console.is_terminal) as options:
            result = call.project().rollback(job, run, undo=undo, **options)
        follows = "Its next run goes on from there, even one that a schedule starts."
        if undo:
            done = f"Took back the last rollback of {job}."
            follows += " A run that a rollback undid counts it as done only once it has run again."
        else:
            done = f"Rolled back {job}."
            follows += f" If the source is still wrong: `{call.spell('pause', job)}`."
        _end(call, result, done, follows)


def reset(
    job: Job, dry_run: DryRun = False, project: Folder = None, env: Env = None, json: Json = False
) -> None:
    """Forget a job's position, and keep its data.

    The job's next attempt reads its whole source. A task forgets the remote run that it would
    wait for. The reset is kept in the log.
    """
    with calling(project, env, json) as call:
        with _shown(call, dry_run) as options:
            result = call.project().reset(job, **options)
        follows = "Its data stays, and its next attempt reads the whole source."
        if result.kind == "task":
            follows = "" if result.warnings else "It had no open remote run to forget."
        _end(call, result, f"Reset {job}.", follows)


def rejects(
    job: Job,
    retry: Annotated[
        bool, Option("--retry", help="Read the source again, and load the rows that now pass.")
    ] = False,
    limit: Annotated[int, Option("--limit", metavar="N", help="How many rows to list.")] = 20,
    dry_run: DryRun = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """List a load's rejected rows with their reasons, or try them again."""
    with calling(project, env, json) as call:
        if not retry:
            if dry_run:
                raise LoadbookError("Listing changes nothing. --dry-run goes with --retry.")
            found = call.project().rejects(job, limit=limit)
            call.screen.document(found)
            if not json:
                _show_rejects(call, found)
            return
        from loadbook.cli import words

        with _shown(call, dry_run) as options:
            result = call.project().retry_rejects(job, **options)
        still = f"Still rejected: {words.number(result.facts['rejects_after'])}."
        _end(call, result, f"Retried {job}.", f"{words.rows(result.counts)}. {still}")


def maintain(
    select: Select = None,
    exclude: Exclude = None,
    dry_run: DryRun = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Compact, checkpoint and vacuum the tables, and prune old history.

    What a rollback within the project's `retention` needs is kept. With a selection, no history
    is pruned.
    """
    with calling(project, env, json) as call:
        from loadbook.cli import words

        screen = call.screen

        def show_table(done: "Mended") -> None:
            if done.error:
                screen.paragraph(words.state(done.status), f" {done.job}: {done.error}", indent=2)
            elif done.steps:
                screen.paragraph((done.job, "bold"), f": {' '.join(done.steps)}", indent=2)

        with _shown(call, dry_run) as options:
            result = call.project().maintain(
                select=select or (),
                exclude=exclude or (),
                on_result=show_table,
                **options,
            )
        screen.document(result.to_json())
        tables = (
            one.status if one.error else "tidied" if one.steps else "with nothing to tidy"
            for one in result.tables
        )
        screen.line((f"Tables: {words.tally(tables) or 'none'}.", "bold"))
        if pruned := [f"{n:,} {name.replace('_', ' ')}" for name, n in result.pruned.items() if n]:
            screen.line(f"Pruned: {', '.join(pruned)}.")
        if dry_run:
            screen.line(_NOTHING_CHANGED)
        raise Exit(0 if result.succeeded else FAILED)


@contextmanager
def _shown(call: Call, dry_run: bool, *, asks: bool = False) -> Iterator[dict[str, Any]]:
    """The options that make a mending call show its plan and its notices."""
    from loadbook.cli.progress import Progress

    def show_plan(plan: "Mended") -> bool:
        title = f"{plan.operation} {plan.job}".strip()
        call.screen.line((title, "bold"), " would:" if dry_run else " will:")
        for step in plan.steps:
            call.screen.paragraph(step, indent=2)
        if dry_run or not asks:
            return True
        try:
            return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
        except EOFError:
            return False

    with Progress(call.screen) as progress:
        events = progress.notices
        yield {"dry_run": dry_run, "trigger": TRIGGER, "on_event": events, "on_plan": show_plan}


def _end(call: Call, result: "Mended", done: str, follows: str) -> None:
    from loadbook.cli.words import state

    call.screen.document(result.to_json())
    if result.status != "succeeded":
        call.screen.paragraph(state(result.status), f" {result.job}: {result.error}")
        raise Exit(FAILED)
    if result.dry_run:
        call.screen.line(_NOTHING_CHANGED)
    elif result.attempt:
        call.screen.paragraph((done, "green"), f" {follows}")


def _show_rejects(call: Call, found: "Rejects") -> None:
    from loadbook.cli.words import count

    screen, now = call.screen, call.project().status(wait=0)
    errors = [job.error for job in now.jobs if job.job == found.job and job.status == "failed"]
    if errors:
        screen.paragraph(
            ("Its last attempt failed, so it kept no rejects: ", "red"), f"{errors[0]}"
        )
    if not found.total:
        screen.line(f"{found.job} has no rejected rows{f' in {found.table}' if errors else ''}.")
        return
    for one in found.rows:
        screen.paragraph((f"run {one.run}: " if one.run else "", "dim"), (one.reason, "yellow"))
        values = (f"{name}={_brief(value)}" for name, value in one.row.items())
        screen.paragraph("  ".join(values), indent=2)
    more = f", of which the newest {len(found.rows):,}" * (len(found.rows) < found.total)
    screen.line((f"{count(found.total, 'rejected row')} in {found.table}{more}.", "bold"))
    once = f"Once the source or spec is right{', and the spec applied' if now.protected else ''}:"
    screen.command(once, call.spell("rejects", found.job, "--retry"))


def _brief(value: str | None) -> str:
    if value is None:
        return "null"
    return repr(value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}...")
