"""What `report` says: tables for people, and CSV for spreadsheets."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.screen import Styled
from loadbook.insight.reports import Report

if TYPE_CHECKING:
    from loadbook.engine.telemetry.lake import CopiedTable

_ERROR_WIDTH = 60
_COLOURS = {"late": "bold red", "on_time": "green", "high": "yellow", "low": "yellow"}
_TITLES = {"seconds": "time", "job_seconds": "job time", "failure_percent": "share"}
_ONLY_IN_FILES = ("rows_inserted", "rows_updated", "target", "longest_seconds")

# What a spreadsheet would run, or turn into a number, a date or a truth value.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n']")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_VALUE = re.compile(
    rf"(?=.*\d)([\d\s.,:/%$€£()+-]|e(?=[\d+-])|[ap]m\b|{_MONTH})+|true|false|#\w[\w/]*[!?]?",
    re.IGNORECASE,
)


def reports(call: Call, found: Sequence[Report], limit: int) -> None:
    screen = call.screen
    for index, report in enumerate(found):
        if index:
            screen.line()
        screen.line((report.title, "bold"), (f"  {_window(report)}", "dim"))
        shown = report.rows[:limit]
        if not shown:
            screen.line("  Nothing to show.")
            continue
        columns = [name for name in report.columns if name not in _ONLY_IN_FILES]
        if all(row.get("target_table") == row.get("job") for row in shown):
            columns = [name for name in columns if name != "job" or report.name != "rows"]
        headers = [_header(name, [row[name] for row in shown]) for name in columns]
        screen.table(headers, ([_cell(n, row[n]) for n in columns] for row in shown), indent=2)
        if more := len(report.rows) - len(shown):
            how = f"`report {report.name}`" if len(found) > 1 else "--limit, --csv or --json"
            screen.line((f"  and {more:,} more: see {how}.", "dim"))
    if any(report.shortened for report in found):
        cause = "With so many attempts, the default window is cut short. --since goes further back."
        screen.line((cause, "dim"))


def published(call: Call, copied: Sequence["CopiedTable"]) -> None:
    for one in copied:
        news = f"{words.count(one.rows, 'row')} written" if one.rows else "up to date"
        call.screen.line((one.table, "bold"), f": {news}")


def as_csv(call: Call, report: Report, limit: int | None) -> None:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(report.columns)
    writer.writerows(map(spreadsheet_value, row.values()) for row in report.rows[:limit])
    body = text.getvalue()
    # Without the mark, Excel reads anything but ASCII in the machine's own code page.
    call.screen.raw(body if body.isascii() else f"\ufeff{body}")


def spreadsheet_value(value: object) -> object:
    """Text that would not stay text gets a leading apostrophe."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if not isinstance(value, str):
        return value
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda c: ascii(c[0])[1:-1], value)
    looks_like_value = len(text) < 400 and _VALUE.fullmatch(text.strip())
    return f"'{text}" if _FORMULA.match(text) or looks_like_value else text


def _window(report: Report) -> str:
    if report.since is None:
        return "now"
    since, until = (
        one and f"{one:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        for one in (report.since, report.until)
    )
    start = "from the start" if report.since.year == 1970 else f"from {since}"
    return f"{start}{f' until {until}' if until else ''}, UTC"


def _header(name: str, values: Sequence[Any]) -> str:
    title = name.removeprefix("rows_").removeprefix("seconds_")
    title = title.removesuffix("_seconds").removesuffix("_percent").removesuffix("_at")
    is_number = any(isinstance(value, int | float) for value in values)
    return ">" * is_number + _TITLES.get(name, title.replace("_", " "))


def _cell(name: str, value: Any) -> Styled:
    if value is None:
        return ""
    if name in ("state", "verdict"):
        return value.replace("_", " "), _COLOURS.get(value, "dim")
    if "seconds" in name:
        return f"{value / 86400:.1f}d" if value >= 2 * 86400 else words.span(value)
    if name.endswith("_percent"):
        return f"{value:+,.0f}%" if name == "change_percent" else f"{value:,.0f}%"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, int | float) and name != "run":
        return f"{value:,.1f}" if name == "average" else f"{value:,.0f}"
    text = str(value)
    is_long = name == "last_error" and len(text) > _ERROR_WIDTH
    return f"{text[: _ERROR_WIDTH - 3]}..." if is_long else text
