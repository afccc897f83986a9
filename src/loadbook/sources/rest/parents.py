"""Which rows of its parent a child endpoint is asked for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.feed import Ask
from loadbook.model.target import LOADED_AT
from loadbook.sources.json.values import Record, as_text
from loadbook.spec.endpoints import PLACEHOLDER

_LATEST = f"{LOADED_AT}_max"


@dataclass(frozen=True)
class Parent:
    values: Mapping[str, Any]  # by the child's column, as JSON would give them

    def fill(self, text: str, escape: Callable[[str], str] = str) -> str:
        if not self.values:
            return text
        return PLACEHOLDER.sub(lambda m: escape(as_text(self.values[m[1] or m[2]]) or ""), text)

    def stamp(self, record: Record) -> None:
        """Give a child's row its parent's key."""
        for name, value in self.values.items():
            if record.get(name) is not None and not _same(record[name], value):
                raise LoadbookError(
                    f"The rows have their own {name!r}, which differs from their parent's. Give "
                    f"the parent's another name in the placeholder: {{parent_{name}={name}}}."
                )
            record[name] = value


NO_PARENT = Parent({})


@dataclass(frozen=True)
class Family:
    """The distinct values of the placeholders, in the parent's target."""

    changed: pa.Table  # since the child last followed them
    unchanged: pa.Table
    position: str | None  # when the newest was loaded
    unnamed: int  # left out, for a null or empty value

    @classmethod
    def read(cls, ask: Ask, placeholders: Mapping[str, str], position: str | None) -> "Family":
        assert ask.parent_rows is not None
        theirs = list(dict.fromkeys(placeholders.values()))
        batches = list(ask.parent_rows(theirs))
        if not any(batch.num_rows for batch in batches):
            nobody = pa.table({name: pa.array([], pa.string()) for name in placeholders})
            return cls(nobody, nobody, None, 0)
        every = pa.Table.from_batches(batches)
        named = every.drop_null()
        for name in (name for name in theirs if named[name].type == pa.string()):
            named = named.filter(pc.not_equal(named[name], ""))
        latest = named.group_by(theirs, use_threads=False).aggregate([(LOADED_AT, "max")])
        newest: datetime | None = pc.max(latest[_LATEST]).as_py()
        keys = pa.table({own: latest[name] for own, name in placeholders.items()})
        changed, unchanged = keys, keys.slice(0, 0)
        # A parent that is now older than the position was restored, so anything may differ.
        if position and newest and (followed := datetime.fromisoformat(position)) <= newest:
            later = pc.greater(latest[_LATEST], pa.scalar(followed, latest[_LATEST].type))
            changed, unchanged = keys.filter(later), keys.filter(pc.invert(later))
        position = newest.isoformat() if newest else None
        return cls(changed, unchanged, position, len(every) - len(named))


def each_parent(keys: pa.Table) -> Iterator[Parent]:
    for batch in keys.to_batches(max_chunksize=1000):
        for row in batch.to_pylist():
            yield Parent({name: _as_json(value) for name, value in row.items()})


def _as_json(value: Any) -> Any:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    text = f"{value:f}" if isinstance(value, Decimal) else str(value)
    return (text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text).encode()


def _same(own: Any, parents: Any) -> bool:
    one, other = as_text(own) or "", as_text(parents) or ""
    if one.strip().casefold() == other.strip().casefold():  # as many databases match them
        return True
    try:
        return Decimal(one) == Decimal(other)
    except InvalidOperation:
        pass
    try:
        return datetime.fromisoformat(one) == datetime.fromisoformat(other)
    except ValueError:
        return False
