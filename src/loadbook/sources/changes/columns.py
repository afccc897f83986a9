"""Notice the changes to a followed table's columns that no log carries."""

import zlib
from collections.abc import Container, Iterable, Mapping

from loadbook.errors import PassingError
from loadbook.model.changes import Gap
from loadbook.model.source import Description


def check_described(table: Description, now: Iterable[str]) -> None:
    """`now` are its columns, listed after a position was taken. One that was added since the table
    was described may have been filled before that position, where no later run would look."""
    if not {column.name for column in table.columns}.issuperset(now):
        raise PassingError(f"{table.table!r} was altered during the load. Run again.")


def digests(definitions: Mapping[str, str]) -> dict[str, int]:
    """Short enough for a receipt, though an enum's definition may not be."""
    return {name: zlib.crc32(text.encode()) for name, text in definitions.items()}


def check_columns(before: Mapping[str, int], now: Mapping[str, int], plain: Container[str]) -> None:
    """`plain` are those that hold null until a write gives them a value."""
    for name in {**before, **now}:
        if name not in now:
            raise Gap(f"its column {name!r} was dropped or renamed")
        if name not in before and name not in plain:
            raise Gap(f"its column {name!r} was added with values that the log does not carry")
        if before.get(name, now[name]) != now[name]:
            raise Gap(f"its column {name!r} was redefined")
