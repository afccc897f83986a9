"""Decide what of one load goes to Spark, check the executors, and note where it ran."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, cast

from pydantic import BaseModel

from loadbook.engine.connections import Connections
from loadbook.engine.slots import DEFAULT_SOURCE_PARALLEL
from loadbook.engine.spark.cluster import Cluster
from loadbook.engine.spark.crew import Mission, SparkCrew
from loadbook.engine.spark.errands import Sent, blaming
from loadbook.model.access import Secrets
from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.source import Source
from loadbook.model.spread import Hire
from loadbook.model.target import Opening
from loadbook.secrets.keeper import Keeper
from loadbook.sources.sql.pool import Pool
from loadbook.sources.sql.source import SqlSource
from loadbook.spec.jobs import Load
from loadbook.spec.values import Secret
from loadbook.targets.delta.staging import LakeStaging

_SERVERS = ("postgres", "mysql", "sqlserver", "oracle", "sqlalchemy")
_MOST_JOBS = 256  # of one load at once: each has a thread of the driver's waiting for it
_MOST_REWRITES = 64
_MOST_CHECKS = 16
_MOST_HOSTS_SHOWN = 5


class SparkSpread:
    def __init__(
        self, cluster: Cluster, load: Load, connections: Connections, supervisor: Supervisor
    ) -> None:
        self._mission = Mission(cluster, load, connections)
        self._load, self._spec, self._supervisor = load, cluster.spec, supervisor
        self._settings, self._secrets = connections.specs.settings, connections.secrets
        self._source = connections.specs.connections[load.source]
        self._target = connections.specs.connections[load.target]
        if self._why_not_read:
            self._stays(self._why_not_read)
        elif load.follows_log:
            supervisor.note("info", "The change log is read on the driver.")

    @property
    def readers(self) -> int:
        limit = self._source.max_parallel or DEFAULT_SOURCE_PARALLEL
        return 0 if self._why_not_read else min(limit, _MOST_JOBS)

    @contextmanager
    def reading(
        self, slices: int, rows: int | None, staging: Callable[[], object], opening: Opening
    ) -> Iterator[Hire | None]:
        load, least = self._load, self._spec.min_rows
        is_small = not load.partition and 0 < (rows or 0) < least
        if not self.readers or is_small or slices < 2:
            if self.readers:
                small = f"the table has under {least:,} rows (`spark.min_rows`)"
                self._stays(small if is_small else "the read is one slice")
            yield None
            return
        # The driver's connection that holds PostgreSQL's snapshot counts against `max_parallel`.
        holders = int(self._source.type == "postgres")
        width, asked = min(self.readers - holders, slices), 0
        crowded = f"the `max_parallel` of {load.source!r} leaves no connection for an executor"

        def hire() -> SparkCrew | None:
            nonlocal asked
            asked += 1
            if hired.enter_context(self._supervisor.spare_readers(holders)) == holders:
                return hired.enter_context(self._readers(slices, staging(), opening, width))
            if asked == 1:
                self._stays(f"{crowded}, until another load ends" if width else crowded)
            return None

        with ExitStack() as hired:
            yield hire

    @contextmanager
    def _readers(
        self, slices: int, staging: object, opening: Opening, width: int
    ) -> Iterator[SparkCrew]:
        load = self._load
        source = cast(SqlSource, self._mission.connections.source(load.source))
        mask_key = self._settings.mask_key if "hash" in load.mask.values() else None
        secrets, what = (
            self._secrets_for(self._source, self._target, mask_key),
            f"{slices:,} slices",
        )
        with self._crew("read", what, secrets, staging, opening, width, source.pool) as crew:
            with self._supervisor.spare_readers(min(width, _MOST_CHECKS) - 1) as spare:
                crew.send(partial(_check_source, source, load), spare + 1, opening.cancel)
            yield crew

    @contextmanager
    def rewriting(
        self, files: int, rows: int, staging: object, opening: Opening
    ) -> Iterator[SparkCrew | None]:
        if files < 2 or rows < self._spec.min_rows:
            if files:
                self._supervisor.note("info", f"Files rewritten on the driver: {files:,}.")
            yield None
            return
        secrets, width = self._secrets_for(self._target), min(files, _MOST_REWRITES)
        with self._crew("rewrite", f"{files:,} files", secrets, staging, opening, width) as crew:
            crew.send(_check_nothing_more, min(width, _MOST_CHECKS), opening.cancel)
            yield crew

    @contextmanager
    def _crew(
        self,
        verb: str,
        what: str,
        secrets: Secrets,
        staging: object,
        opening: Opening,
        width: int,
        pool: Pool | None = None,
    ) -> Iterator[SparkCrew]:
        assert isinstance(staging, LakeStaging)
        note, cluster = self._supervisor.note, self._mission.cluster.name(opening.cancel)
        note("info", f"Spark is to {verb} {what}, at most {width} at once, on {cluster}.")
        crew = SparkCrew(self._mission, verb, secrets, staging, opening.scratch, width, pool)
        with crew.at_work():
            yield crew
        hosts = sorted(crew.hosts)
        more = f" and {len(hosts[_MOST_HOSTS_SHOWN:])} more" if hosts[_MOST_HOSTS_SHOWN:] else ""
        note("info", f"The executors ran on {', '.join(hosts[:_MOST_HOSTS_SHOWN])}{more}.")

    @cached_property
    def _why_not_read(self) -> str | None:
        kind = self._source.type
        if self._target.type != "delta":
            return f"executors write only to Delta, and the target is {self._target.type}"
        if kind == "sqlalchemy":
            url = self._secrets.reveal(getattr(self._source, "url", ""))
            kind = next((file for file in ("sqlite", "duckdb") if url.startswith(file)), kind)
        if kind not in _SERVERS:
            return f"executors read only database servers, and the source is {kind}"
        return None

    def _stays(self, why: str) -> None:
        self._supervisor.note("info", f"Read on the driver: {why}.")

    def _secrets_for(self, *specs: BaseModel | None) -> Secrets:
        """As an executor is to have them. A pickled store carries no value."""
        if not self._spec.send_secrets:
            return self._secrets
        return Keeper(Sent({one.secret: self._secrets.reveal(one) for one in _secrets_in(specs)}))


def _secrets_in(value: Any) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from _secrets_in(tuple(dict(value).values()))
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _secrets_in(part)


def _check_source(source: Source, load: Load, cancel: Cancel) -> None:
    with blaming(f"cannot use the source {load.source!r}"):
        source.describe(load)


def _check_nothing_more(cancel: Cancel) -> None:
    """Every task checks its loadbook and its way to the target."""
