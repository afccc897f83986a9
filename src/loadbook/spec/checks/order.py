"""When jobs run: stages, dependencies and batches."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from loadbook.errors import LoadbookError, suggest
from loadbook.spec.jobs import Job, Load
from loadbook.spec.parameters import OF_BATCH, references
from loadbook.spec.problems import Origin
from loadbook.spec.project import NAMED_ASSET, Batch, Specs, Stage, is_outside_asset
from loadbook.spec.reading.drafts import Draft, draft
from loadbook.spec.reading.parameters import with_typed_parameters
from loadbook.spec.reading.report import Findings
from loadbook.spec.reading.rows import Row
from loadbook.spec.reading.tree import Fields, Items, merged, placed
from loadbook.spec.reading.written import TOP, Jobs, Section, is_misshapen, mapping
from loadbook.spec.selection import matching, select_among
from loadbook.spec.selection import select as select_jobs

if TYPE_CHECKING:
    from loadbook.spec.alerts import Alert

FIRST_STAGE = "1"
DEFAULT_BATCH = "default"


@dataclass(frozen=True)
class Stages:
    by_name: dict[str, Stage]  # in running order
    complete: bool

    def name_for(self, typed: str) -> str:
        return typed if typed in self.by_name else _as_number(typed) or typed


def read_stages(project: Section, rows: Sequence[Row], problems: Findings) -> Stages:
    """Also writes each row's stage as the result spells it."""
    given = project.fields.get("stages")
    if given:
        stages = _listed(given, project.fields, problems)
    else:
        stages = _unlisted(rows, doubtful="stages" in project.doubtful)
    for row in rows:
        typed = row.fields.get("stage")
        if typed is None:
            first = next(iter(stages.by_name), FIRST_STAGE) if given else FIRST_STAGE
            row.fields.put("stage", first, row.origin)
        elif isinstance(typed, str):
            row.fields["stage"] = stages.name_for(typed)
    return stages


def unknown_stage(name: str, stages: Stages, project: Section) -> str:
    if project.fields.get("stages") or _as_number(name):
        return f"There is no stage {name!r}. {suggest(name, stages.by_name)}"
    return (
        f"The stage {name!r} has no place in the order. List every stage in loadbook.yaml, "
        f"as `stages: [{name}, ...]`, or use numbers."
    )


def _listed(given: object, project: Fields, problems: Findings) -> Stages:
    if isinstance(given, str):
        given = placed([given], project.at["stages"])
    if not isinstance(given, Items):
        message = (
            "`stages` must be a list, in running order: [raw, {name: detail, enabled: false}]."
        )
        problems.add(project.at["stages"], message)
        return Stages({}, complete=False)
    by_name: dict[str, Stage] = {}
    complete = True
    for item, origin in zip(given, given.at, strict=True):
        fields = item if isinstance(item, Fields) else placed({"name": item}, origin)
        stage = draft(Stage, fields, origin, problems)
        if not stage.sound("name"):
            complete = False
        elif by_name.setdefault(stage.spec.name, stage.spec) is not stage.spec:
            problems.add(origin, f"The stage {stage.spec.name!r} is repeated. Remove one.")
    return Stages(by_name, complete)


def _unlisted(rows: Sequence[Row], *, doubtful: bool) -> Stages:
    """Numbers order themselves, and so does a single name that every job shares."""
    typed = {str(row.fields.get("stage") or FIRST_STAGE) for row in rows if not row.unreadable}
    typed |= {str(row.fields["stage"]) for row in rows if row.fields.get("stage")}
    numbers = sorted({number for name in typed if (number := _as_number(name))}, key=int)
    names = numbers or (list(typed) if len(typed) == 1 else [] if typed else [FIRST_STAGE])
    return Stages({name: Stage.model_construct(name=name) for name in names}, not doubtful)


def _as_number(text: str) -> str | None:
    number = re.fullmatch(r"(-?[0-9]{1,9})([.,]0+)?", text)
    return str(int(number[1])) if number else None


