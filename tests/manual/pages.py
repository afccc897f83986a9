"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/README.md"))


class Block(NamedTuple):
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def read(page):
    return page.read_text(encoding="utf-8")


def title(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(*languages, pages=PAGES):
    fence = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
    return [
        Block(page.name, found.string.count("\n", 0, found.start()) + 1, found[2])
        for page in pages
        for found in fence.finditer(read(page))
        if found[1] in languages
    ]


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n".replace("|  ", "| ") for line in cells)
