"""Starting, stopping and holding back runs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from loadbook.engine.planning.workspace import Workspace
from loadbook.project.base import Located, Names, listed, log_notices

if TYPE_CHECKING:
    import datetime as dt

    from loadbook.control.alert_queue import QueuedAlert
    from loadbook.control.store import Control
    from loadbook.engine.alerts.desk import AlertTest
    from loadbook.engine.events import DueResult, RunResult
    from loadbook.engine.pausing import PauseResult
    from loadbook.engine.planning.publish import Tell
    from loadbook.engine.run import Republish
    from loadbook.engine.stop import StopResult
    from loadbook.model.cancel import Cancel


class Running(Located):
    def run(
        self,
        batch: str | None = None,
        *,
        date: str | dt.date | None = None,
        resume: bool = False,
        again: bool = False,
        afresh: bool = False,
        select: Names = (),
        exclude: Names = (),
        workers: int | None = None,
        engine: str | None = None,
        trigger: str = "python",
        on_event: Tell | None = None,
        stop: Cancel | None = None,
    ) -> RunResult:
        """Open or resume a run. Failed jobs are in the result; a busy batch raises BatchBusy."""
        from loadbook.engine.planning.publish import catalog_to_run
        from loadbook.engine.run import DEFAULT_WORKERS, RunRequest, run_batch

        request = RunRequest(
            batch=batch,
            date=date,
            resume=resume,
            again=again,
            afresh=afresh,
            select=listed(select),
            exclude=listed(exclude),
            workers=DEFAULT_WORKERS if workers is None else workers,
            trigger=trigger,
            engine=engine,
        )
        here = self._workspace()
        with here.control() as control:
            catalog = catalog_to_run(here, control, on_event or log_notices)
            return run_batch(
                control,
                catalog,
                self.folder,
                here.secrets,
                request,
                on_event=on_event,
                stop=stop,
                republish=_republisher(here, control, on_event),
            )

    def run_due(
        self,
        batch: str | None = None,
        *,
        workers: int | None = None,
        engine: str | None = None,
        trigger: str = "python",
        on_event: Tell | None = None,
        stop: Cancel | None = None,
    ) -> DueResult:
        """Run each scheduled batch's latest tick, side by side, unless it has succeeded."""
        from loadbook.engine.due import catalog_for_due, run_due
        from loadbook.engine.run import DEFAULT_WORKERS, RunRequest

        workers = DEFAULT_WORKERS if workers is None else workers
        request = RunRequest(batch, workers=workers, trigger=trigger, engine=engine)
        here = self._workspace()
        with here.control() as control:
            return run_due(
                control,
                catalog_for_due(here, control, batch, on_event or log_notices),
                self.folder,
                here.secrets,
                request,
                on_event=on_event,
                stop=stop,
                republish=_republisher(here, control, None),
            )

    def stop(
        self,
        batch: str | None = None,
        *,
        all: bool = False,
        reason: str | None = None,
        wait: float | None = None,
    ) -> StopResult:
        """End a batch's live run, wherever it runs, and cancel its remote runs."""
        from loadbook.engine.stop import DEFAULT_WAIT_SECONDS, StopResult, stop_runs
        from loadbook.insight.history import newest_specs
        from loadbook.spec.project import Specs

        here, wait = self._workspace(), DEFAULT_WAIT_SECONDS if wait is None else wait
        with here.control_if_any() as control:
            if control is None:
                return StopResult()
            where = (control, newest_specs(control) or Specs({}, (), {}, {}), self.folder)
            return stop_runs(*where, here.secrets, batch, every=all, reason=reason, wait=wait)

    def pause(self, jobs: Names, *, reason: str | None = None) -> PauseResult:
        """Hold these jobs, or this selection, out of every run."""
        from loadbook.engine.pausing import known_specs, pause

        here = self._workspace()
        with here.control() as control:
            return pause(control, known_specs(here, control), listed(jobs), reason)

    def unpause(self, jobs: Names, *, reason: str | None = None) -> PauseResult:
        """Let paused jobs run again."""
        from loadbook.engine.pausing import known_specs, unpause

        here = self._workspace()
        with here.control() as control:
            return unpause(control, known_specs(here, control), listed(jobs), reason)

    def alerts(
        self, *, send: bool = False, drop: Iterable[int] = (), on_event: Tell | None = None
    ) -> list[QueuedAlert]:
        """Every undelivered alert and the latest others, after dropping and sending as asked."""
        from loadbook.engine.alerts.desk import alerts

        return alerts(self._workspace(), on_event or log_notices, send=send, drop=tuple(drop))

    def test_alert(self, rule: str, *, on_event: Tell | None = None) -> AlertTest:
        """Send a test message by one rule. A failure is in the result."""
        from loadbook.engine.alerts.desk import try_rule

        return try_rule(self._workspace(), on_event or log_notices, rule)


def _republisher(here: Workspace, control: Control, tell: Tell | None) -> Republish | None:
    """A precursor's edits are published, except where only `apply` may publish."""
    from loadbook.engine.planning.publish import catalog_to_run

    if here.site.protected:
        return None
    return lambda: catalog_to_run(here, control, tell or log_notices)
