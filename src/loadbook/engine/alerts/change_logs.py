"""What a rule with limits on change logs has to say of them."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta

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
