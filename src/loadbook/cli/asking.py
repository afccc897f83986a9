"""Commands that ask. None of them changes the catalog or a run."""

import json as json_text
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from loadbook.cli.call import calling
from loadbook.cli.options import LARGEST, Env, Exclude, Folder, Json, Select, Wait
from loadbook.errors import LoadbookError

_LINES_OF_LOG = 500


def status(
    select: Select = None,
    exclude: Exclude = None,
    every: Annotated[
        bool, Option("--all", help="List every job, however many are in good order.")
    ] = False,
    wait: Wait = 2,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Show what failed, what finished and what to rerun.

    Lists the jobs, then each batch's latest run. Works while the job files are broken.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import status as show

        now = call.project().status(select=select or (), exclude=exclude or (), wait=wait)
        call.screen.document(now)
        if not json:
            show.status(call, now, every_job=every or bool(select))


def log(
    select: Select = None,
    exclude: Exclude = None,
    run: Annotated[int | None, Option("--run", metavar="N", help="Only this run.")] = None,
    failed: Annotated[
        bool, Option("--failed", help="Only attempts that failed or were cut off.")
    ] = False,
    limit: Annotated[
        int | None,
        Option(
            "--limit",
            metavar="N",
            min=1,
            max=LARGEST,
            help=f"Only the latest N. Default: {_LINES_OF_LOG} as text, all as JSON.",
        ),
    ] = None,
    by_hand: Annotated[
        bool, Option("--by-hand", help="List pauses, stops and fresh starts instead.")
    ] = False,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Add each attempt's trigger, notes, output and spec.")
    ] = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """List attempts, with their rows, watermarks and errors."""
    with calling(project, env, json) as call:
        from loadbook.cli.show import records, steering

        if by_hand:
            if select or exclude or run is not None or failed:
                raise LoadbookError("--by-hand lists them all. It takes no filter but --limit.")
            record = call.project().interventions()[-(limit or 0) :]
            call.screen.document(record)
            if not json:
                steering.by_hand(call, record)
            return
        most = limit or (None if json else _LINES_OF_LOG)
        entries = call.project().log(
            select=select or (), exclude=exclude or (), run=run, failed=failed, limit=most
        )
        call.screen.document(entries)
        if not json:
            records.log(call, entries, verbose=verbose, cut=not limit and len(entries) == most)


def history(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Only this job's changes.")] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """List catalog versions: who changed what, and which runs used it."""
    with calling(project, env, json) as call:
        from loadbook.cli.show import records

        versions = call.project().history(job)
        call.screen.document(versions)
        if not json:
            records.history(call, versions)


def export(
    folder: Annotated[
        Path, Argument(metavar="[DIR]", help="A folder that holds no project.")
    ] = Path("loadbook-export"),
    version: Annotated[
        int | None, Option("--version", metavar="N", max=LARGEST, help="Default: the newest.")
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Write the catalog back to spec files.

    Paths stay as they were typed, so relative ones start at the new folder.
    """
    with calling(project, env, json) as call:
        files = call.project().export(folder, version=version)
        call.screen.document({"files": files})
        for file in files:
            call.screen.line(f"Wrote {file}")


def schema(project: Folder = None, env: Env = None, json: Json = False) -> None:
    """Print the JSON Schema of spec files, for editors."""
    with calling(project, env, json) as call:
        from loadbook.spec.json_schema import json_schema

        call.screen.raw(json_text.dumps(json_schema(), indent=2) + "\n")
