"""Tell cheaply that a small table has not changed, as most have not in a frequent batch.

A receipt keeps a digest of the load's facts, the source's columns, and the rows that the next
read should return, as the source sent them. If all are the same, nothing is shaped or compared and
the target's table is not opened. Any difference at all, and the load is made in full."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

from loadbook.engine.load.boundary import digest_of
from loadbook.engine.load.ports import Ports
from loadbook.engine.policy import may_glance
from loadbook.model.attempt import Outcome
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.receipt import Glance, Receipt
from loadbook.model.source import Bound, Chunk, Description, Reading, Request, Source, streaming
from loadbook.spec.jobs import Job, Load

# A table that did change is asked twice, which must cost little even with no index.
SMALL_TABLE_ROWS = 100_000
_MOST_BYTES = 16 << 20
_OPERATIONAL = {*Job.model_fields, "retries"}
_BOUNDS: dict[str, Any] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "int": int,
    "Decimal": Decimal,
    "str": str,
    "bytes": bytes.fromhex,
}


def unchanged(
    load: Load, ports: Ports, project: str, environment: str, cancel: Cancel
) -> Outcome | None:
    """The outcome of a load that would change nothing, or None if that is not sure."""
    receipt = ports.target.peek(load.lands_in) if may_glance(load) else None
    if receipt is None or receipt.glance is None or receipt.doubt:
        return None
    if (receipt.project, receipt.environment) != (project, environment):
        return None
    source = ports.database
    glance, table = receipt.glance, source.describe(load)
    if _facts(load, ports, table, receipt) != glance.facts or not is_small(table, receipt):
        return None
    rows = _read(source, load, table, glance, cancel)
    if rows is None or digest_of(rows) != glance.digest:
        return None
    counts = Counts(read=glance.rows, unchanged=glance.rows)
    return Outcome(counts, receipt.watermark, receipt.watermark)


def is_small(table: Description, receipt: Receipt | None) -> bool:
    held = receipt.live_rows if receipt else 0
    return not table.is_view and max(table.estimated_rows or 0, held) <= SMALL_TABLE_ROWS


def glance_for(
    load: Load,
    ports: Ports,
    table: Description,
    receipt: Receipt,
    request: Request,
    rows: Sequence[pa.RecordBatch],
) -> Glance | None:
    """`request` is the next load's, and `rows` are what it should get."""
    since, digest = request.since, digest_of(rows)
    if since is None or digest is None or type(since).__name__ not in _BOUNDS:
        return None
    unread = tuple(column.name for column in table.columns if column.name not in request.columns)
    text = since.hex() if isinstance(since, bytes) else str(since)
    facts, count = _facts(load, ports, table, receipt), sum(map(len, rows))
    return Glance(facts, f"{type(since).__name__}:{text}", unread, count, digest)


@dataclass
class Witness:
    """A source that remembers what it sent to a read by watermark, while that is little."""

    source: Source
    request: Request | None = None  # None if the rows are not all remembered
    rows: list[pa.RecordBatch] = field(default_factory=list)
    _bytes: int = 0

    def discover(self, schema: str | None = None) -> list[Description]:
        return self.source.discover(schema)

    def describe(self, load: Load) -> Description:
        return self.source.describe(load)

    def plan(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> AbstractContextManager[Reading]:
        wanted = may_glance(load) and request.watermark and is_small(table, None)
        self.request, self.rows = request if wanted else None, []
        return self.source.plan(load, table, request, cancel)

    def read(self, piece: Any, cancel: Cancel) -> Iterator[Chunk]:
        chunks = self.source.read(piece, cancel)
        return self._remembering(chunks) if self.request else chunks

    def close(self) -> None:
        """The source is its owner's to close."""

    def _remembering(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        with streaming(chunks) as each:
            for chunk in each:
                self._bytes += chunk.rows.get_total_buffer_size()
                if self._bytes > _MOST_BYTES or chunk.unreadable or any(chunk.nulled.values()):
                    self.request, self.rows = None, []
                elif self.request:
                    self.rows.append(chunk.rows)
                yield chunk


def _read(
    source: Source, load: Load, table: Description, glance: Glance, cancel: Cancel
) -> list[pa.RecordBatch] | None:
    columns = tuple(column.name for column in table.columns if column.name not in glance.unread)
    kind, _, text = glance.since.partition(":")
    since: Bound = _BOUNDS[kind](text)
    request = replace(
        request_for(load, columns), watermark=load.watermark, since=since, wants_cap=False
    )
    rows: list[pa.RecordBatch] = []
    count = 0
    with source.plan(load, table, request, cancel) as reading:
        if not reading.complete or reading.warnings:
            return None
        for piece in reading.slices:
            for chunk in source.read(piece, cancel):
                count += len(chunk.rows) + len(chunk.unreadable) + sum(chunk.nulled.values())
                if count <= glance.rows:  # past it, read on: to stop would cost the connection
                    rows.append(chunk.rows)
    return rows if count == glance.rows else None


def request_for(load: Load, columns: tuple[str, ...]) -> Request:
    return Request(columns, frozenset(name for name in columns if load.cast.get(name) == "string"))


def _facts(load: Load, ports: Ports, table: Description, receipt: Receipt) -> str:
    """With the receipt's own state, so that a commit which copies the glance cannot revive it."""
    facts = (
        load.model_dump_json(exclude=_OPERATIONAL, exclude_defaults=True),
        ports.source_connection.model_dump_json(exclude_defaults=True),
        ports.target.capabilities,
        [(c.name, str(c.type), c.source_type, c.rule) for c in table.columns],
        (table.schema, table.table),
        (receipt.attempt, receipt.fingerprint, receipt.watermark, receipt.boundary),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
