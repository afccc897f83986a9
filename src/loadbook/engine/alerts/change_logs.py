"""What a rule has to say of change logs: the limits that they pass, and their gaps."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from loadbook.alerts.change_logs import LogAuthor
from loadbook.alerts.wording import Author
from loadbook.control.backlogs import KEEPS_A_SLOT, LogStatus
from loadbook.model.alert import Mark, Message
from loadbook.spec.alerts import Alert
from loadbook.spec.project import Specs
from loadbook.spec.sizes import about_size
from loadbook.spec.values import format_duration

_NAMES_SHOWN = 20


def news_of_logs(
    author: Author,
    specs: Specs,
    chosen: Collection[str],
    logs: Sequence[LogStatus],
    marks: set[Mark],
) -> tuple[list[Message], set[Mark]]:
    """A rule watches the logs that its jobs follow. One with no loads concerns those for all."""
    rule = author.rule
    loads = (load for load in specs.loads.values() if load.follows_log and load.name in chosen)
    watched, for_all = {load.source for load in loads}, not set(rule.select) - {"*"}
    worries = {
        log.connection: dict(_worries(rule, log))
        for log in logs
        if log.connection in watched or (for_all and not log.loads)
    }
    return LogAuthor(**vars(author)).of_logs(worries, marks)


def news_of_gaps(
    specs: Specs, chosen: Collection[str], gaps: Mapping[str, tuple[datetime, str]], since: datetime
) -> dict[str, tuple[datetime, str]]:
    """Those that are a rule's concern, each with its cause as a sentence."""
    found = {}
    for job, (when, why) in gaps.items():
        if job in chosen and when >= since:
            told = f"The table was read again in full, and merged, because {why.rstrip('.')}."
            if specs.loads[job].pattern == "scd2_merge":
                told += " Versions that came and went in the gap are not in its history."
            found[job] = when, told
    return found


def _worries(rule: Alert, log: LogStatus) -> Iterator[tuple[str, str]]:
    name = log.connection
    idle = f", which is {log.held_because}" if log.held_because else ""
    last = f" Furthest behind is {log.held_by}{idle}." if log.held_by else ""
    if not log.loads:
        last = f" No load follows it: `loadbook release {name}` drops its slot."
    if log.lost and log.loads:
        then = "Its loads take a new snapshot when they next run."
        yield "lost", f"The change log of {name} cannot be followed: {log.lost}. {then}"
    if rule.max_log_held and (held := log.held_bytes or 0) > rule.max_log_held:
        sizes = f"{about_size(held)} of log, more than {about_size(rule.max_log_held)}"
        blame = last if log.type == KEEPS_A_SLOT else ""
        yield "too much held", f"The source of {name} holds {sizes}.{blame}"
    if rule.max_log_lag and timedelta(seconds=log.lag_seconds or 0) > rule.max_log_lag:
        limit = format_duration(rule.max_log_lag)
        if log.stranded:
            last = f" A new snapshot is needed for {', '.join(log.stranded[:_NAMES_SHOWN])}."
        yield "lagging", f"A load of {name} is more than {limit} behind its change log.{last}"
