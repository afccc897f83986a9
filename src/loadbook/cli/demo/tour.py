"""Tell the demo's story through the real commands, as a user would type them."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from loadbook.cli.demo import shop
from loadbook.cli.screen import Screen
from loadbook.engine.planning.scaffold import ignore_state
from loadbook.errors import LoadbookError

Execute = Callable[[Sequence[str]], int]

_NEXT = {
    "loadbook status": "how each job stands",
    "loadbook history": "the fix, on the record",
    "loadbook discover shop --write": "one table still has no load",
    "loadbook plan": "what would change, and what it would read",
    "loadbook run": "loads the new table, and only that",
}


def tour(screen: Screen, named: Path | None, execute: Execute) -> dict[str, object]:
    folder, now = _new_folder(named), datetime.now()
    yesterday, today = ((now - timedelta(days=back)).date().isoformat() for back in (1, 0))
    jobs = folder / "jobs" / "shop.yaml"
    jobs.parent.mkdir()
    jobs.write_text(shop.JOBS, encoding="utf-8")
    (folder / "loadbook.yaml").write_text(shop.PROJECT, encoding="utf-8")
    ignore_state(folder)
    shop.open_shop(folder / "shop.sqlite", now)
    steps: list[dict[str, object]] = []

    def chapter(title: str, story: str) -> None:
        screen.line()
        screen.line((f"== {title}", "bold magenta"))
        screen.paragraph(story)

    def type_in(*arguments: str, expect: int = 0) -> None:
        command = shlex.join(["loadbook", *arguments])
        screen.line()
        screen.command("$", command)
        with _inside(folder):
            status = execute(arguments)
        steps.append({"command": command, "exit_status": status})
        if status != expect:
            raise LoadbookError(f"The demo stops here: `{command}` ended with status {status}.")

    chapter(
        "1. Loads are rows of facts",
        f"{folder.name}/ holds a generated shop in SQLite, and this file, jobs/shop.yaml, which "
        "loads it into Delta Lake in two stages. One table's name is mistyped.",
    )
    screen.line()
    for line in shop.JOBS.splitlines():
        screen.line((f"    {line}".rstrip(), "bold red" if "ordres" in line else "dim"))
    chapter("2. A failure", "One job fails. The rest of its stage finishes, and the next waits.")
    type_in("run", "--date", yesterday, expect=1)
    jobs.write_text(shop.JOBS.replace("ordres", "orders"), encoding="utf-8")
    chapter("3. A resume", "We mend the name and give the same command. Nothing is done twice.")
    type_in("run", "--date", yesterday)
    shop.trade(folder / "shop.sqlite", now)
    chapter(
        "4. An incremental load",
        f"A day passes: {shop.SHIPPED_TODAY} orders ship and {shop.PLACED_TODAY} are placed. "
        f"Of over {shop.ORDERS:,} orders, only those are written.",
    )
    type_in("run", "--date", today)
    chapter("5. The record", "Every attempt is kept, with its rows and its watermark.")
    type_in("log", "-s", "orders")
    chapter("Your turn", "The project is yours to change. Its tables are in lake/.")
    _next_steps(screen, folder)
    return {"project": folder, "steps": steps}


def _next_steps(screen: Screen, folder: Path) -> None:
    screen.line()
    if not shutil.which("loadbook"):  # as after `make demo`
        screen.command(
            "   ", f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"'
        )
    near = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    screen.command("   ", f"cd {shlex.quote(str(near))}")
    width = max(map(len, _NEXT))
    for command, why in _NEXT.items():
        screen.line("    ", (f"{command:<{width}}", "bold cyan"), (f"  # {why}", "dim"))
    screen.line()
    screen.command("For your own data, start with:", "loadbook init my_project")


def _new_folder(named: Path | None) -> Path:
    """Never one that holds anything: an earlier demo may have become someone's work."""
    if named is not None:
        named.mkdir(parents=True, exist_ok=True)
        if any(named.iterdir()):
            raise LoadbookError(f"{named} is not empty. Name a new folder for the demo.")
        return named.resolve()
    names = (f"loadbook-demo-{n}" if n > 1 else "loadbook-demo" for n in count(1))
    folder = Path.cwd() / next(name for name in names if not os.path.lexists(name))
    folder.mkdir()
    return folder


@contextmanager
def _inside(folder: Path) -> Iterator[None]:
    """The user's own project and environment must not be what the demo runs."""
    theirs = {n: os.environ.pop(n) for n in ("LOADBOOK_PROJECT", "LOADBOOK_ENV") if n in os.environ}
    try:
        with chdir(folder):
            yield
    finally:
        os.environ.update(theirs)
