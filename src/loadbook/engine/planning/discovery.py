"""`discover` and `add`: turn a source's tables into rows of a job file."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pyarrow as pa

from loadbook.engine.planning.job_file import JobFile, choose_target
from loadbook.engine.planning.live import LoadPlan, blind_spots, check_live
from loadbook.engine.planning.proposals import Proposal, free_name, propose, snake_case
from loadbook.engine.planning.workspace import Workspace, sound_specs
from loadbook.errors import LoadbookError, suggest
from loadbook.model.feed import NEEDS_PAGING, Feed
from loadbook.model.source import Column, Description, Guarded, Source
from loadbook.model.target import FILE, RUN
from loadbook.patterns import decide
from loadbook.shaping.columns import is_timed
from loadbook.sources.files.globs import Glob
from loadbook.spec.connections import Connection, RestConnection
from loadbook.spec.files import Checked
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS
from loadbook.spec.problems import Problem, SpecError
from loadbook.spec.project import Specs
from loadbook.spec.writing import yaml_value

_Place = tuple[str | None, str]  # schema and table
_CONTROL_TABLES = ("catalog_versions", "job_states")  # a schema with these is a control database


@dataclass(frozen=True)
class Skipped:
    schema: str | None
    table: str
    reason: str
    job: str | None  # that already loads it


@dataclass(frozen=True)
class Discovery:
    connection: str
    loads: tuple[Proposal, ...]
    skipped: tuple[Skipped, ...]
    file: str | None = None  # where the loads were written
    warnings: tuple[Problem, ...] = ()
    needs_apply: bool = False  # before they can run, as the environment is protected


@dataclass(frozen=True)
class Addition:
    load: Proposal
    plan: LoadPlan
    file: str
    warnings: tuple[Problem, ...] = ()
    needs_apply: bool = False


@dataclass(frozen=True)
class Wishes:
    """What the user says of a new load. The rest is proposed."""

    name: str | None = None
    pattern: str | None = None
    keys: tuple[str, ...] = ()
    watermark: tuple[str, ...] = ()


def discover(
    workspace: Workspace,
    connection: str,
    *,
    schema: str | None,
    select: Sequence[str],
    exclude: Sequence[str],
    write: bool,
    target: str | None,
    stage: str | None,
) -> Discovery:
    checked = workspace.check_files()
    specs = _specs_with_source(checked, connection)
    if write or target:
        target = choose_target(specs, connection, target)
    with workspace.connections(specs) as connections:
        source = connections.source(connection)
        found = source.discover(schema)
        loaded = _loaded(specs, connection, source)
        named = [table for holder, table in checked.job_tables if holder == connection]
        of_jobs = [_describe(source, _asking(connection, table, None)) for table in named]
        tables, skipped, by_clock = [], [], set()
        for table in _selected(_without_ours(found), select, exclude):
            place = table.schema, table.table
            job = loaded.get(place) or _loader_of_files(specs, connection, table)
            if reason := "already loaded" if job else _why_not(table, of_jobs, source):
                skipped.append(Skipped(*place, reason, job))
            else:
                tables.append(table)
            if (job or not reason) and _goes_by_clock(table, specs.loads.get(job or "")):
                by_clock.add(connection)
        warnings = tuple(blind_spots(workspace, connections, by_clock))
    taken = _taken(specs)
    proposals = _propose_all(tables, connection, taken)
    if not (write and target and proposals):
        return Discovery(connection, proposals, tuple(skipped), warnings=warnings)
    file = JobFile(workspace, connection, target, stage)
    if problems := file.trial(proposals).problems:
        # A name may be another environment's, or be the source table's own in the target.
        refused = {problem.job.casefold() for problem in problems if problem.job}
        proposals = _propose_all(tables, connection, taken | refused)
        if file.trial(proposals).problems:
            raise _not_written(problems)
    file.write(proposals)
    protected = workspace.site.protected
    return Discovery(connection, proposals, tuple(skipped), file.name, warnings, protected)


def add(
    workspace: Workspace,
    connection: str,
    table: str,
    wishes: Wishes,
    *,
    schema: str | None,
    target: str | None,
    stage: str | None,
) -> Addition:
    specs = _specs_with_source(workspace.check_files(), connection)
    file = JobFile(workspace, connection, choose_target(specs, connection, target), stage)
    if wishes.name in specs.jobs:
        raise LoadbookError(f"There is already a job {wishes.name!r}. Choose another --name.")
    asked = _asking(connection, table, schema)
    with workspace.connections(specs) as connections:
        source = connections.source(connection)
        is_api = specs.connections[connection].type == "rest"
        found = _describe_endpoint(source, table) if is_api else _describe(source, asked)
        loader = _loaded(specs, connection, source).get((found.schema, found.table))
    if loader and not wishes.name:
        raise LoadbookError(
            f"{table!r} is already loaded by the job {loader!r}. To load it twice, give --name."
        )
    name = wishes.name or free_name(found, connection, _taken(specs), qualify=False)
    proposal = _as_wished(propose(found, name), wishes)
    tried = file.trial([proposal])
    if tried.specs is None:
        raise _not_written(tried.problems)
    if name not in tried.specs.jobs:
        raise LoadbookError(
            f"The defaults that apply in {file.name} keep its jobs out of this environment. "
            "Give --env one that they name."
        )
    load = tried.specs.loads[name]
    plans, problems, warnings = check_live(workspace, tried.specs, [load], tried.origins)
    for problem in problems:
        if NEEDS_PAGING in problem.message:
            raise LoadbookError(f"{problem.message}\n{file.with_paging(proposal)}")
    if problems:
        raise _not_written(problems)
    if load.endpoint and not (load.endpoint.paging or _has_style(specs.connections[connection])):
        warnings.append(Problem(file.name, None, name, _one_reply(table, plans[0].estimated_rows)))
    file.write([proposal])
    return Addition(proposal, plans[0], file.name, tuple(warnings), workspace.site.protected)


def _has_style(connection: Connection) -> bool:
    return isinstance(connection, RestConnection) and connection.style is not None


def _one_reply(path: str, rows: int | None) -> str:
    """An API need not show that it has more pages."""
    size = "" if rows is None else f" of {rows:,} row{'s' * (rows != 1)}"
    endpoint = yaml_value({"path": path, "paging": {"type": "page"}})
    return (
        f"The check read one reply{size}, and a run will read no more. If this API has pages, the "
        f"load needs `paging`, of type offset, page, cursor or link: `endpoint: {endpoint}`."
    )


def _as_wished(proposal: Proposal, wishes: Wishes) -> Proposal:
    if not (wishes.pattern or wishes.keys or wishes.watermark):
        return proposal
    pattern = wishes.pattern or (
        "incremental_by_watermark" if wishes.watermark else proposal.pattern
    )
    needs_watermark = "watermark" in PATTERN_NEEDS.get(pattern, ())
    return replace(
        proposal,
        pattern=pattern,
        keys=wishes.keys or (() if pattern == "append" else proposal.keys),
        watermark=wishes.watermark or (proposal.watermark if needs_watermark else ()),
        note=None,
    )


def _not_written(problems: Sequence[Problem]) -> SpecError:
    """Without their lines, which exist only in the trial copy."""
    return SpecError(Problem(None, None, problem.job, problem.message) for problem in problems)


def _asking(connection: str, table: str, schema: str | None) -> Load:
    return Load.model_construct(
        name=table, stage="", source=connection, table=table, source_schema=schema, target=""
    )


def _specs_with_source(checked: Checked, connection: str) -> Specs:
    specs = sound_specs(checked)
    sources = [name for name, one in specs.connections.items() if one.type != "delta"]
    if connection not in sources:
        hint = suggest(connection, sources) if sources else "Add it under `connections:` there."
        raise LoadbookError(f"loadbook.yaml has no source connection {connection!r}. {hint}")
    if not specs.connections[connection].enabled:
        raise LoadbookError(f"Connection {connection!r} is disabled. Give it `enabled: true`.")
    return specs


def _describe(source: Source | Feed, load: Load) -> Description:
    """A feed has no catalog to ask: what a load names is what it reads."""
    if isinstance(source, Feed):
        return Description(None, load.reads, (Column(FILE, pa.string(), "path"),))
    return source.describe(load)


def _describe_endpoint(source: Source | Feed, path: str) -> Description:
    """From the API's own catalog, where it has one that lists the path."""
    for place in (path, path.rpartition("/")[0]):
        with suppress(LoadbookError):
            for found in source.discover(place):
                if found.table == path:
                    return found
    return Description(None, path, (), is_endpoint=True)


