"""Makes the calls of a DAG run's tasks in this process, with no Airflow."""

import threading
from dataclasses import replace
from datetime import UTC, datetime

from loadbook import Cancel
from loadbook.airflow.line import Order
from loadbook.airflow.serving import carry_out
from loadbook.engine.planning.workspace import Workspace

JOBS = ["artist", "album", "track", "invoice"]


class DagRun:
    def __init__(self, folder, day="2026-10-01", **facts):
        self.folder, self.cancel, self.others_are_running = folder, Cancel(), True
        self.asked = threading.Event()
        order = Order(
            kind="start",
            batch="nightly",
            jobs=[],
            trigger=f"airflow music_dev_nightly scheduled__{day}",
            moment=f"{day}T02:00:00+00:00",
            is_tick=True,
            since=datetime.now(UTC).isoformat(),
            date=None,
            again=False,
            holds=True,
            is_first_try=False,
            is_last_try=False,
        )
        self.order = replace(order, **facts)

    def ask(self, question, about):
        self.asked.set()
        return self.others_are_running

    def step(self, kind, jobs):
        order = replace(self.order, kind=kind, jobs=jobs)
        return carry_out(order, Workspace.open(self.folder, None), self, self.cancel)

    def start(self):
        return self.step("start", []).outcome

    def jobs(self, *names):
        return [self.step("job", [name]).outcome for name in names]

    def finish(self, known=JOBS):
        return self.step("finish", known).outcome
