"""The command that lets go of a change log."""

from typing import Annotated

from typer import Argument, Option

from loadbook.cli.call import calling
from loadbook.cli.options import Env, Folder, Json
from loadbook.cli.running import TRIGGER


def release(
    connection: Annotated[
        str, Argument(metavar="CONNECTION", help="It may have been removed from the specs.")
    ],
    tables: Annotated[
        bool, Option("--tables", help="Keep the slot, and unpublish tables that no load follows.")
    ] = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Drop a connection's replication slot and publication.

    Refuses while any load follows its change log. Loaded data stays.
    """
    with calling(project, env, json) as call:
        result = call.project().release(connection, tables=tables, trigger=TRIGGER)
        call.screen.document(result)
        for sentence in result.done or [f"The source of {connection} had nothing to release."]:
            call.screen.paragraph(sentence)
