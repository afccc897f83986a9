"""The private socket between an Airflow task and its loadbook call. Each message is a JSON line."""

import json
import socket
import threading
from dataclasses import dataclass, field
from typing import Any, Literal

from loadbook.errors import LoadbookError, PassingError

Outcome = Literal["succeeded", "skipped", "failed", "retry"]
Kind = Literal["start", "changes", "job", "finish"]  # `changes` runs loads that share a log


@dataclass(frozen=True)
class Order:
    kind: Kind
    batch: str
    jobs: list[str]  # those to run; for `finish`, every job that has a task
    trigger: str
    moment: str  # the logical date, or else when the DAG run was asked for
    is_tick: bool  # the schedule made the DAG run
    since: str  # when the DAG run last began: clearing a task begins an ended one anew
    date: str | None  # as typed for a manual run
    again: bool
    holds: bool  # `finish` has yet to run
    is_first_try: bool  # neither retried nor cleared
    is_last_try: bool


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    message: str = ""
    facts: dict[str, Any] = field(default_factory=dict)


class Line:
    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._heard = end.makefile("rb")
        self._turn = threading.Lock()

    def send(self, message: object) -> None:
        self._end.sendall(json.dumps(message, default=vars).encode() + b"\n")

    def receive(self) -> Any:
        """None once the other end has gone."""
        try:
            said = self._heard.readline()
        except ConnectionError:
            return None
        return json.loads(said) if said.endswith(b"\n") else None

    def ask(self, question: str, about: str) -> Any:
        with self._turn:
            try:
                self.send({"question": question, "about": about})
            except ConnectionError:
                reply = None
            else:
                reply = self.receive()
        if reply is None:
            raise LoadbookError("The Airflow task that started this call has ended.")
        if "error" in reply:
            raise (PassingError if reply["passing"] else LoadbookError)(reply["error"])
        return reply["answer"]

    def close(self) -> None:
        self._heard.close()
        self._end.close()
