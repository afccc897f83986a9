"""Tell from a table's columns that it changed in a way that no log of rows carries."""

import zlib
from collections.abc import Container, Mapping

from loadbook.model.changes import Gap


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
