"""What every command shares: help, options, exit statuses, JSON, and bad surroundings."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from tests.cli import reference
from tests.cli.driver import PROTECTED, SITE, Folder

NEEDS = {
    "pause": "people",
    "unpause": "people",
    "why": "people",
    "backfill": "orders --from 2024-01-01 --to 2024-01-02",
    "rollback": "orders --run 1",
    "rejects": "people",
    "discover": "shop",
    "add": "shop people",
    "reset": "people",
    "release": "shop",
}
WITHOUT_A_PROJECT = {"init", "demo", "schema"}


@pytest.mark.parametrize("name", reference.COMMANDS)
def test_every_command_has_help_and_the_shared_options(empty, name):
    command = reference.COMMANDS[name]
    assert command.help.splitlines()[0] in empty("--help").out
    assert all(one.help or one.hidden for one in command.params)
    assert {one.opts[0] for one in command.params} >= set(reference.SHARED)
    assert f"loadbook {name}" in empty(f"{name} --help").out


def test_the_reference_is_not_stale():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert page == reference.page(), "run: python -m tests.cli.reference"
    assert all(f"(#{name})" in page for name in reference.COMMANDS)


def test_version(empty):
    assert empty("--version").out == f"loadbook {metadata.version('loadbook')}\n"


@pytest.mark.parametrize(
    ("command", "spared"),
    [
        ("--help", "pydantic sqlalchemy rich pyarrow duckdb deltalake"),
        ("validate", "sqlalchemy pyarrow duckdb deltalake"),
        ("status", "alembic pyarrow duckdb deltalake"),
    ],
)
def test_a_command_imports_only_what_it_needs(shop, command, spared):
    shop("apply")
    said = shop.apart(command, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in said.err.splitlines()}
    assert (said.status, "typer" in imported) == (0, True)
    assert not imported & set(spared.split())


@pytest.mark.parametrize("name", sorted(reference.COMMANDS.keys() - WITHOUT_A_PROJECT - {"import"}))
def test_a_missing_project_is_one_json_document(empty, name):
    said = empty(f"{name} {NEEDS.get(name, '')} --json", 2)
    assert "loadbook init" in said.json["error"]
    assert "loadbook init" in said.json["problems"][0]["message"]
    assert "loadbook init" in said.err


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("run --date 2026-13-01", "2026-10-01"),
        ("run --workers many", "--workers"),
        ("run --workers 0", "1 or more"),
        ("run --dat 2026-10-01", "--date"),
        ("run people", "-s people"),
        ("run -s peple", "'people'"),
        ("run --resume", "no unfinished run"),
        ("run --env prod", "no environment 'prod'"),
        ("run --project nowhere", "no folder"),
        ("run --project jobs", "has no loadbook.yaml"),
        ("stauts", "'status'"),
        ("--env dev run", "after the command's name"),
        ("reset peple", "'people'"),
        ("discover", "CONNECTION"),
        ("discover shp", "'shop'"),
        ("export", "loadbook apply"),
        ("log --limit 0", "--limit"),
        ("init", "already a project"),
        ("init shop.sqlite/inside", "Cannot use"),
    ],
)
def test_a_bad_call_exits_2_with_a_hint(shop, command, hint):
    assert hint in shop(f"{command} --json", 2).json["error"]


def test_the_project_and_environment_come_from_flags_then_variables(shop, empty, monkeypatch):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    assert Folder(shop.path / "jobs")("status --json").json["environment"] == "dev"
    assert empty("status --project shop --env prod --json").json["environment"] == "prod"
    monkeypatch.setenv("LOADBOOK_PROJECT", str(shop.path))
    monkeypatch.setenv("LOADBOOK_ENV", "prod")
    assert empty("status --json").json["environment"] == "prod"
    assert empty("status --env dev --json").json["environment"] == "dev"


def test_a_run_finishes_when_its_reader_has_left(shop):
    with shop.start("run") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert shop("status --json").json["runs"][0]["status"] == "succeeded"


@pytest.mark.parametrize("command", ["--help", "schema"])
def test_a_broken_pipe_is_quiet(empty, command):
    with empty.start(command) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_names_stay_text_on_any_terminal(shop):
    shop.sql('CREATE TABLE "[red]Größe\x1b[2J" (id INTEGER)')
    said = shop.apart("discover shop", PYTHONIOENCODING="ascii")
    assert (said.status, said.err) == (0, "")
    assert r"[red]Gr\xf6\xdfe\x1b[2J" in said.out


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_live_panel(shop):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "loadbook", "run"]
    with subprocess.Popen(
        command, cwd=shop.path, stdout=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        try:
            while more := os.read(ours, 65536):
                shown += more
        except OSError:  # how Linux says that the other side has closed
            pass
    os.close(ours)
    assert b"in stage" in shown
    assert b"3 jobs succeeded" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor stays hidden"


def test_schema_needs_no_project(empty):
    assert "loads" in empty("schema").json["properties"]
    assert empty("schema --json").json == empty("schema").json


def test_init_writes_a_project_that_validates_and_keeps_other_files(empty):
    empty.write("2026 Données/.gitignore", "mine")
    empty("init '2026 Données'")
    made = Folder(empty.path / "2026 Données")
    assert made("validate --json").json == {"problems": [], "warnings": [], "jobs": []}
    assert made.read(".gitignore").split()[:3] == ["mine", ".loadbook/", ".env"]


def test_the_examples_that_init_writes_are_valid(empty):
    empty("init")
    for name in ("loadbook.yaml", "jobs/example.yaml"):
        lines = empty.read(name).splitlines()
        prose = [line for line in lines if line.strip(" #")[:1].isupper() or line == "#"]
        kept = (line.replace("# ", "", 1) for line in lines if line not in prose)
        empty.write(name, "\n".join(kept).replace("target: lake", "target: lake, stage: raw"))
    assert empty("validate --env prod --json").json["jobs"] == ["artist", "invoice"]
