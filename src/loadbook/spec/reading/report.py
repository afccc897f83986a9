"""Gather problems and warnings, each once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from loadbook.spec.passwords import without_passwords
from loadbook.spec.problems import Origin, Problem

_MAX_MESSAGE = 700


@dataclass
class Findings:
    # Keyed by the origin's identity: one default or header that many jobs share is one finding,
    # while two fields on the same line are two.
    _found: dict[tuple[int, str], tuple[Origin, str | None]] = field(default_factory=dict)

    def add(self, origin: Origin, message: str, job: str | None = None) -> None:
        _, first_job = self._found.get((id(origin), message), (origin, job))
        self._found[id(origin), message] = (origin, job if job == first_job else None)

    def update(self, other: "Findings") -> None:
        for (_, message), (origin, job) in other._found.items():
            self.add(origin, message, job)

    def adopt(self, other: "Findings", written_at: Iterable[Origin]) -> None:
        wanted = set(map(id, written_at))
        for (identity, message), (origin, job) in other._found.items():
            if identity in wanted:
                self.add(origin, message, job)

    def listed(self) -> list[Problem]:
        """In the order of the files, loadbook.yaml first."""
        problems = [
            Problem(origin.file, origin.line, job and _safe(job), _safe(message))
            for (_, message), (origin, job) in self._found.items()
        ]
        return sorted(problems, key=lambda one: (one.file != "loadbook.yaml", one.file, one.line))

    def __len__(self) -> int:
        return len(self._found)


@dataclass(frozen=True)
class Report:
    problems: Findings = field(default_factory=Findings)
    warnings: Findings = field(default_factory=Findings)


def _safe(text: str) -> str:
    if len(text) > _MAX_MESSAGE:  # the fix stands at the end
        head, tail = text[: _MAX_MESSAGE // 2], text[-_MAX_MESSAGE // 2 :]
        text = f"{head.rpartition(' ')[0]} ... {tail.partition(' ')[2]}"
    text = without_passwords(text)
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)
