"""What an API load remembers from one commit to the next."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal


@dataclass(frozen=True)
class Memory:
    columns: list[list[Any]] = field(default_factory=list)
    spelling: str | None = None  # of the watermark's times
    # Rows with a null watermark have been seen; and whether the API's filter returns them.
    undated: Literal["seen", "covered"] | None = None
    swept_at: str | None = None  # when such rows were last looked for, to within a day
    parents: str | None = None  # parent rows loaded up to then have been followed
    # A read that may have missed rows moves no position. These say how far it came: once the next
    # read has covered the same ground, the positions move there.
    pending_cap: str | None = None
    pending_parents: str | None = None

    @classmethod
    def from_json(cls, stored: Any) -> "Memory":
        known = {one.name for one in fields(cls)}
        return cls(**{name: fact for name, fact in (stored or {}).items() if name in known})

    def to_json(self) -> dict[str, Any]:
        return {name: fact for name, fact in asdict(self).items() if fact is not None}
