"""What happens to a project over the years: upgrades, renames, and users with fewer rights."""

import errno
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest

from loadbook.control import catalog
from tests.cli.driver import PROTECTED, SITE, Said

JOBS = "jobs/shop.yaml"
CONTROL = ".loadbook/control.db"


def publish_as_a_later_release(shop, monkeypatch, change, env):
    to_document = catalog.to_document

    def later(specs):
        document = to_document(specs)
        change(document)
        return document

    with monkeypatch.context() as patch:
        patch.setattr(catalog, "to_document", later)
        shop(f"apply --env {env}")


@pytest.mark.parametrize("env", ["dev", "prod"])
@pytest.mark.parametrize(
    "change",
    [
        lambda document: document["jobs"]["people"].update(novelty=1),
        lambda document: document.update(novelty={"one": {}}),
    ],
    ids=["field", "section"],
)
def test_a_catalog_from_a_later_release_asks_for_an_upgrade(shop, monkeypatch, change, env):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    publish_as_a_later_release(shop, monkeypatch, change, env)
    for command in ("run", "reset orders", "status", "log -s people", "export out"):
        said = shop(f"{command} --env {env}", 2).err
        assert all(part in said for part in ("Upgrade loadbook", "novelty", f"apply --env {env}"))
    assert "Upgrade loadbook" in shop(f"plan --env {env} --json").json["warnings"][0]["message"]

    shop(f"apply --env {env}")
    shop(f"run --env {env}")
    assert [one["changes"] for one in shop(f"history --env {env} --json").json] == [None, None]


def test_a_removed_job_that_another_release_logged_can_be_asked_for(shop):
    shop("run")
    shop.sql("UPDATE attempts SET spec = json_set(spec, '$.novelty', 1)", CONTROL)
    shop.edit(JOBS, "  people: {table: people, tags: [crm]}\n", "")
    shop("apply")
    assert [one["job"] for one in shop("log -s people --json").json] == ["people"]


def test_the_way_to_restore_a_catalog_names_its_environment(shop):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    shop("apply --env prod")
    shop.sql("UPDATE catalog_jobs SET source_table = 'other'", CONTROL)
    assert "`loadbook apply --env prod`" in shop("run --env prod", 2).err


@pytest.mark.parametrize("command", ["discover shop --write", "add shop extra"])
@pytest.mark.parametrize(("env", "steps"), [("dev", ["run"]), ("prod", ["apply", "run"])])
def test_the_advice_after_writing_a_load_gets_it_loaded(shop, command, env, steps):
    shop.write("loadbook.yaml", SITE + PROTECTED)
    shop(f"apply --env {env}")
    shop.sql("CREATE TABLE extra (id INTEGER PRIMARY KEY); INSERT INTO extra VALUES (7)")

    advice = re.findall(r"(?:Next|Then): loadbook (.+)", shop(f"{command} --env {env}").out)
    for step in advice:
        shop(step)

    assert [step.split()[0] for step in advice] == steps
    assert [one["rows_written"] for one in shop(f"log -s extra --env {env} --json").json] == [1]


def test_a_ruined_control_file_says_what_starting_anew_costs(shop):
    shop.write(CONTROL, "ruined" * 1000)
    assert "loses history, but no data" in shop("run", 2).err


def test_the_unlisted_default_environment_is_explained(shop):
    shop.write("loadbook.yaml", SITE + "environments: {prod: {protected: true}}")
    assert "environments.dev.connections" in shop("apply --env prod", 2).err
    unused = "dev: {connections: {lake: {path: unused}}}"
    shop.edit("loadbook.yaml", "{prod:", f"{{{unused}, prod:")
    shop("apply --env prod")


