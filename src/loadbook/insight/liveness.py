"""What the ledger says, corrected for processes that ended without recording it.

`lost` is what `calls.lost` gives: by call id, why each such process is taken to be gone."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Row

from loadbook.control import calls


def attempt_status(attempt: Row[Any], lost: Mapping[str, str]) -> tuple[str, str | None]:
    """Its status and its error."""
    if attempt.status == "running" and attempt.call in lost:
        return "unknown", calls.interrupted(attempt.kind, lost[attempt.call])
    return attempt.status, attempt.error


def job_status(state: Row[Any], lost: Mapping[str, str]) -> str | None:
    """From a job's state, joined to its last attempt. None if it has never run."""
    if state.pause:
        return "paused"
    return "blocked" if state.blocked_in_run else attempt_status(state, lost)[0]


def how_run_died(run: Row[Any], at_work: Sequence[Row[Any]], lost: Mapping[str, str]) -> str | None:
    """None if it has ended, or if one of the calls `at_work` still runs it."""
    its_calls = [call.id for call in at_work if call.run == run.run]
    if run.status not in calls.LIVE or any(call not in lost for call in its_calls):
        return None
    return lost[its_calls[0]] if its_calls else "its process is gone"
