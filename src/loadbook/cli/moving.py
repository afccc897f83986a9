"""Commands for moving in from another tool."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from loadbook.cli.call import FAILED, Call, calling
from loadbook.cli.options import DryRun, Env, Exclude, Folder, Json, Select

if TYPE_CHECKING:
    from loadbook.engine.mending.adopt import Adoption
    from loadbook.importers.moving import Imported


def _text(flag: str, metavar: str, meaning: str) -> object:
    return Option(flag, metavar=metavar, help=meaning)


def import_(
    kind: Annotated[str, Argument(metavar="KIND", help="procfwk (or cumulus), adf or table.")],
    origin: Annotated[
        str,
        Argument(
            metavar="FROM",
            help="A connection, a folder of CSV exports, a SQLite or DuckDB file, or a URL such as "
            "sqlserver://USER@HOST/DATABASE, whose password is the secret IMPORT_PASSWORD.",
        ),
    ],
    source: Annotated[
        list[str] | None,
        _text(
            "--source",
            "[NAME=]WHAT",
            "What the loads read: a connection, a URL, a database file or a type. Repeatable.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        _text(
            "--target", "WHAT", "Where they land: a connection, a folder, a DuckDB file or a URL."
        ),
    ] = None,
    mapping: Annotated[
        str | None,
        _text("--mapping", "FILE", "table: what its columns mean. Default: the three-table form."),
    ] = None,
    notebooks: Annotated[
        str | None, _text("--notebooks", "NAME", "table: the connection that runs its notebooks.")
    ] = None,
    table: Annotated[
        str | None, _text("--table", "NAME", "adf: the main control table, if there are several.")
    ] = None,
    mail: Annotated[
        str | None, _text("--mail", "NAME", "procfwk: the smtp connection for its alerts.")
    ] = None,
    name: Annotated[
        str | None, _text("--name", "NAME", "The new folder under jobs/. Default: KIND.")
    ] = None,
    new_rows_only: Annotated[
        bool,
        Option("--new-rows-only", help="Start new tables at the old watermarks, with no history."),
    ] = False,
    offline: Annotated[bool, Option("--offline", help="Do not ask sources for keys.")] = False,
    dry_run: DryRun = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Turn another framework's control tables into specs.

    Starts a project, or adds to this one and overwrites nothing. Watermarks are carried for
    `adopt`. What could not be carried is listed, with what to do about it.
    """
    with calling(project, env, json) as call:
        from loadbook.project import open_or_new

        imported = open_or_new(project, env).import_from(
            kind,
            origin,
            sources=source or (),
            target=target,
            mapping=mapping,
            notebooks=notebooks,
            table=table,
            mail=mail,
            name=name,
            new_rows_only=new_rows_only,
            offline=offline,
            dry_run=dry_run,
        )
        call.screen.document(imported)
        _show_import(call, imported)


def adopt(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="The load's name.")] = None,
    watermark: Annotated[
        str | None,
        _text(
            "--watermark",
            "VALUE",
            "How far the table was loaded. Default: its highest value, up to any carried one.",
        ),
    ] = None,
    no_scan: Annotated[
        bool, Option("--no-scan", help="Do not read the source's keys to look for missed rows.")
    ] = False,
    dry_run: DryRun = False,
    select: Select = None,
    exclude: Exclude = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Take over a table that another tool wrote, without reloading it.

    Checks its columns, types and keys against the source, adds loadbook's columns and sets the
    watermark. No row is rewritten. Stop the other tool first.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.progress import Progress
        from loadbook.cli.running import TRIGGER
        from loadbook.cli.words import tally

        with Progress(call.screen) as progress:
            results = call.project().adopt(
                job,
                select=select or (),
                exclude=exclude or (),
                watermark=watermark,
                scan=not no_scan,
                dry_run=dry_run,
                trigger=TRIGGER,
                on_event=progress.notices,
                on_result=lambda result: _show_adoption(call, result),
            )
        call.screen.document(results)
        if len(results) > 1:
            call.screen.line((tally(result.status for result in results) + ".", "bold"))
        if dry_run:
            call.screen.line("This was a dry run, so nothing was changed.")
        raise Exit(0 if all(result.succeeded for result in results) else FAILED)


def _show_adoption(call: Call, result: "Adoption") -> None:
    screen = call.screen
    screen.line((result.job, "bold"), " ", (result.status, "green" if result.succeeded else "red"))
    for step in result.steps:
        screen.paragraph(step, indent=2)
    for warning in result.warnings:
        screen.paragraph(("warning: ", "yellow"), warning, indent=2)
    if result.error:
        screen.paragraph(("error: ", "bold red"), result.error, indent=2)


def _show_import(call: Call, imported: "Imported") -> None:
    from loadbook.cli.words import count, some

    screen = call.screen
    made = {"load": imported.loads, "task": imported.tasks, "watermark": imported.watermarks}
    sizes = ", ".join(count(len(names), noun) for noun, names in made.items() if names)
    verb = "Imported" if imported.written else "Would import"
    screen.line((f"{verb} {sizes} into {imported.project}.", "bold"))
    for part in ("files", "connections", "stages", "batches", "alerts", "secrets"):
        if names := getattr(imported, part):
            screen.paragraph((f"{part}: ", "dim"), some(names), indent=2)
    if imported.not_carried:
        screen.heading("Not carried, or to check")
    for one in imported.not_carried:
        screen.paragraph((f"{some(one.jobs)}: " if one.jobs else "", "bold"), one.what, indent=2)
        screen.paragraph(one.todo, indent=4)
    if imported.written:
        screen.line()
        if imported.loads:
            screen.command("Keep existing tables:", call.spell("adopt", "--select", "*"))
        screen.command("Check against the live systems:", call.spell("plan"))
