"""Questions about what has happened."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from loadbook.project.base import Located, Names, listed

if TYPE_CHECKING:
    from loadbook.control.interventions import Intervention
    from loadbook.engine.telemetry.lake import CopiedTable
    from loadbook.insight.history import CatalogVersion
    from loadbook.insight.log import LogEntry
    from loadbook.insight.reports import Report
    from loadbook.insight.status import Status
    from loadbook.insight.why import Why
    from loadbook.insight.window import When


class Asking(Located):
    def status(self, *, select: Names = (), exclude: Names = (), wait: float = 2) -> Status:
        """Each batch's latest run, each job's last attempt, and each change log's lag. A log's
        source has `wait` seconds to tell what it holds, and with 0 is not asked."""
        from loadbook.engine.following.looking import look_at_logs
        from loadbook.engine.policy import jobs_of
        from loadbook.insight.status import Status, status

        here = self._workspace()
        with here.control_if_any() as control:
            if control is None:
                return Status(here.site.name, here.site.environment, protected=here.site.protected)
            look = partial(look_at_logs, control, here.folder, here.secrets, wait)
            now = status(control, jobs_of, listed(select), listed(exclude), look)
        return replace(now, protected=here.site.protected)

    def log(
        self,
        *,
        select: Names = (),
        exclude: Names = (),
        run: int | None = None,
        failed: bool = False,
        limit: int | None = None,
    ) -> list[LogEntry]:
        """Attempts, oldest first. `limit` keeps the latest."""
        from loadbook.insight.log import log

        chosen, left_out = listed(select), listed(exclude)
        with self._workspace().control_if_any() as control:
            if control is None:
                return []
            return log(control, chosen=chosen, exclude=left_out, run=run, failed=failed, last=limit)

    def why(self, job: str, *, key: Names = (), wait: float = 3) -> Why:
        """How a job stands, and what to do next. Its source has `wait` seconds to show its
        columns, and with 0 is not asked. `key` follows one record."""
        from loadbook.project.explaining import explain

        return explain(self._workspace(), job, listed(key), wait)

    def report(
        self,
        names: Names = (),
        *,
        select: Names = (),
        exclude: Names = (),
        since: When | None = None,
        until: When | None = None,
    ) -> list[Report]:
        """The named reports, or all of them."""
        from loadbook.insight.reports import empty_reports, reports

        with self._workspace().control_if_any() as control:
            if control is None:
                return empty_reports(listed(names))
            return reports(control, listed(names), listed(select), listed(exclude), since, until)

    def publish_history(self, lake: str, *, prefix: str = "loadbook_") -> list[CopiedTable]:
        """Bring the Delta tables of jobs, runs and attempts up to date."""
        from loadbook.engine.telemetry.lake import publish_history

        return publish_history(self._workspace(), lake, prefix)

    def metrics(self) -> str:
        """In Prometheus's text format."""
        from loadbook.insight.metrics import metrics

        with self._workspace().control_if_any() as control:
            return metrics(control) if control else ""

    def lineage(self, run: int | None = None, *, send: bool = False) -> list[dict[str, Any]]:
        """A run's OpenLineage events, by default the newest run's."""
        from loadbook.engine.telemetry.lineage import replay

        return replay(self._workspace(), run, send=send)

    def history(self, job: str | None = None) -> list[CatalogVersion]:
        """Catalog versions, oldest first."""
        from loadbook.insight.history import history

        with self._workspace().control_if_any() as control:
            return history(control, job) if control else []

    def interventions(self) -> list[Intervention]:
        """Every pause, unpause, stop and fresh start, oldest first."""
        with self._workspace().control_if_any() as control:
            return control.interventions.every() if control else []
