"""Commands that build a project's files."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from loadbook.cli.call import BAD_CALL, calling
from loadbook.cli.options import Env, Folder, Json, Schema, Stage, Target

Source = Annotated[str, Argument(metavar="CONNECTION", help="A source in loadbook.yaml.")]


def init(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Default: --project, or this folder.")
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--source",
            metavar="URL",
            help="What to load: postgresql://USER@HOST/DATABASE (or mysql, sqlserver, oracle), "
            "a SQLite or DuckDB file, or a folder of files.",
        ),
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Start a project, for a database or empty.

    Writes a commented loadbook.yaml, a jobs folder and a .gitignore. Overwrites nothing. A
    source is tried first. Its password is taken from a variable named for the database, such as
    CRM_PASSWORD, or else asked for and kept in .env, which git ignores.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import specs
        from loadbook.project import Project
        from loadbook.spec.files import read_specs

        made = Project.init(
            folder or project or os.environ.get("LOADBOOK_PROJECT") or ".",
            source=source,
            ask_password=_ask_password if sys.stdin and sys.stdin.isatty() else None,
        )
        written = read_specs(made.folder, None).specs if source else None
        name = (
            next((one for one in written.connections if one != "lake"), None) if written else None
        )
        call.screen.document({"project": made.folder, "source": name})
        specs.started(call, made.folder, name)


def _ask_password(secret: str) -> str:
    from getpass import getpass

    try:
        return getpass(f"Password, to be kept in .env as {secret} (Enter for none): ")
    except EOFError:
        return ""


def demo(
    project: Annotated[
        Path | None,
        Option("--project", metavar="DIR", help="A new folder for it. Default: ./loadbook-demo."),
    ] = None,
    env: Annotated[str | None, Option("--env", hidden=True)] = None,
    json: Json = False,
) -> None:
    """See a failure, a resume and an incremental load.

    Generates a small shop, runs the real commands on it, and leaves the project to play with.
    If the folder is taken, the next free name is used.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.app import execute
        from loadbook.cli.demo.tour import tour

        call.screen.document(tour(call.screen, project, execute))


def discover(
    connection: Source,
    write: Annotated[
        bool, Option("--write", help="Add the loads to jobs/CONNECTION.yaml.")
    ] = False,
    schema: Schema = None,
    select: Annotated[
        list[str] | None,
        Option("--select", "-s", metavar="TABLES", help="Only these tables: name or sales_*."),
    ] = None,
    exclude: Annotated[
        list[str] | None, Option("--exclude", metavar="TABLES", help="Leave these tables out.")
    ] = None,
    target: Target = None,
    stage: Stage = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Propose a load for each table of a source.

    Keys come from the primary key. A table with keys and a column that says when a row was last
    modified loads incrementally, and any other is reloaded whole. Tables that already have a job
    are skipped, and no line of an existing file changes.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import specs

        found = call.project().discover(
            connection,
            schema=schema,
            select=select or (),
            exclude=exclude or (),
            write=write,
            target=target,
            stage=stage,
        )
        call.screen.document(found)
        specs.discovered(call, found)


def add(
    connection: Source,
    table: Annotated[str, Argument(metavar="TABLE", help="A table or view; or schema.table.")],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The job's name, and its target table's.")
    ] = None,
    pattern: Annotated[
        str | None, Option("--pattern", metavar="NAME", help="Default: as `discover` proposes.")
    ] = None,
    keys: Annotated[
        list[str] | None,
        Option("--keys", metavar="COLUMNS", help="Default: the primary key."),
    ] = None,
    watermark: Annotated[
        list[str] | None,
        Option("--watermark", metavar="COLUMNS", help="Load incrementally by this column."),
    ] = None,
    schema: Schema = None,
    target: Target = None,
    stage: Stage = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Check one load against its source, and write it.

    The load goes in jobs/CONNECTION.yaml, and only if every check passes. Columns are separated
    by commas.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import specs

        addition = call.project().add(
            connection,
            table,
            schema=schema,
            name=name,
            pattern=pattern,
            keys=_columns(keys),
            watermark=_columns(watermark),
            target=target,
            stage=stage,
        )
        call.screen.document(addition)
        specs.added(call, addition)


def validate(project: Folder = None, env: Env = None, json: Json = False) -> None:
    """Check the specs, without reading any source's data.

    Lists every problem at once, each with its file, line and fix.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import specs

        validation = call.project().validate()
        call.screen.document(validation)
        specs.validated(call, validation)
        raise Exit(BAD_CALL if validation.problems else 0)


def _columns(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]
