"""What dialects of servers share: checking options, reading faults and telling the time."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from loadbook.errors import LoadbookError, suggest
from loadbook.model.access import Access
from loadbook.sources.sql.dialect import Fault, Now
from loadbook.spec.connections import ServerConnection

CONNECT_SECONDS = 15

# What to do about a fault, and whether it may pass by itself.
Advice = tuple[str, bool]
AGAIN: Advice = ("Try again.", True)
UNREACHABLE: Advice = ("Check host and port, and that the server is up.", True)
REFUSED: Advice = ("Check the connection's user, and the secret that its password names.", False)
CROWDED: Advice = ("Lower max_parallel, or try again.", True)
CHANGED: Advice = ("The table changed during the load. Run again.", True)
FORBIDDEN: Advice = ("Grant this user SELECT on the table.", False)
UNKNOWN: Advice = ("Check that this user can query it with the database's own client.", False)


def fault_by_words(cause: str, advice: Sequence[tuple[str, Advice]]) -> Fault:
    """With the advice of the first pattern that is found in the cause."""
    fits = (said for words, said in advice if re.search(words, cause, re.IGNORECASE))
    return Fault(cause, *next(fits, UNKNOWN))


def flag(text: str) -> bool:
    return ["false", "true", "no", "yes", "0", "1"].index(text.lower()) % 2 == 1


def seconds(text: str) -> int:
    if not 0 < int(text) <= 3600:
        raise ValueError(text)
    return int(text)


def typed_options(
    connection: ServerConnection, access: Access, known: Mapping[str, Callable[[str], object]]
) -> dict[str, object]:
    """A connection's options as its driver takes them. `known` reads each from its text."""
    options = {}
    for name, value in connection.options.items():
        if name not in known:
            raise LoadbookError(
                f"Connection {access.name!r} has the unknown option {name!r}. "
                f"{suggest(name, known)}"
            )
        try:
            options[name] = known[name](access.secrets.reveal(value))
        except ValueError:
            wanted = "true or false" if known[name] is flag else "a number of seconds, up to 3600"
            raise LoadbookError(
                f"Option {name!r} of connection {access.name!r} must be {wanted}."
            ) from None
    return options


def zone_of(name: str, offset_seconds: int) -> tzinfo:
    """By its name where that is known here."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return timezone(timedelta(seconds=offset_seconds))


def now_by_age(utc: str, offset_minutes: int, age_seconds: int | None, warning: str | None) -> Now:
    """The oldest transaction's age is by the server's local clock, and was asked after `utc`."""
    instant = datetime.fromisoformat(utc).replace(tzinfo=UTC)
    began = None
    if age_seconds is not None:
        # Below zero, the clocks have just gone back an hour. The age may have been cut to seconds.
        age = age_seconds % 3600 if age_seconds < 0 else age_seconds
        began = instant - timedelta(seconds=age + 1)
    return Now(instant, timezone(timedelta(minutes=offset_minutes)), began, warning)


def hidden_transactions(connection: str, grant: str) -> str:
    return (
        f"Connection {connection!r} cannot see other users' open transactions, so a row that is "
        f"committed long after it was stamped can be missed. Grant {grant}, or set `lookback`."
    )


def unshared_snapshot() -> LoadbookError:
    return LoadbookError(
        "This server cannot share a snapshot between sessions, so only the process that took it "
        "can read it. Run this load with `--engine local`."
    )
