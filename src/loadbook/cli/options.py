"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
Schema = Annotated[str | None, Option("--schema", metavar="NAME", help="The source's schema.")]
Target = Annotated[
    str | None,
    Option("--target", metavar="NAME", help="The connection to load into, if there are several."),
]
Stage = Annotated[str | None, Option("--stage", metavar="NAME", help="The stage to run in.")]
