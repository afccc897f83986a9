"""The Python API, where it differs from the commands."""

import datetime as dt
import inspect
import pickle
import re
from pathlib import Path

import pytest

import loadbook
from loadbook import Cancel, Project, SpecError
from tests.cli.driver import PROTECTED, SITE
from tests.cli.reference import COMMANDS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "python.md"


def test_every_export_exists_and_is_documented():
    page = PAGE.read_text(encoding="utf-8")
    for name in loadbook.__all__:
        assert getattr(loadbook, name).__name__ == name
        assert name in page
    assert not hasattr(loadbook, "Projct")


def test_methods_and_keywords_are_named_as_commands_and_options_are():
    page = PAGE.read_text(encoding="utf-8")
    differently = dict(re.findall(r"^\| `(\w+).*` \| `(?:Project\.)?(\w+)\(", page, re.MULTILINE))
    for name, method in inspect.getmembers(Project, inspect.isroutine):
        if name.startswith("_") or name == "open":
            continue
        command = next((one for one, its in differently.items() if its == name), name)
        flags = {flag for one in COMMANDS[command].params for flag in one.opts}
        for one in inspect.signature(method).parameters.values():
            if one.kind == one.KEYWORD_ONLY and f"--{one.name.replace('_', '-')}" not in flags:
                assert re.search(rf"\b{one.name}[=`]", page), f"{name}({one.name}=)"


def test_a_run_is_silent_and_returns_its_failures(shop, capsys):
    shop.edit("jobs/shop.yaml", "table: lines", "table: gone")
    project = pickle.loads(pickle.dumps(Project.open(shop.path, env="dev")))
    result = project.run(date=dt.date(2026, 10, 1), trigger="tick 7")
    assert isinstance(result, loadbook.RunResult)
    assert (result.succeeded, result.left_to_do) == (False, ("lines",))
    (entry,) = project.log(select="people")
    assert (entry.business_date, entry.trigger, entry.rows_written) == ("2026-10-01", "tick 7", 2)
    assert capsys.readouterr() == ("", "")


def test_plan_returns_problems_and_apply_raises_them(shop):
    shop.edit("jobs/shop.yaml", "table: lines", "table: gone")
    project = Project.open(shop.path)
    assert project.validate().problems == ()
    with pytest.raises(SpecError) as raised:
        project.apply()
    assert tuple(raised.value.problems) == project.plan().problems != ()


def test_a_caller_can_stop_a_run_and_is_warned_of_unapplied_files(shop, caplog):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    project = Project.open(shop.path, "prod")
    project.apply()
    shop.edit("jobs/shop.yaml", "crm", "sales")
    stop = Cancel()
    stop.fire("Enough.")
    assert project.run(stop=stop).status == "stopped"
    assert "differ from the catalog" in caplog.text
