"""Catalog versions, and how any two differ."""

from collections import Counter

from loadbook.control.catalog import CatalogEdited, CatalogUnreadable
from loadbook.insight.history import NO_SPECS, change_counts, runs_under
from loadbook.spec.diff import Difference, diff
from loadbook.spec.documents import stated_fields
from loadbook.spec.project import Specs
from loadbook.web.visit import NotFound, View, Visit

_PAGE, _LISTED = 50, 15


def versions(visit: Visit) -> View:
    catalog = visit.control.catalog
    every = {one.version: one for one in catalog.versions()}
    number, against = visit.number("version"), visit.number("against")
    number = max(every) if number is None else number
    against = number - 1 if against is None else against
    for wanted in (number, against or number):
        if wanted not in every:
            raise NotFound(f"The catalog has no version {wanted}. The newest is {max(every)}.")
    unreadable, changes = None, []
    old = new = NO_SPECS
    try:
        old, new = catalog.read(against) if against else old, catalog.read(number)
        changes = sorted(diff(old, new), key=lambda one: one.change == "added")
    except (CatalogEdited, CatalogUnreadable) as error:
        unreadable = str(error)
    paging = visit.paging(len(changes), _PAGE)
    newest = (
        min(number + _LISTED // 2, max(every)) if number <= max(every) - _LISTED else max(every)
    )
    listed = [every[one] for one in range(newest, newest - _LISTED, -1) if one in every]
    return View(
        "catalog.html",
        {
            "version": every[number],
            "newest": max(every),
            "against": against,
            "listed": listed,
            "sizes": change_counts(visit.control, [one.version for one in listed]),
            "runs": runs_under(visit.control, number),
            "tally": Counter(one.change for one in changes),
            "changes": [(one, _facts(one, old, new)) for one in paging.of(changes)],
            "unreadable": unreadable,
            "paging": paging,
        },
    )


def _facts(change: Difference, old: Specs, new: Specs) -> dict[str, object]:
    """Of a job or batch that came or went."""
    if change.fields or change.kind not in ("job", "batch"):
        return {}
    specs = new if change.change == "added" else old
    spec = specs.jobs[change.name] if change.kind == "job" else specs.batches[change.name]
    return {name: value for name, value in stated_fields(spec).items() if name != "name"}
