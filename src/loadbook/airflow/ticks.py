"""The business date of a DAG run. No I/O."""

from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

from loadbook.engine.dates import business_date
from loadbook.errors import LoadbookError
from loadbook.spec.project import Batch


def date_of(batch: Batch, moment: datetime, *, is_tick: bool) -> str:
    if is_tick and batch.schedule:
        # Where clocks change, Airflow may fire up to an hour after loadbook's own tick.
        return business_date(batch, None, moment)
    exact = business_date(batch, moment, moment)
    is_on_schedule = exact == business_date(batch, None, moment)
    # A date that is typed with no time reaches us as midnight, in one zone or the other.
    for zone in () if is_on_schedule else (ZoneInfo(batch.timezone or "UTC"), UTC):
        if (local := moment.astimezone(zone)).time() == time():
            try:
                return business_date(batch, local.date(), moment)
            except LoadbookError:  # that day has several ticks
                break
    return exact
