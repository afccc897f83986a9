"""The list of commands, and what is done with a call that names none of them rightly."""

import importlib
import keyword
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from loadbook.cli.call import BAD_CALL, refuse

# Under each heading of the help: the module in cli/, and the command.
_COMMANDS = {
    "Start": "building.init building.demo moving.import moving.adopt",
    "Specs": "building.discover building.add building.validate running.plan running.apply "
    "asking.history asking.export asking.schema",
    "Run": "running.run steering.stop steering.pause steering.unpause",
    "Ask": "asking.status asking.log reporting.why serving.ui reporting.report reporting.metrics "
    "reporting.lineage alerting.alerts",
    "Check and mend": "verifying.verify mending.backfill mending.rollback mending.reset "
    "mending.rejects mending.maintain releasing.release",
}
_HOMES = {
    name: (heading, module)
    for heading, commands in _COMMANDS.items()
    for module, name in (command.split(".") for command in commands.split())
}


class _Headed(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading in _COMMANDS:
            names = [name for name in self.commands if _HOMES[name][0] == heading]
            rows = [(f"{name:<8}", self.commands[name].get_short_help_str(200)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Load tables into a lakehouse from rows of facts: staged, restartable, exactly once.

    New here? Try `loadbook demo`.
    """
    if version:
        from importlib import metadata

        typer.echo(f"loadbook {metadata.version('loadbook')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def build_app(wanted: str | None = None) -> typer.Typer:
    """With only the wanted command, if there is such a one: building the others takes time."""
    app = typer.Typer(
        name="loadbook",
        cls=_Headed,
        add_completion=False,
        rich_markup_mode=None,  # importing rich's formatter would take longer than all the rest
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
        epilog="Exit status: 0 fine, 1 a job failed or data differs, 2 a bad spec or call, "
        "3 the batch is running.",
    )
    app.callback(invoke_without_command=True)(_top)
    for name in [wanted] if wanted in _HOMES else _HOMES:
        module = importlib.import_module(f"loadbook.cli.{_HOMES[name][1]}")
        app.command(name)(getattr(module, f"{name}_" if keyword.iskeyword(name) else name))
    return app


_SHARED_OPTIONS = ("--project", "--env", "--json")
_SELECTING_OPTIONS = ("-s", "--select", "--exclude")


def execute(arguments: Sequence[str]) -> int:
    """Carry out one command, and return its exit status."""
    words = list(_one_selector_each(arguments))
    app = build_app(words[0] if words else None)
    try:
        status = typer.main.get_command(app).main(words, "loadbook", standalone_mode=False)
    except typer.TyperException as error:
        from loadbook.cli.screen import Screen

        first = arguments[0].partition("=")[0]
        if first in _SHARED_OPTIONS:
            message = f"{first} goes after the command's name, as in `loadbook status {first} ...`."
        else:
            command = getattr(getattr(error, "ctx", None), "command_path", "loadbook")
            said = error.format_message()
            message = f"{said}{'' if said.endswith(('.', '?')) else '.'} See `{command} --help`."
        refuse(Screen(sys.stdout, sys.stderr, as_json="--json" in arguments), message)
        return BAD_CALL
    except BrokenPipeError:  # as in `loadbook --help | head -1`
        return 0
    return status or 0


def _one_selector_each(arguments: Sequence[str]) -> Iterator[str]:
    """As in dbt, `-s a b` is `-s a -s b`: a selection lasts until the next option."""
    option = previous = ""
    for word in arguments:
        if word.startswith("-"):
            option = word
        elif option in _SELECTING_OPTIONS and previous != option:
            yield option
        yield word
        previous = word
