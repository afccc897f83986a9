"""Secrets that Airflow lends to the call that one of its tasks has started."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loadbook.errors import LoadbookError
from loadbook.secrets.variables import Variables


@dataclass(frozen=True)
class OutsideAirflow:
    """For `apply`, `status` and other commands that are typed by hand."""

    folder: Path

    def __call__(self, name: str) -> str:
        variable = re.sub(r"\W", "_", name).upper() if "/" in name else name
        try:
            return Variables(self.folder)(variable)
        except LoadbookError as error:
            raise LoadbookError(f"Airflow lends {name} only to its own tasks. {error}") from None


@dataclass(frozen=True)
class Lent:
    ask: Callable[[str], str]
    folder: Path

    def __call__(self, name: str) -> str:
        return self.ask(name)

    def __reduce__(self) -> tuple[object, ...]:
        """Another process has no line to Airflow."""
        return OutsideAirflow, (self.folder,)
