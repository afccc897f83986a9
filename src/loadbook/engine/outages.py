"""Keep two hundred loads from each finding out that one connection is down. Reads no clock."""

from dataclasses import dataclass, field

from loadbook.errors import LoadbookError, PassingError
from loadbook.spec.jobs import Load
from loadbook.spec.tasks import Task

PATIENCE_SECONDS = 10.0  # for a server that may be restarting
STALE_SECONDS = 30.0  # after which what was last heard of a connection counts for nothing


@dataclass
class _Outage:
    error: str
    may_pass: bool
    began: float
    heard: float
    scouts: set[str] = field(default_factory=set)  # the loads that still try it
    witnesses: set[str] = field(default_factory=set)  # one alone may be at fault itself
    tries: int = 0  # the most that one of them has made

    def is_certain_for(self, load: Load) -> bool:
        lasted = self.heard - self.began >= PATIENCE_SECONDS and len(self.witnesses) > 1
        return not self.may_pass or (lasted and self.tries > load.retries)


class Outages:
    """Loads that meet an outage use their retries, while the others wait. Then those try, one at
    a time, until the outage is certain. The rest fail with its error, and ask no server: so
    a wrong password is not offered often enough to lock the account."""

    def __init__(self) -> None:
        self._open: dict[str, _Outage] = {}

    def holds(self, job: Load | Task, now: float) -> bool:
        """Whether it should wait for another load to find out."""
        scouts = {name for outage in self._of(job, now) for name in outage.scouts}
        return bool(scouts) and job.name not in scouts

    def start(self, job: Load | Task, now: float) -> LoadbookError | None:
        """The error that its attempt should end with at once. With none, it is to try."""
        outages = [one for one in self._of(job, now) if job.name not in one.scouts]
        for outage in outages:
            if isinstance(job, Load) and outage.is_certain_for(job):
                return LoadbookError(outage.error)
        for outage in outages:
            outage.scouts.add(job.name)
        return None

    def met(
        self, job: Load | Task, fault: LoadbookError, said: str, tries: int, now: float
    ) -> None:
        """`said` is the fault's message, without secrets."""
        if fault.connection is None:
            return
        self._of(job, now)  # forgets a stale one
        outage = self._open.setdefault(fault.connection, _Outage(said, True, now, now))
        outage.error, outage.may_pass, outage.heard = said, isinstance(fault, PassingError), now
        outage.tries = max(outage.tries, tries)
        outage.witnesses.add(job.name)
        outage.scouts.add(job.name)

    def answered(self, job: Load | Task) -> None:
        """It has read rows or succeeded, so both of its connections are there. A task may have
        mended any, as by fetching a database's file."""
        for name in _ends(job) or list(self._open):
            self._open.pop(name, None)

    def leave(self, job: Load | Task) -> None:
        """It will not try again soon."""
        for outage in self._open.values():
            outage.scouts.discard(job.name)

    def _of(self, job: Load | Task, now: float) -> list[_Outage]:
        for name in _ends(job):
            if name in self._open and now - self._open[name].heard > STALE_SECONDS:
                del self._open[name]
        return [self._open[name] for name in _ends(job) if name in self._open]


def _ends(job: Load | Task) -> tuple[str, ...]:
    return (job.source, job.target) if isinstance(job, Load) else ()
