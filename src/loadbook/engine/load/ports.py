"""What a load is handed: its two ends, and the project's settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.errors import LoadbookError
from loadbook.model.access import Secrets
from loadbook.model.feed import Feed
from loadbook.model.source import Source
from loadbook.model.target import Target
from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load
from loadbook.spec.project import Settings

if TYPE_CHECKING:
    from loadbook.model.changes import Following
    from loadbook.model.spread import Spread
    from loadbook.shaping.rules import Surroundings


@dataclass(frozen=True)
class Ports:
    source: Source | Feed
    target: Target
    source_connection: Connection
    secrets: Secrets
    settings: Settings
    scratch: Path  # each attempt makes its own folder in it
    parent: tuple[Load, Target] | None = None  # the load whose rows this one follows
    following: "Following | None" = None  # for a load that follows its source's change log
    spread: "Spread | None" = None  # other machines that may share the work
    can_roll_back: bool = False  # the target keeps earlier versions

    @property
    def database(self) -> Source:
        """The source of a load that names a `table`. The specs' checks have made sure of it."""
        assert not isinstance(self.source, Feed)
        return self.source

    @property
    def feed(self) -> Feed:
        """The source of a load that names an `endpoint` or `files`."""
        assert isinstance(self.source, Feed)
        return self.source

    def surroundings(self, load: Load) -> "Surroundings":
        from loadbook.shaping.rules import Surroundings

        key = ""
        if "hash" in load.mask.values():
            try:
                key = self.secrets.reveal(self.settings.mask_key)
            except LoadbookError as error:
                raise LoadbookError(
                    f"`mask` hashes with a key, so that values cannot be guessed back. {error} "
                    "Any long random text will do; it must then stay the same."
                ) from None
        zone = self.source_connection.timezone
        return Surroundings(self.target.capabilities, zone, key.encode(), self.can_roll_back)
