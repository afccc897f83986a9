"""One attempt at one task: resolve and log its parameters, then run it here or at its service."""

import json
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from loadbook.engine.connections import Connections
from loadbook.errors import LoadbookError, suggest
from loadbook.model.access import Secrets
from loadbook.model.attempt import Attempt, Outcome
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.task import TaskSupervisor
from loadbook.spec.connections import TARGET_TYPES, Connection
from loadbook.spec.parameters import OF_BATCH, Referent, references, replaced
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task
from loadbook.spec.values import Secret
from loadbook.tasks.line import Order, answering
from loadbook.tasks.process import Output, abrupt_end, run_process

KEPT_NOTEBOOKS = 20  # of each task


def run_task(
    task: Task,
    attempt: Attempt,
    connections: Connections,
    supervisor: TaskSupervisor,
    cancel: Cancel,
) -> Outcome:
    specs = connections.specs
    facts = {
        "business_date": attempt.business_date,
        "run": attempt.run,
        "run_started_at": attempt.run_started_at.isoformat(),
        "batch": attempt.batch,
        "job": task.name,
        "attempt_id": attempt.id,
        "environment": attempt.environment,
        "project": attempt.project,
    }
    supervisor.parameters_used(_resolved(task, specs, facts, lambda name: {"secret": name}))
    reveal = connections.secrets.reveal
    parameters = _resolved(task, specs, facts, lambda name: reveal(Secret(secret=name)))
    if specs.is_remote(task):
        from loadbook.tasks.remote import run_remote

        on: Any = specs.connections[task.connection or ""]
        access = connections.access(task.connection or "")
        run_remote(task, on, access, parameters, supervisor, cancel)
        return Outcome(Counts())
    _learn_inherited_secrets(specs, connections.secrets)
    harmless = _resolved(task, specs, facts, lambda _: "***")
    with tempfile.TemporaryDirectory(prefix="loadbook-", ignore_cleanup_errors=True) as scratch:
        order = Order(
            kind=task.kind,
            runs=task.runs,
            connection=task.connection,
            parameters=parameters,
            harmless=harmless,
            facts=facts,
            folder=connections.folder,
            file=task.file_in(connections.folder),
            scratch=Path(scratch),
        )
        return _Parent(order, attempt, connections, supervisor).run(cancel)


def _learn_inherited_secrets(specs: Specs, secrets: Secrets) -> None:
    """A task inherits loadbook's variables, and may print one that no job has needed yet."""
    written = [
        *(on.model_dump(mode="json") for on in specs.connections.values()),
        *(list(one.parameters.values()) for one in specs.tasks.values()),
        *(list(one.parameters.values()) for one in specs.batches.values()),
    ]
    names = {str(name) for kind, name in references(written) if kind == "secret"}
    for name in names & os.environ.keys():
        with suppress(LoadbookError):
            secrets.reveal(Secret(secret=name))


def _resolved(
    task: Task, specs: Specs, facts: dict[str, Any], secret: Callable[[str], object]
) -> dict[str, object]:
    def meaning(kind: Referent, name: str) -> object:
        if kind == "secret":
            return secret(name)
        if name in facts:
            return facts[name]
        batch, theirs = specs.batches[facts["batch"]], name.removeprefix(OF_BATCH)
        if theirs not in batch.parameters:
            from loadbook.spec.checks.task import no_batch_parameter

            raise LoadbookError(no_batch_parameter(batch, theirs))
        return replaced(batch.parameters[theirs], meaning)

    return {name: replaced(value, meaning) for name, value in task.parameters.items()}


