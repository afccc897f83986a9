"""What is wrong with a spec, and where."""

from collections.abc import Iterable
from dataclasses import dataclass

from loadbook.errors import LoadbookError


@dataclass(frozen=True, slots=True)
class Origin:
    file: str  # relative to the project folder; for a job table, `connection:table`
    line: int  # from 1; in a job table, the row

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Problem:
    file: str | None
    line: int | None
    job: str | None
    message: str  # the cause and the fix

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return ": ".join(part for part in (place, self.job, self.message) if part)


class SpecError(LoadbookError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
