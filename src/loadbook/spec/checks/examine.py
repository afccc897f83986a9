"""Apply one environment to what was written, and run every check on the result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from loadbook.errors import suggest
from loadbook.spec.checks import order
from loadbook.spec.checks.alert_rules import read_alerts
from loadbook.spec.checks.endpoints import check_endpoints, with_finder_filled
from loadbook.spec.checks.load import check_connections, check_load, idle_on_target
from loadbook.spec.checks.tables import Address, Landing, check_tables
from loadbook.spec.jobs import Job, Load
from loadbook.spec.project import Batch, Settings, Specs
from loadbook.spec.reading.connections import Connections, read_control, read_secret_store
from loadbook.spec.reading.drafts import Draft, draft
from loadbook.spec.reading.environments import Environment
from loadbook.spec.reading.loads import draft_load, draft_task, resolve_rows
from loadbook.spec.reading.report import Findings, Report
from loadbook.spec.reading.rows import Row
from loadbook.spec.reading.written import TOP, Jobs
from loadbook.spec.tasks import Task

if TYPE_CHECKING:
    from loadbook.spec.alerts import Alert

_NO_CONNECTIONS = Connections({}, complete=False)


@dataclass(frozen=True)
class Examined:
    connections: Connections
    stages: order.Stages
    batches: list[Draft[Batch]]
    jobs: Mapping[str, Draft[Load | Task]]  # those of this environment
    loads: Mapping[str, Draft[Load]]
    alerts: "list[Draft[Alert]]"
    settings: Settings
    tables: Mapping[Address, Landing]

    def specs(self) -> Specs:
        """Only meaningful if no problem was found."""
        jobs = {name: self._settled(job.spec) for name, job in self.jobs.items()}
        batches = (order.settled_batch(batch.spec, self.stages, jobs) for batch in self.batches)
        return Specs(
            connections={name: one.spec for name, one in self.connections.drafts.items() if one},
            stages=tuple(self.stages.by_name.values()),
            batches={batch.name: batch for batch in batches},
            jobs=jobs,
            settings=self.settings,
            alerts={
                rule.spec.name: rule.spec.model_copy(
                    update=order.settled_selection(rule.spec, jobs)
                )
                for rule in self.alerts
            },
        )

    def _settled(self, job: Load | Task) -> Load | Task:
        """Nothing waits for a job that only other environments have."""
        if isinstance(job, Load):
            job = with_finder_filled(job, self.loads)
        here = tuple(name for name in job.depends_on if name in self.jobs)
        return job if here == job.depends_on else job.model_copy(update={"depends_on": here})


def examine(
    folder: Path,
    environment: Environment,
    known_environments: Collection[str] | None,
    connections: Connections,
    written: Jobs,
    report: Report,
) -> Examined:
    project, problems = environment.project, report.problems
    read_control(project.fields, problems)
    read_secret_store(project.fields, problems)
    settings = draft(Settings, project.fields.only(Settings.model_fields), TOP, problems).spec

    rows = resolve_rows(written, environment, problems)
    stages = order.read_stages(project, rows, problems)
    everywhere: dict[str, Draft[Load | Task]] = {}
    here: dict[str, Draft[Load | Task]] = {}
    loads: dict[str, Draft[Load]] = {}
    tasks: list[tuple[Draft[Task], bool]] = []
    for row in rows:
        belongs = _belongs(row, environment.name)
        job: Draft[Load | Task]
        if row.heading == "tasks":
            job = task = draft_task(row, problems)
            if belongs:
                tasks.append((task, _check_stage(job, environment, stages, problems)))
        else:
            # Another environment's job may use connections that only that environment has.
            job = load = draft_load(row, connections if belongs else _NO_CONNECTIONS, problems)
            check_load(load, report)
            if belongs:
                runs = _check_stage(job, environment, stages, problems)
                for origin, message in check_connections(load, connections, runs=runs):
                    problems.add(origin, message, row.name)
                for origin, message in idle_on_target(load, connections):
                    report.warnings.add(origin, message, row.name)
                if row.name not in everywhere:
                    loads[row.name] = load
        _check_environments(job, row.name, known_environments, problems)
        if everywhere.setdefault(row.name, job) is job and belongs:
            here[row.name] = job

    order.check_dependencies(here, written, stages, problems)
    check_endpoints(loads, connections, written, problems)
    order.check_renames(here, problems)
    batches = order.read_batches(project, stages, written, problems)
    alerts = read_alerts(project, connections, problems)
    for batch in batches:
        order.check_selections(batch, everywhere, written, problems)
        order.check_upstream_assets(batch, everywhere, stages, written, problems)
        order.check_precursor(batch, here, written, problems)
    for rule in alerts:
        order.check_selections(rule, everywhere, written, problems)
    tables = check_tables(loads, connections, folder, problems)
    examined = Examined(connections, stages, batches, here, loads, alerts, settings, tables)
    if tasks:
        _check_tasks(folder, tasks, examined, report)
    return examined


def _check_tasks(
    folder: Path, tasks: list[tuple[Draft[Task], bool]], examined: Examined, report: Report
) -> None:
    from loadbook.spec.checks.task import TaskChecker, check_batch_parameters

    checker = TaskChecker(folder, examined.connections, report)
    for task, runs in tasks:
        checker.check(task, runs=runs)
    running = {task.spec.name: task for task, runs in tasks if runs}
    jobs = {name: job.spec for name, job in examined.jobs.items()}
    for batch in examined.batches:
        if batch.spec.enabled and not batch.faulty:
            settled = order.settled_batch(batch.spec, examined.stages, jobs)
            precursors = {one.spec.precursor for one in examined.batches}
            check_batch_parameters(settled, jobs, running, precursors, report.problems)


def _belongs(row: Row, environment: str) -> bool:
    named = row.fields.get("environments")
    return not named or environment in (named if isinstance(named, list) else [named])


def _check_environments(
    job: Draft[Job], name: str, known: Collection[str] | None, problems: Findings
) -> None:
    for named in job.spec.environments:
        if known is not None and named not in known:
            message = f"{named!r} is not under `environments` in loadbook.yaml."
            problems.add(job.at("environments", named), f"{message} {suggest(named, known)}", name)


def _check_stage(
    job: Draft[Job], environment: Environment, stages: order.Stages, problems: Findings
) -> bool:
    """Returns whether the job runs."""
    stage = stages.by_name.get(job.spec.stage)
    if stage is None and stages.complete and job.sound("stage"):
        message = order.unknown_stage(job.spec.stage, stages, environment.project)
        problems.add(job.at("stage"), message, job.fields["name"])
    return job.sound("enabled") and job.spec.enabled and (stage is None or stage.enabled)
