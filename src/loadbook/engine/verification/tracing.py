"""Follow one record from the source to the target. Takes no lease, and writes nothing."""

import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_arrow.arrays import positions, whole
from loadbook.engine import policy
from loadbook.engine.load.course import check_owner
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.starting import opening_for
from loadbook.engine.load.writing import scan_as
from loadbook.engine.mending.desk import load_named
from loadbook.engine.verification.checking import ONLY_CHANGES, compare
from loadbook.engine.verification.keys import parse_key, typed_key
from loadbook.engine.verification.reasons import Record, explain
from loadbook.engine.verification.sides import Check, Focus, Sides, read_sides
from loadbook.errors import LoadbookError
from loadbook.model.attempt import Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.model.source import Chunk
from loadbook.model.target import LOADED_AT, ORDER, RUN, Scope, ended_by
from loadbook.model.verification import Trace
from loadbook.shaping.convert import convert, shown
from loadbook.sources.sql.narrowed import Narrowed, equal_to
from loadbook.sources.sql.source import SqlSource
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs

if TYPE_CHECKING:
    from loadbook.engine.planning.workspace import Workspace

MOST_ROWS = 10_000  # with one key


def trace_key(here: "Workspace", specs: Specs, job: str, key: Sequence[str]) -> Trace:
    """`key` is as typed: `42`, `ACME,1001` or `Company=ACME`, in one part or several."""
    load, owner = load_named(specs, job), (here.site.name, here.site.environment)
    try:
        with here.connections(specs) as connections:
            trace = trace_load(load, connections.ports(load), owner, key)
    except LoadbookError as error:
        raise LoadbookError(here.secrets.redact(str(error))) from None
    trace = replace(trace, explanation=here.secrets.redact(trace.explanation))
    return replace(trace, next_step=_rerun(specs, job)) if trace.reason == "waiting" else trace


def _rerun(specs: Specs, job: str) -> tuple[str, ...]:
    for batch in (batch for batch in specs.batches.values() if batch.enabled):
        with suppress(policy.NothingToRun):
            if job in policy.jobs_of(specs, batch):
                return ("run", batch.name, "--again", "-s", job)
    return ()


def trace_load(load: Load, ports: Ports, owner: tuple[str, str], key: Sequence[str]) -> Trace:
    if load.change_table:
        raise LoadbookError(
            f"{ONLY_CHANGES} Look up the key in {load.lands_in}, whose {ORDER} tells the change "
            f"that each row came from, and in {load.tombstones_land_in} if it was deleted."
        )
    ports.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ports.scratch) as scratch:
        opening = opening_for(load, ports, uuid.uuid4().hex, Path(scratch), Cancel())
        with ports.target.open(opening) as table:
            has_rows = table.receipt is None and table.count() > 0
            check_owner(load.lands_in, table.receipt, has_rows, *owner)
            return _Tracer(Check(load, ports, table, opening, Unsupervised()), key).trace()


@dataclass
class _Tracer:
    check: Check
    given: Sequence[str]
    key: Mapping[str, pa.Array] = field(default_factory=dict)  # one value each, as the source's
    asked: set[str] = field(default_factory=set)  # columns that the database has compared
    chunks: list[Chunk] = field(default_factory=list)

    def trace(self) -> Trace:
        sides = read_sides(self._narrowed(), self._watch, from_start=False)
        if sides is None:
            raise LoadbookError(
                "The source has no rows and no columns now, so no record can be followed."
            )
        stored = self._as_stored(sides)
        names = stored.column_names

        def keeps(held: pa.RecordBatch) -> pa.Array:
            return positions([held[name] for name in names], stored.columns).is_valid()

        sides.focus = Focus(Scope(keys=pa.table(stored)), keeps)
        wanted = [*names, RUN, LOADED_AT, *ended_by(sides.schema)]
        scanned = scan_as(self.check.table, sides.schema, wanted, sides.focus.scope)
        held = [batch.filter(keeps(batch)).select(wanted) for batch in scanned]
        told = dict(zip(self.key, (shown(one)[0].as_py() for one in stored.columns), strict=True))
        rows = whole(held, pa.schema(map(sides.schema.field, wanted)))
        return explain(Record(sides, told, self.chunks, rows, compare(sides)[0]))

    def _narrowed(self) -> Check:
        """A database is asked for that key alone."""
        check, source = self.check, self.check.ports.source
        if not isinstance(source, SqlSource):
            if check.load.keys:
                parse_key(check.load.keys, self.given)  # before a long read
            return check
        table, engine = source.describe(check.load), check.ports.source_connection.type
        self.key = typed_key(check.load, table, self.given, check.start.around.zone)
        tests = {
            column.name: equal_to(source.dialect, engine, column, self.key[column.name][0].as_py())
            for column in table.columns
            if column.name in self.key
        }
        self.asked = {name for name, test in tests.items() if test}
        narrowed = Narrowed(source, table, [" AND ".join(filter(None, tests.values())) or "1 = 1"])
        return replace(check, ports=replace(check.ports, source=narrowed))

    def _watch(self, sides: Sides) -> None:
        course = sides.course
        self.key = typed_key(course.load, course.table, self.given, course.around.zone)
        for name in (name for name in self.key if not course.layout.rule(name)):
            raise LoadbookError(f"{name!r} is not loaded, so no record can be found by it.")
        self.chunks = []
        watched: Any = _Watched(sides.intake.source, self, course.around.zone)
        sides.intake = replace(sides.intake, source=watched)

    def _as_stored(self, sides: Sides) -> pa.RecordBatch:
        """As typed, and as found: a database may match in any case, or without padding."""
        spellings = [pa.record_batch(dict(self.key))]
        spellings += [chunk.rows.select(list(self.key)) for chunk in self.chunks]
        return pa.concat_batches([sides.shaper.as_stored(one) for one in spellings])


@dataclass(frozen=True)
class _Watched:
    """A source that gives only the rows with the key, and shows them to the tracer."""

    source: Any
    tracer: _Tracer
    zone: str | None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def read(self, piece: Any, cancel: Cancel) -> Iterator[Chunk]:
        for chunk in self.source.read(piece, cancel):
            found = self._with_the_key(chunk)
            if found.rows.num_rows:
                self.tracer.chunks.append(found)
                if sum(len(one.rows) for one in self.tracer.chunks) > MOST_ROWS:
                    raise LoadbookError(
                        f"Over {MOST_ROWS:,} rows match. Name columns that tell one record."
                    )
                yield found

    def _with_the_key(self, chunk: Chunk) -> Chunk:
        tests = [
            pc.is_in(convert(chunk.rows[name], value.type, self.zone).values, value)
            for name, value in self.tracer.key.items()
            if name not in self.tracer.asked
        ]
        mask = reduce(pc.and_, tests, pa.repeat(True, chunk.rows.num_rows))
        at, locate = pc.indices_nonzero(mask).to_pylist(), chunk.locate
        return Chunk(
            chunk.rows.filter(mask),
            locate=locate and (lambda rows: locate([at[row] for row in rows])),
        )
