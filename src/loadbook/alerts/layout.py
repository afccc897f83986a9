"""A message as plain text and as HTML. Names and errors stay text in both."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import groupby

from loadbook.model.alert import Finding, Message

_NAMES_PER_CAUSE = 50
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"failed": "#b3261e", "recovered": "#1b6e35", "succeeded": "#1b6e35"}
_BLOCK = "white-space:pre-wrap;word-break:break-word;background:#f4f4f4;color:#111;padding:8px"


@dataclass(frozen=True)
class _Entry:
    """Jobs that ended the same way: one dead server fails two hundred with one error."""

    outcome: str
    names: str
    why: str
    link: str | None


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def as_text(message: Message, room: int) -> str:
    """`room` is for the findings, in characters. The commands are never left out."""
    entries, left_out = _entries(message, room)
    parts = ["\n".join(message.lines)]
    for entry in entries:
        detail = [*entry.why.splitlines(), *filter(None, [entry.link])]
        heading = f"{entry.outcome.upper()}: {entry.names}"
        parts.append("\n    ".join([heading, *detail]))
    parts += filter(None, [left_out])
    parts += [f"{purpose}:\n    {command}" for purpose, command in message.commands.items()]
    return printable("\n\n".join([*parts, _signature(message)])) + "\n"


def as_html(message: Message, room: int) -> str:
    entries, left_out = _entries(message, room)

    def block(text: str) -> str:
        return f'<pre style="{_BLOCK}">{escape(text, quote=False)}</pre>'

    parts = [f"<p>{escape(line)}</p>" for line in message.lines]
    for entry in entries:
        colour = _COLOURS.get(entry.outcome, "#8a5a00")
        word = f'<b style="color:{colour}">{escape(entry.outcome.upper())}</b>'
        parts.append(f"<p>{word} {escape(entry.names)}</p>")
        if entry.why:
            parts.append(block(entry.why))
        if entry.link and entry.link.startswith(("https://", "http://")):
            parts.append(f'<p><a href="{escape(entry.link)}">{escape(entry.link)}</a></p>')
    if left_out:
        parts.append(f"<p>{left_out}</p>")
    for purpose, command in message.commands.items():
        parts += [f"<p>{escape(purpose)}:</p>", block(command)]
    parts.append(f'<p style="color:#666">{escape(_signature(message))}</p>')
    body = printable("\n".join(parts))
    return f'<!doctype html>\n<html><body style="font-family:sans-serif">\n{body}\n</body></html>\n'


def _signature(message: Message) -> str:
    about = message.about
    return f"From the alert rule {about['rule']}, on {about['host']} at {about['noticed_at']}."


def _entries(message: Message, room: int) -> tuple[list[_Entry], str]:
    """Those that fit, and a sentence about the rest."""
    entries: list[_Entry] = []
    shown = 0
    for findings in _alike(message):
        first, more = findings[0], len(findings) - _NAMES_PER_CAUSE
        names = ", ".join(map(_named, findings[:_NAMES_PER_CAUSE]))
        names += f" and {more} more" if more > 0 else ""
        room -= len(names) + len(first.reason) + len(first.remote_link or "")
        if room < 0 and entries:
            break
        entries.append(_Entry(first.outcome, names, first.reason, first.remote_link))
        shown += len(findings)
    rest = len(message.findings) - shown
    return entries, f"And {rest} more, which `loadbook status` lists." if rest else ""


def _alike(message: Message) -> Iterator[list[Finding]]:
    for _, findings in groupby(message.findings, key=lambda one: one.outcome):
        by_cause: dict[tuple[str, str | None], list[Finding]] = {}
        for one in findings:
            by_cause.setdefault((one.reason, one.remote_link), []).append(one)
        yield from by_cause.values()


def _named(finding: Finding) -> str:
    notes = ["new"] if finding.is_new and finding.outcome != "recovered" else []
    if finding.owner and finding.outcome != "succeeded":
        notes.append(f"owner: {one_line(finding.owner)}")
    return f"{finding.job} ({'; '.join(notes)})" if notes else finding.job
