"""Commands that explain and sum up: one job, the whole history, and what other systems are told."""

import json as json_text
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from loadbook.cli.call import calling
from loadbook.cli.options import LARGEST, Env, Exclude, Folder, Json, Select, Wait
from loadbook.errors import LoadbookError

_LINES_OF_REPORT = 50


def why(
    job: Annotated[str, Argument(metavar="JOB", help="A load or a task.")],
    key: Annotated[
        list[str] | None,
        Option("--key", metavar="K", help="Follow one record: 42, ACME,1001 or Company=ACME."),
    ] = None,
    wait: Wait = 3,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Explain how one job stands, and what to do next.

    Shows its facts, watermark, last counts and last error, what blocks it, and what has changed in
    its spec and its source's columns since it last succeeded.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import why as show

        found = call.project().why(job, key=key or (), wait=wait)
        call.screen.document(found)
        if not json:
            show.why(call, found)


def report(
    name: Annotated[
        str | None,
        Argument(
            metavar="[NAME]",
            help="rows, durations, failures, stages, parallelism, freshness or volumes. "
            "Default: the top of each.",
        ),
    ] = None,
    select: Select = None,
    exclude: Exclude = None,
    since: Annotated[
        str | None, Option("--since", metavar="WHEN", help="6h, 30d, 2026-10-01 or all.")
    ] = None,
    until: Annotated[
        str | None, Option("--until", metavar="WHEN", help="The end, excluded. Default: now.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            "--limit",
            metavar="N",
            min=1,
            help=f"Only the first N rows. Default: {_LINES_OF_REPORT} as text, else all.",
        ),
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    publish: Annotated[
        str | None,
        Option("--publish", metavar="LAKE", help="Copy run history to this Delta connection."),
    ] = None,
    prefix: Annotated[
        str | None,
        Option("--prefix", metavar="TEXT", help="Of the published tables. Default: loadbook_."),
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Report on rows, durations, failures, parallelism and freshness.

    Each report is also a SQL view in the control database. Days and times are UTC's.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import reports as show

        if publish is not None:
            if name or select or exclude or since or until or limit or csv:
                raise LoadbookError("--publish copies all history. It takes only --prefix.")
            start = "loadbook_" if prefix is None else prefix
            copied = call.project().publish_history(publish, prefix=start)
            call.screen.document(copied)
            show.published(call, copied)
            return
        if prefix is not None:
            raise LoadbookError("--prefix names the tables of --publish. Give that too.")
        if csv and (json or not name):
            raise LoadbookError("--csv needs a report's name and no --json: `report rows --csv`.")
        found = call.project().report(
            name or (), select=select or (), exclude=exclude or (), since=since, until=until
        )
        if json:
            tables = {one.name: one.rows[:limit] for one in found}
            call.screen.document(tables[name] if name else tables)
        elif csv:
            show.as_csv(call, found[0], limit)
        else:
            show.reports(call, found, limit or (_LINES_OF_REPORT if name else 3))


def metrics(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Replace this file at one stroke instead."),
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Print each job's and batch's state for Prometheus."""
    with calling(project, env, json) as call:
        text = call.project().metrics()
        if output:
            _replace(output, text)
        call.screen.document({"file": output} if output else {"metrics": text})
        if not (output or json):
            call.screen.raw(text)


def lineage(
    run: Annotated[
        int | None, Option("--run", metavar="N", min=1, max=LARGEST, help="Default: the newest.")
    ] = None,
    send: Annotated[bool, Option("--send", help="Post them to `lineage.url` instead.")] = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Print a run's OpenLineage events, one a line, or send them again."""
    with calling(project, env, json) as call:
        events = call.project().lineage(run, send=send)
        call.screen.document(events)
        if send:
            call.screen.line(f"Sent {len(events):,} events.")
        elif not json:
            call.screen.raw("".join(f"{json_text.dumps(event)}\n" for event in events))


def _replace(file: Path, text: str) -> None:
    """The collector must never read half a file, and passes over names that do not end .prom."""
    file = Path(os.path.realpath(file))
    if file.exists() and not file.is_file():
        raise LoadbookError(f"{file} is not a file. Give --output a name such as loadbook.prom.")
    if not file.parent.is_dir():
        raise LoadbookError(f"There is no folder {file.parent}. Make it, or change --output.")
    draft = file.with_name(f"{file.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(text.encode())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
