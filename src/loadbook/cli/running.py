"""Commands that publish specs and load data."""

from typing import Annotated

from typer import Argument, Exit, Option

from loadbook.cli.call import BAD_CALL, FAILED, Call, calling
from loadbook.cli.options import Env, Exclude, Folder, Json, Select
from loadbook.errors import LoadbookError

TRIGGER = "cli"


def plan(project: Folder = None, env: Env = None, json: Json = False) -> None:
    """Show what `apply` would publish, and what it will cost.

    Validates the specs, checks tables, columns, keys and watermarks against the live sources and
    targets, and shows the difference from the catalog, the type rules and what will be re-read.
    Changes nothing.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import plans

        planned = call.project().plan()
        call.screen.document(planned)
        plans.planned(call, planned)
        raise Exit(BAD_CALL if planned.problems else 0)


def apply(project: Folder = None, env: Env = None, json: Json = False) -> None:
    """Plan, then publish the specs as a new catalog version.

    Nothing is published if a check fails. This is the only way to change a protected
    environment, and the way to restore a catalog that was edited by hand.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import plans

        applied = call.project().apply()
        call.screen.document(applied)
        plans.applied(call, applied)


def run(
    batch: Annotated[
        str | None, Argument(metavar="[BATCH]", help="Default: `default`, or the only batch.")
    ] = None,
    date: Annotated[
        str | None,
        Option(
            "--date",
            metavar="DATE",
            help="The business date, as 2026-10-01 or 2026-10-01T03:15. It names the run and "
            "filters nothing. Default: the schedule's latest tick, or today.",
        ),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the latest unfinished run.")] = False,
    again: Annotated[
        bool, Option("--again", help="Also redo the jobs that have succeeded in this run.")
    ] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Abandon what this run has done, and start it over.")
    ] = False,
    due: Annotated[
        bool, Option("--due", help="Run each scheduled batch's latest tick, unless it succeeded.")
    ] = False,
    select: Select = None,
    exclude: Exclude = None,
    workers: Annotated[
        int | None, Option("--workers", metavar="N", help="How many jobs run at once. Default: 4.")
    ] = None,
    engine: Annotated[
        str | None,
        Option(
            "--engine",
            metavar="NAME",
            help="`local`, or `spark` to share big loads with a cluster. Default: the project's.",
        ),
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Run a batch, or resume it.

    A batch and a business date name one run, and what has succeeded in it is not redone. Changed
    specs are published first, unless the environment is protected. Ctrl-C stops cleanly.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.progress import Progress
        from loadbook.cli.show import runs

        if due:
            if date is not None or resume or again or afresh or select or exclude:
                raise LoadbookError(
                    "--due chooses what to run. It takes only a batch, --workers and --engine."
                )
            raise Exit(_run_due(call, batch, workers, engine))
        with Progress(call.screen) as progress:
            result = call.project().run(
                batch,
                date=date,
                resume=resume,
                again=again,
                afresh=afresh,
                select=select or (),
                exclude=exclude or (),
                workers=workers,
                engine=engine,
                trigger=TRIGGER,
                on_event=progress,
            )
        call.screen.document(result.to_json())
        narrowing = [f"--select={one}" for one in select or ()]
        narrowing += [f"--exclude={one}" for one in exclude or ()]
        typed = None if resume or date else [batch] if batch else []
        runs.ended(call, result, narrowing, again=again, engine=engine, typed=typed)
        raise Exit(0 if result.succeeded else FAILED)


def _run_due(call: Call, batch: str | None, workers: int | None, engine: str | None) -> int:
    from loadbook.cli.progress import Progress
    from loadbook.cli.show import runs

    with Progress(call.screen) as progress:
        result = call.project().run_due(
            batch, workers=workers, engine=engine, trigger="due", on_event=progress
        )
    call.screen.document(result.to_json())
    runs.were_due(call, result)
    if not all(run.succeeded for run in result.runs):
        return FAILED
    return 0 if result.succeeded else BAD_CALL
