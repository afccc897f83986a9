"""The receipt: what a target table records, in the data's own commit, about the load it holds."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from loadbook.errors import LoadbookError
from loadbook.model.counts import Counts

FORMAT = 1

WatermarkKind = Literal["instant", "timestamp", "date", "number", "text", "binary"]


@dataclass(frozen=True)
class Watermark:
    kind: WatermarkKind
    text: str  # ISO 8601 with every digit, a number, the source's own text, or hex


@dataclass(frozen=True)
class Position:
    """A place between two transactions of a change log."""

    log: str  # names the server's log. Places in different logs cannot be compared
    at: int  # grows along the log, and fits 63 bits
    text: str  # as the server spells it
    # The log's own JSON about one table, such as which later transactions its snapshot saw.
    # It stays true if the position is moved on over a part of the log that has no change to it.
    facts: Any = None


@dataclass(frozen=True)
class LoadedColumn:
    """How one source column lies in the target."""

    source: str
    name: str
    type: str  # as the source and the rules last made it; the target's may be wider
    cast: str | None = None
    mask: str | None = None  # "null", or "hash:" and a short digest that tells keys apart
    zone: str | None = None  # in which its zoneless timestamps were read
    gone: bool = False  # no longer loaded; the target keeps what it had
    complete: bool = True  # every row in the target was loaded with it


@dataclass(frozen=True)
class Glance:
    """What the next load of a small table will find if nothing has changed."""

    facts: str  # digest of the load's spec and the source's columns
    since: str  # where its read starts, as TYPE:VALUE
    unread: tuple[str, ...]  # the source's columns that it leaves out
    rows: int
    digest: str  # of those rows, before any shaping


@dataclass(frozen=True)
class Backfilled:
    """How far an unfinished backfill of [start, end) has come, in the watermark's text."""

    start: str
    end: str
    reached: str


@dataclass(frozen=True)
class Receipt:
    sequence: int  # one more than the table's last receipt
    project: str
    environment: str
    job: str
    batch: str
    business_date: str
    run: int
    attempt: str  # of the last load. A fence or a change of columns keeps it
    loaded_since: str  # when this batch and business date first wrote to the table
    counts: Counts = field(default_factory=Counts)
    live_rows: int = 0
    watermark_from: Watermark | None = None
    watermark: Watermark | None = None
    fingerprint: str = ""
    columns: tuple[LoadedColumn, ...] = ()
    boundary: str | None = None  # digest of the rows that the next read is expected to return
    repeats: bool = False  # the source has been seen to hold several versions of one key
    memory: Any = None  # a feed's own, such as which files it has delivered
    doubt: str | None = None  # why the rows may not be what this receipt says
    glance: Glance | None = None
    backfill: Backfilled | None = None
    position: Position | None = None  # in the source's change log
    changes: Any = None  # what else a load that applies changes must remember, as JSON

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **vars(self)}, separators=(",", ":"), default=vars)

    @classmethod
    def from_json(cls, text: str) -> "Receipt":
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise LoadbookError("A newer loadbook last loaded this table. Upgrade loadbook.")
        stored["counts"] = Counts(**_known(Counts, stored["counts"]))
        stored["columns"] = tuple(
            LoadedColumn(**_known(LoadedColumn, column)) for column in stored["columns"]
        )
        for name in ("watermark_from", "watermark"):
            stored[name] = stored[name] and Watermark(**stored[name])
        if backfill := stored.get("backfill"):
            stored["backfill"] = Backfilled(**_known(Backfilled, backfill))
        if position := stored.get("position"):
            stored["position"] = Position(**_known(Position, position))
        if glance := stored.get("glance"):
            stored["glance"] = Glance(
                **_known(Glance, glance | {"unread": tuple(glance["unread"])})
            )
        return cls(**_known(cls, stored))


def _known(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """Later releases may add fields without raising the format."""
    return {name: stored[name] for name in kind.__dataclass_fields__ if name in stored}
