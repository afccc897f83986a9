"""What `why` says. The next step comes last, since the end is what stays on the screen."""

from collections.abc import Iterator, Mapping
from typing import Any

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.screen import Screen, Styled, compose
from loadbook.cli.show import change_logs
from loadbook.insight.log import LogEntry
from loadbook.insight.why import SpecChange, Why
from loadbook.model.drift import ColumnChange
from loadbook.model.verification import Trace
from loadbook.spec.diff import as_written

_LABEL_WIDTH = 14
_MOST_LINES, _MOST_CHARACTERS = 6, 600  # under one label, so that it all fits a screen

Line = list[Styled]


def why(call: Call, found: Why) -> None:
    screen = call.screen
    screen.line((found.job, "bold"), ": ", words.state(found.status), _when(found))
    if description := found.spec["description"]:
        screen.paragraph((_brief(description), "dim"), indent=2)
    screen.line()
    in_log = change_logs.of_load(call, found.job, found.change_log) if found.change_log else ()
    for label, lines in (*_facts(found), *_standing(found), *in_log, *_changes(found)):
        _labelled(screen, label, lines)
    if found.trace:
        screen.line()
        _record(screen, found.trace)
    screen.line()
    if found.next_step:
        screen.paragraph(found.advice)
        screen.command(" ", call.spell(*found.next_step))
    else:
        screen.paragraph(found.advice)


def _labelled(screen: Screen, label: str, lines: list[Line]) -> None:
    if len(lines) > _MOST_LINES:
        more = len(lines) - _MOST_LINES + 1
        lines = [*lines[: _MOST_LINES - 1], [(f"and {more:,} more: see --json", "dim")]]
    for index, line in enumerate(lines):
        title = ("" if index else label).ljust(_LABEL_WIDTH)
        text, console = compose(*line), screen.console
        width = max(min(console.width, 120) - _LABEL_WIDTH - 2, 20)
        for part in text.wrap(console, width) if console.is_terminal else [text]:
            part.rstrip()
            screen.indented(compose((title, "dim")) + part, 2)
            title = " " * _LABEL_WIDTH


def _when(found: Why) -> str:
    last = found.last_attempt
    if not last or last.status != found.status:
        return ""
    return f" {words.ago(last.ended_at or last.started_at)}".replace(
        " ago", " so far" if found.status == "running" else " ago"
    )


def _facts(found: Why) -> Iterator[tuple[str, list[Line]]]:
    spec = found.spec
    if found.kind == "load":
        table = spec["target_table"] or spec["renamed_from"] or found.job
        reads = spec["endpoint"]["path"] if spec["endpoint"] else spec["table"] or spec["files"]
        reads = f"{spec['schema']}.{reads}" if spec["schema"] else reads
        yield "loads", [[f"{reads} of {spec['source']} into {table} of {spec['target']}"]]
        yield (
            "pattern",
            [[spec["pattern"], *_listed(spec, "keys", "watermark", "lookback", "deletes")]],
        )
    else:
        on = f" on {spec['connection']}" if spec["connection"] else ""
        yield "runs", [[f"{found.kind} {spec[found.kind]}{on}"]]
    batches = f" of {words.some(found.batches)}" if found.batches else ""
    yield "stage", [[spec["stage"], batches, *_listed(spec, "depends_on", "owner", "sla")]]


def _listed(spec: Mapping[str, Any], *names: str) -> Iterator[str]:
    for name in names:
        if value := spec[name]:
            yield f"; {name.replace('_', ' ')} "
            yield words.some(value) if isinstance(value, list) else str(value)


def _standing(found: Why) -> Iterator[tuple[str, list[Line]]]:
    if found.spec.get("watermark") or found.watermark:
        yield "watermark", [[found.watermark or "none: the next run reads from the start"]]
    good, bad, last = found.last_success, found.last_failure, found.last_attempt
    if last and last.status == "running":
        yield "running", _attempt(last)
    yield "last success", _attempt(good) if good else [["never"]]
    if bad:
        is_over = bool(good and good.started_at > bad.started_at)
        row = found.failures_since_success
        lines: list[Line] = [[_which(bad), f"; {row:,} failures in a row" if row > 1 else ""]]
        lines.append([(_brief(bad.error or ""), "dim" if is_over else "red")])
        if not is_over:
            lines += [[f"{one.name}: {_brief(one.message)}"] for one in bad.activity_errors[:2]]
            lines += [[bad.remote_link]] if bad.remote_link else []
            printed = (bad.output or "").rstrip().splitlines()[-2:]
            lines += [[("| ", "dim"), _brief(line)] for line in printed]
        yield "earlier error" if is_over else "last error", lines
    if found.late_because:
        yield "late", [[(found.late_because, "yellow")]]
    yield "blocked by", [[(one.message, "yellow")] for one in found.blocked_by] or [["nothing"]]
    if found.kind == "load":
        yield "verified", [[_verified(found)]]