def _loaded(specs: Specs, connection: str, source: Source | Feed) -> dict[_Place, str]:
    """The source says which table each job means, however the job spells it."""
    loaded = {}
    for load in specs.loads.values():
        if load.source == connection:
            with suppress(LoadbookError):  # a job whose table is gone loads none of them
                table = _describe(source, load)
                loaded[table.schema, table.table] = load.name
    return loaded


def _loader_of_files(specs: Specs, connection: str, family: Description) -> str | None:
    """A job's pattern may be wider than the one that would be proposed."""
    example = family.table.replace("[0-9]", "").replace("*", "0")
    loads = (load for load in specs.loads.values() if load.source == connection)
    return next((one.name for one in loads if one.files and Glob(one.files).matches(example)), None)


def _without_ours(found: Sequence[Description]) -> list[Description]:
    """Receipts, staging tables and a control database are nothing to load."""
    places = {(table.schema, table.table) for table in found}
    control = {s for s, _ in places if all((s, name) in places for name in _CONTROL_TABLES)}
    return [
        table
        for table in found
        if table.schema not in control and not table.table.startswith(("_loadbook", "_lb_"))
    ]


def _goes_by_clock(table: Description, load: Load | None) -> bool:
    """Of the table's load, or else of the one that would be proposed."""
    if load is None:
        return is_timed(table, propose(table, table.table).watermark)
    return decide(load).by_watermark and not load.lookback and is_timed(table, load.watermark)


