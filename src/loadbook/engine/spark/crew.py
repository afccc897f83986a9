"""The driver's side of work on executors: send it, take its one answer, and sweep up the rest.

Every try of a task writes files under new names, and only those that its answer names are ever
committed. So it does no harm that Spark runs a task twice, or loses track of one."""

import hashlib
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from loadbook.engine.connections import Connections
from loadbook.engine.spark import errands
from loadbook.engine.spark.cluster import Cluster, apart
from loadbook.engine.spark.errands import Done, Errand
from loadbook.engine.spark.parcels import Depot, Packer, Unpacker
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access, Secrets
from loadbook.model.cancel import Cancel
from loadbook.shaping.rules import Surroundings
from loadbook.sources.sql.pool import Pool
from loadbook.spec.jobs import Load
from loadbook.targets.delta.staging import LakeStaging
from loadbook.targets.delta.storage import locate

Result = TypeVar("Result")

# Each task has a thread waiting for it, and allocators keep megabytes for every thread that has
# handled a file. So only these few do, and memory does not follow the crew's width.
_CARRIERS = 2
_GRACE_SECONDS = 2 * errands.LOOK_SECONDS


@dataclass(frozen=True)
class Mission:
    """What the crews of one attempt share."""

    cluster: Cluster
    load: Load
    connections: Connections


class SparkCrew:
    def __init__(
        self,
        mission: Mission,
        doing: str,
        secrets: Secrets,
        staging: LakeStaging,
        scratch: Path,
        width: int,
        pool: Pool | None,
    ) -> None:
        """`pool` is the driver's for the source, if the tasks connect to that."""
        self.width = width
        self.hosts: set[str] = set()
        self._mission, self._secrets, self._scratch = mission, secrets, scratch
        self._description = f"loadbook: {doing} {mission.load.name}"
        prefix = f"{staging.prefix}-s{uuid.uuid4().hex[:6]}"
        self._depot = Depot(staging.lake, staging.folder, prefix)
        self._reported: set[str] = set()
        self._called_off = threading.Lock()
        self._carriers = ThreadPoolExecutor(_CARRIERS, "spark-carrier")
        self._pool = pool
        self._source = mission.connections.source(mission.load.source)

    @contextmanager
    def at_work(self) -> Iterator[None]:
        depot = self._depot
        depot.lake.write(depot.sign, b"")
        try:
            with self._carriers:
                yield
        finally:
            with suppress(OSError):  # what stays is unseen by readers, and goes with a VACUUM
                depot.lake.delete(depot.sign)
                depot.sweep(but=self._reported)

    def do(self, work: Callable[[Cancel], Result], cancel: Cancel) -> Result:
        (done,) = self.send(work, 1, cancel)
        result = self._carriers.submit(self._fetch, done, cancel).result()
        self._reported.update(done.staged)
        for path in (done.result, *done.parcels):
            self._depot.lake.delete(path)
        return cast(Result, result)

    def _pack(self, work: Callable[[Cancel], object], cancel: Cancel) -> bytes:
        cancel.check()
        return Packer(self._depot, self._scratch, self._stand_in).pack(work)

    def _fetch(self, done: Done, cancel: Cancel) -> object:
        cancel.check()
        packed = self._depot.lake.read(done.result)
        if packed is None or hashlib.sha256(packed).hexdigest() != done.digest:
            raise PassingError("Something, such as a VACUUM, took a Spark task's files.")
        return Unpacker(packed, self._depot, self._scratch, {}).load()

    def send(self, work: Callable[[Cancel], object], copies: int, cancel: Cancel) -> list[Done]:
        mission, depot = self._mission, self._depot
        name, connections = mission.load.target, mission.connections
        packed = self._carriers.submit(self._pack, work, cancel).result()
        where = (name, connections.specs.connections[name], connections.folder)
        find_depot = partial(_depot_at, *where, depot.folder, depot.prefix)
        task = errands.task_for(Errand(self._secrets, find_depot, name, packed))
        if self._pool:
            for _ in range(copies):
                self._pool.make_room()
        with self._with_grace(cancel) as late:
            answers = mission.cluster.run(task, copies, self._description, late)
        cancel.check()
        return [self._opened(answer) for answer in answers]

    @contextmanager
    def _with_grace(self, cancel: Cancel) -> Iterator[Cancel]:
        """Tasks get a moment to end their queries before Spark is told to kill them."""
        late = Cancel()
        timer = threading.Timer(_GRACE_SECONDS, lambda: late.fire(cancel.reason))
        timer.daemon = True

        def call_off() -> None:
            timer.start()
            # Once, and apart: the lake may hang, and whoever fires `cancel` must not.
            if self._called_off.acquire(blocking=False):
                apart(partial(self._depot.lake.delete, self._depot.sign))

        try:
            with cancel.ends(call_off):
                yield late
        finally:
            timer.cancel()

    def _opened(self, answer: bytes) -> Done:
        done = pickle.loads(answer)
        if not isinstance(done, Done):
            raise LoadbookError(done) if isinstance(done, str) else done
        self.hosts.add(done.host)
        return done

    def _stand_in(self, value: Any) -> Any:
        """An executor makes its own connections, and gets the mask key as it does any secret."""
        depot, connections, load = self._depot, self._mission.connections, self._mission.load
        if value is depot.lake:
            return ("lake",)
        if value is self._source:
            specs = connections.specs
            return "source", load.source, specs.connections[load.source], connections.folder
        if isinstance(value, LakeStaging):
            return "staging", value.partitions
        if isinstance(value, Surroundings) and value.mask_key:
            key = connections.specs.settings.mask_key
            return "masking", replace(value, mask_key=b""), key, value.mask_key_digest
        return None


def _depot_at(
    name: str, connection: Any, project: Path, folder: str, prefix: str, secrets: Secrets
) -> Depot:
    return Depot(locate(connection, Access(name, project, secrets)), folder, prefix)