def check_dependencies(
    jobs: Mapping[str, Draft[Job]], written: Jobs, stages: Stages, problems: Findings
) -> None:
    position = {name: number for number, name in enumerate(stages.by_name)}
    heirs = {job.spec.renamed_from: name for name, job in jobs.items()}
    waits_for: dict[str, list[str]] = {}
    for name, job in jobs.items():
        for needed in job.spec.depends_on:
            origin = job.at("depends_on", needed)
            if needed not in written.rows and not written.may_hold(needed):
                hint = f"It is now {heirs[needed]!r}." if needed in heirs else written.hint(needed)
                problems.add(origin, f"It depends on {needed!r}, which is not a job. {hint}", name)
            if needed not in jobs:
                continue
            mine, theirs = (position.get(one.spec.stage) for one in (job, jobs[needed]))
            known = job.sound("stage") and jobs[needed].sound("stage")
            if known and mine is not None and theirs is not None and theirs > mine:
                message = (
                    f"It depends on {needed!r}, which is in the later stage "
                    f"{jobs[needed].spec.stage!r}. Move one of them, or remove the dependency."
                )
                problems.add(origin, message, name)
            else:
                waits_for.setdefault(name, []).append(needed)
    for cycle in _cycles(waits_for):
        message = f"Dependency cycle: {' -> '.join(cycle)}. Remove one of these from `depends_on`."
        problems.add(jobs[cycle[0]].at("depends_on", cycle[1]), message, cycle[0])


def _cycles(waits_for: dict[str, list[str]]) -> Iterator[list[str]]:
    while True:
        try:
            TopologicalSorter(waits_for).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            yield cycle
            for name in cycle:  # so that a tangle is one problem, and other cycles are found
                waits_for.pop(name, None)
        else:
            return


def check_renames(jobs: Mapping[str, Draft[Job]], problems: Findings) -> None:
    heirs: dict[str, str] = {}
    for name, job in jobs.items():
        if not (old := job.spec.renamed_from):
            continue
        if old in jobs:
            message = (
                f"`renamed_from` names {old!r}, which is still a job. Remove one or the other."
            )
            problems.add(job.at("renamed_from"), message, name)
        elif (first := heirs.setdefault(old, name)) != name:
            message = f"{first!r} is also renamed from {old!r}. Keep `renamed_from` on one of them."
            problems.add(job.at("renamed_from"), message, name)


def read_batches(
    project: Section, stages: Stages, written: Jobs, problems: Findings
) -> list[Draft[Batch]]:
    given = mapping(project.fields, "batches", problems) or placed({DEFAULT_BATCH: {}}, TOP)
    batches = []
    for name, origin in given.at.items():
        fields = merged(mapping(given, name, problems), placed({"name": name}, origin))
        if fields.get("stages") is None:
            fields.put("stages", list(stages.by_name), origin)
        elif not fields["stages"]:
            problems.add(
                fields.at["stages"], "`stages` is empty. List some, or leave it out for all."
            )
        batch = draft(Batch, with_typed_parameters(fields, problems), origin, problems)
        for parameter, value in batch.spec.parameters.items():
            if any(kind == "from" and of.startswith(OF_BATCH) for kind, of in references(value)):
                message = "A batch's parameter cannot come from a batch. Give it a value."
                problems.add(batch.at("parameters", parameter), message)
        if batch.sound("stages") and not is_misshapen(given, name):
            for typed in batch.spec.stages:
                unseen = not project.fields.get("stages") and written.may_hold(typed)
                if stages.complete and not unseen and stages.name_for(typed) not in stages.by_name:
                    hint = suggest(typed, stages.by_name)
                    problems.add(batch.at("stages", typed), f"There is no stage {typed!r}. {hint}")
        batches.append(batch)
    return batches


def check_precursor(
    batch: Draft[Batch], jobs: Mapping[str, Draft[Job]], written: Jobs, problems: Findings
) -> None:
    """A precursor stands outside the stages, so it waits for no job, and no job names it."""
    name, origin = batch.spec.precursor, batch.at("precursor")
    if name and name not in written.rows and not written.may_hold(name):
        tasks = [row.name for row in written.rows.values() if row.heading == "tasks"]
        problems.add(origin, f"The precursor {name!r} is not a task. {suggest(name, tasks)}")
    if not name or name not in jobs:
        return
    if isinstance(jobs[name].spec, Load):
        problems.add(origin, f"{name!r} is a load, and a precursor is a task. Name a task.")
        return
    if jobs[name].spec.depends_on:
        message = f"It is the precursor of {batch.spec.name!r}, so it runs before every other job."
        problems.add(jobs[name].at("depends_on"), f"{message} Remove `depends_on`.", name)
    for other, job in jobs.items():
        if name in job.spec.depends_on and other != name:
            message = f"It depends on {name!r}, a precursor, which runs in no stage but before all."
            problems.add(job.at("depends_on", name), f"{message} Remove the dependency.", other)


