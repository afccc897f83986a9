"""Bulk COPY into unlogged tables that only one attempt knows of."""

import itertools
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from loadbook.model.cancel import Cancel
from loadbook.targets.postgres.catalog import prepare_schema
from loadbook.targets.postgres.columns import TYPES, on_the_wire
from loadbook.targets.postgres.server import Server, Session
from loadbook.targets.relational import TableName, literal, numbered


@dataclass(frozen=True)
class StagedTable:
    name: TableName
    schema: pa.Schema
    rows: int

    @property
    def relation(self) -> str:
        """The rows in their real types, as c0, c1 and so on."""
        casts = (
            f"c{place}::{TYPES.to_sql(kind)} AS c{place}"
            for place, kind in enumerate(self.schema.types)
        )
        return f"(SELECT {', '.join(casts)} FROM {self.name.sql})"


@dataclass(frozen=True)
class PostgresStaging:
    server: Server
    target: TableName
    attempt: str
    schema: pa.Schema
    cancel: Cancel = field(default_factory=Cancel)  # does not reach into another process

    def __reduce__(self) -> tuple[type, tuple[Server, TableName, str, pa.Schema]]:
        return type(self), (self.server, self.target, self.attempt, self.schema)

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[StagedTable]:
        filled = (batch for batch in batches if batch.num_rows)
        first = next(filled, None)
        if first is None:
            return []
        prepare_schema(self.server, self.target, self.attempt, self.cancel)
        with self.server.transaction(self.attempt, self.cancel) as session:
            return [self.copy(session, itertools.chain([first], filled))]

    def copy(self, session: Session, batches: Iterable[pa.RecordBatch]) -> StagedTable:
        name = self.target.beside(_prefix(self.attempt) + uuid.uuid4().hex[:12])
        wire = pa.schema(
            (f"c{place}", on_the_wire(kind)) for place, kind in enumerate(self.schema.types)
        )
        rows = 0

        def sent() -> Iterator[pa.RecordBatch]:
            nonlocal rows
            for batch in batches:
                rows += batch.num_rows
                yield numbered(batch.select(self.schema.names).cast(self.schema)).cast(wire)

        columns = ", ".join(f"{column} {kind}" for column, kind in TYPES.columns(wire).items())
        session.run(
            f"CREATE UNLOGGED TABLE {name.sql} ({columns}) WITH (autovacuum_enabled = false)"
        )
        session.copy(name, wire, sent())
        return StagedTable(name, self.schema, rows)


def drop_staged(session: Session, target: TableName, attempt: str) -> None:
    found = session.rows(
        "SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
        f"WHERE nspname = {literal(target.schema)} AND relkind = 'r' "
        f"AND relname ~ {literal('^' + _prefix(attempt))}"
    )
    if found:
        session.run(f"DROP TABLE IF EXISTS {', '.join(name for (name,) in found)}")


def _prefix(attempt: str) -> str:
    return f"_lb_staged_{attempt[:32]}_"
