"""Rules between a task, its connection, its files and the batches that run it."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from loadbook.errors import LoadbookError, nearest, suggest
from loadbook.spec.base_connection import REMOTE_TYPE_NAMES, Connection
from loadbook.spec.checks.functions import Faults, Modules
from loadbook.spec.connections import DATABASE_TYPES, carries_alerts
from loadbook.spec.jobs import Job
from loadbook.spec.parameters import OF_BATCH, references
from loadbook.spec.project import Batch
from loadbook.spec.reading.connections import Connections
from loadbook.spec.reading.drafts import Draft
from loadbook.spec.reading.report import Findings, Report
from loadbook.spec.selection import select_among
from loadbook.spec.sql_text import BadSql, dialect_of, statements
from loadbook.spec.tasks import KINDS, Task, notebook_in, procedure_parts
from loadbook.spec.text import read_text

# The types of connection that each kind of task cannot do without.
_RUNS_ON = {
    "sql": DATABASE_TYPES,
    "procedure": tuple(kind for kind in DATABASE_TYPES if kind not in ("sqlite", "duckdb")),
    "pipeline": ("data_factory", "synapse", "fabric"),
    "job": ("databricks",),
}


class TaskChecker:
    def __init__(self, folder: Path, connections: Connections, report: Report) -> None:
        self._folder, self._connections, self._report = folder, connections, report
        self._modules = Modules(folder)

    def check(self, job: Draft[Task], *, runs: bool) -> None:
        """The files of a task that does not run need not exist."""
        if not job.sound("", "connection", *KINDS):
            return
        name = job.spec.connection
        on = self._connections.drafts.get(name or "")
        faults = list(self._connection_faults(job.spec, runs=runs))
        if not faults and runs and not (name and (on is None or on.faulty)):
            faults += self._work_faults(job, on.spec if on else None)
        for trail, message in faults:
            self._report.problems.add(job.at(*trail), message, job.fields["name"])

    def _connection_faults(self, task: Task, *, runs: bool) -> Faults:
        name, drafts, types = task.connection, self._connections.drafts, _RUNS_ON.get(task.kind)
        fitting = [n for n, one in drafts.items() if one and one.spec.type in (types or ())]
        fix = f"Name a connection of type {' or '.join(types or ())}"
        fix += f": {', '.join(fitting)}." if fitting else "."
        if name is None:
            if types:
                yield (task.kind,), f"`{task.kind}` needs a `connection`. {fix}"
        elif name not in drafts:
            if self._connections.complete:
                yield ("connection",), f"{name!r} is not a connection. {suggest(name, drafts)}"
        elif on := drafts[name]:
            kind = on.spec.type
            if (types and kind not in types) or carries_alerts(kind):
                message = f"{name!r} is of type {kind}, so it cannot run `{task.kind}`."
                yield ("connection",), f"{message} {fix if types else 'Remove `connection`.'}"
            elif runs and not on.spec.enabled:
                fix = "Enable it, or set `enabled: false` on its tasks or in their `defaults`."
                yield ("connection",), f"The connection {name!r} is disabled. {fix}"

    def _work_faults(self, job: Draft[Task], on: Connection | None) -> Faults:
        task = job.spec
        if on and on.type in REMOTE_TYPE_NAMES:
            from loadbook.spec.remotes import RemoteConnection, problems_of

            assert isinstance(on, RemoteConnection)
            yield from (((task.kind,), message) for message in problems_of(task, on))
            return
        if task.kind == "python":
            given = task.parameters if job.sound("parameters") else None
            yield from self._modules.faults(task.runs, given)
            return
        for name in task.parameters:
            if not name.isidentifier():
                fix = "Use letters, digits and _, and start with a letter."
                yield ("parameters", name), f"{name!r} cannot name a parameter here. {fix}"
        try:
            if task.kind == "procedure":
                procedure_parts(task.runs)
            elif task.kind == "notebook":
                self._check_notebook(job)
            elif on:
                yield from self._sql_faults(job, on)
        except BadSql as error:
            yield ("sql",), f"{task.runs}, line {error.line}: {error}"
        except LoadbookError as error:
            yield (task.kind,), str(error)

    def _sql_faults(self, job: Draft[Task], on: Connection) -> Faults:
        task, url = job.spec, getattr(on, "url", "")
        text = read_text(self._file(task, "Put the SQL in a file, and name that file here."))
        if not isinstance(url, str) or not job.sound("parameters"):
            return  # a secret URL hides the dialect
        found = statements(text, dialect_of(on.type, url))
        if not found:
            yield ("sql",), f"{task.runs} holds no statement. Add one, or remove the task."
        used = {name: one for one in reversed(found) for name in one.names}
        absent = [name for name in used if name not in task.parameters]
        for name in absent:
            close = nearest(name, task.parameters)
            fix = f"Did you mean :{close[0]}?" if close else "Add it under `parameters`."
            where = f"{task.runs}, line {used[name].line_of(name)},"
            yield ("sql",), f"{where} uses :{name}, which is not a parameter of the task. {fix}"
        for name in () if absent else [name for name in task.parameters if name not in used]:
            message = (
                f"{task.runs} does not use the parameter {name!r}. Write :{name} where its value "
                "belongs, outside quotes and $$ blocks, or remove it."
            )
            self._report.warnings.add(job.at("parameters", name), message, task.name)

    def _check_notebook(self, job: Draft[Task]) -> None:
        task = job.spec
        file = self._file(task, "For a notebook in Fabric or Databricks, add `connection`.")
        cells = notebook_in(file)["cells"]
        tagged = any('"parameters"' in json.dumps(cell.get("metadata")) for cell in cells)
        if task.parameters and not tagged:
            message = (
                f"No cell of {task.runs} is tagged `parameters`, so they are set before its first "
                "cell, and any default in it overwrites them. Tag the cell with the defaults."
            )
            self._report.warnings.add(job.at("notebook"), message, task.name)

    def _file(self, task: Task, otherwise: str) -> Path:
        file = task.file_in(self._folder)
        try:
            if file.is_file():
                return file
            beside = [one.name for one in file.parent.glob("*") if one.is_file()]
        except (OSError, ValueError):
            beside = []
        close = nearest(file.name, beside)
        fix = f"Did you mean {close[0]!r}?" if close else "A path starts at the project folder."
        if not close and not task.runs.lower().endswith((".sql", ".ipynb")):
            raise LoadbookError(f"`{task.kind}` names a file, and there is none such. {otherwise}")
        raise LoadbookError(f"There is no file {task.runs}. {fix}")


def check_batch_parameters(
    batch: Batch,
    jobs: Mapping[str, Job],
    tasks: Mapping[str, Draft[Task]],
    precursors: Collection[str | None],
    problems: Findings,
) -> None:
    """A batch has every parameter that its tasks take from it."""
    chosen = select_among(jobs, batch.select, batch.exclude)
    for name, task in tasks.items():
        in_a_stage = name in chosen and task.spec.stage in batch.stages and name not in precursors
        for parameter, theirs in _of_batch(task.spec):
            if theirs not in batch.parameters and (in_a_stage or name == batch.precursor):
                origin = task.at("parameters", parameter)
                problems.add(origin, no_batch_parameter(batch, theirs), name)


def no_batch_parameter(batch: Batch, name: str) -> str:
    close = "".join(f" Did you mean {one!r}?" for one in nearest(name, batch.parameters)[:1])
    return (
        f"The batch {batch.name!r} runs it, and has no parameter {name!r}.{close} "
        f"Add it under `batches.{batch.name}.parameters`, or leave the task out of that batch."
    )


def _of_batch(task: Task) -> Iterator[tuple[str, str]]:
    for parameter, value in task.parameters.items():
        for kind, name in references(value):
            if kind == "from" and name.startswith(OF_BATCH):
                yield parameter, name.removeprefix(OF_BATCH)
