"""Ways for a batch to go undone without a failed job. The default rule misses none."""

from datetime import datetime

import pytest
import time_machine

from loadbook.alerts.rules import Memory
from loadbook.model.alert import JobEnd, RunEnd
from tests.alerts.site import RUN

PEOPLE = "  people: {table: people}\n"
NIGHTLY = "batches: {night: {schedule: '0 3 * * *'}}\n"


def due(site, moment, status=0):
    with time_machine.travel(datetime.fromisoformat(f"2026-10-{moment}Z")):
        return site.shop("run --due", status)


def test_bad_specs_are_told_once_a_batch_is_due_and_once_for_each_lapse(site):
    site.rules(NIGHTLY, on_call={}, others={"select": "owner:nobody", "outcomes": "late"})
    site.loads("  people: {table: people, owner: nobody}\n")
    due(site, "01T03:00")
    site.loads("  people: {tabel: people}\n")
    due(site, "01T12:00", 2)
    assert not site.news()

    site.mail.stop()
    assert "1 alert is not delivered" in due(site, "02T03:00", 2).text
    site.mail.start()
    due(site, "02T03:01", 2)
    due(site, "03T03:00", 2)
    [got] = site.news()
    assert got.subject == "[shop/dev] night: could not start"
    assert "Batch night is due for 2026-10-02." in got.body()
    assert "jobs/shop.yaml:3" in got.body()

    site.loads("  people: {table: people, owner: nobody}\n")
    due(site, "03T03:01")
    site.loads("  people: {tabel: people}\n")
    due(site, "04T03:00", 2)
    assert site.titles() == ["could not start"]


def test_a_due_batch_with_no_enabled_job_is_told_beside_one_that_runs(site):
    both = "a: {schedule: '@daily', select: people}, b: {schedule: '@daily', select: lines}"
    site.rules(f"batches: {{{both}}}\n", on_call={}, of_people={"select": "people"})
    site.loads(PEOPLE + "  lines: {table: lines, enabled: false}\n")
    due(site, "01T03:00", 2)
    due(site, "01T03:01", 2)
    [got] = site.news()
    assert got.subject == "[shop/dev] b: could not start"
    assert "has no enabled job" in got.body()


def test_a_run_that_fails_only_by_waiting_on_another_batch_is_told(site):
    site.rules("batches: {default: {select: lines}, other: {select: people}}\n")
    site.loads(PEOPLE + "  lines: {table: lines, depends_on: people}\n")
    site.shop(RUN, 1)
    assert site.titles() == ["1 blocked (lines)"]


@pytest.mark.parametrize(
    ("run", "jobs", "told"),
    [
        ("failed", "cancelled blocked", ["cancelled"]),  # by someone in its remote service
        ("failed", "unknown blocked", ["unknown"]),
        ("failed", "failed cancelled blocked", ["failed"]),
        ("failed", "failed unknown", ["failed", "unknown"]),
        ("stopped", "cancelled", None),
    ],
)
def test_a_rule_for_failures_hears_why_a_run_failed(run, jobs, told):
    ends = {status: JobEnd(status) for status in jobs.split()}
    news = Memory(["failed"], [], {}).of_run(RunEnd(1, "b", "2026-10-01", run, 1, ends), ends)
    assert (news and [one.job for one in news.findings]) == told


def test_a_load_found_unchanged_is_no_longer_late(site):
    site.rules(on_call={"outcomes": ["late", "recovered"]})
    facts = "pattern: incremental_by_watermark, keys: id, watermark: updated_at, sla: 2h"
    site.loads(f"  orders: {{table: orders, {facts}}}\n")
    told = []
    for day, command in [(1, "run"), (2, "alerts --send"), (2, "run"), (3, "run")]:
        with time_machine.travel(datetime.fromisoformat(f"2026-10-0{day}T03:00Z")):
            site.shop(command)
        told.append(site.titles())
    assert told == [[], ["1 late (orders)"], ["1 recovered (orders)"], []]
