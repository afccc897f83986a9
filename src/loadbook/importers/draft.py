"""What an import has made so far, and what it has had to leave."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError, suggest
from loadbook.importers.rows import folded
from loadbook.spec.project import Specs

Fields = dict[str, Any]
_LONGEST_NAME = 48  # leaves room for an id, in a target that allows 63 bytes


@dataclass(frozen=True)
class ImportRequest:
    kind: str
    origin: str  # a connection, a URL, a database file, or exports
    mapping: str | None = None
    table: str | None = None
    sources: Sequence[str] = ()
    target: str | None = None
    notebooks: str | None = None
    mail: str | None = None
    name: str | None = None
    new_rows_only: bool = False
    offline: bool = False
    dry_run: bool = False


@dataclass
class Leftover:
    what: str
    todo: str
    jobs: list[str] = field(default_factory=list)


@dataclass
class DraftJob:
    name: str
    file: str  # its stem
    section: str  # loads or tasks
    fields: Fields
    comment: str = ""


@dataclass
class Draft:
    request: ImportRequest
    workspace: Workspace
    before: Specs
    is_new: bool  # the project is only now being made
    has_batches: bool  # of its own, rather than the implied one
    connections: dict[str, Fields] = field(default_factory=dict)
    stages: dict[str, bool] = field(default_factory=dict)  # whether enabled
    batches: dict[str, Fields] = field(default_factory=dict)
    alerts: dict[str, Fields] = field(default_factory=dict)
    jobs: dict[str, DraftJob] = field(default_factory=dict)
    leftovers: dict[tuple[str, str], Leftover] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return slug(self.request.name or self.request.kind)

    def leave(self, what: str, todo: str, job: str | None = None) -> None:
        """Lists something that is not carried over, and what the user should do about it."""
        jobs = self.leftovers.setdefault((what, todo), Leftover(what, todo)).jobs
        if job is not None and job not in jobs:
            jobs.append(job)

    def existing(self, name: str) -> str | None:
        """The project's own connection of that name, however it is spelt."""
        known = () if self.is_new else self.before.connections
        alike = [one for one in known if folded(one) == folded(name)]
        return name if name in known else alike[0] if alike else None

    def type_of(self, connection: str) -> str:
        if connection in self.connections:
            return str(self.connections[connection]["type"])
        return self.before.connections[connection].type

    def chosen(self, named: str | None, option: str, types: Iterable[str]) -> str | None:
        """The connection that an option names, or else the project's only one of these types."""
        fitting = [name for name, one in self.before.connections.items() if one.type in types]
        if named is not None and named not in fitting:
            raise LoadbookError(
                f"{option} needs a connection of type {' or '.join(types)}, and {named!r} is "
                f"none. {suggest(named, fitting)}"
            )
        return named or (fitting[0] if len(fitting) == 1 else None)

    def connect(self, name: str, fields: Fields) -> str:
        name = free_name(name, [*self.before.connections, *self.connections])
        self.connections[name] = fields
        return name

    def add_stage(self, name: str, *, enabled: bool = True) -> str:
        """Always a new one, so that an imported batch runs only imported jobs."""
        name = free_name(name, [*(stage.name for stage in self.before.stages), *self.stages])
        self.stages[name] = enabled
        return name

    def add_batch(self, name: str, fields: Fields) -> str:
        taken = self.before.batches if self.has_batches or self.before.jobs else ()
        name = self.title if name == "default" and name in taken else name
        name = free_name(name, [*taken, *self.batches])
        self.batches[name] = fields
        return name

    def job_names(self, choices: Sequence[Sequence[str]]) -> list[str]:
        """For each job, the first of its choices that no other shares, so that a name does not
        depend on the order of rows."""
        slugs = [[slug(choice) for choice in own] for own in choices]
        shared = Counter(name for own in slugs for name in set(own))
        taken = {name.casefold() for name in (*self.before.jobs, *self.jobs)}
        names = []
        for own in slugs:
            name = next((one for one in own if shared[one] == 1 and one not in taken), own[-1])
            names.append(free_name(name, taken) if name in taken else name)
            taken.add(names[-1])
        return names


def slug(text: str) -> str:
    text = unicodedata.normalize("NFC", text)  # or an accent would split its word
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower())
    name = "_".join(words) or "unnamed"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 13].rstrip('_')}_{name[-12:].lstrip('_')}"


def free_name(name: str, taken: Iterable[str]) -> str:
    used, base, number = {one.casefold() for one in taken}, name, 1
    while name.casefold() in used:
        number += 1
        name = f"{base}_{number}"
    return name


def stated(**fields: Any) -> Fields:
    """Without those that say nothing."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def off_or_none(enabled: bool) -> bool | None:
    """For a field that is true by default, so that `stated` leaves it out unless it is off."""
    return None if enabled else False