class _Parent:
    """Loadbook's side of a task's process."""

    def __init__(
        self, order: Order, attempt: Attempt, connections: Connections, supervisor: TaskSupervisor
    ) -> None:
        self._order, self._attempt, self._supervisor = order, attempt, supervisor
        self._specs, self._secrets = connections.specs, connections.secrets
        self._counts = Counts()
        self._endings: list[str | None] = []  # None for success
        self._notebooks: list[object] = []

    def run(self, cancel: Cancel) -> Outcome:
        order, output = self._order, Output()
        answers: dict[str, Callable[..., object]] = {
            "order": lambda: order,
            "secret": lambda name: self._secrets.reveal(Secret(secret=name)),
            "redact": self._secrets.redact,
            "connection": self._connection,
            "readable": self._readable,
            "writable": self._writable,
            "settings": lambda: self._specs.settings,
            "count": self._count,
            "note": self._supervisor.note,
            "check_lease": self._supervisor.check_lease,
            "notebook": self._notebooks.append,
            "ended": self._endings.append,
        }
        try:
            with (
                output.saved(self._supervisor.output, self._secrets.redact),
                answering(answers, order.scratch) as line,
            ):
                child = "loadbook.engine.tasking.child"
                status = run_process(child, line, order, output, cancel)
        finally:
            for notebook in self._notebooks:
                self._keep_copy(notebook)
        if self._endings == [None]:
            return Outcome(self._counts)
        cancel.check()
        error = self._endings[0] if self._endings else None
        raise LoadbookError(self._secrets.redact(error or abrupt_end(status)))

    def _count(self, more: Counts) -> None:
        self._counts += more
        self._supervisor.progress(more)

    def _connection(self, name: str | None) -> tuple[str, Connection]:
        known = self._specs.connections
        if not (name := name or self._order.connection):
            fix = f"Name one in the call, or give the task one: {', '.join(known)}."
            raise LoadbookError(f"This task has no `connection`. {fix}")
        if name not in known:
            raise LoadbookError(f"{name!r} is not a connection. {suggest(name, known)}")
        if not known[name].enabled:
            raise LoadbookError(f"The connection {name!r} is disabled. Enable it.")
        return name, known[name]

    def _readable(self, table: str, connection: str | None) -> tuple[str, Connection, str]:
        loads = self._specs.loads
        if connection is None and table in loads:
            return *self._connection(loads[table].target), loads[table].lands_in
        if not (connection or self._order.connection or self._only_target()):
            raise LoadbookError(f"There is no load {table!r}. {suggest(table, loads)}")
        return *self._connection(connection or self._order.connection or self._only_target()), table

    def _writable(self, table: str, connection: str | None) -> tuple[str, Connection, Attempt]:
        name, on = self._connection(connection or self._order.connection or self._only_target())
        for load in self._specs.loads.values():
            if load.target == name and load.lands_in.casefold() == table.casefold():
                raise LoadbookError(f"{table!r} belongs to the load {load.name!r}. Choose another.")
        return name, on, self._attempt

    def _only_target(self) -> str | None:
        usable = {name for name, on in self._specs.connections.items() if on.type in TARGET_TYPES}
        targets = {load.target for load in self._specs.loads.values()} or usable
        return targets.pop() if len(targets) == 1 else None

    def _keep_copy(self, notebook: object) -> None:
        from loadbook.tasks.notebooks import redacted

        attempt = self._attempt
        names = (attempt.environment, self._order.facts["job"])
        place = Path(".loadbook", "notebooks", *(re.sub(r"[^\w-]", "_", one) for one in names))
        copy = place / f"run-{attempt.run}-{attempt.id[:8]}.ipynb"
        text = json.dumps(redacted(notebook, self._secrets.redact), indent=1)
        try:
            (folder := self._order.folder / place).mkdir(parents=True, exist_ok=True)
            (self._order.folder / copy).write_text(f"{text}\n", encoding="utf-8")
            copies = sorted(folder.glob("run-*.ipynb"), key=lambda file: file.stat().st_mtime_ns)
            for old in copies[:-KEPT_NOTEBOOKS]:
                old.unlink()
        except OSError as error:
            self._supervisor.note("warning", f"The executed notebook was not kept: {error}.")
        else:
            self._supervisor.note("info", f"The executed notebook is {copy.as_posix()}.")
