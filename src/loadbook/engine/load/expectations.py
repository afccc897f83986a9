"""What must be true of a table's size before a load may commit."""

from loadbook.errors import LoadbookError
from loadbook.spec.jobs import Expect


def check_size(expect: Expect, before: int, after: int) -> None:
    """Sizes count live rows: neither closed nor marked as deleted."""
    if expect.min_rows is not None and after < expect.min_rows:
        raise LoadbookError(
            f"The load gives {after:,} rows, and `expect.min_rows` is {expect.min_rows:,}. "
            "Nothing was written. Check the source, or lower `min_rows`."
        )
    if expect.max_shrink is not None and before and (before - after) / before > expect.max_shrink:
        raise LoadbookError(
            f"The table would shrink from {before:,} to {after:,} rows, by "
            f"{(before - after) / before:.0%}, and `expect.max_shrink` is {expect.max_shrink:.0%}. "
            "Nothing was written. Check the source, or raise `max_shrink`."
        )


def check_emptied(before: int, *, believed: bool) -> str:
    """A source has no rows left. Gives the warning, if it is to be believed."""
    if not believed:
        raise LoadbookError(
            f"The source gave no rows, which would empty the target of its {before:,}. Nothing "
            "was written. If it really is empty, say so with `expect: {min_rows: 0}`."
        )
    return (
        f"The source has no rows left, so the target's {before:,} are gone too. To stop at an "
        "empty source, set `expect: {min_rows: 1}`."
    )
