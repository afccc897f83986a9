"""The tutorial is done as its page says, and the runbook's commands exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from loadbook.cli.app import build_app

ROOT = Path(__file__).parents[2]


def test_the_tutorial(empty):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "sql":
            empty.sql(block, "shop.db")
        elif kind == "console":
            for step in block.split("$ loadbook ")[1:]:
                follow(empty, *step.splitlines())
        else:
            save(empty, *block.removeprefix("# ").split("\n", 1))
    assert empty.table("prices")["sku"].to_pylist() == ["007", "012"]
    assert (empty.path / "lake_prod" / "invoice").is_dir()


def follow(folder, command, *shown):
    said = folder(command, int(any(" failed in " in line for line in shown))).out
    for line in shown:
        pattern = ".*".join(re.escape(part) for part in line.split("..."))
        assert re.search(f"^{pattern}$", said, re.MULTILINE), f"{line}\n{said}"


def save(folder, place, text):
    file, _, where = place.partition(", ")
    if where.startswith("under "):
        heading = f"\n{where.removeprefix('under ')}\n"
        folder.edit(file, heading, heading + text)
    else:
        folder.write(file, folder.read(file) + text if where else text)


@pytest.mark.parametrize("page", ["README.md", "docs/runbook.md"])
def test_the_commands_of_a_page_parse(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    spelt = re.findall(r"`loadbook ([^`]+)`", text)
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        spelt += re.findall(r"^loadbook (.*)", block, re.MULTILINE)
    assert len(spelt) > 5
    commands = typer.main.get_command(build_app()).commands
    for line in spelt:
        name, *words = shlex.split(line, comments=True)
        commands[name].make_context(name, words)
