"""Queue a message for each rule that has news of a run, or of jobs that are late."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection

from loadbook.alerts.rules import Memory, Refusal
from loadbook.alerts.wording import Author
from loadbook.control import calls
from loadbook.control.alert_facts import AlertFacts
from loadbook.control.alert_queue import AlertQueue
from loadbook.control.backlogs import healed_gaps, log_statuses
from loadbook.control.freshness import late_jobs
from loadbook.control.scope import Scope
from loadbook.control.store import Control
from loadbook.engine import policy
from loadbook.engine.alerts.change_logs import news_of_gaps, news_of_logs
from loadbook.engine.events import RunResult
from loadbook.errors import LoadbookError
from loadbook.model.alert import JobEnd, Message, RunEnd
from loadbook.spec import selection
from loadbook.spec.alerts import Alert
from loadbook.spec.project import Specs


def queue_news(
    control: Control,
    specs: Specs,
    folder: Path,
    result: RunResult | None,
    refusals: Sequence[Refusal] = (),
) -> None:
    """Of every run that has ended unseen, not only the one that `result` is of."""
    queue = AlertQueue(control.database, control.scope)
    lost = calls.lost(control.database, control.scope)
    rules = [rule for rule in specs.alerts.values() if rule.enabled]
    precursors = {batch.precursor for batch in specs.batches.values() if batch.precursor}
    with control.database.write() as db:
        facts = AlertFacts(db, control.scope, lost)
        first_versions = facts.first_versions()
        ended = [
            _completed(run, specs, facts.paused, result)
            for run in facts.take_ended_runs(min(first_versions.values(), default=0), precursors)
        ]
        minds_lateness = any("late" in rule.outcomes for rule in rules)
        late = _late(db, control.scope, specs, facts.paused) if minds_lateness else {}
        minds_logs = any(rule.watches_logs for rule in rules)
        logs = log_statuses(db, control.scope, specs) if minds_logs else ()
        minds_gaps = any("gap" in rule.outcomes for rule in rules)
        gaps = healed_gaps(db, control.scope, specs) if minds_gaps else {}
        marks = facts.marks([run.run for run, _ in ended])
        for rule in rules:
            before = marks.get(rule.name, set())
            memory = Memory(rule.outcomes, before, facts.last_success)
            author = author_for(rule, control, specs, folder)
            since = first_versions.get(rule.name, 0)
            its_runs = [(run, owed) for run, owed in ended if run.catalog_version >= since]
            for run, message in _news(author, memory, specs, its_runs, late):
                queue.put(db, rule, message, run)
            if unheard := [
                one
                for one in refusals
                if _watches(rule, specs, one.batch)
                and memory.of_refusal(one.batch, facts.last_ended(one.batch))
            ]:
                queue.put(db, rule, author.of_refusals(unheard), None)
            if gaps and "gap" in rule.outcomes:
                chosen, born = _chosen(rule, specs), facts.published_at(since)
                if findings := memory.of_gaps(news_of_gaps(specs, chosen, gaps, born)):
                    queue.put(db, rule, author.of_gaps(findings), None)
            after = memory.marks
            if rule.watches_logs:
                messages, after = news_of_logs(author, specs, _chosen(rule, specs), logs, after)
                for message in messages:
                    queue.put(db, rule, message, None)
            facts.change_marks(rule.name, before, after)


def author_for(rule: Alert, control: Control, specs: Specs, folder: Path) -> Author:
    owners = {name: job.owner for name, job in specs.jobs.items()}
    project, environment = control.scope.project, control.scope.environment
    return Author(
        project, environment, folder, socket.gethostname(), datetime.now(UTC), rule, owners
    )


def _news(
    author: Author,
    memory: Memory,
    specs: Specs,
    ended: list[tuple[RunEnd, set[str]]],
    late: Mapping[str, str],
) -> Iterator[tuple[int | None, Message]]:
    chosen = _chosen(author.rule, specs) if ended or late else set()
    for run, owed in ended:
        jobs = owed & chosen
        precursor = specs.batches[run.batch].precursor if run.batch in specs.batches else None
        if precursor and precursor in run.jobs and (jobs or precursor in chosen):
            jobs.add(precursor)  # it holds up every job
        if jobs and (news := memory.of_run(run, jobs)):
            yield run.run, author.of_run(run, news, jobs)
    if findings := memory.of_lateness({job: late[job] for job in late.keys() & chosen}):
        yield None, author.of_lateness(findings)


def _watches(rule: Alert, specs: Specs, batch: str) -> bool:
    try:
        return not _chosen(rule, specs).isdisjoint(policy.jobs_of(specs, specs.batches[batch]))
    except LoadbookError:  # it has no enabled job, so it concerns the rules that watch everything
        return not set(rule.select) - {"*"}


def _chosen(rule: Alert, specs: Specs) -> set[str]:
    """A selector may match only jobs of another environment."""

    def matched(selectors: tuple[str, ...]) -> Iterator[str]:
        for selector in selectors:
            try:
                yield from selection.matching(specs.jobs, selector)
            except LoadbookError:
                if (parts := tuple(selector.split())) != (selector,):
                    yield from matched(parts)

    return set(matched(rule.select or ("*",))) - set(matched(rule.exclude))


def _completed(
    run: RunEnd, specs: Specs, paused: set[str], result: RunResult | None
) -> tuple[RunEnd, set[str]]:
    """The run with what the ledger does not say, and the jobs that it owes."""
    if result and result.run == run.run and result.error:
        run = replace(run, died=result.error.rstrip("."))
    batch = specs.batches.get(run.batch)
    try:
        owed = policy.jobs_of(specs, batch) if batch else set()
    except LoadbookError:  # it has no enabled job any more
        owed = set()
    owed -= paused - run.jobs.keys()
    if batch is None or run.status != "failed":
        return run, owed
    troubled = [job for job, end in run.jobs.items() if end.status != "succeeded"]
    order = {stage.name: place for place, stage in enumerate(specs.stages)}
    in_the_way = (job for job in troubled if policy.holds_back(run.jobs[job].status, batch))
    stages = [specs.jobs[job].stage for job in in_the_way if job in owed]
    if batch.precursor in troubled:
        barrier, why = -1, f"The precursor {batch.precursor} did not succeed."
    elif stages and batch.on_failure == "stop":
        first = min(stages, key=order.__getitem__)
        barrier, why = order[first], f"Stage {first} did not succeed, so no later one started."
    else:
        return run, owed
    held = {job: JobEnd("blocked", why) for job in owed if order[specs.jobs[job].stage] > barrier}
    return replace(run, jobs={**held, **run.jobs}), owed


def _late(db: Connection, scope: Scope, specs: Specs, paused: set[str]) -> dict[str, str]:
    enabled = (specs.jobs[name] for name in policy.enabled_jobs(specs))
    lapses = late_jobs(db, scope, enabled, datetime.now(UTC))
    return {job: f"{lapse}{' It is paused.' * (job in paused)}" for job, lapse in lapses.items()}
