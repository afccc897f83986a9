"""The command that serves the web console."""

import os
from typing import Annotated

from typer import Option

from loadbook.cli.call import calling
from loadbook.cli.options import Env, Folder, Json


def ui(
    host: Annotated[
        str,
        Option(
            "--host",
            metavar="ADDRESS",
            help="Where to listen. Any address but loopback needs a token in LOADBOOK_UI_TOKEN.",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")
    ] = 8642,
    allow_host: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A name that it is reached by. Repeatable."),
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Serve a read-only web console of jobs, runs and reports."""
    with calling(project, env, json) as call:
        from loadbook.engine.planning.workspace import Workspace
        from loadbook.web.app import console
        from loadbook.web.guard import TOKEN_VARIABLE, door_for
        from loadbook.web.server import listen, serve, url_of

        door = door_for(host, os.environ.get(TOKEN_VARIABLE), allow_host or ())
        opened = call.project()
        here = Workspace.open(opened.folder, opened.env)
        app = console(here, call.spell, door)
        with listen(door.address, port) as listener:
            url = url_of(listener)
            call.screen.document({"url": url, "token_needed": door.token is not None})
            call.screen.line(
                (here.site.name, "bold"), f" in {here.site.environment}: ", (url, "bold cyan")
            )
            if door.token:
                call.screen.line("Sign in with any user name, and the token as the password.")
            call.screen.line(("It only reads. Ctrl-C ends it.", "dim"))
            serve(app, listener)
