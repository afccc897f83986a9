"""The manual's examples meet the real readers. tests/cli/test_pages.py follows the tutorial."""

import json
import re
import shlex
import tomllib
from textwrap import indent

import pytest
import typer
import yaml

from loadbook import Project
from loadbook.cli.app import _one_selector_each
from tests.cli.driver import Folder
from tests.cli.reference import COMMANDS
from tests.manual.control_tables import empty_database
from tests.manual.pages import EXAMPLES, PAGES, ROOT, blocks, read, title

# What an example may take for granted. The first three are always there, and the rest if named.
CONNECTIONS = {
    "crm": "{type: postgres, host: localhost, database: crm, user: reader}",
    "drop": "{type: files, path: incoming}",
    "lake": "{type: delta, path: lake}",
    "shop": "{type: sqlite, path: shop.sqlite}",
    "mart": "{type: duckdb, path: mart.duckdb}",
    "mail": "{type: smtp, host: localhost, sender: loads@example.com}",
}
SECTIONS = {"name": "manual", "stages": "[raw, detail]", "defaults": "{source: crm, target: lake}"}
JOBS = {
    "raw_invoice": "{source: crm, table: invoice, tags: [sales], owner: finance}",
    "prices": "{source: crm, table: prices, pattern: cdc_merge, keys: [id]}",
    "in_detail": "{source: crm, table: detail, stage: detail}",
}
FILES = {"sql/tidy.sql": "SELECT :day", "notebooks/forecast.ipynb": '{"cells": []}'}
SPECS = [  # the tutorial and the importer's mapping have tests of their own
    block
    for block in blocks("yaml", "csv")
    if block.page != "tutorial.md" and "  from: ExtractionConfig" not in block.text
]
RUN_ELSEWHERE = {"airflow.md", "deploying.md", "tasks.md", "contributing.md"}
INVOICES = """
CREATE TABLE invoice (id INTEGER PRIMARY KEY, Total INTEGER, updated_at DATETIME);
INSERT INTO invoice VALUES (1, 10, '2026-01-05 09:00:00'), (2, 30, '2026-02-05 09:00:00');
"""
SHOP = """\
connections: {shop: {type: sqlite, path: shop.sqlite}, lake: {type: delta, path: lake}}
batches: {nightly: {}}
loads:
  raw_invoice: {table: invoice, pattern: incremental_by_watermark, keys: id, watermark: updated_at}
"""


def named_file(block):
    found = re.match(r"# (\S+/\S+)\n", block.text)
    return found and found[1]


def completed(text):
    """The example as it is written, with what it leaves out around it."""
    given = yaml.safe_load(text) or {}
    typed = [name for name, one in given.items() if isinstance(one, dict) and "type" in one]
    if set(typed) - {"secrets", "control"}:
        return completed("connections:\n" + indent(text, "  "))
    if "source:" not in text:
        text = re.sub(r"(?m)^( +)files:", r"\1source: drop\n\g<0>", text)
    if "connections" not in given:
        text += "connections:\n"
    for number, (name, fields) in enumerate(CONNECTIONS.items()):
        if (number < 3 or name in text) and name not in given.get("connections", {}):
            text = re.sub(r"(?m)^connections:\n", rf"\g<0>  {name}: {fields}\n", text)
    return text + "".join(f"{key}: {one}\n" for key, one in SECTIONS.items() if key not in given)


@pytest.mark.parametrize("block", SPECS, ids=str)
def test_a_spec_is_valid(block, tmp_path):
    folder = Folder(tmp_path)
    if block.page == "README.md":
        folder.write("loadbook.yaml", block.text)
    else:
        folder.write(named_file(block) or "loadbook.yaml", block.text)
        folder.write("loadbook.yaml", completed("# shop\n" if named_file(block) else block.text))
        jobs = [f"{name}: {one}" for name, one in JOBS.items() if f"\n  {name}:" not in block.text]
        folder.write("jobs/granted.yaml", f"loads: {{{', '.join(jobs)}}}")
        code = {named_file(one): one.text for one in blocks("python") if named_file(one)}
        for name, text in (FILES | code).items():
            folder.write(name, text)
    assert list(Project.open(tmp_path).validate().problems) == []


def command_lines(page):
    """In code blocks and in sentences. The generated reference has usages, which are not calls."""
    text = read(page).partition("<!-- The rest is written")[0]
    code = [one.text for one in blocks("sh", "console", "text", "", pages=[page])]
    code += re.findall(r"(?m)^    loadbook .*", text)
    called = r"(?m)(?:^ *|\$ |&& |bin/|\*  )loadbook ([a-z][^>&|\n]*)"
    return re.findall(called, "\n".join(code)) + re.findall(r"`loadbook ([a-z][^`]*)`", text)


@pytest.mark.parametrize("page", PAGES + EXAMPLES, ids=title)
def test_commands_parse(page):
    for line in command_lines(page):
        line = re.sub(r"\bN\b", "1", re.sub(r"\[[A-Z]+\]", "", line))
        name, *words = _one_selector_each(shlex.split(line, comments=True))
        assert name in COMMANDS, line
        if words:  # a sentence may name a command without its arguments
            try:
                COMMANDS[name].make_context(name, words)
            except typer.TyperException as error:
                pytest.fail(f"loadbook {line}: {error.format_message()}")


def test_commands_are_found_in_every_kind_of_place():
    found = {line.strip() for page in PAGES for line in command_lines(page)}
    assert {
        "discover crm --write   # proposes a load per table, with keys, watermark and pattern",
        "verify -s orders",
        "rollback raw_invoice --run 41",
        "run --due --project /srv/music --env prod",
        "rejects JOB --retry",
    } <= found


def test_queries_run_on_the_control_database():
    text = "".join(block.text for block in blocks("sql") if block.page != "tutorial.md")
    queries = re.findall(r"(?ms)^SELECT .*?;", text)
    assert queries
    with empty_database() as db:
        for query in queries:
            assert db.exec_driver_sql(query).all() == []


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Folder(tmp_path)
    folder.write("loadbook.yaml", SHOP)
    folder.sql(INVOICES)
    return folder


@pytest.mark.parametrize(
    "block", [one for one in blocks("python") if one.page not in RUN_ELSEWHERE], ids=str
)
def test_python_runs(block, shop):
    project = Project.open(shop.path)
    assert project.run("nightly", date="2026-09-30").succeeded
    exec(block.text, {"project": project})
    assert len(project.log()) > 1


def test_the_task_runs(shop):
    [block] = [one for one in blocks("python") if one.page == "tasks.md"]
    [spec] = [one for one in blocks("yaml") if one.page == "tasks.md"]
    shop.write(named_file(block), block.text)
    shop.write("jobs/tasks.yaml", "tasks:\n" + re.search(r"  big_orders: .*", spec.text)[0])
    shop("run")
    assert shop.table("big_orders")["Total"].to_pylist() == [30]


def test_the_rest_parses():
    for block in blocks("python"):
        compile(block.text, str(block), "exec")
    for block in blocks("json"):
        json.loads(block.text)
    [points] = [tomllib.loads(block.text)["project"] for block in blocks("toml")]
    example = tomllib.loads(read(ROOT / "examples" / "plugin" / "pyproject.toml"))
    assert points["entry-points"] == example["project"]["entry-points"]
