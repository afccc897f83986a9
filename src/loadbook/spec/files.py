"""Read a project's files into specs, or into every problem that they have."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from loadbook.errors import LoadbookError, suggest
from loadbook.spec.checks.examine import Examined, examine
from loadbook.spec.checks.order import warn_of_unbatched
from loadbook.spec.checks.tables import shared_tables
from loadbook.spec.problems import Origin, Problem, SpecError
from loadbook.spec.project import Site, Specs
from loadbook.spec.reading.connections import (
    read_connections,
    read_control,
    read_secret_store,
    refuse_passwords,
)
from loadbook.spec.reading.drafts import draft
from loadbook.spec.reading.environments import (
    DEFAULT_ENVIRONMENT,
    Environment,
    are_all_known,
    read_environments,
)
from loadbook.spec.reading.job_tables import ReadTable, add_table_rows, listed_job_tables
from loadbook.spec.reading.report import Findings, Report
from loadbook.spec.reading.tree import Fields, walk
from loadbook.spec.reading.written import PROJECT_FILE, TOP, Section, read_jobs, read_project_file
from loadbook.spec.values import Name, Spec

_SITE_FIELDS = frozenset({"name", "control", "secrets", "environments", "protected"})


class Title(Spec):
    name: Name = Field(default="default", description="The project's name. Keep it for good.")


@dataclass(frozen=True)
class Checked:
    specs: Specs | None  # None if there is any problem
    problems: list[Problem]
    warnings: list[Problem]
    origins: Mapping[str, Origin]  # of each job
    job_tables: tuple[tuple[str, str], ...] = ()  # each one's connection and table


def find_project(start: Path) -> Path:
    """The nearest folder, from `start` upwards, that holds loadbook.yaml."""
    start = start.resolve()
    if not start.exists():
        raise LoadbookError(f"There is no folder {start}. Check the project's path.")
    for folder in (start, *start.parents):
        if (folder / PROJECT_FILE).is_file():
            return folder
        for misnamed in ("loadbook.yml", f"{PROJECT_FILE}.txt"):  # Notepad adds .txt
            if (folder / misnamed).is_file():
                raise LoadbookError(f"{folder} has a {misnamed}. Rename it to {PROJECT_FILE}.")
    raise LoadbookError(
        f"There is no {PROJECT_FILE} in {start} or above it. "
        "Give --project DIR, or start a project with `loadbook init`."
    )


def read_site(folder: Path, env: str | None = None) -> Site:
    """Needs only the few fields that lead to the control database, so that a project with a
    broken job can still be asked about its runs."""
    elsewhere, problems = Findings(), Findings()
    project, _ = read_project_file(folder, elsewhere)
    environment = _chosen(read_environments(project, elsewhere), env, project, problems)
    if environment:
        fields = environment.project.fields
        name = draft(Title, fields.only(["name"]), TOP, problems).spec.name
        control, secrets = read_control(fields, problems), read_secret_store(fields, problems)
        if control and not problems and _SITE_FIELDS.isdisjoint(environment.project.doubtful):
            return Site(name, environment.name, environment.protected, control, secrets)
    raise SpecError(read_specs(folder, env).problems)


def read_specs(
    folder: Path,
    env: str | None = None,
    read_table: ReadTable | None = None,
    *,
    home: Path | None = None,
) -> Checked:
    """Without `read_table`, the jobs of `job_tables` are left out, with a warning. If `folder`
    holds only a copy of the spec files, `home` is the project's own, where their paths start."""
    home = home or folder
    report = Report()
    problems = report.problems
    project, text = read_project_file(folder, problems)
    draft(Title, project.fields.only(["name"]), TOP, problems)
    _refuse_overridden_passwords(project.fields, problems)
    environments = read_environments(project, problems)
    environment = _chosen(environments, env, project, problems)
    if environment is None:
        return Checked(None, problems.listed(), [], {})
    names = list(environments) if are_all_known(project) else None

    written = read_jobs(folder, project, text, report)
    connections = read_connections(environment.project, problems)
    add_table_rows(written, environment.project, connections, read_table, report)
    mine = examine(home, environment, names, connections, written, report)

    for other in environments.values():
        if other is environment or not (
            other.overrides or other.protected or environment.protected
        ):
            continue
        # Its job tables are not read from here, and only what its own block says can stop us.
        aside = Report()
        tables = listed_job_tables(other.project, aside.problems)
        seen = replace(written, unread=[None]) if tables else written
        connections = read_connections(other.project, aside.problems)
        theirs = examine(home, other, names, connections, seen, aside)
        problems.adopt(aside.problems, _origins_in(other.overrides))
        _check_protection(environment, mine, other, theirs, problems)

    origins = {name: job.origin for name, job in mine.jobs.items()}
    specs = None if problems else mine.specs()
    if specs:
        warn_of_unbatched(specs, origins, report.warnings)
    listed = listed_job_tables(environment.project, Findings()) if specs else None
    held = tuple((one.spec.connection, one.spec.table) for one in listed or ())
    return Checked(specs, problems.listed(), report.warnings.listed(), origins, held)


def _chosen(
    environments: Mapping[str, Environment], env: str | None, project: Section, problems: Findings
) -> Environment | None:
    name = env or DEFAULT_ENVIRONMENT
    if name not in environments and are_all_known(project):
        message = f"There is no environment {name!r} under `environments`."
        origin = project.fields.at.get("environments", TOP)
        problems.add(origin, f"{message} {suggest(name, environments)}")
    return environments.get(name)


def _refuse_overridden_passwords(project: Fields, problems: Findings) -> None:
    """A password is in the file even if this environment puts a secret in its place."""
    refuse_passwords(project.get("control"), problems)
    if isinstance(connections := project.get("connections"), Fields):
        for fields in connections.values():
            refuse_passwords(fields, problems)


def _origins_in(fields: Fields) -> list[Origin]:
    return [origin for _, _, origin in walk(fields)]


def _check_protection(
    environment: Environment,
    mine: Examined,
    other: Environment,
    theirs: Examined,
    problems: Findings,
) -> None:
    if not (environment.protected or other.protected):
        return
    if "connections" in environment.project.doubtful | other.project.doubtful:
        return
    guarded, rival = (environment, other) if environment.protected else (other, environment)
    shared: dict[str, list[str]] = {}
    for landing in shared_tables(mine.tables, theirs.tables):
        shared.setdefault(landing.connection, []).append(landing.table)
    unlisted = (
        f" {rival.name!r} is the default, and exists even unlisted: if it is never used, give it "
        f"a place that is never used, under `environments.{rival.name}.connections`."
        if rival.name == DEFAULT_ENVIRONMENT and not rival.overrides
        else ""
    )
    for connection, tables in shared.items():
        more = f" and {len(tables) - 1} more" if len(tables) > 1 else ""
        problems.add(
            guarded.origin,
            f"The protected environment {guarded.name!r} shares the target table {tables[0]!r}"
            f"{more} with the environment {rival.name!r}. Give one of them its own path or "
            f"database for {connection!r}, under `environments.{guarded.name}.connections`."
            f"{unlisted}",
        )
