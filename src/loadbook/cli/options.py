"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

LARGEST = 2**31 - 1  # that a control database can compare a number with

Folder = Annotated[
    Path | None,
    Option(
        "--project",
        metavar="DIR",
        help="The project. Default: LOADBOOK_PROJECT, or the nearest folder with loadbook.yaml.",
    ),
]
Env = Annotated[
    str | None,
    Option("--env", metavar="NAME", help="The environment. Default: LOADBOOK_ENV, or dev."),
]
Json = Annotated[
    bool, Option("--json", help="Print one JSON document, and all else to standard error.")
]
Select = Annotated[
    list[str] | None,
    Option(
        "--select",
        "-s",
        metavar="JOBS",
        help="Only these jobs: name, raw_*, tag:ap, source:crm, +name, name+. Repeatable.",
    ),
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="JOBS", help="Leave these jobs out. Repeatable.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]
Wait = Annotated[
    int,
    Option(
        "--wait",
        metavar="SECONDS",
        min=0,
        max=3600,
        help="How long to wait for a source's answer. With 0, no source is asked.",
    ),
]
Schema = Annotated[str | None, Option("--schema", metavar="NAME", help="The source's schema.")]
Target = Annotated[
    str | None,
    Option("--target", metavar="NAME", help="The connection to load into, if there are several."),
]
Stage = Annotated[str | None, Option("--stage", metavar="NAME", help="The stage to run in.")]
