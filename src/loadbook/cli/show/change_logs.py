"""What `status` and `why` say of change logs."""

from collections.abc import Iterator, Sequence

from loadbook.cli import words
from loadbook.cli.call import Call
from loadbook.cli.screen import Styled
from loadbook.control.backlogs import KEEPS_A_SLOT, LoadInLog, LogStatus
from loadbook.spec.sizes import about_size


def logs(call: Call, every: Sequence[LogStatus]) -> None:
    screen = call.screen
    screen.table(
        ["change log", ">loads", ">lag", ">held", "furthest behind"],
        [
            [log.connection, f"{log.loads:,}", words.span(log.lag_seconds), _held(log), _last(log)]
            for log in every
        ],
    )
    for log in every:
        name = log.connection
        if log.look_error:
            screen.paragraph((f"{name}: {_unseen(log)} ", "yellow"), log.look_error, indent=2)
        if not log.loads:
            slot = f"  No load follows {name}, so its slot keeps ever more log. Drop it with:"
            screen.command(slot, call.spell("release", name))
            continue
        if log.lost:
            screen.paragraph((f"{name}: lost. ", "bold red"), _lost(log), indent=2)
        elif log.held_by and log.held_because and _is_holding(log):
            holds = f"  {log.held_by} is {log.held_because}, and still holds the log. See:"
            screen.command(holds, call.spell("why", log.held_by))
        if log.stranded and not log.lost:
            label = (f"{name}: a new snapshot is needed for ", "yellow")
            screen.paragraph(label, words.some(log.stranded), indent=2)
        if log.unfollowed:
            published = f"  Published for no load: {words.some(log.unfollowed)}. End that with:"
            screen.command(published, call.spell("release", name, "--tables"))


def of_load(call: Call, job: str, found: LoadInLog) -> Iterator[tuple[str, list[list[Styled]]]]:
    """Labels, each with its lines."""
    when = f", as of {words.ago(found.as_of)}" if found.as_of else ""
    lines: list[list[Styled]] = [
        [f"at {found.position}{when}" if found.position else "no position"]
    ]
    if log := found.log:
        if log.look_error:
            lines.append([(f"{_unseen(log)} ", "yellow"), log.look_error])
        if log.lost:
            lines.append([("lost. ", "bold red"), _lost(log)])
        elif log.held_bytes is not None:
            lines += _holding(call, job, log)
    yield "change log", lines
    if found.gap:
        then = "A gap costs a new snapshot, and the versions of rows in between."
        yield "last gap", [[f"{words.ago(found.gap_at)}: ", (found.gap, "yellow")], [then]]


def _holding(call: Call, job: str, log: LogStatus) -> Iterator[list[Styled]]:
    holds = f"The source holds {_held(log)}"
    if not _is_holding(log):
        yield [f"{holds}."]
    elif log.held_by != job:
        yield [f"{holds}. Furthest behind is {_last(log)}."]
    else:
        yield [f"{holds}, and keeps more until this load moves on."]
        if log.held_because:
            let_go = "To let the log go, at the cost of a new snapshot: "
            yield [let_go, (call.spell("reset", job), "bold cyan")]


def _is_holding(log: LogStatus) -> bool:
    return log.type == KEEPS_A_SLOT and log.held_by not in (None, *log.stranded)


def _held(log: LogStatus) -> str:
    return "" if log.held_bytes is None else about_size(log.held_bytes)


def _last(log: LogStatus) -> str:
    return f"{log.held_by} ({log.held_because})" if log.held_because else log.held_by or ""


def _lost(log: LogStatus) -> str:
    return f"A new snapshot is needed, because {log.lost}. The next run takes it."


def _unseen(log: LogStatus) -> str:
    return f"last seen {words.ago(log.looked_at)}." if log.looked_at else "never seen."
