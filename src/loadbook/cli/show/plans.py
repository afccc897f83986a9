"""What `plan` and `apply` say."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from loadbook.cli import words
from loadbook.cli.call import Call, show_problems
from loadbook.cli.screen import Screen
from loadbook.engine.planning.plan import Plan
from loadbook.spec.diff import Difference

_SIGNS = {
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "changed": ("~", "yellow"),
    "renamed": ("~", "yellow"),
}
_PLURALS = {"batch": "batches"}


def planned(call: Call, plan: Plan) -> None:
    screen = call.screen
    _body(screen, plan, against=plan.catalog_version)
    if plan.problems:
        show_problems(screen, plan.problems)
        problems = words.count(len(plan.problems), "problem")
        screen.line((f"{problems}, so `apply` would publish nothing.", "bold red"))
    elif plan.catalog_edited:
        screen.line(("The catalog was edited by hand, and nothing will run from it.", "bold red"))
        screen.command("Restore it from the files with:", call.spell("apply"))
    elif plan.changes:
        screen.command(f"{_checked(plan)} Publish with:", call.spell("apply"))
    else:
        screen.line(f"{_checked(plan)} The files match catalog version {plan.catalog_version}.")


def applied(call: Call, plan: Plan) -> None:
    screen, version = call.screen, plan.catalog_version or 1
    _body(screen, plan, against=version - plan.published)
    if not plan.published:
        screen.line(f"{_checked(plan)} Nothing to publish: the files match version {version}.")
        return
    restored = ", which undoes the edit by hand" if plan.catalog_edited else ""
    screen.line(f"{_checked(plan)} ", (f"Published catalog version {version}{restored}.", "green"))


def differences(screen: Screen, changes: Sequence[Difference], *, most: int) -> None:
    """A line for each changed field. What was added or removed is listed, up to `most` names."""
    whole = sorted((c for c in changes if not c.fields), key=lambda change: change.change)
    for (change, kind), group in groupby(whole, key=lambda one: (one.change, one.kind)):
        names = [one.name for one in group]
        noun = kind if len(names) == 1 else f"{len(names):,} {_PLURALS.get(kind, f'{kind}s')}:"
        kept = " (loaded data stays)" if (change, kind) == ("removed", "job") else ""
        screen.paragraph(_SIGNS[change], f" {noun} {words.some(names, most)}{kept}", indent=2)
    for one in changes:
        if one.fields:
            screen.line("  ", _SIGNS[one.change], f" {one.kind} {one.name}")
        for name, old, new in one.shown():
            screen.paragraph(f"{name}: ", (old, "red"), " -> ", (new, "green"), indent=6)


def _checked(plan: Plan) -> str:
    tasks = f" and {words.count(len(plan.tasks), 'task')}" if plan.tasks else ""
    return f"Checked {words.count(len(plan.loads), 'load')}{tasks}."


def _body(screen: Screen, plan: Plan, against: int | None) -> None:
    if plan.changes:
        title = f"Changes from catalog version {against}" if against else "The first version"
        screen.line((title, "bold"))
        differences(screen, plan.changes, most=len(plan.changes) if against else words.SCREENFUL)
        screen.line()
    _rules(screen, plan)
    _reads(screen, plan)
    show_problems(screen, plan.warnings, warn=True)


def _rules(screen: Screen, plan: Plan) -> None:
    jobs_by_rule = defaultdict(list)
    for load in plan.loads:
        for rule in load.rules:
            jobs_by_rule[rule].append(load.job)
    if jobs_by_rule:
        screen.line(("Columns", "bold"))
        for rule, jobs in jobs_by_rule.items():
            screen.paragraph((f"{words.some(jobs, 3)}: ", "cyan"), rule, indent=2)
        screen.line()


def _reads(screen: Screen, plan: Plan) -> None:
    """Of many loads, only those that change or start over, and of these the costliest."""
    shown = list(plan.loads)
    if len(shown) > words.SCREENFUL:
        changed = {change.name for change in plan.changes if change.kind == "job"}
        shown = [load for load in shown if load.rereads or load.job in changed]
        shown.sort(key=lambda load: (not load.rereads, -(load.estimated_rows or 0)))
        del shown[words.SCREENFUL :]
    if not shown:
        return
    screen.line(("The next run", "bold"))
    screen.table(
        ["job", ">rows (est.)", "reads"],
        [
            [load.job, words.number(load.estimated_rows), (load.reads, "yellow" * load.rereads)]
            for load in shown
        ],
        indent=2,
    )
    if len(shown) < len(plan.loads):
        screen.line((f"  and {len(plan.loads) - len(shown):,} more, which --json lists", "dim"))
    if again := [load for load in plan.loads if load.rereads]:
        sizes = [load.estimated_rows for load in again if load.estimated_rows is not None]
        unknown = ", and more that the source cannot estimate" * (len(sizes) < len(again))
        size = f": {words.estimate(sum(sizes))}{unknown}" if sizes else ""
        screen.line((f"  It re-reads {words.count(len(again), 'table')} whole{size}.", "yellow"))
    screen.line()
