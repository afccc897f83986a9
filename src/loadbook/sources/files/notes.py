"""Put into words what a read of files found, for the log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from loadbook.sources.files.columns import WORDS, Remembered
from loadbook.sources.files.manifest import Manifest, Owed
from loadbook.sources.files.tabling import Tabled

_NAMED = 5
_MOST_WARNINGS = 20


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def waiting(signs: Mapping[str, str]) -> list[str]:
    return briefly(
        f"{path} seems to be still being written ({sign}), and waits for a later run."
        for path, sign in sorted(signs.items())
    )


def briefly(warnings: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    more = len(distinct) - _MOST_WARNINGS
    return distinct[:_MOST_WARNINGS] + [f"And {more:,} more such warnings."] * (more > 0)


def files(before: Manifest, owed: Owed, members: Sequence[tuple[str, str]]) -> Iterator[str]:
    now, holders = owed.manifest.files, owed.manifest.holders
    fresh = [p for p in now if p not in before.files or before.files[p].digest != now[p].digest]
    if corrected := [path for path in fresh if path in before.files and now[path].loaded]:
        yield f"Changed since it was last loaded: {listed(corrected)}."
    copies = [
        f"{path} (as {holders.get(now[path].digest, 'a file that was since corrected')})"
        for path in fresh
        if not now[path].loaded
    ]
    copies += [f"{copy} (as {first})" for copy, first in members]
    if copies:
        yield f"Skipped, as the same content is loaded once: {listed(copies)}."
    if not owed.news:
        yield "There is no new content to load."


def withdrawn(before: Manifest, owed: Owed) -> Iterator[str]:
    """A backup looks just like a file that was rotated, whose rows are still wanted."""
    after = owed.manifest
    copies = [
        path
        for path, known in after.files.items()
        if known.digest in after.retired and path not in before.files
    ]
    if copies:
        yield (
            f"The rows of {listed(copies)} are not in the table: the same content was loaded under "
            "a name that has held other content since, which counts as a correction. If both are "
            "wanted, have each delivery sent under a name of its own."
        )


def strangers(table: Tabled, before: Mapping[str, Remembered]) -> Iterator[str]:
    """A file without a header loses its first row to the names of new columns."""
    known = set(before)
    for survey in table.surveys:
        facts, names = survey.sheet.facts, survey.names.values()
        is_guess = "header_row" in facts.detected and survey.given.header_row is None
        if is_guess and known and known.isdisjoint(names):
            yield (
                f"{facts.label} shares no column with the files before it. If it has no header, "
                "its first row was taken for one: have it sent again with its header."
            )
        known.update(names)


def detected(table: Tabled) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for survey in table.surveys:
        facts = survey.sheet.facts
        settings = ", ".join(
            f"{name} {value!r}" if name in ("delimiter", "records") else f"{name} {value}"
            for name, value in facts.detected.items()
        )
        alike.setdefault(settings, []).append(facts.label)
    yield from briefly(f"Read {listed(labels)} as {how}." for how, labels in alike.items())
    for choice, words in WORDS.items():
        names = [name for name, one in table.columns.items() if choice in one.remembered.choices]
        if names and choice != ".":
            yield f"Read {words}: {listed(names)}."


def strays(table: Tabled) -> Iterator[str]:
    """Why a column that looks like numbers or dates has become text."""
    for name, decided in table.columns.items():
        found = (one.seen[name].stray for one in table.surveys if name in one.seen)
        if (
            decided.is_new
            and name not in table.load.mask
            and (stray := next(filter(None, found), None))
        ):
            yield (
                f"{name!r} is loaded as text, since {stray.where} holds {stray.value[:40]!r}. For "
                "another type, `cast` it, and list what means null under `format: {nulls: [...]}`."
            )


def respelt(table: Tabled, before: Mapping[str, Remembered]) -> Iterator[str]:
    for name, decided in table.columns.items():
        earlier = before.get(name, Remembered()).choices
        if earlier and (new := decided.remembered.choices - earlier):
            now, then = (" or ".join(WORDS[one] for one in sorted(c)) for c in (new, earlier))
            yield f"{name!r} is now written {now}, and was written {then} in earlier files."
