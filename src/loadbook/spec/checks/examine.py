"""Apply one environment to what was written, and run every check on the result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from loadbook.errors import suggest
from loadbook.spec.checks import order
from loadbook.spec.checks.endpoints import check_endpoints, with_finder_filled
from loadbook.spec.checks.load import check_connections, check_load
from loadbook.spec.checks.tables import Address, Landing, check_tables
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Settings, Specs
from loadbook.spec.reading.connections import Connections, read_control, read_secret_store
from loadbook.spec.reading.drafts import Draft, draft
from loadbook.spec.reading.environments import Environment
from loadbook.spec.reading.loads import draft_load, resolve_rows
from loadbook.spec.reading.report import Findings, Report
from loadbook.spec.reading.rows import Row
from loadbook.spec.reading.written import TOP, Jobs


@dataclass(frozen=True)
class Examined:
    connections: Connections
    stages: order.Stages
    batches: list[Draft[Batch]]
    jobs: Mapping[str, Draft[Load]]  # those of this environment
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
        )

    def _settled(self, load: Load) -> Load:
        """Nothing waits for a job that only other environments have."""
        load = with_finder_filled(load, self.jobs)
        here = tuple(name for name in load.depends_on if name in self.jobs)
        return load if here == load.depends_on else load.model_copy(update={"depends_on": here})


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
    everywhere: dict[str, Draft[Load]] = {}
    here: dict[str, Draft[Load]] = {}
    for row in rows:
        belongs = _belongs(row, environment.name)
        # Another environment's job may use connections that only that environment has.
        job = draft_load(row, connections if belongs else Connections({}, False), problems)
        check_load(job, report)
        _check_environments(job, row.name, known_environments, problems)
        if belongs:
            _check_references(job, row.name, environment, connections, stages, problems)
        if everywhere.setdefault(row.name, job) is job and belongs:
            here[row.name] = job

    order.check_dependencies(here, written, stages, problems)
    check_endpoints(here, connections, written, problems)
    order.check_renames(here, problems)
    batches = order.read_batches(project, stages, written, problems)
    for batch in batches:
        order.check_selections(batch, everywhere, written, problems)
    tables = check_tables(here, connections, folder, problems)
    return Examined(connections, stages, batches, here, settings, tables)


def _belongs(row: Row, environment: str) -> bool:
    named = row.fields.get("environments")
    return not named or environment in (named if isinstance(named, list) else [named])


def _check_environments(
    job: Draft[Load], name: str, known: Collection[str] | None, problems: Findings
) -> None:
    for named in job.spec.environments:
        if known is not None and named not in known:
            message = f"{named!r} is not under `environments` in loadbook.yaml."
            problems.add(job.at("environments", named), f"{message} {suggest(named, known)}", name)


def _check_references(
    job: Draft[Load],
    name: str,
    environment: Environment,
    connections: Connections,
    stages: order.Stages,
    problems: Findings,
) -> None:
    stage = stages.by_name.get(job.spec.stage)
    if stage is None and stages.complete and job.sound("stage"):
        message = order.unknown_stage(job.spec.stage, stages, environment.project)
        problems.add(job.at("stage"), message, name)
    runs = job.sound("enabled") and job.spec.enabled and (stage is None or stage.enabled)
    for origin, message in check_connections(job, connections, runs=runs):
        problems.add(origin, message, name)
