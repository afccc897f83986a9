"""Write the reference in docs/commands.md from the real commands: python -m tests.cli.reference"""

import inspect
from collections import Counter
from pathlib import Path

import typer

from loadbook.cli.app import build_app

PAGE = Path(__file__).resolve().parents[2] / "docs" / "commands.md"
MARK = "<!-- The rest is written by `python -m tests.cli.reference`. -->\n"
SHARED = ("--project", "--env", "--json")
COMMANDS = typer.main.get_command(build_app()).commands


def _row(parameter):
    return f"| `{_spelling(parameter)}` | {parameter.help.replace('*', chr(92) + '*')} |\n"


def _common():
    """The rows of options that several commands share, which are given once."""
    options = (one for command in COMMANDS.values() for one in command.params)
    rows = Counter(
        _row(one) for one in options if one.opts[0].startswith("-") and one.opts[0] not in SHARED
    )
    return [row for row, commands in rows.items() if commands >= 2]


def page():
    common = _common()
    opening = "\nSeveral commands take these:\n\n| Option | Meaning |\n| --- | --- |\n" + "".join(
        common
    )
    sections = (_section(name, command, common) for name, command in COMMANDS.items())
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + opening + "".join(sections)


def _section(name, command, common):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    own = {_row(one): one for one in command.params if one.opts[0] not in SHARED}
    options = [f"[{one.opts[0]}]" for row, one in own.items() if row in common]
    usage = " ".join(["loadbook", name, *(one.metavar for one in arguments), *options])
    rows = [row for row in own if row not in common and not row.startswith("| `JOB` |")]
    table = "\n| Argument or option | Meaning |\n| --- | --- |\n" + "".join(rows) if rows else ""
    return f"\n### {name}\n\n    {usage}\n\n{inspect.cleandoc(command.help)}\n{table}"


def _spelling(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar.strip("[]")
    return f"{', '.join(parameter.opts)} {parameter.metavar or ''}".strip()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
