"""Names of folders that deltalake can work in."""

import re

from loadbook.errors import LoadbookError

_TRIPS_DELTALAKE = r"[][^|\\\x00-\x1f\x7f]|%(?=[0-9A-Fa-f]{2})"
_ESCAPED = re.compile(rf"{_TRIPS_DELTALAKE}|/|_(?=x[0-9A-F]{{4}})")


def table_folder(table: str) -> str:
    """Where a table lies below the root: `a.b` in `a/b`.

    deltalake fails on a few characters in a folder's name. They are written as in `_x005B_`."""
    parts = table.split(".")
    if not all(parts) or "\x00" in table:
        raise LoadbookError(f"{table!r} cannot name a table. Write TABLE or SCHEMA.TABLE.")
    return "/".join(_ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", part) for part in parts)


def check_folder(path: str) -> None:
    if found := re.search(_TRIPS_DELTALAKE, path):
        raise LoadbookError(
            f"deltalake cannot use {path!r}, because of its {found[0]!r}. "
            "Choose a `path` and a `target_table` without it."
        )
