"""One table's spooled messages, as changes to its rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.changes import Changes, Emptied, Gap
from loadbook.model.receipt import Position
from loadbook.model.rows import INSTANT
from loadbook.model.source import Chunk, Description, Request
from loadbook.sources.changes.postgres import messages as wire
from loadbook.sources.changes.postgres.catalog import Table
from loadbook.sources.changes.postgres.facts import was_seen
from loadbook.sources.changes.postgres.generated import Formula
from loadbook.sources.changes.postgres.messages import Messages, Relation, Tuples, equals
from loadbook.sources.changes.postgres.values import typed

_NOT_ROWS = pa.array([wire.RELATION, wire.TRUNCATE], pa.uint8())
_NO_BYTES = pa.scalar(None, pa.binary())


class Decoder:
    def __init__(
        self,
        table: Table,
        described: Description,
        request: Request,
        keys: Sequence[str],
        after: Position,
        formulas: Sequence[Formula],
    ) -> None:
        self._table = table
        by_name = {column.name: column for column in described.columns}
        self._columns = {name: by_name[name] for name in request.columns}
        self._as_text = request.as_text
        self._keys = keys
        self._after = after
        self._formulas = formulas
        self._read = {*request.columns, *(name for one in formulas for name in one.inputs)}
        self._own = pa.array([part.oid for part in table.parts], pa.int64())
        self._relations: dict[int, Relation] = {}

    def changes(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Changes | Emptied]:
        for batch in batches:
            rows = self._needed(batch)
            if not len(rows):
                continue
            start = 0
            others = pc.is_in(Messages(rows["data"]).kinds, _NOT_ROWS)
            for place in pc.indices_nonzero(others).to_pylist():
                message, table = rows["data"][place].as_py(), rows["table"][place].as_py()
                relation = Relation.parse(message) if message[0] == wire.RELATION else None
                yield from self._rows(rows[start:place])
                start = place + 1
                if relation:
                    self._relations[table] = relation
                elif self._table.kind == "p":
                    raise Gap(f"a partition of {self._table.sql} was truncated")
                else:
                    yield Emptied()
            yield from self._rows(rows[start:])

    def _needed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        new = pc.greater_equal(rows["commit"], self._after.at)
        if seen := self._after.facts["seen"]:
            new = pc.and_not(new, was_seen(seen, rows["xid"], rows["commit"]))
        new = pc.or_(new, equals(Messages(rows["data"]).kinds, wire.RELATION))
        needed = pc.and_(new, pc.is_in(rows["table"], self._own))
        return rows if needed.true_count == len(rows) else rows.filter(needed)

    def _rows(self, rows: pa.RecordBatch) -> Iterator[Changes]:
        """Partitions may have their columns in different orders."""
        if not len(rows):
            return
        tables = rows["table"].unique()
        relations = [self._relations[table] for table in tables.to_pylist()]
        alike = pa.array([relations.index(relation) for relation in relations])
        runs, start = pc.run_end_encode(alike.take(pc.index_in(rows["table"], tables))), 0
        for which, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            yield self._decoded(rows[start:end], relations[which])
            start = end

    def _decoded(self, rows: pa.RecordBatch, relation: Relation) -> Changes:
        self._check(relation)
        messages = Messages(rows["data"])
        deleted = equals(messages.kinds, wire.DELETE)
        new, old = wire.row_images(messages, relation.names, self._read)
        raw, unsent = _completed(new, old)
        if not unsent.keys().isdisjoint(self._keys):
            raise Gap(f"the log left out a long key of {self._table.sql}")
        for formula in self._formulas:
            if formula.name not in raw:
                raw[formula.name], unchanged = formula.values(raw, unsent, pc.invert(deleted))
                if unchanged is not None:
                    unsent[formula.name] = unchanged
        added_later = pa.nulls(len(rows), pa.binary())
        columns = {name: self._typed(name, raw.get(name, added_later)) for name in self._columns}
        return Changes(
            Chunk(
                pa.record_batch({name: values for name, (values, _) in columns.items()}),
                {name: nulled for name, (_, nulled) in columns.items() if nulled},
            ),
            deleted=deleted if deleted.true_count else None,
            former=self._former(raw, old) if old else None,
            unsent={name: flags for name, flags in unsent.items() if name in columns},
            committed_at=rows["time"].view(INSTANT),
        )

    def _former(self, raw: dict[str, pa.BinaryArray], old: Tuples) -> pa.RecordBatch | None:
        pairs = [(old.values[key], raw[key]) for key in self._keys]
        differs = (pc.coalesce(pc.not_equal(was, now), was.is_valid()) for was, now in pairs)
        moved = reduce(pc.or_, differs)
        if not moved.true_count:
            return None
        if not self._table.enforces(self._keys):
            raise Gap(
                f"a key of {self._table.sql} changed, and with no unique index that is checked at "
                "once, two rows may have shared it for a while"
            )
        return pa.record_batch(
            {
                key: self._typed(key, pc.if_else(moved, was, _NO_BYTES))[0]
                for key, (was, _) in zip(self._keys, pairs, strict=True)
            }
        )

    def _typed(self, name: str, raw: pa.BinaryArray) -> tuple[pa.Array, int]:
        return typed(raw, self._columns[name], name in self._as_text)

    def _check(self, relation: Relation) -> None:
        """The catalog shows only where the table ended up, and the log each step on the way."""
        table = self._table
        if not relation.identity.issuperset(self._keys):
            raise Gap(f"the replica identity of {table.sql} did not always include the load's keys")
        now = {column.name: column for column in table.columns}
        strangers = set(relation.names) - now.keys() - self._after.facts["columns"].keys()
        sent = dict(zip(relation.names, relation.types, strict=True))
        numbers = [now[name].number for name in sent if name in now and name in self._read]
        read = [column for column in table.columns if column.name in self._read]
        if (
            (strangers and any(one.name not in sent and not one.generated for one in read))
            or any(sent.get(one.name, one.type) != one.type for one in read)
            or (table.kind != "p" and numbers != sorted(numbers))
        ):
            raise Gap(f"columns of {table.sql} had other names or types for a while")


def _completed(
    new: Tuples, old: Tuples | None
) -> tuple[dict[str, pa.BinaryArray], dict[str, pa.BooleanArray]]:
    """A long value that did not change is in the old tuple, if it is part of the identity."""
    values, unsent = dict(new.values), {}
    for name, flags in new.unsent.items():
        if old:
            values[name] = pc.if_else(flags, old.values[name], values[name])
        if (lacking := pc.and_(flags, values[name].is_null())).true_count:
            unsent[name] = lacking
    return values, unsent
