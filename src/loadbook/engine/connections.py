"""Open each connection's source and target once, when first asked, and close them together."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from loadbook.importing import IMPORTING
from loadbook.model.access import Access, Secrets
from loadbook.model.budget import Budgets
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.engine.load import Ports
    from loadbook.model.changes import ChangeLog, Following
    from loadbook.model.feed import Feed
    from loadbook.model.source import Source
    from loadbook.model.target import Target

log = logging.getLogger(__name__)


class Connections:
    """Any thread may use it. Arrow and the drivers are imported only when one is needed.

    Opening is mostly importing, so the lock for imports also makes it happen once."""

    def __init__(
        self, specs: Specs, folder: Path, secrets: Secrets, budgets: Budgets | None = None
    ) -> None:
        self.specs = specs
        self.folder = folder
        self.secrets = secrets
        self.scratch = folder / ".loadbook" / "scratch"
        self.following: Callable[[Load], Following] | None = None  # only within a call
        self._budgets = budgets
        self._sources: dict[str, Source | Feed] = {}
        self._targets: dict[str, Target] = {}
        self._logs: dict[str, ChangeLog] = {}

    def source(self, name: str) -> "Source | Feed":
        with IMPORTING:
            from loadbook.sources import open_source

            if name not in self._sources:
                self._sources[name] = open_source(self.specs.connections[name], self.access(name))
            return self._sources[name]

    def target(self, name: str) -> "Target":
        with IMPORTING:
            from loadbook.targets import open_target

            if name not in self._targets:
                self._targets[name] = open_target(self.specs.connections[name], self.access(name))
            return self._targets[name]

    def log(self, name: str, known_as: str) -> "ChangeLog":
        """`known_as` is its name on the source."""
        source = self.source(name)
        with IMPORTING:
            from loadbook.sources.changes import open_log

            if name not in self._logs:
                connection = self.specs.connections[name]
                self._logs[name] = open_log(connection, self.access(name), source, known_as)
            return self._logs[name]

    def ports(self, load: Load) -> "Ports":
        with IMPORTING:
            from loadbook.engine.load import Ports

        name = load.endpoint and load.endpoint.parent
        parent = self.specs.loads[name] if name else None
        return Ports(
            source=self.source(load.source),
            target=self.target(load.target),
            source_connection=self.specs.connections[load.source],
            secrets=self.secrets,
            settings=self.specs.settings,
            scratch=self.scratch,
            following=self.following(load) if self.following and load.follows_log else None,
            parent=(parent, self.target(parent.target)) if parent else None,
            can_roll_back=self.specs.connections[load.target].type == "delta",
        )

    def close(self) -> None:
        opened: list[tuple[str, ChangeLog | Source | Feed | Target]] = [
            *self._logs.items(),
            *self._sources.items(),
            *self._targets.items(),
        ]
        self._logs, self._sources, self._targets = {}, {}, {}
        for name, connection in opened:
            try:
                connection.close()
            except Exception as error:  # the work is done and recorded: this must not hide that
                log.warning("Could not close %r: %s", name, self.secrets.redact(str(error)))

    def access(self, name: str) -> Access:
        return Access(name, self.folder, self.secrets, self._budgets)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
