"""Compose each kind of message, so that it can be acted on without looking anything up."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from loadbook.alerts.rules import Refusal, RunNews
from loadbook.model.alert import Finding, Message, RunEnd
from loadbook.spec.alerts import OUTCOMES, Alert

_LONGEST_CAUSE = 2000
_NAMES_IN_SUBJECT = 3


@dataclass(frozen=True)
class Author:
    project: str
    environment: str
    folder: Path
    host: str
    now: datetime
    rule: Alert
    owners: Mapping[str, str | None]

    def of_run(self, run: RunEnd, news: RunNews, jobs: Collection[str]) -> Message:
        done = sum(job in run.jobs and run.jobs[job].status == "succeeded" for job in jobs)
        unstarted = sum(job not in run.jobs or run.jobs[job].status == "blocked" for job in jobs)
        narrowed = set(self.rule.select) - {"*"} or self.rule.exclude
        lines = [
            f"Run {run.run} of batch {run.batch}, for {run.business_date}: {done} of "
            f"{_jobs(len(jobs))}{' that this alert watches' if narrowed else ''} succeeded"
            + (f", {unstarted} did not start." if unstarted else ".")
        ]
        if news.died:
            lines.append(f"The run was cut short: {run.died}.")
        if news.is_update:
            lines.append("This follows an earlier alert about the same run.")
        commands = {}
        if done < len(jobs):
            resume = self._command("run", "--date", run.business_date, "--resume", name=run.batch)
            commands["To resume"] = resume
            commands["For details"] = self._command("log", "--run", str(run.run))
        what = ["run cut short"] if news.died else []
        title = f"{run.batch} {run.business_date}: {', '.join(what + _tally(news.findings))}"
        about = {"run": run.run, "batch": run.batch, "business_date": run.business_date}
        outcome = "failed" if news.died else _gravest(news.findings)
        return self._message(title, outcome, lines, news.findings, commands, about)

    def of_lateness(self, findings: Sequence[Finding]) -> Message:
        lines = [f"No success within the SLA for {_jobs(len(findings))}."]
        commands = {"For details": self._command("status")}
        return self._message(", ".join(_tally(findings)), "late", lines, findings, commands, {})

    def of_gaps(self, findings: Sequence[Finding]) -> Message:
        lines = [f"A gap in a change log cost a new snapshot for {_jobs(len(findings))}."]
        commands = {"For details": self._command("why", name=findings[0].job)}
        return self._message(", ".join(_tally(findings)), "gap", lines, findings, commands, {})

    def of_refusals(self, refusals: Sequence[Refusal]) -> Message:
        lines = [f"Batch {one.batch} is due for {one.business_date}." for one in refusals]
        lines.append("Nothing was started, because of this:")
        for why in dict.fromkeys(one.why for one in refusals):
            lines += _clipped(why).splitlines()
        lines.append("Put that right, and the batch starts when its scheduler next tries it.")
        title = f"{', '.join(one.batch for one in refusals)}: could not start"
        commands = {"To check the specs": self._command("validate")}
        about = {"refused": [one.batch for one in refusals]}
        return self._message(title, "failed", lines, (), commands, about)

    def of_a_test(self) -> Message:
        lines = [
            f"This is a test. The rule tells of jobs that are: {', '.join(self.rule.outcomes)}."
        ]
        return self._message(f"test of {self.rule.name}", "test", lines, (), {}, {})

    def _message(
        self,
        title: str,
        outcome: str,
        lines: Sequence[str],
        findings: Sequence[Finding],
        commands: Mapping[str, str],
        about: Mapping[str, object],
    ) -> Message:
        ordered = sorted(findings, key=lambda one: (OUTCOMES.index(one.outcome), not one.is_new))
        return Message(
            subject=f"[{self.project}/{self.environment}] {title}",
            outcome=outcome,
            lines=(*filter(None, [self.rule.description]), *lines),
            findings=tuple(
                replace(one, reason=_clipped(one.reason), owner=self.owners.get(one.job))
                for one in ordered
            ),
            commands=commands,
            about={
                "project": self.project,
                "environment": self.environment,
                "rule": self.rule.name,
                "host": self.host,
                "noticed_at": f"{self.now:%Y-%m-%dT%H:%M:%SZ}",
                **about,
            },
        )

    def _command(self, command: str, *options: str, name: str | None = None) -> str:
        words = [*options, "--env", self.environment, "--project", str(self.folder)]
        if name:
            words = [*words, "--", name] if name.startswith("-") else [name, *words]
        return shlex.join(["loadbook", command, *words])


def _jobs(count: int) -> str:
    return f"{count} job{'' if count == 1 else 's'}"


def _gravest(findings: Sequence[Finding]) -> str:
    present = {one.outcome for one in findings}
    return next(outcome for outcome in OUTCOMES if outcome in present)


def _tally(findings: Sequence[Finding]) -> list[str]:
    """Such as `2 failed (orders, prices)` and `5 blocked`."""
    counts = Counter(one.outcome for one in findings)
    parts = [f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome]]
    if parts and (gravest := _gravest(findings)) != "succeeded":
        names = [one.job for one in findings if one.outcome == gravest]
        more = ", ..." if len(names) > _NAMES_IN_SUBJECT else ""
        parts[0] += f" ({', '.join(names[:_NAMES_IN_SUBJECT])}{more})"
    return parts


def _clipped(text: str) -> str:
    """Both ends stay: the cause is at the start, and the fix at the end."""
    half = _LONGEST_CAUSE // 2
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:half]} [...] {text[-half:]}"
