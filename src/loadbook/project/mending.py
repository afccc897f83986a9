"""Checking and changing tables outside a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from loadbook.project.base import Located, Names, listed, log_notices

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from loadbook.engine.following.releasing import Released
    from loadbook.engine.mending.adopt import Adoption
    from loadbook.engine.mending.desk import Desk, Mended, OnPlan
    from loadbook.engine.mending.maintain import Maintained
    from loadbook.engine.mending.rejects import Rejects
    from loadbook.engine.planning.publish import Tell
    from loadbook.model.verification import Verification


class Mending(Located):
    def verify(
        self,
        *,
        select: Names = (),
        exclude: Names = (),
        quick: bool = False,
        repair: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_result: Callable[[Verification], object] | None = None,
    ) -> list[Verification]:
        """Compare sources with targets, and mend them if asked. Failures are in the result."""
        from loadbook.engine.verification.jobs import VerifyRequest, verify

        request = VerifyRequest(listed(select), listed(exclude), quick, repair, trigger)
        return verify(self._workspace(), request, on_event or log_notices, on_result or _unheard)

    def adopt(
        self,
        job: str | None = None,
        *,
        select: Names = (),
        exclude: Names = (),
        watermark: str | None = None,
        scan: bool = True,
        dry_run: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_result: Callable[[Adoption], object] | None = None,
    ) -> list[Adoption]:
        """Take over tables that another tool wrote. Refusals are in the result."""
        from loadbook.engine.mending.adopt import AdoptRequest, adopt

        request = AdoptRequest(
            job, listed(select), listed(exclude), watermark, scan, dry_run, trigger
        )
        return adopt(self._workspace(), request, on_event or log_notices, on_result or _unheard)

    def reset(
        self,
        job: str,
        *,
        dry_run: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_plan: OnPlan | None = None,
    ) -> Mended:
        """Forget a job's position and keep its data. A failure is in the result."""
        from loadbook.engine.mending.reset import reset

        with self._desk(dry_run, trigger, on_event, on_plan) as desk:
            return reset(desk, job)

    def backfill(
        self,
        job: str,
        start: object,
        end: object,
        *,
        chunk: str | int | None = None,
        again: bool = False,
        dry_run: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_plan: OnPlan | None = None,
        on_result: Callable[[Mended], object] | None = None,
    ) -> Mended:
        """Read the watermarks in [start, end) again, in chunks, and leave the position."""
        from loadbook.engine.mending.backfill import backfill

        size = None if chunk is None else str(chunk)
        with self._desk(dry_run, trigger, on_event, on_plan, on_result) as desk:
            return backfill(desk, job, str(start), str(end), chunk=size, again=again)

    def rollback(
        self,
        job: str,
        run: int | None = None,
        *,
        undo: bool = False,
        dry_run: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_plan: OnPlan | None = None,
    ) -> Mended:
        """Bring a table and its position back to before a run, or before the last rollback."""
        from loadbook.engine.mending.rollback import rollback

        with self._desk(dry_run, trigger, on_event, on_plan) as desk:
            return rollback(desk, job, run, undo=undo)

    def rejects(self, job: str, *, limit: int = 20) -> Rejects:
        """A load's newest rejected rows."""
        from loadbook.engine.mending.rejects import list_rejects

        with self._desk(dry_run=True) as desk:
            return list_rejects(desk, job, limit)

    def retry_rejects(
        self,
        job: str,
        *,
        dry_run: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_plan: OnPlan | None = None,
    ) -> Mended:
        """Read the source again, and load the rejected rows that now pass."""
        from loadbook.engine.mending.rejects import retry_rejects

        with self._desk(dry_run, trigger, on_event, on_plan) as desk:
            return retry_rejects(desk, job)

    def maintain(
        self,
        *,
        select: Names = (),
        exclude: Names = (),
        dry_run: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_plan: OnPlan | None = None,
        on_result: Callable[[Mended], object] | None = None,
    ) -> Maintained:
        """Compact, checkpoint and vacuum the tables, and prune old history."""
        from loadbook.engine.mending.maintain import maintain

        with self._desk(dry_run, trigger, on_event, on_plan, on_result) as desk:
            return maintain(desk, listed(select), listed(exclude))

    def release(
        self,
        connection: str,
        *,
        tables: bool = False,
        trigger: str = "python",
        on_event: Tell | None = None,
    ) -> Released:
        """Drop the slot and publication of a connection whose log no load follows. With `tables`,
        only unpublish the tables that no load follows."""
        from loadbook.engine.following.releasing import release

        tell = on_event or log_notices
        return release(self._workspace(), connection, tables=tables, trigger=trigger, tell=tell)

    def _desk(
        self,
        dry_run: bool,
        trigger: str = "python",
        on_event: Tell | None = None,
        on_plan: OnPlan | None = None,
        on_result: Callable[[Mended], object] | None = None,
    ) -> AbstractContextManager[Desk]:
        from loadbook.engine.mending.desk import MendRequest, desk_for

        request = MendRequest(dry_run, trigger, on_event or log_notices, on_plan, on_result)
        return desk_for(self._workspace(), request)


def _unheard(result: object) -> None:
    pass
