"""The templates' environment: values as people read them, and always as text."""

import json
import re
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from loadbook.cli import words
from loadbook.spec.sizes import about_size
from loadbook.web.visit import address

# Controls, and marks that would make text read in another order than it is copied.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)
_HEADINGS = {"seconds": "Took", "job_seconds": "All jobs' time", "failure_percent": "Share failed"}
_LOOKS = {
    "succeeded": "good",
    "on time": "good",
    "failed": "bad",
    "died": "bad",
    "unknown": "doubt",
    "running": "busy",
    "stopping": "busy",
    "late": "late",
    "differs": "late",
    "rolled back": "ended",
    "restored": "waiting",
    "blocked": "held",
    "cancelled": "ended",
    "stopped": "ended",
    "paused": "paused",
    "waiting": "waiting",
}


def look(status: str | None) -> str:
    """Names both a colour and a shape."""
    return _LOOKS.get(status or "", "idle")


def web_link(text: str | None) -> str | None:
    return text if text and _WEB_ADDRESS.fullmatch(text) else None


def compact(number: float) -> str:
    for size, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"


def round_span(seconds: float) -> str:
    size, unit = next((pair for pair in ((3600, "h"), (60, "m")) if seconds >= pair[0]), (1, "s"))
    return f"{seconds / size:.3g}{unit}"


def heading(column: str) -> str:
    """A report's column. Its cells carry the unit."""
    parts = [p for p in column.removeprefix("rows_").split("_") if p not in ("seconds", "percent")]
    return _HEADINGS.get(column) or " ".join(parts).capitalize().replace("Sla", "SLA")


def clock(when: datetime) -> str:
    return when.astimezone().strftime("%H:%M:%S")


def day(when: datetime) -> str:
    return f"{when.astimezone():%d %b %H:%M %Z}".lstrip("0")


def zone(when: datetime) -> str:
    return when.astimezone().strftime("%Z")


def plain(value: Any) -> str:
    """A spec's value, much as a file would have it."""
    if isinstance(value, list) and value and all(isinstance(one, str) for one in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def brief(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _visible(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], value)
    return value


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("loadbook.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    ours = (look, web_link, heading, clock, zone, plain, brief)
    shared = (words.number, words.span, words.moment, words.ago, words.rows)
    environment.filters.update({one.__name__: one for one in (*ours, *shared, about_size)})
    environment.filters.update(counted=words.count, tally=words.tally)
    environment.globals["address"] = address
    return environment