def test_a_second_rename_cannot_leave_the_table_behind(shop):
    shop("run --date 2026-10-01")
    shop.edit(JOBS, "orders: {", "sales: {renamed_from: orders, ")
    shop("run --date 2026-10-02")
    shop.edit(JOBS, "sales: {renamed_from: orders, ", "deals: {renamed_from: sales, ")
    for command in ("plan", "apply", "run"):
        [problem] = shop(f"{command} --json", 2).json["problems"]
        assert (problem["job"], problem["line"]) == ("deals", 4)
        assert "`target_table: orders`" in problem["message"]

    shop.edit(JOBS, "deals: {", "deals: {target_table: orders, ")
    shop("run --date 2026-10-03")
    assert [one["rows_written"] for one in shop("log -s deals --json").json] == [3, 0, 0]


def test_tidying_away_renamed_from_warns_that_the_table_changes(shop):
    shop.edit(JOBS, "orders: {", "sales: {renamed_from: orders, ")
    shop("apply")
    shop.edit(JOBS, "renamed_from: orders, ", "")
    for command in ("plan", "run"):
        assert "`target_table: orders`" in shop(command).text


def test_a_selection_lasts_until_the_next_option(shop):
    jobs = shop("run default -s people orders lines --exclude lines orders --json").json["jobs"]
    assert [one["job"] for one in jobs] == ["people"]
    assert "`loadbook run default -s" in shop("run -s people default", 2).err


def as_a_reader(shop, command):
    bound_by_modes = []
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root ignores file modes, and setpriv is not here to change that")
        without = "-dac_override,-dac_read_search"
        bound_by_modes = ["setpriv", f"--bounding-set={without}", f"--inh-caps={without}"]
    words = [*bound_by_modes, sys.executable, "-m", "loadbook", *command.split()]
    done = subprocess.run(words, cwd=shop.path, capture_output=True, text=True, check=False)
    return Said(done.returncode, done.stdout, done.stderr)


@contextmanager
def read_only(folder):
    modes = {path: path.stat().st_mode for path in (folder, *folder.rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


@pytest.mark.slow
def test_questions_need_only_read_access(shop, tmp_path):
    shop("run")
    with read_only(shop.path):
        for command in ("status", "log", "history", "plan", f"export {tmp_path / 'out'}"):
            said = as_a_reader(shop, command)
            assert said.status == 0, said.text
        refused = as_a_reader(shop, "run")
    assert refused.status == 2
    assert "may write to it" in refused.err


@pytest.mark.slow
def test_a_reader_sees_what_is_still_in_a_writers_log(shop):
    shop("run")
    with closing(sqlite3.connect(shop.path / CONTROL, isolation_level=None)) as writer:
        writer.execute("UPDATE attempts SET error = 'just now'")
        with read_only(shop.path):
            assert {one["error"] for one in as_a_reader(shop, "log --json").json} == {"just now"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("closed", "mode"),
    [("orders", 0), ("orders", 0o555), ("orders/_delta_log", 0), ("orders/_delta_log", 0o555)],
)
def test_the_folder_that_lacks_rights_is_named(shop, closed, mode):
    shop("run")
    shop.sql("INSERT INTO orders VALUES (8, 1, '2025-01-01 00:00:00')")
    folder = shop.path / "lake" / closed
    folder.chmod(mode)
    try:
        said = as_a_reader(shop, "run --again -s orders")
    finally:
        folder.chmod(0o755)
    assert f"cannot use {folder} (Permission denied)" in said.text


@pytest.mark.parametrize("code", ["SQLITE_IOERR_SHMSIZE", "SQLITE_CANTOPEN"])
def test_a_full_disk_is_named_though_sqlite_does_not(shop, monkeypatch, code):
    shop("apply")
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = code
    monkeypatch.setattr(sqlite3, "connect", Mock(side_effect=error))
    assert "is full" not in shop("status", 2).err
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: Mock(free=4096))
    for command in ("run", "status", "maintain"):
        said = shop(command, 2).err
        assert ("Its disk is full" in said, "control:" in said) == (True, False)


def test_no_room_for_the_control_folder_is_no_fault_of_the_spec(shop, monkeypatch):
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    assert "Its disk is full" in shop("apply", 2).err
