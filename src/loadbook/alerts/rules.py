"""Decide what is news to a rule, given what it has told before. Reads and writes nothing."""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from loadbook.model.alert import NO_RUN, Finding, JobEnd, Mark, RunEnd

CAUSES_PER_JOB = 3  # in one run; a cause that is worded anew each time must not flood

_AILING, _LATE, _DIED, _SUCCEEDED, _REFUSED = "ailing", "late", "died", "succeeded", "refused"
_GAP = "gap"


@dataclass(frozen=True)
class RunNews:
    findings: tuple[Finding, ...]
    died: bool
    is_update: bool  # the rule has told of this run before


@dataclass(frozen=True)
class Refusal:
    """A batch that was due, and could not open a run."""

    batch: str
    business_date: str
    why: str


class Memory:
    """One rule's marks. Asking it for news counts as telling that news."""

    def __init__(
        self, outcomes: Collection[str], marks: Collection[Mark], last_success: Mapping[str, int]
    ) -> None:
        """`last_success` has the serial of each job's latest successful attempt."""
        self._outcomes = outcomes
        self._last_success = last_success
        self._marks: dict[tuple[int, str], set[Mark]] = {}
        for mark in marks:
            self._add(mark)

    @property
    def marks(self) -> set[Mark]:
        return set().union(*self._marks.values())

    def of_run(self, run: RunEnd, jobs: Collection[str]) -> RunNews | None:
        """`jobs` are those that the rule chooses and the run owes."""
        is_update = any(of == run.run and marks for (of, _), marks in self._marks.items())
        ends = {job: run.jobs[job] for job in sorted(jobs) if job in run.jobs}
        done = [job for job, end in ends.items() if end.status == "succeeded"]
        for job in done:
            self._marks.pop((run.run, job), None)  # should it fail once more, that is news
        blamed = _blamed(run)
        troubles = [
            found
            for job, end in ends.items()
            if (found := self._trouble(run.run, job, end, end.status == blamed))
        ]
        recovered = [Finding(job, "recovered", is_new=True) for job in done if self._recovers(job)]
        findings = [*troubles, *(recovered if "recovered" in self._outcomes else ())]
        unfinished = len(done) < len(jobs)
        died = bool(run.died) and unfinished and self._tells("failed", "unknown")
        news = [died and self._add(Mark(run.run, "", _DIED)), *(one.is_new for one in findings)]
        if done and not unfinished and self._tells(_SUCCEEDED):
            news.append(self._add(Mark(run.run, "", _SUCCEEDED)))
            told = {one.job for one in findings}
            findings += [Finding(job, "succeeded") for job in done if job not in told]
        if not any(news):
            return None
        if not is_update:
            findings = [replace(one, is_new=False) for one in findings]
        return RunNews(tuple(findings), died, is_update)

    def of_lateness(self, late: Mapping[str, str]) -> list[Finding]:
        """`late` says why each of the rule's late jobs is. A lapse lasts until the next success."""
        findings = []
        for job, why in sorted(late.items()) if self._tells(_LATE) else ():
            since = self._last_success.get(job, 0)
            lapse = Mark(NO_RUN, job, _LATE, str(since))
            if lapse not in self._of(NO_RUN, job, _LATE):
                self._replace(lapse)
                self._ails(job, since + 1)
                findings.append(Finding(job, "late", why))
        return findings

    def of_gaps(self, gaps: Mapping[str, tuple[datetime, str]]) -> list[Finding]:
        """`gaps` says when and why each of the rule's loads last had to leave its change log."""
        findings = []
        for job, (when, why) in sorted(gaps.items()) if self._tells(_GAP) else ():
            mark = Mark(NO_RUN, job, _GAP, when.isoformat())
            if mark not in self._of(NO_RUN, job, _GAP):
                self._replace(mark)
                findings.append(Finding(job, _GAP, why))
        return findings

    def of_refusal(self, batch: str, last_call: str) -> bool:
        """Whether it is news that a due batch could not start. Once, until it has run again."""
        lapse = Mark(NO_RUN, batch, _REFUSED, last_call)
        is_new = self._tells("failed") and lapse not in self._of(NO_RUN, batch, _REFUSED)
        if is_new:
            self._replace(lapse)
        return is_new

    def _trouble(self, run: int, job: str, end: JobEnd, is_blamed: bool) -> Finding | None:
        if end.status == "succeeded":
            return None
        # Its run has failed, and a rule that asks for failures must not miss that.
        fails_the_run = end.interrupted or is_blamed or end.status == "unknown"
        tells = self._tells(end.status) or (fails_the_run and self._tells("failed"))
        if tells or end.status in ("failed", "unknown"):
            self._ails(job, end.serial or self._last_success.get(job, 0) + 1)
        if not tells:
            return None
        has_cause = end.status in ("failed", "unknown") and not end.interrupted
        mark = Mark(run, job, end.status, _cause(end.why) if has_cause else "")
        is_new = len(self._of(run, job, end.status)) < CAUSES_PER_JOB and self._add(mark)
        return Finding(job, end.status, end.why, remote_link=end.link, is_new=is_new)

    def _ails(self, job: str, until_serial: int) -> None:
        if self._tells("recovered"):
            earlier = [int(mark.detail) for mark in self._of(NO_RUN, job, _AILING)]
            self._replace(Mark(NO_RUN, job, _AILING, str(max([until_serial, *earlier]))))

    def _recovers(self, job: str) -> bool:
        """Only by a success that came after the trouble: an old run may be looked at again."""
        for mark in self._of(NO_RUN, job, _AILING):
            if self._last_success.get(job, 0) >= int(mark.detail):
                self._marks[NO_RUN, job].remove(mark)
                return True
        return False

    def _tells(self, *outcomes: str) -> bool:
        return any(outcome in self._outcomes for outcome in outcomes)

    def _of(self, run: int, job: str, kind: str) -> set[Mark]:
        return {mark for mark in self._marks.get((run, job), ()) if mark.kind == kind}

    def _add(self, mark: Mark) -> bool:
        """False if it was there."""
        marks = self._marks.setdefault((mark.run, mark.job), set())
        is_new = mark not in marks
        marks.add(mark)
        return is_new

    def _replace(self, mark: Mark) -> None:
        self._add(mark)
        self._marks[mark.run, mark.job] -= self._of(mark.run, mark.job, mark.kind) - {mark}


def _blamed(run: RunEnd) -> str | None:
    """The gravest status in a run that failed, which may be one in which no job did."""
    present = {end.status for end in run.jobs.values()} if run.status == "failed" else set()
    graver_first = ("failed", "unknown", "cancelled", "blocked")
    return next((status for status in graver_first if status in present), None)


def _cause(error: str) -> str:
    """The same for errors that differ only in times, ports, counts and ids."""
    words = [word for word in re.findall(r"\w+", error) if not re.search(r"\d", word)]
    return hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:16]
