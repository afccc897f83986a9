"""What `log` and `history` say."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.screen import Screen, Styled, align
from loadbook.cli.show.plans import differences
from loadbook.insight.history import CatalogVersion
from loadbook.insight.log import LogEntry

_IN_COLUMNS = ("read", "inserted", "updated")
_BRIEF_LINES, _BRIEF_WIDTH = 5, 300  # of a task's output and parameters, without --verbose
_HEADERS = ["started", "job", ">try", "status", ">time", ">read", ">written", "watermark", "also"]


def log(call: Call, entries: Sequence[LogEntry], *, verbose: bool, cut: bool) -> None:
    screen = call.screen
    if not entries:
        screen.line("No attempts to show.")
        return
    header, *lines = align(_HEADERS, map(_row, entries))
    pairs = zip(entries, lines, strict=True)
    for index, (title, group) in enumerate(groupby(pairs, key=lambda pair: _title(pair[0]))):
        if index:
            screen.line()
        screen.line((title[0], "bold"), (title[1], "dim"))
        screen.indented(header, 2)
        first_with: dict[str | None, str] = {}
        for entry, line in group:
            screen.indented(line, 2)
            first = first_with.setdefault(entry.error, entry.job)
            is_told = entry.error and first != entry.job and not verbose
            _details(screen, entry, f"same as {first}" if is_told else entry.error, verbose)
    if cut:
        screen.line()
        screen.line((f"These are the latest {len(entries)}. --limit or --run shows others.", "dim"))


def _title(entry: LogEntry) -> tuple[str, str]:
    what = f"Run {entry.run} of batch {entry.batch} for {entry.business_date}"
    day = entry.started_at.astimezone().strftime("%Y-%m-%d %Z")
    return (
        what if entry.run else entry.kind.capitalize(),
        f" (catalog v{entry.catalog_version}, on {day})",
    )


def _row(entry: LogEntry) -> list[Styled]:
    others = {k: v for k, v in asdict(entry.counts).items() if k not in _IN_COLUMNS}
    also = [f"{size:,} {place}" for place, size in others.items() if size]
    has_rows = entry.kind != "task" or bool(entry.rows_read or entry.rows_written)
    return [
        entry.started_at.astimezone().strftime("%H:%M:%S"),
        entry.job,
        str(entry.attempt),
        words.state(entry.status),
        words.span(entry.seconds),
        words.number(entry.rows_read if has_rows else None),
        words.number(entry.rows_written if has_rows else None),
        entry.watermark_to or "",
        ", ".join(also + ["abandoned"] * entry.abandoned),
    ]


def _details(screen: Screen, entry: LogEntry, error: str | None, verbose: bool) -> None:
    if entry.requests is not None and entry.kind != "task":
        traffic = (
            f"requests {entry.requests:,}, retries {entry.retries:,}, throttled "
            f"{words.span(entry.seconds_throttled)}; rows pulled {entry.rows_pulled:,}, "
            f"distinct {entry.rows_distinct:,}"
        )
        screen.paragraph((traffic, "dim"), indent=6)
    if error:
        screen.paragraph((error, "red"), indent=6)
    if entry.kind == "task":
        _task_details(screen, entry, verbose)
    for note in entry.notes:
        if verbose or note.message in entry.warnings:
            style = "yellow" if note.message in entry.warnings else "dim"
            screen.paragraph((f"{note.kind}: ", style), note.message, indent=6)
    if verbose:
        facts = {
            "rows": words.rows(entry.counts),
            "read from": entry.watermark_from,
            "started by": f"{entry.started_by} on {entry.host}, through {entry.trigger}",
            "spec": json.dumps({k: v for k, v in entry.spec.items() if v}, ensure_ascii=False),
        }
        for name, fact in facts.items():
            if fact:
                screen.paragraph((f"{name}: ", "dim"), fact, indent=6)


def _task_details(screen: Screen, entry: LogEntry, verbose: bool) -> None:
    for one in entry.activity_errors:
        about = ", ".join(filter(None, [one.type, one.code]))
        screen.paragraph((f"activity {one.name} ({about}): ", "dim"), one.message, indent=6)
    if entry.remote_run_id:
        is_told = (entry.remote_link or "") in (entry.error or "")
        name = entry.remote_run_id + ("" if is_told else f" {entry.remote_link}")
        screen.line(("      remote run: ", "dim"), name)
    if entry.parameters:
        used = json.dumps(entry.parameters, ensure_ascii=False)
        cut = not verbose and len(used) > _BRIEF_WIDTH
        screen.paragraph(
            ("parameters: ", "dim"), f"{used[:_BRIEF_WIDTH]}..." if cut else used, indent=6
        )
    lines = (entry.output or "").rstrip().splitlines()
    if not verbose and len(lines) > _BRIEF_LINES:
        screen.line(
            (
                f"      output, the last {_BRIEF_LINES} of {len(lines):,} lines (-v shows all):",
                "dim",
            )
        )
        lines = lines[-_BRIEF_LINES:]
    for line in lines:
        screen.line(("      | ", "dim"), line if verbose else line[:_BRIEF_WIDTH])


def history(call: Call, versions: Sequence[CatalogVersion]) -> None:
    screen = call.screen
    if not versions:
        screen.line("Nothing has been published yet.")
    for index, version in enumerate(versions):
        commit, _, dirty = (version.git_commit or "").partition("-")
        if index:
            screen.line()
        screen.line(
            (f"Version {version.version}", "bold"),
            f"  {words.moment(version.published_at)} by {version.published_by}",
            f", commit {commit[:10]}" if commit else "",
            " with uncommitted changes" if dirty else "",
        )
        if version.restored:
            screen.line(("  Restored after an edit by hand.", "yellow"))
        if version.changes is None:
            why = "an edit by hand has spoilt the record, or another release wrote it"
            screen.line((f"  Its changes cannot be shown: {why}.", "yellow"))
        differences(screen, version.changes or (), most=words.SCREENFUL)
        used = f"run{'s' * (len(version.runs) > 1)} {words.ranges(version.runs)}"
        screen.paragraph((f"Used by {used if version.runs else 'no run'}.", "dim"), indent=2)
