"""Whole stories, on Chinook and on the demo's shop."""

import json
import shlex

import pytest

from tests.cli.driver import Folder

CHINOOK_JOBS = """\
defaults: {source: shop, target: lake, stage: 1}
loads:
  artist: {table: Artist}
  album: {table: Album}
  customer: {table: Customer}
  invoice: {table: Invoices}
  invoice_line: {table: InvoiceLine, stage: 2}
"""


def site(source):
    connections = {"shop": source, "lake": {"type": "delta", "path": "lake"}}
    return json.dumps({"name": "music", "connections": connections})


def stages(said):
    return [tuple(stage.values()) for stage in said.json["stages"]]


def test_a_typo_fails_one_job_and_the_same_date_resumes(empty, chinook):
    source = {"type": "sqlite", "path": str(chinook / "Chinook_Sqlite.sqlite")}
    empty.write("loadbook.yaml", site(source))
    empty.write("jobs/shop.yaml", CHINOOK_JOBS)

    (problem,) = empty("apply --json", 2).json["problems"]
    assert (problem["file"], problem["line"], problem["job"]) == ("jobs/shop.yaml", 6, "invoice")
    assert "'Invoice'" in problem["message"]
    assert empty("history --json").json == []

    first = empty("run --date 2026-10-01 --json", 1)
    assert (first.json["run"], first.json["status"]) == (1, "failed")
    assert stages(first) == [("1", 4, 3, 1)]
    empty.edit("jobs/shop.yaml", "Invoices", "Invoice")
    assert stages(empty("run --date 2026-10-01 --json")) == [("1", 1, 1, 0), ("2", 1, 1, 0)]
    assert stages(empty("run --date 2026-10-01 --json")) == [("1", 0, 0, 0), ("2", 0, 0, 0)]

    log = empty("log --json").json
    keys = ("job", "attempt", "status", "rows_read", "rows_written", "catalog_version")
    assert sorted(tuple(entry[key] for key in keys) for entry in log) == [
        ("album", 1, "succeeded", 347, 347, 1),
        ("artist", 1, "succeeded", 275, 275, 1),
        ("customer", 1, "succeeded", 59, 59, 1),
        ("invoice", 1, "failed", 0, 0, 1),
        ("invoice", 2, "succeeded", 412, 412, 2),
        ("invoice_line", 1, "succeeded", 2240, 2240, 2),
    ]
    assert ["'Invoice'" in entry["error"] for entry in log if entry["error"]] == [True]
    types = empty.table("invoice").schema
    assert str(types.field("Total").type) == "decimal128(10, 2)"
    assert str(types.field("InvoiceDate").type) == "timestamp[us]"


def test_discover_then_run_copies_chinook_from_postgres(empty, chinook, postgres):
    script = (chinook / "Chinook_PostgreSql.sql").read_text(encoding="utf-8-sig")
    postgres.execute(script.partition("\\c chinook;")[2])
    empty.write("loadbook.yaml", site(postgres.connection))

    loads = empty("discover shop --write --json").json["loads"]
    assert [(load["pattern"], bool(load["keys"])) for load in loads] == [("full_reload", True)] * 11
    empty("run")

    total = 0
    for load in loads:
        keys = load["keys"]
        landed = empty.table(load["name"]).drop_columns(["_lb_run", "_lb_loaded_at"]).to_pylist()
        landed.sort(key=lambda row, keys=keys: [row[key] for key in keys])
        held = postgres.query(f"SELECT * FROM {load['table']} ORDER BY {', '.join(keys)}")
        assert [tuple(row.values()) for row in landed] == held
        total += len(held)
    assert total == 15_607
    assert empty("discover shop --write --json").json["loads"] == []


@pytest.mark.slow
def test_the_demo_tells_its_story_and_leaves_a_project(empty, monkeypatch):
    empty.write("loadbook-demo/mine.txt", "keep")
    monkeypatch.setenv("LOADBOOK_PROJECT", str(empty.path / "elsewhere"))
    monkeypatch.setenv("LOADBOOK_ENV", "prod")
    said = empty("demo --json")
    monkeypatch.undo()

    assert [file.name for file in (empty.path / "loadbook-demo").iterdir()] == ["mine.txt"]
    assert said.json["project"] == str(empty.path / "loadbook-demo-2")
    made = Folder(empty.path / "loadbook-demo-2")
    keys = ("run", "attempt", "status", "rows_inserted", "rows_updated")
    assert [tuple(entry[key] for key in keys) for entry in made("log -s orders --json").json] == [
        (1, 1, "failed", 0, 0),
        (1, 2, "succeeded", 20_000, 0),
        (2, 1, "succeeded", 25, 40),
    ]
    offered = said.err.partition("cd loadbook-demo-2\n")[2].partition("\n\n")[0].splitlines()
    for line in offered:
        made(shlex.join(shlex.split(line, comments=True)[1:]))
    assert made.table("reviews").num_rows == 300


def test_the_demo_refuses_a_named_folder_that_holds_files(shop):
    assert "not empty" in shop("demo --project .", 2).err
