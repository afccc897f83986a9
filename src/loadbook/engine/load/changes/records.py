"""Read a change table's rows as changes: what each operation means, and where its row lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.engine.load.changes.order import order_text
from loadbook.engine.load.changes.spooling import OrderedChanges
from loadbook.engine.load.course import Course
from loadbook.errors import LoadbookError, suggest
from loadbook.model.rows import numbered
from loadbook.model.source import Chunk, Description
from loadbook.model.target import FILE
from loadbook.shaping.columns import columns_to_read
from loadbook.shaping.convert import shown
from loadbook.sources.json.connect import LEFT_OUT
from loadbook.spec.changes import SQL_SERVER_OPERATION, ChangeTable

_FULL_LOAD_FILE = r"(^|/)LOAD0[0-9A-F]{7}\.[^/]*$"  # as DMS names them
_LEFT_OUT = pa.array(LEFT_OUT)


@dataclass(frozen=True)
class Records:
    """One chunk's."""

    parts: Sequence[OrderedChanges | str]  # text is the order of a truncation
    skipped: int


@dataclass(frozen=True)
class Decoder:
    course: Course
    changes: ChangeTable
    delivered: Description  # before any envelope is taken off
    emptied: str | None  # the order of the last truncation that the target has seen

    def whole(self, chunk: Chunk) -> pa.RecordBatch:
        """With the operation, order and watermark columns, if only as nulls."""
        rows, changes = chunk.rows, self.changes
        for name in (changes.operation, *changes.order, *self.course.load.watermark):
            if name not in rows.schema.names:
                rows = rows.append_column(name, pa.nulls(rows.num_rows, pa.string()))
        return rows

    def decode(self, chunk: Chunk) -> Records:
        whole = self.whole(chunk)
        order = order_text(whole, self._order)
        codes = pc.utf8_lower(pc.utf8_trim_whitespace(shown(whole[self.changes.operation], True)))
        # DMS stamps such a row as it writes it, which may be after a change that the row lacks.
        full = _of_a_full_load(whole, codes)
        order = pc.if_else(full, "", order)
        meaning = self._meanings(chunk, whole, order, codes, full)
        if self.emptied is not None:
            is_truncation = pc.equal(meaning, "truncate")
            known = pc.and_(is_truncation, pc.equal(order, self.emptied))
            meaning = pc.if_else(pc.or_(known, pc.less(order, self.emptied)), "skip", meaning)
        # Kafka's tombstone, which follows a delete, is a line that says only null.
        unreadable = [one for one in chunk.unreadable if one[1].strip() != "null"]
        skipped = pc.equal(meaning, "skip").true_count + len(chunk.unreadable) - len(unreadable)
        chunk = replace(chunk, rows=whole, unreadable=unreadable)
        return Records(list(self._parts(chunk, meaning, order)), skipped)

    @cached_property
    def _order(self) -> tuple[str, ...]:
        """SQL Server gives the two halves of an update one sequence value."""
        changes = self.changes
        tells_order = changes.operation.lower() == SQL_SERVER_OPERATION
        return tuple(dict.fromkeys((*changes.order, *[changes.operation] * tells_order)))

    def _meanings(
        self, chunk: Chunk, rows: pa.RecordBatch, order: pa.Array, codes: pa.Array, full: pa.Array
    ) -> pa.Array:
        changes, known = self.changes, self.changes.meanings
        meaning = pa.array(known.values()).take(pc.index_in(codes, pa.array(known.keys())))
        blank, unordered = pc.equal(codes.fill_null(""), ""), pc.equal(order, "")
        if blank.true_count:
            described = any(one.name == changes.operation for one in self.delivered.columns)
            as_loaded = pc.or_(pc.and_(unordered, described), full)
            keyless = reduce(pc.and_, [self._value(rows, k).is_null() for k in self._keys])
            meaning = pc.if_else(pc.and_(blank, as_loaded), "upsert", meaning)
            meaning = pc.if_else(pc.and_(pc.and_(blank, keyless), described), "skip", meaning)
        if meaning.null_count:
            raise self._unknown(chunk, pc.index(meaning.is_null(), True).as_py(), codes)
        exempt = pc.or_(pc.or_(blank, full), pc.is_in(codes, pa.array(["r", "read"])))
        lost = pc.and_(pc.and_not(unordered, exempt), pc.not_equal(meaning, "skip"))
        if lost.true_count:
            raise LoadbookError(
                f"{_where(chunk, pc.index(lost, True).as_py())} has no value in "
                f"{', '.join(changes.order)}, so nothing tells when it happened. Nothing was "
                f"written. Correct `changes.order`. {self._hint(changes.order[0])}".strip()
            )
        return meaning

    def _unknown(self, chunk: Chunk, row: int, codes: pa.Array) -> LoadbookError:
        operation, code = self.changes.operation, codes[row].as_py()
        if not code:
            return LoadbookError(
                f"{_where(chunk, row)} has no operation in {operation!r}. Nothing was written. "
                f"Correct the source, or `changes.operation`. {self._hint(operation)}".strip()
            )
        return LoadbookError(
            f"{_where(chunk, row)} has the operation {code[:40]!r} in {operation!r}, which is not "
            f"one of {', '.join(self.changes.meanings)}. Nothing was written. Say what it means "
            "under `changes`, as in `codes: {upsert: [N, M], delete: [X]}`. The other meanings are "
            "`before`, `truncate` and `skip`."
        )

    def _hint(self, name: str) -> str:
        names = [column.name for column in self.delivered.columns]
        return "" if name in names else f"There is no such column. {suggest(name, names)}"

    def _parts(
        self, chunk: Chunk, meaning: pa.Array, order: pa.Array
    ) -> Iterator[OrderedChanges | str]:
        places = numbered(len(meaning))
        wanted = places.filter(pc.is_in(meaning, pa.array(["upsert", "delete", "before"])))
        for place in places.filter(pc.equal(meaning, "truncate")):
            earlier = pc.less(wanted, place)
            yield self._changes(chunk, wanted.filter(earlier), meaning, order)
            yield order[place.as_py()].as_py()
            wanted, chunk = wanted.filter(pc.invert(earlier)), Chunk(chunk.rows, {}, chunk.locate)
        yield self._changes(chunk, wanted, meaning, order)

    def _changes(
        self, chunk: Chunk, places: pa.Array, meaning: pa.Array, order: pa.Array
    ) -> OrderedChanges:
        course, locate, records = self.course, chunk.locate, chunk.rows
        if len(places) < records.num_rows:
            records, meaning, order = (one.take(places) for one in (records, meaning, order))
        names = columns_to_read(course.load, course.table, course.layout.sources)
        columns = {name: self._value(records, name) for name in names}
        former, unsent = None, {}
        decisive = (*self._keys, *course.load.only, course.load.deleted_flag)
        if self.changes.before:
            former = pa.record_batch(
                {key: _column(records, f"{self.changes.before}_{key}") for key in self._keys}
            )
        for name, values in columns.items():
            if values.type == pa.string() and name in course.layout.sources:
                left_out = pc.is_in(values, _LEFT_OUT)
                if left_out.true_count and name not in decisive:
                    columns[name], unsent[name] = pc.if_else(left_out, None, values), left_out

        def located(rows: Sequence[int]) -> Sequence[str]:
            assert locate is not None
            return locate(places.take(pa.array(rows, pa.int64())).to_pylist())

        return OrderedChanges(
            replace(chunk, rows=pa.record_batch(columns), locate=located if locate else None),
            deleted=pc.not_equal(meaning, "upsert"),
            former=former,
            unsent=unsent,
            order=order,
            images=pc.equal(meaning, "before"),
        )

    @property
    def _keys(self) -> tuple[str, ...]:
        return self.course.load.keys

    def _value(self, records: pa.RecordBatch, name: str) -> pa.Array:
        changes = self.changes
        own = (changes.operation, *changes.order, *self.course.load.watermark, FILE)
        if not changes.after or name in own:
            return _column(records, name)
        after = _column(records, f"{changes.after}_{name}")
        before = _column(records, f"{changes.before}_{name}")
        if name not in self._keys or before.null_count == len(before):
            return after
        if after.null_count == len(after):
            return before
        alike = (after, before) if after.type == before.type else (shown(after), shown(before))
        return pc.coalesce(*alike)


def _of_a_full_load(rows: pa.RecordBatch, codes: pa.Array) -> pa.Array:
    if FILE not in rows.schema.names:
        return pa.repeat(False, rows.num_rows)
    files = rows[FILE].dictionary_encode()
    named_so = pc.match_substring_regex(files.dictionary, _FULL_LOAD_FILE).take(files.indices)
    return pc.and_(named_so, pc.is_in(codes.fill_null(""), pa.array(["", "i"])))


def _column(records: pa.RecordBatch, name: str) -> pa.Array:
    values = records[name] if name in records.schema.names else None
    if values is None or values.type == pa.null():
        return pa.nulls(records.num_rows, pa.string())
    return values


def _where(chunk: Chunk, row: int) -> str:
    return chunk.locate([row])[0] if chunk.locate else "A row"
