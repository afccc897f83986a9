"""Apply a change table: rows, files or records that each tell of one change, in any order."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.engine.load.changes.applying import Applying
from loadbook.engine.load.changes.records import Decoder
from loadbook.engine.load.changes.spooling import Spooler, Stale, spooling
from loadbook.engine.load.changes.tombstones import Tombstones
from loadbook.engine.load.course import check_owner
from loadbook.engine.load.reading import Read
from loadbook.engine.load.slices import chunks_of
from loadbook.engine.load.upkeep import keep_up
from loadbook.engine.load.watermarks import Mark
from loadbook.model.attempt import Outcome
from loadbook.model.counts import Counts
from loadbook.model.receipt import Receipt
from loadbook.model.source import Chunk
from loadbook.sources.json.connect import DECODED
from loadbook.spec.changes import ChangeTable


@dataclass
class TableOfChanges(Applying):
    _stack: ExitStack = field(default_factory=ExitStack)

    def read(self) -> Read:
        course, reading, series = self.course, self.delivery.reading, self.series
        self._announce()
        self._warn_of_encodings()
        series.ordered_by_value, series.arrival_breaks_ties = True, bool(course.load.files)
        own = {*self._changes.order, *course.load.watermark} - {*course.load.keys}
        series.incidental = tuple(rule.name for rule in course.layout.rules if rule.source in own)
        marks, scratch = [], self.opening.scratch
        with spooling(self.shaper, self.supervisor, series, Stale(), scratch) as spooler:
            for piece in reading.slices:
                for chunk in chunks_of(self.shaper, self.intake.source, piece, self.opening.cancel):
                    self._spool(chunk, spooler)
                    marks += self._highest(chunk)
        again = self.delivery.duplicates
        spooler.seen.counts += Counts(read=again, duplicate=again)
        mark = course.mark
        if course.cursor and (reading.complete or not self.delivery.follows_watermark):
            mark = course.cursor.advanced(mark, marks)
        return self._summed_up(spooler, mark)

    def write(self, read: Read) -> Outcome:
        with self._stack:  # on closing, a table in a database clears away all that is staged there
            return super().write(read)

    def _warn_of_encodings(self) -> None:
        """With its first changes, while the load is being set up."""
        delivered, held = self.delivery.table, self.table.receipt
        if delivered is None or (held and held.changes):
            return
        names = [column.name for column in delivered.columns]
        by_debezium = any(name.endswith("source_connector") for name in names)
        if by_debezium and f"source_{DECODED}" not in names:
            self.supervisor.note(
                "warning",
                "Debezium's values are loaded as the JSON spells them: by default, dates and times "
                "as numbers, and decimals as base64. To have them decoded, load files that were "
                "written with `value.converter.schemas.enable=true`.",
            )

    @property
    def _changes(self) -> ChangeTable:
        assert self.course.load.change_table is not None
        return self.course.load.change_table

    @cached_property
    def _remembered(self) -> dict[str, Any]:
        stored = self.table.receipt and self.table.receipt.changes
        return stored if stored and "series" in stored else {"series": uuid.uuid4().hex[:12]}

    @cached_property
    def _decoder(self) -> Decoder:
        assert self.delivery.table is not None
        emptied = self._remembered.get("emptied")
        return Decoder(self.course, self._changes, self.delivery.table, emptied)

    def _spool(self, chunk: Chunk, spooler: Spooler) -> None:
        records = self._decoder.decode(chunk)
        truncations = sum(isinstance(part, str) for part in records.parts)
        others = Counts(read=records.skipped + truncations, filtered=records.skipped)
        self.supervisor.progress(others)
        spooler.seen.counts += others
        spooler.seen.flagged += truncations
        spooler.deletes += truncations
        for part in records.parts:
            if isinstance(part, str):
                spooler.empty(part)
            else:
                spooler.add(part)

    def _highest(self, chunk: Chunk) -> list[Mark]:
        cursor, rows = self.course.cursor, self._decoder.whole(chunk)
        mark = cursor and cursor.highest(rows, cursor.values(rows), self.delivery.reading.cap)
        return [mark] if mark else []

    @cached_property
    def _tombstone_table(self) -> Tombstones:
        name, attempt = self.course.load.tombstones_land_in, self.attempt
        opening = replace(self.opening, table=name, partitions=())
        table = self._stack.enter_context(self.ports.target.open(opening))
        has_rows = table.receipt is None and table.count() > 0
        check_owner(name, table.receipt, has_rows, attempt.project, attempt.environment)
        return Tombstones(table, self._remembered["series"], opening.scratch)

    def _tombstones(self, keys: pa.Table | None) -> Sequence[Path]:
        return self._tombstone_table.of(keys)

    @contextmanager
    def _keeping_rejects(self, read: Read, receipt: Receipt) -> Iterator[None]:
        if self._new_tombstones:
            self._tombstone_table.add(self._new_tombstones, self._blank_receipt(), self._recheck)
        with super()._keeping_rejects(read, receipt):
            yield
        if self._new_tombstones:
            keep_up(self._tombstone_table.table, self.ports, self.supervisor)

    def _receipt(self, read: Read, counts: Counts, live_rows: int, repeats: bool) -> Receipt:
        facts = self._remembered | {"order": list(self._changes.order)}
        orders = [order or "" for _, order in self.series.truncations]
        if orders and self.course.load.deletes != "ignore":
            facts["emptied"] = max(orders)
        receipt = super()._receipt(read, counts, live_rows, repeats)
        return replace(receipt, boundary=None, changes=facts)
