"""Read spec files into an outline. Opens no database, network or secret, and needs no Airflow."""

from pathlib import Path
from typing import Any

from loadbook.airflow import names
from loadbook.airflow.outline import BatchOutline, JobOutline, Outline
from loadbook.engine import policy
from loadbook.errors import LoadbookError
from loadbook.spec.base_connection import Connection
from loadbook.spec.files import read_site, read_specs
from loadbook.spec.jobs import Load
from loadbook.spec.problems import SpecError
from loadbook.spec.project import NAMED_ASSET, Batch, Site, Specs
from loadbook.spec.reading.written import PROJECT_FILE
from loadbook.spec.tasks import Task


def read_outline(project: Path, env: str | None, exported: Path | None) -> Outline:
    site, specs = _read(project, env, exported)
    batches = (_batch(site, specs, batch) for batch in specs.batches.values() if batch.enabled)
    return Outline(site.name, site.environment, [batch for batch in batches if batch])


def read_pools(project: Path, env: str | None, exported: Path | None) -> dict[str, Any]:
    """As `airflow pools import` takes them."""
    from loadbook.engine.slots import DEFAULT_REMOTE_PARALLEL, DEFAULT_SOURCE_PARALLEL

    site, specs = _read(project, env, exported)
    pools = {}
    for job in specs.jobs.values():
        if name := _connection(job):
            usual = DEFAULT_REMOTE_PARALLEL if specs.is_remote(job) else DEFAULT_SOURCE_PARALLEL
            pools[_pool(site, name)] = {
                "slots": specs.connections[name].max_parallel or usual,
                "description": f"max_parallel of the connection {name}",
                "include_deferred": False,
            }
    return pools


def _read(project: Path, env: str | None, exported: Path | None) -> tuple[Site, Specs]:
    for folder, word in ((project, "project"), (exported, "specs")):
        if folder and not (folder / PROJECT_FILE).is_file():
            raise LoadbookError(f"There is no {folder / PROJECT_FILE}. Check the `{word}` path.")
    folder = exported or project
    try:
        site = read_site(folder, env)
        checked = read_specs(folder, env, _refuse_table, home=project)
        if checked.specs is None:
            raise SpecError(checked.problems)
    except SpecError as error:
        raise LoadbookError(f"The specs in {folder} have problems:\n{error}") from None
    return site, checked.specs


def _refuse_table(name: str, connection: Connection, table: str) -> list[dict[str, object]]:
    raise LoadbookError(
        "Airflow opens no database to make its DAGs. Write the published specs to files with "
        "`loadbook export FOLDER`, and give dags() that folder as specs=."
    )


def _batch(site: Site, specs: Specs, batch: Batch) -> BatchOutline | None:
    precursor = policy.precursor_of(specs, batch)
    try:
        chosen = policy.jobs_of(specs, batch)
    except policy.NothingToRun:
        if not precursor:  # which may yet enable some
            return None
        chosen = set()
    jobs = [specs.jobs[name] for name in sorted(chosen)]
    stages: dict[str, list[JobOutline]] = {stage: [] for stage in policy.stages_of(specs, batch)}
    for job in jobs:
        stages[job.stage].append(_job(site, job, chosen))
    return BatchOutline(
        name=batch.name,
        schedule=batch.schedule,
        timezone=batch.timezone or "UTC",
        on_failure=batch.on_failure,
        precursor=precursor.name if precursor else None,
        tags=sorted({tag for job in jobs for tag in job.tags}),
        upstream=[_upstream(site, specs, named) for named in batch.upstream_assets],
        stages={stage: its_jobs for stage, its_jobs in stages.items() if its_jobs},
    )


def _job(site: Site, job: Load | Task, chosen: set[str]) -> JobOutline:
    connection = _connection(job)
    return JobOutline(
        name=job.name,
        depends_on=[name for name in job.depends_on if name in chosen],
        retries=job.retries,
        owner=job.owner,
        description=job.description,
        pool=_pool(site, connection) if connection else None,
        asset=_asset(site, job.name) if isinstance(job, Load) else None,
        log=connection if isinstance(job, Load) and job.follows_log else None,
    )


def _upstream(site: Site, specs: Specs, named: str) -> tuple[str, str]:
    if named in specs.loads:
        return "load", _asset(site, named)
    if named.startswith(NAMED_ASSET):
        return "name", named.removeprefix(NAMED_ASSET)
    return "uri", named


def _connection(job: Load | Task) -> str | None:
    return job.source if isinstance(job, Load) else job.connection


def _pool(site: Site, connection: str) -> str:
    return names.key(f"{site.name}_{site.environment}_{connection}")


def _asset(site: Site, load: str) -> str:
    return names.asset_uri(site.name, site.environment, load)
