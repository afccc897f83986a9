"""Check loads against their live sources and targets, several at once. Writes nothing."""

import tempfile
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loadbook.engine.connections import Connections
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError, Unreachable
from loadbook.model.cancel import Cancel
from loadbook.spec.jobs import Load
from loadbook.spec.problems import Origin, Problem
from loadbook.spec.project import Specs

_AT_ONCE = 4


@dataclass(frozen=True)
class LoadPlan:
    job: str
    reads: str  # what the next run will read, and why
    rereads: bool  # it has a position, and will read everything all the same
    estimated_rows: int | None
    rules: tuple[str, ...]  # for columns whose values do not simply arrive as they are


def check_live(
    workspace: Workspace, specs: Specs, loads: Sequence[Load], origins: Mapping[str, Origin]
) -> tuple[list[LoadPlan], list[Problem], list[Problem]]:
    """The plans, problems and warnings.

    A connection that is down is one problem, and its other loads are not tried."""
    with workspace.connections(specs) as connections:
        checker = _Checker(workspace, specs, connections)
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            outcomes = list(pool.map(checker.check, loads))
        finally:
            pool.shutdown(cancel_futures=True)
        warnings = blind_spots(workspace, connections, checker.by_clock)
    problems = []
    for connection, cause in sorted(checker.down.items()):
        jobs = [load.name for load in loads if connection in (load.source, load.target)]
        which = f"its {len(jobs)} loads were" if len(jobs) > 1 else f"{jobs[0]} was"
        message = f"{cause} (Connection {connection!r} failed, so {which} not checked.)"
        at = workspace.origin_of(connection)
        problems.append(Problem(at.file, at.line, None, message))
    for load, outcome in zip(loads, outcomes, strict=True):
        if isinstance(outcome, list):
            at = origins[load.name]
            problems += [Problem(at.file, at.line, load.name, message) for message in outcome]
    return [outcome for outcome in outcomes if isinstance(outcome, LoadPlan)], problems, warnings


def blind_spots(workspace: Workspace, connections: Connections, names: Set[str]) -> list[Problem]:
    """A warning for each of these sources that hides open transactions from its user."""
    from loadbook.model.source import Guarded

    warnings = []
    for name in sorted(names):
        source = connections.source(name)
        with suppress(LoadbookError):  # the loads have passed, so this is no reason to stop
            if isinstance(source, Guarded) and (warning := source.blind_spot()):
                at = workspace.origin_of(name)
                warnings.append(Problem(at.file, at.line, None, warning))
    return warnings


class _Checker:
    def __init__(self, workspace: Workspace, specs: Specs, connections: Connections) -> None:
        self.down: dict[str, str] = {}
        self.by_clock: set[str] = set()  # sources with a load whose watermark is a time
        self._workspace = workspace
        self._connections = connections
        self._probing = threading.Lock()
        self._probed: defaultdict[str, set[Callable[[str], None]]] = defaultdict(set)
        self._turns = {
            name: threading.Semaphore(connection.max_parallel or _AT_ONCE)
            for name, connection in specs.connections.items()
        }

    def check(self, load: Load) -> LoadPlan | list[str]:
        """The load's plan, or its own problems: none if a connection is to blame."""
        with self._turns[load.source]:
            if self._is_down(load):
                return []
            outcome = self._preview(load)
            if isinstance(outcome, list):
                if not load.endpoint:  # an API may have no catalog to ask
                    self._probe(load.source, self._list_tables)
                self._probe(load.target, self._open_no_table)
                return [] if self._is_down(load) else [*map(self._redact, outcome)]
            return outcome

    def _preview(self, load: Load) -> LoadPlan | list[str]:
        site = self._workspace.site
        try:
            ports = self._connections.ports(load)
            from loadbook.engine.load import preview  # `ports` has imported it, in turn

            seen = preview(load, ports, site.name, site.environment)
        except LoadbookError as error:
            if load.endpoint and isinstance(error, Unreachable):
                self.down.setdefault(load.source, self._redact(str(error)))
            return [str(error)]
        # Where only `apply` publishes, it must do so before the table can be adopted.
        if seen.problems and not (seen.unadopted and site.protected):
            return list(seen.problems)
        if seen.by_clock:
            self.by_clock.add(load.source)
        return LoadPlan(load.name, seen.reads, seen.rereads, seen.estimated_rows, tuple(seen.rules))

    def _is_down(self, load: Load) -> bool:
        return load.source in self.down or load.target in self.down

    def _probe(self, connection: str, ask: Callable[[str], None]) -> None:
        """Ask, once, something that depends on no load."""
        with self._probing:
            if ask in self._probed[connection]:
                return
            self._probed[connection].add(ask)
            try:
                ask(connection)
            except LoadbookError as error:
                self.down.setdefault(connection, self._redact(str(error)))

    def _list_tables(self, connection: str) -> None:
        self._connections.source(connection).discover()

    def _open_no_table(self, connection: str) -> None:
        from loadbook.model.target import Opening

        with tempfile.TemporaryDirectory() as scratch:
            opening = Opening("loadbook_probe", uuid.uuid4().hex, Path(scratch), Cancel())
            with self._connections.target(connection).open(opening):
                pass

    def _redact(self, text: str) -> str:
        return self._workspace.secrets.redact(text)
