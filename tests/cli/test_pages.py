"""The tutorial is done as its page says."""

import re
from pathlib import Path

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
