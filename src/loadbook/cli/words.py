"""Numbers, times and statuses as people read them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loadbook.model.counts import Counts

if TYPE_CHECKING:
    from loadbook.engine.events import RunResult

SCREENFUL = 30  # rows of a table, past which only the news is listed

_COLOURS = {
    "succeeded": "green",
    "failed": "bold red",
    "died": "bold red",
    "running": "cyan",
    "blocked": "yellow",
    "stopping": "yellow",
    "stopped": "yellow",
    "cancelled": "yellow",
    "unknown": "yellow",
    "paused": "yellow",
    "resting": "yellow",
    "refused": "bold red",
}


def state(status: str) -> tuple[str, str]:
    return status.replace("_", " "), _COLOURS.get(status, "dim")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(statuses: Iterable[str]) -> str:
    return ", ".join(f"{size:,} {status}" for status, size in Counter(statuses).items())


def number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def rows(counts: Counts) -> str:
    """What was read, and only those places where some of it went."""
    places = asdict(counts).items()
    return ", ".join(f"{size:,} {place}" for place, size in places if size or place == "read")


def estimate(rows: int) -> str:
    for size, letter in ((10**9, "B"), (10**6, "M")):
        if rows >= size:
            return f"about {rows / size:.3g}{letter} rows"
    return f"about {count(rows, 'row')}"


def span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def moment(when: datetime | None) -> str:
    """In the reader's own zone, which it names."""
    return "" if when is None else when.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def ago(when: datetime | None) -> str:
    if when is None:
        return ""
    seconds = max((datetime.now(UTC) - when).total_seconds(), 0)
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= (2 if unit == "d" else 1) * size:
            return f"{int(seconds // size)}{unit} ago"
    return f"{int(seconds)}s ago"


def some(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def ranges(numbers: Sequence[int]) -> str:
    """Sorted numbers, as `1-4, 7`."""
    spans: list[list[int]] = []
    for one in numbers:
        if spans and one == spans[-1][1] + 1:
            spans[-1][1] = one
        else:
            spans.append([one, one])
    return ", ".join(f"{low}-{high}" if high > low else str(low) for low, high in spans)


def run_or_part(result: "RunResult") -> str:
    """A selection may succeed while other jobs of its run have failed, or are still to do."""
    is_part = result.succeeded and result.left_to_do
    return f"This part of run {result.run}" if is_part else f"Run {result.run}"