def _why_not(
    table: Description, of_jobs: Sequence[Description], source: Source | Feed
) -> str | None:
    if any((one.schema, one.table) == (table.schema, table.table) for one in of_jobs):
        return "a table of jobs"
    if any(column.name == RUN for column in table.columns):
        return "written by loadbook"
    if not table.columns:
        return "no columns"
    if table.is_view:
        return "views are left to `loadbook add`"
    if isinstance(source, Guarded) and source.denial(table, [c.name for c in table.columns]):
        return "this user may not read every column, and `loadbook add` says what to grant"
    return None


def _selected(
    tables: Sequence[Description], select: Sequence[str], exclude: Sequence[str]
) -> list[Description]:
    def matches(table: Description, glob: str) -> bool:
        names = (table.table.casefold(), f"{table.schema}.{table.table}".casefold())
        return any(name == glob.casefold() or fnmatchcase(name, glob.casefold()) for name in names)

    for glob in (*select, *exclude):
        if not any(matches(table, glob) for table in tables):
            hint = suggest(glob, [table.table for table in tables])
            raise LoadbookError(f"{glob!r} matches no table. {hint}")
    return [
        table
        for table in tables
        if (not select or any(matches(table, glob) for glob in select))
        and not any(matches(table, glob) for glob in exclude)
    ]


def _taken(specs: Specs) -> set[str]:
    return {name.casefold() for name in specs.tasks} | {
        name.casefold()
        for job in specs.loads.values()
        for name in (job.name, job.lands_in, job.rejects_land_in, job.renamed_from or job.name)
    }


def _propose_all(
    tables: Sequence[Description], connection: str, taken: set[str]
) -> tuple[Proposal, ...]:
    taken = set(taken)
    places = {(table.schema, snake_case(table.table)) for table in tables}
    schemas_using = Counter(name for _, name in places)
    proposals = []
    for table in tables:
        qualify = schemas_using[snake_case(table.table)] > 1
        proposals.append(propose(table, free_name(table, connection, taken, qualify=qualify)))
        taken.add(proposals[-1].name)
    return tuple(proposals)
