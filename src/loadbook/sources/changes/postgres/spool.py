"""Sort one pass's messages by table into a file, each with the facts of its transaction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.nameless import NamelessFile, Span
from loadbook.sources.changes.postgres import messages as wire
from loadbook.sources.changes.postgres.facts import seen_by, was_seen
from loadbook.sources.changes.postgres.messages import Messages, equals
from loadbook.sources.sql.rows import CHUNK_BYTES

_YEAR_2000 = 946_684_800_000_000  # from which PostgreSQL counts its microseconds
_ABOUT_ONE_TABLE = pa.array([wire.INSERT, wire.UPDATE, wire.DELETE, wire.RELATION], pa.uint8())
_OF_BEGIN = {"commit": (1, 8), "time": (9, 8), "xid": (17, 4)}
_SCHEMA = pa.schema(
    [*((name, pa.int64()) for name in (*_OF_BEGIN, "table")), ("data", pa.binary())]
)


class Spool:
    """A family is a table with all its partitions, whose changes must stay in one order."""

    def __init__(
        self, file: NamelessFile, families: Mapping[int, int], since: int, end: int, visible: str
    ) -> None:
        self._file = file
        self._seen = seen_by(visible, end)
        self.unseen: set[int] = set()  # transactions whose commits were logged, but not yet visible
        self._since, self._end = since, end
        self._tables = pa.array(list(families), pa.int64())
        self._their_families = pa.array(list(families.values()), pa.int64())
        self._pieces: dict[int, list[Span]] = defaultdict(list)
        self._last_change: dict[int, int] = {}
        self._open = dict.fromkeys(_OF_BEGIN, 0)  # the transaction that a batch ended in
        self.first_since_restart: int | None = None  # where the first such commit lies

    def fill(self, batches: Iterable[pa.BinaryArray], restarted: int) -> None:
        for data in batches:
            for family, rows in self._by_family(self._labelled(data, restarted)):
                self._pieces[family].append(self._file.append(memoryview(rows.serialize())))
                self._last_change[family] = rows["commit"][-1].as_py()

    def has_changes(self, family: int, after: int) -> bool:
        return self._last_change.get(family, -1) >= after

    def batches(self, family: int) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []
        weight = 0
        for span in self._pieces.get(family, ()):
            if held and weight + span.size > CHUNK_BYTES:
                yield pa.concat_batches(held)
                held, weight = [], 0
            held.append(pa.ipc.read_record_batch(pa.py_buffer(self._file.read(span)), _SCHEMA))
            weight += span.size
        if held:
            yield pa.concat_batches(held)

    def _labelled(self, data: pa.BinaryArray, restarted: int) -> pa.RecordBatch:
        """The messages that a load may need, each beside its table and its transaction's Begin."""
        messages = Messages(data)
        begins = equals(messages.kinds, wire.BEGIN)
        places = messages.starts.filter(begins)
        begun = {name: messages.number(places, *field) for name, field in _OF_BEGIN.items()}
        begun["time"] = pc.add(begun["time"], _YEAR_2000)
        if self.first_since_restart is None:
            later = begun["commit"].filter(pc.greater(begun["time"], restarted))
            self.first_since_restart = pc.min(later).as_py()
        hidden = pc.and_not(
            pc.less(begun["commit"], self._end), was_seen(self._seen, begun["xid"], begun["commit"])
        )
        self.unseen.update(begun["xid"].filter(hidden).to_pylist())
        transaction = pc.cumulative_sum(begins.cast(pa.int32()))
        columns = []
        for name, values in begun.items():
            values = pa.concat_arrays([pa.array([self._open[name]], pa.int64()), values])
            self._open[name] = values[-1].as_py()
            columns.append(values.take(transaction))
        tables = messages.number(messages.starts, 1, 4)  # no message is shorter than that
        rows = pa.record_batch([*columns, tables, data], schema=_SCHEMA)
        wanted = pc.and_(
            pc.greater_equal(rows["commit"], self._since), pc.less(rows["commit"], self._end)
        )
        # A table is described only once, perhaps in a transaction that is no longer needed.
        kept = pc.or_(wanted, equals(messages.kinds, wire.RELATION))
        kept = pc.and_(kept, pc.is_in(messages.kinds, _ABOUT_ONE_TABLE))
        parts, start = [], 0
        emptying = pc.and_(wanted, equals(messages.kinds, wire.TRUNCATE))
        for place in pc.indices_nonzero(emptying).to_pylist():
            parts.append(rows[start:place].filter(kept[start:place]))
            (row,) = rows[place : place + 1].to_pylist()
            each = [row | {"table": table} for table in wire.truncated(row["data"])]
            parts.append(pa.RecordBatch.from_pylist(each, _SCHEMA))
            start = place + 1
        rest = rows[start:].filter(kept[start:])
        return pa.concat_batches([*parts, rest]) if parts else rest

    def _by_family(self, rows: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
        families = self._their_families.take(pc.index_in(rows["table"], self._tables))
        if len(families.unique()) > 1:
            order = pc.sort_indices(families)  # which is stable
            rows, families = rows.take(order), families.take(order)
        runs, start = pc.run_end_encode(families), 0
        for family, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            if family is not None:
                yield family, rows[start:end]
            start = end
