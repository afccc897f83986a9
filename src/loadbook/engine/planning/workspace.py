"""A project's folder as one environment sees it, for the length of one command."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from loadbook.engine.connections import Connections
from loadbook.model.access import Access, Secrets
from loadbook.secrets import open_secrets
from loadbook.sources import read_rows
from loadbook.spec.base_connection import REMOTE_TYPE_NAMES
from loadbook.spec.connections import Connection, SqliteConnection
from loadbook.spec.files import Checked, read_site, read_specs
from loadbook.spec.problems import Origin, Problem, SpecError
from loadbook.spec.project import Site, Specs
from loadbook.spec.reading.report import Findings
from loadbook.spec.reading.tree import Fields
from loadbook.spec.reading.written import TOP, read_project_file

if TYPE_CHECKING:
    from loadbook.control.store import Control


@dataclass(frozen=True)
class Workspace:
    folder: Path
    env: str | None  # as asked for; `site` has the name that it came to
    site: Site
    secrets: Secrets

    @classmethod
    def open(cls, folder: Path, env: str | None) -> Self:
        site = read_site(folder, env)
        return cls(folder, env, site, open_secrets(site.secrets, folder))

    def access(self, connection: str) -> Access:
        return Access(connection, self.folder, self.secrets)

    def check_files(self, copy: Path | None = None) -> Checked:
        """`copy` is a folder with other spec files, to be read in place of the project's."""

        def read_table(name: str, connection: Connection, table: str) -> list[dict[str, object]]:
            return read_rows(connection, self.access(name), table)

        return read_specs(copy or self.folder, self.env, read_table, home=self.folder)

    def origin_of(self, connection: str) -> Origin:
        """Where loadbook.yaml names it: in this environment's block, if that does."""
        top = read_project_file(self.folder, Findings())[0].fields
        block = (top.get("environments") or {}).get(self.site.environment) or {}
        for fields in (block.get("connections"), top.get("connections")):
            if isinstance(fields, Fields) and connection in fields:
                return fields.at[connection]
        return TOP

    def control(self) -> "Control":
        from loadbook.control.store import open_control

        return open_control(self.site, self.folder, self.secrets)

    @contextmanager
    def connections(self, specs: Specs) -> Iterator[Connections]:
        """A look at an API spends from the budget of runs, which the control database keeps."""
        with ExitStack() as stack:
            has_api = any(
                one.type in ("rest", *REMOTE_TYPE_NAMES) for one in specs.connections.values()
            )
            budgets = stack.enter_context(self.control()).budgets if has_api else None
            yield stack.enter_context(Connections(specs, self.folder, self.secrets, budgets))

    @contextmanager
    def control_if_any(self) -> Iterator["Control | None"]:
        """For a question, which should not leave a new database file behind."""
        file = self.site.control
        if isinstance(file, SqliteConnection) and not self.access("").path(file.path).exists():
            yield None
        else:
            with self.control() as control:
                yield control


@dataclass(frozen=True)
class Validation:
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]
    jobs: tuple[str, ...]


def validate(folder: Path, env: str | None) -> Validation:
    """Every problem in the files, even where loadbook.yaml is too broken to open the project."""
    try:
        checked = Workspace.open(folder, env).check_files()
    except SpecError as error:
        return Validation(tuple(error.problems), (), ())
    return Validation(tuple(checked.problems), tuple(checked.warnings), tuple(checked.origins))


def sound_specs(checked: Checked) -> Specs:
    if checked.problems or checked.specs is None:
        raise SpecError(checked.problems)
    return checked.specs
