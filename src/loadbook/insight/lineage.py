"""What feeds what, in a graph small enough to read however many jobs there are."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task

Kind = Literal["source", "job", "group", "table", "target"]
WIDEST = 12  # jobs drawn one by one at each distance from the job in focus


@dataclass(frozen=True)
class Node:
    kind: Kind
    name: str
    about: str
    jobs: tuple[str, ...] = ()  # that it stands for
    stage: str | None = None  # these two pick out a group's jobs
    source: str | None = None


@dataclass
class Graph:
    edges: dict[Node, dict[Node, None]] = field(default_factory=dict)  # to what each node feeds

    def add(self, *chain: Node) -> None:
        for place, node in enumerate(chain):
            self.edges.setdefault(node, {})
            if place and chain[place - 1] != node:
                self.edges[chain[place - 1]][node] = None


def source_of(job: Load | Task) -> str | None:
    return job.source if isinstance(job, Load) else job.connection


def dependents(specs: Specs) -> dict[str, list[str]]:
    found = defaultdict(list)
    for job in specs.jobs.values():
        for name in job.depends_on:
            found[name].append(job.name)
    return found


def overview(specs: Specs, *, by_source: bool) -> Graph:
    """Every job, in one group for each stage or for each stage and source."""
    groups = _grouped(specs, specs.jobs, by_source=by_source)
    graph = _joined(specs, groups)
    for name, node in groups.items():
        if isinstance(job := specs.jobs[name], Load):
            if by_source:
                graph.add(_connection(specs, "source", job.source), node)
            graph.add(node, _connection(specs, "target", job.target))
    return graph


def detail(specs: Specs, chosen: Collection[str]) -> Graph:
    """These jobs one by one, with their sources, and in groups the jobs that they touch."""
    after = dependents(specs)
    near = {other for name in chosen for other in (*specs.jobs[name].depends_on, *after[name])}
    others = sorted(near.intersection(specs.jobs).difference(chosen))
    nodes = {name: _job(specs.jobs[name]) for name in chosen} | _grouped(specs, others)
    graph = _joined(specs, nodes, touching=chosen)
    for name in chosen:
        if isinstance(job := specs.jobs[name], Load):
            graph.add(_connection(specs, "source", job.source), nodes[name])
    return graph


def around(specs: Specs, name: str, urgency: Mapping[str, int]) -> Graph:
    """All that a job needs and feeds, with the tables. Of many, the most urgent are drawn."""
    needs = {job.name: job.depends_on for job in specs.jobs.values()}
    nodes = {name: _job(specs.jobs[name], with_table=False)}
    for links in (needs, dependents(specs)):
        ring: Iterable[str] = [name]
        while ring := {n for one in ring for n in links.get(one, ()) if n in needs} - nodes.keys():
            ranked = sorted(ring, key=lambda one: (urgency[one], one))
            room = WIDEST if len(nodes) < 5 * WIDEST else 0
            nodes |= {one: _job(specs.jobs[one]) for one in ranked[:room]}
            nodes |= _grouped(specs, ranked[room:], by_source=False)
    focus, table = specs.jobs[name], None
    if isinstance(focus, Load):
        table = Node("table", focus.lands_in, f"table in {focus.target}")
    graph = _joined(specs, nodes, through={name: table} if table else {})
    for one, node in nodes.items():
        if node.kind == "job" and isinstance(job := specs.jobs[one], Load):
            read = Node("table", job.reads, f"read from {job.source}")
            graph.add(read if one == name else _connection(specs, "source", job.source), node)
    graph.add(nodes[name], *filter(None, [table]))
    return graph


def _joined(
    specs: Specs,
    nodes: Mapping[str, Node],
    touching: Collection[str] | None = None,
    through: Mapping[str, Node] | None = None,
) -> Graph:
    graph = Graph()
    for name, node in nodes.items():
        graph.add(node)
        for needed in specs.jobs[name].depends_on:
            if needed in nodes and (touching is None or name in touching or needed in touching):
                graph.add((through or {}).get(needed, nodes[needed]), node)
    return graph


def _grouped(specs: Specs, names: Iterable[str], *, by_source: bool = True) -> dict[str, Node]:
    """Each job's node, in the stages' order. A group of one is that job."""
    members: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for name in names:
        job = specs.jobs[name]
        members[job.stage, source_of(job) if by_source else None].append(name)
    order = [stage.name for stage in specs.stages]
    nodes: dict[str, Node] = {}
    for stage, source in sorted(members, key=lambda key: (order.index(key[0]), key[1] or "")):
        jobs = members[stage, source]
        nodes |= dict.fromkeys(jobs, _group(specs, jobs, stage, source))
    return nodes


def _group(specs: Specs, jobs: Sequence[str], stage: str, source: str | None) -> Node:
    if len(jobs) == 1:
        return _job(specs.jobs[jobs[0]])
    name = f"{stage} · {source}" if source else stage
    return Node("group", name, f"{len(jobs):,} jobs", tuple(jobs), stage, source)


def _job(job: Load | Task, *, with_table: bool = True) -> Node:
    if isinstance(job, Task):
        about = f"{job.kind} task"
    else:
        about = f"into {job.target}.{job.lands_in}" if with_table else "load"
    return Node("job", job.name, about, (job.name,), job.stage)


def _connection(specs: Specs, kind: Kind, name: str) -> Node:
    return Node(kind, name, f"{specs.connections[name].type} {kind}")