def _attempt(entry: LogEntry) -> list[Line]:
    took = f", in {words.span(entry.seconds)}" if entry.seconds is not None else ""
    lines: list[Line] = [[_which(entry), took]]
    if entry.kind != "task" or entry.rows_read or entry.rows_written:
        lines.append([words.rows(entry.counts)])
    lines += [[entry.remote_link]] if entry.remote_link else []
    return lines + [[(_brief(warning), "yellow")] for warning in entry.warnings]


def _which(entry: LogEntry) -> str:
    attempt = f", attempt {entry.attempt}" if entry.attempt > 1 else ""
    when = entry.ended_at or entry.started_at
    run = f"run {entry.run} for {entry.business_date}{attempt}"
    return f"{run}, {words.ago(when)} ({words.moment(when)})"


def _verified(found: Why) -> Styled:
    if not (last := found.verification):
        return "never"
    when = words.ago(last.at) + ", quickly" * last.quick
    if last.status != "differs":
        return f"{when}: {last.status}"
    tally = f"{last.missing:,} missing, {last.extra:,} extra, {last.changed:,} changed"
    if last.reloaded:
        return f"{when}: {tally}; read whole since"
    if last.backfilled:
        return f"{when}: {tally}; backfilled since", "yellow"
    return f"{when}: {tally}; repaired" if last.repaired else (f"{when}: {tally}", "yellow")


def _changes(found: Why) -> Iterator[tuple[str, list[Line]]]:
    same: list[Line] = [["as at its last success"]]
    if found.last_success:
        changed: list[Line] = [
            [(one.field, "yellow"), f": {_changed(one)}"] for one in found.spec_changes
        ]
        yield "spec", changed or same
    if (look := found.source) is None:
        return
    if look.error:
        yield "columns", [[("not checked. ", "yellow"), _brief(look.error)]]
    elif look.compared:
        yield "columns", [_column(one) for one in look.changes] or [["as last loaded"]]
    if look.problems:
        yield "next run", [[("fails: ", "red"), _brief(one)] for one in look.problems]
    elif look.rereads:
        yield "next run", [[f"reads everything again, because {look.rereads}"]]


def _column(change: ColumnChange) -> Line:
    if change.old is None:
        return [(change.column, "yellow"), f" is new ({change.new})"]
    what = f" was {change.old}, and is now {change.new}" if change.new else " is gone"
    return [(change.column, "yellow"), what]


def _record(screen: Screen, trace: Trace) -> None:
    key = ", ".join(f"{name}={value}" for name, value in trace.key.items())
    style = "green" if trace.reason == "loaded" else "yellow"
    screen.line((f"Record {key}", "bold"), ": ", (trace.reason.replace("_", " "), style))
    screen.paragraph(trace.explanation, indent=2)
    mark = f", with watermark {trace.source_watermark}" if trace.source_watermark else ""
    _labelled(screen, "in source", [[f"yes{mark}" if trace.in_source else "no"]])
    run = f", by run {trace.run}" if trace.run else ""
    since = f", loaded {words.moment(trace.loaded_at)}" if trace.loaded_at else ""
    _labelled(screen, "in target", [[f"yes{since}{run}" if trace.in_target else "no"]])
    _labelled(screen, "differs in", [[words.some(trace.columns)]] if trace.columns else [])


def _changed(one: SpecChange) -> str:
    return " -> ".join(_brief(as_written(one.field, value), 120) for value in (one.old, one.new))


def _brief(text: str, most: int = _MOST_CHARACTERS) -> str:
    """On one line. An error's end, where its fix stands, is kept."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"