def check_selections(
    batch: "Draft[Batch | Alert]", jobs: Mapping[str, Draft[Job]], written: Jobs, problems: Findings
) -> None:
    """Against the jobs of every environment."""
    loads = {name: job.spec for name, job in jobs.items()}
    for field in ("select", "exclude"):
        for selector in getattr(batch.spec, field):
            try:
                matching(loads, selector)
            except LoadbookError as error:
                fact = selector.strip("+").partition(":")[0]
                hidden = any(not job.sound(fact, f"{fact}s") for job in jobs.values())
                if not hidden and not written.may_hold(selector):
                    problems.add(batch.at(field, selector), f"`{field}`: {error}")


def check_upstream_assets(
    batch: Draft[Batch],
    jobs: Mapping[str, Draft[Job]],
    stages: Stages,
    written: Jobs,
    problems: Findings,
) -> None:
    if not batch.spec.upstream_assets:
        return
    every = {name: job.spec for name, job in jobs.items()}
    loads = [name for name, job in every.items() if isinstance(job, Load)]
    settled = settled_batch(batch.spec, stages, every)
    own = select_among(every, settled.select, settled.exclude) if not batch.faulty else set()
    for named in batch.spec.upstream_assets:
        origin = batch.at("upstream_assets", named)
        if named in loads:
            if named in own and every[named].stage in settled.stages:
                message = f"This batch loads {named!r} itself, so each run would start the next."
                problems.add(origin, f"{message} Name a load of another batch.")
        elif named == NAMED_ASSET or not (is_outside_asset(named) or written.may_hold(named)):
            message = f"The asset {named!r} is not a load. {suggest(named, loads)}"
            problems.add(origin, f"{message} For another DAG's, write asset:NAME or its URI.")


def warn_of_unbatched(specs: Specs, origins: Mapping[str, Origin], warnings: Findings) -> None:
    """Such a job would never load, and no run would miss it. `exclude` shows that it is meant."""
    left = {name for name, job in specs.jobs.items() if job.enabled}
    for batch in specs.batches.values():
        left.discard(batch.precursor or "")
        chosen = select_jobs(specs, batch.select)
        left -= {name for name in chosen if specs.jobs[name].stage in batch.stages}
    for stage in specs.stages:
        names = [name for name in origins if name in left and specs.jobs[name].stage == stage.name]
        if names and stage.enabled:
            more = f", nor {len(names) - 1} more of its stage" if len(names) > 1 else ""
            message = (
                f"No batch runs it{more}. Give a batch the stage {stage.name!r}, widen a batch's "
                "`select`, or set `enabled: false`."
            )
            warnings.add(origins[names[0]], message, names[0])


def settled_batch(batch: Batch, stages: Stages, jobs: Mapping[str, Job]) -> Batch:
    """With its stages in running order, and no selector that only other environments match."""
    wanted = {stages.name_for(typed) for typed in batch.stages}
    return batch.model_copy(
        update={
            "stages": tuple(name for name in stages.by_name if name in wanted),
            "precursor": batch.precursor if batch.precursor in jobs else None,
            "upstream_assets": tuple(
                one for one in batch.upstream_assets if one in jobs or is_outside_asset(one)
            ),
            **settled_selection(batch, jobs),
        }
    )


def settled_selection(chooser: "Batch | Alert", jobs: Mapping[str, Job]) -> dict[str, object]:
    select, exclude = _matched(chooser.select, jobs), _matched(chooser.exclude, jobs)
    return {"select": select, "exclude": ("*",) if chooser.select and not select else exclude}


def _matched(selectors: Sequence[str], jobs: Mapping[str, Job]) -> tuple[str, ...]:
    kept: list[str] = []
    for selector in selectors:
        try:
            matching(jobs, selector)
        except LoadbookError:
            if len(alternatives := selector.split()) > 1:
                kept += _matched(alternatives, jobs)
        else:
            kept.append(selector)
    return tuple(dict.fromkeys(kept))
