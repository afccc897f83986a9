"""The Airflow task that makes one loadbook call, in a process of its own."""

import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import IO, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from loadbook.airflow import names
from loadbook.airflow.home import Home
from loadbook.airflow.line import Kind, Line, Order, Verdict

_ENDED = ("success", "failed", "upstream_failed", "skipped")
_RAISED = {
    "skipped": AirflowSkipException,
    "failed": AirflowFailException,  # another try would meet the same error
    "retry": AirflowException,
}
_LAST_WORDS_SECONDS = 5.0


class LoadbookOperator(BaseOperator):  # type: ignore[misc]
    ui_color = "#dbeafe"

    def __init__(
        self,
        *,
        home: Home,
        batch: str,
        kind: Kind,
        jobs: Sequence[str] = (),
        keeps_schedule: bool = True,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self._home = home
        self._batch = batch
        self._kind = kind
        self._jobs = jobs
        self._keeps_schedule = keeps_schedule  # the DAG's is the batch's own
        self._lifeline: IO[bytes] | None = None

    def execute(self, context: Any) -> dict[str, Any]:
        verdict = self._see_through(self._order(context), context["ti"])
        if verdict.outcome != "succeeded":
            raise _RAISED[verdict.outcome](verdict.message)
        for asset in self.outlets:
            context["outlet_events"][asset].extra = verdict.facts
        return verdict.facts

    def on_kill(self) -> None:
        if self._lifeline:
            self._lifeline.close()

    def _order(self, context: Any) -> Order:
        run, params, own = context["dag_run"], context["params"], context["ti"]
        return Order(
            kind=self._kind,
            batch=self._batch,
            jobs=list(self._jobs),
            trigger=names.trigger(run.dag_id, run.run_id),
            moment=(run.logical_date or run.run_after).isoformat(),
            is_tick=self._keeps_schedule and run.run_type in ("scheduled", "backfill"),
            since=max(run.start_date or run.run_after, run.run_after).isoformat(),
            date=params.get("date") or None,
            again=bool(params.get("again")),
            holds=self._kind in ("start", "finish") or self._finish_follows(own, run),
            is_first_try=own.try_number <= 1,
            is_last_try=own.try_number > own.max_tries,
        )

    def _finish_follows(self, task_instance: Any, run: Any) -> bool:
        """It does not if this task was cleared alone."""
        asked = {"task_ids": [names.FINISH], "run_ids": [run.run_id]}
        states = task_instance.get_task_states(run.dag_id, **asked).get(run.run_id, {})
        return names.FINISH in states and states[names.FINISH] not in _ENDED

    def _see_through(self, order: Order, task_instance: Any) -> Verdict:
        ours, theirs = socket.socketpair()
        with closing(Line(ours)) as line:
            with theirs:
                call = self._home.start(
                    "step",
                    f"--line={theirs.fileno()}",
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # if this task is killed outright, it stops cleanly
                )
            self._lifeline = call.stdin
            copying = threading.Thread(target=self._copy_to_log, args=[call.stdout], daemon=True)
            copying.start()
            try:
                verdict = _converse(line, order, task_instance)
            finally:
                self.on_kill()
        status = call.wait()
        copying.join(_LAST_WORDS_SECONDS)  # a process that it left behind may keep the pipe open
        return verdict or Verdict(
            "retry", f"Loadbook's process ended with status {status} and no result. See above."
        )

    def _copy_to_log(self, output: IO[bytes]) -> None:
        with output:
            for said in output:
                self.log.info("%s", said.decode(errors="replace").rstrip())


def _converse(line: Line, order: Order, task_instance: Any) -> Verdict | None:
    from loadbook.airflow.answers import reply_to

    with suppress(ConnectionError):
        line.send(order)
        while (heard := line.receive()) is not None:
            if "verdict" in heard:
                return Verdict(**heard["verdict"])
            line.send(reply_to(heard["question"], heard["about"], task_instance))
    return None
