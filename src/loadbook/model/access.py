"""What a source or target is given in order to reach its system."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from loadbook.model.budget import Budgets
from loadbook.spec.values import Secret


class Secrets(Protocol):
    def reveal(self, value: str | Secret) -> str:
        """A secret's value. Plain text comes back as it is."""

    def replace(self, secret: Secret, value: str) -> bool:
        """Give a secret a new value in its store. False where that cannot be done."""

    def redact(self, text: str) -> str:
        """The text without any value that has been revealed."""


@dataclass(frozen=True)
class Access:
    name: str  # the connection's, for messages
    folder: Path  # the project's, where relative paths start
    secrets: Secrets
    budgets: Budgets | None = None  # an API needs them

    def path(self, typed: str) -> Path:
        return (self.folder / Path(typed).expanduser()).resolve()
