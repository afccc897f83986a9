"""Files as a user meets them: in specs, and through the commands."""

import json
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from loadbook import Project
from loadbook.spec.files import read_specs
from loadbook.spec.formats import Format
from loadbook.spec.values import field_names
from tests.targets.places import DeltaPlace

ROOT = Path(__file__).parents[2]
TOP = """name: p
connections:
  drop: {type: files, path: incoming}
  shop: {type: sqlite, path: shop.db}
  lake: {type: delta, path: lake}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def read(folder, table, *columns):
    held = DeltaPlace({}, folder / "lake").read(table)
    return sorted(zip(*(held[name].to_pylist() for name in columns), strict=True))


def test_format_may_be_nested_flat_or_a_column_and_merges_with_defaults(tmp_path):
    loads = """defaults: {source: drop, format: {encoding: latin1}}
loads:
  nested: {files: a.txt, format: {type: tsv, delimiter: "\\t", dates: dmy}}
  flat: {files: ./a.txt, format: csv, delimiter: tab, dates: DD/MM/YYYY}
  table: {source: shop, table: t}
"""
    rows = "name,files,format,delimiter,dates,sheet\nrow,a.txt,csv,tab,day_first,\n"
    checked = read_specs(write(tmp_path, {"loadbook.yaml": TOP + loads, "jobs/a.csv": rows}), None)
    assert checked.problems == []
    wanted = Format(type="csv", delimiter="\t", dates="day_first", encoding="iso8859-1")
    formats = {name: job.format for name, job in checked.specs.jobs.items()}
    assert formats == {"nested": wanted, "flat": wanted, "row": wanted, "table": None}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("source: drop", "`files` is missing"),
        ("source: drop, table: t", "takes `files` and not `table`"),
        ("source: shop, files: a", "takes `table` and not `files`"),
        ("source: drop, files: a, table: t", "reads one thing"),
        ("source: drop, file: a", "Did you mean 'files'"),
        ("source: drop, files: ../a.csv", "not below"),
        ("source: drop, files: /a.csv", "not below"),
        ("source: shop, table: t, sheet: x", "`format` means nothing"),
        ("source: drop, files: a, partition: n", "`partition` means nothing"),
        ("source: drop, files: a, encoding: klingon", "not a known encoding"),
        ("source: drop, files: a, delimiter: ab", "cannot separate"),
        ("source: drop, files: a, format: {dates: european}", "day_first"),
        ("source: drop, files: a, format: {shet: x}", "Did you mean 'sheet'"),
    ],
)
def test_a_faulty_load_is_one_problem(tmp_path, fields, words):
    write(tmp_path, {"loadbook.yaml": f"{TOP}loads:\n  a: {{{fields}}}\n"})
    (problem,) = read_specs(tmp_path, None).problems
    assert words in problem.message
    assert problem.line == 7


def test_the_manual_names_every_setting():
    manual = (ROOT / "docs/files.md").read_text()
    assert [name for name in field_names(Format) if f"| `{name}` |" not in manual] == []


def test_discover_proposes_a_load_for_each_family_of_files(tmp_path, no_settling):
    names = (
        "prices_2024-01.csv",
        "prices_2024-02.csv",
        "prices_old.csv",
        "sales/2024/01.csv",
        "a.pdf",
    )
    files = {f"incoming/{name}": f"n\n{number}\n" for number, name in enumerate(names)}
    project = Project.open(write(tmp_path, {"loadbook.yaml": TOP, **files}))
    assert [(p.name, p.table, p.pattern) for p in project.discover("drop", write=True).loads] == [
        ("prices", "prices_[0-9]*.csv", "append"),
        ("prices_old", "prices_old.csv", "full_reload"),
        ("sales", "sales/*/*.csv", "append"),
    ]
    assert project.discover("drop").loads == ()
    assert project.run().status == "succeeded"
    assert read(tmp_path, "prices", "n") == [(0,), (1,)]


def test_discover_leaves_out_what_a_wider_pattern_loads(tmp_path):
    load = 'loads:\n  a: {source: drop, files: "*.csv"}\n'
    write(tmp_path, {"loadbook.yaml": TOP + load, "incoming/x_1.csv": "n\n1\n"})
    found = Project.open(tmp_path).discover("drop")
    assert (found.loads, [one.job for one in found.skipped]) == ((), ["a"])


def test_plan_checks_the_columns_of_the_files(tmp_path):
    load = "loads:\n  a: {source: drop, files: a.csv, pattern: snapshot_merge, keys: [skus]}\n"
    write(tmp_path, {"loadbook.yaml": TOP + load, "incoming/a.csv": "sku,n\nx,1\n"})
    (problem,) = Project.open(tmp_path).plan().problems
    assert "Did you mean 'sku'" in problem.message


@pytest.mark.slow
def test_the_vendor_drop_example(tmp_path):
    folder = tmp_path / "example"
    ignored = shutil.ignore_patterns("lake", ".loadbook")
    shutil.copytree(ROOT / "examples/vendor-drop", folder, ignore=ignored)

    def loadbook(*arguments):
        command = [sys.executable, "-m", "loadbook", *arguments, "--json"]
        return json.loads(subprocess.run(command, cwd=folder, check=True, stdout=-1).stdout)

    loadbook("run")
    assert read(folder, "stock", "SKU", "On_hand") == [("00101", 5200), ("00102", 14), ("00203", 3)]
    assert read(folder, "shipments", "id", "status") == [(1, "delivered"), (2, "packed")]
    shutil.copytree(folder / "later", folder / "incoming", dirs_exist_ok=True)
    assert loadbook("run", "--again")["status"] == "succeeded"
    assert read(folder, "prices", "SKU", "Name", "Price", "Valid_From") == [
        ("00101", "Dübel 8 mm", Decimal("0.12"), date(2026, 3, 2)),
        ("00102", "Säge", Decimal("21.9"), date(2026, 3, 16)),
        ("00103", "Gerüst", 1249, date(2026, 3, 16)),
        ("00201", "Hinge, brass", Decimal("3.4"), date(2026, 3, 2)),
        ("00203", "Ladder", 89, date(2026, 3, 9)),
    ]
    ((reason,),) = read(folder, "prices_rejects", "_lb_reason")
    assert "prices/west_2026-03.csv, line 3" in reason
