"""Open a read of either kind of source. A table is described first; a feed only by the read."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.engine.load.course import Course, Start, set_course
from loadbook.engine.load.glance import Witness, request_for
from loadbook.engine.load.ports import Ports
from loadbook.errors import LoadbookError, suggest
from loadbook.model.attempt import Supervisor
from loadbook.model.cancel import Cancel
from loadbook.model.feed import Ask, Delivery, Feed
from loadbook.model.source import Description, Request
from loadbook.model.target import LOADED_AT, Opening, Scope, ended_by
from loadbook.model.writes import Append
from loadbook.shaping.columns import columns_to_read
from loadbook.shaping.envelopes import as_the_feed_sees_it

READERS = min(os.cpu_count() or 1, 8)  # per load


@dataclass(frozen=True)
class TableIntake:
    source: Witness
    start: Start
    opening: Opening
    believed_when_empty = True

    def describe(self) -> Description | None:
        return self.source.describe(self.start.load)

    @contextmanager
    def rows(self) -> Iterator[tuple[Course | None, Delivery]]:
        load = self.start.load
        course = set_course(self.start, self.source.describe(load))
        request = self.request(course)
        if course.by_watermark:
            # Rows behind the watermark may have values in a new column.
            filled = course.layout.new if course.merges and course.mark else ()
            since = course.since
            if filled and course.cursor and load.start_at is not None:  # but none before the start
                since, filled = course.cursor.parse(load.start_at), ()
            request = replace(request, watermark=load.watermark, since=since, filled=filled)
        with self.source.plan(load, course.table, request, self.opening.cancel) as reading:
            yield course, Delivery(course.table, reading)

    @contextmanager
    def keys(self, course: Course) -> Iterator[Delivery]:
        load = course.load
        request = self._request(tuple(dict.fromkeys((*load.keys, *load.only))))
        with self.source.plan(load, course.table, request, self.opening.cancel) as reading:
            yield Delivery(course.table, reading)

    def request(self, course: Course) -> Request:
        return self._request(columns_to_read(course.load, course.table, course.layout.sources))

    def _request(self, columns: tuple[str, ...]) -> Request:
        spread = self.opening.spread
        readers = max(READERS, spread.readers if spread else 0)
        return replace(request_for(self.start.load, columns), readers=readers)


@dataclass(frozen=True)
class FeedIntake:
    source: Feed
    start: Start
    ask: Ask
    believed_when_empty = False

    def describe(self) -> Description | None:
        return self.source.sample(self.ask)

    @contextmanager
    def rows(self) -> Iterator[tuple[Course | None, Delivery]]:
        ask = self.ask
        with self.source.fetch(ask) as delivery:
            if delivery.table is None:
                yield None, delivery
                return
            whole = ask.since is None or delivery.unfiltered
            if not delivery.follows_watermark:
                whole = not (ask.goes_on and ask.accumulates)
            yield replace(set_course(self.start, delivery.table), whole=whole), delivery

    @contextmanager
    def keys(self, course: Course) -> Iterator[Delivery]:
        scratch = self.ask.scratch / f"keys-{len(list(self.ask.scratch.iterdir()))}"
        scratch.mkdir()
        ask = replace(self.ask, scratch=scratch, since=None, goes_on=False, keys_only=True)
        with self.source.fetch(ask) as delivery:
            yield delivery


Intake = TableIntake | FeedIntake


def intake_for(
    start: Start, ports: Ports, opening: Opening, supervisor: Supervisor, memory: Any = None
) -> Intake:
    """`memory` replaces the receipt's, for a feed that has asked to start over."""
    if start.load.table is not None:
        return TableIntake(Witness(ports.database), start, opening)
    scratch = opening.scratch / "feed"
    scratch.mkdir(exist_ok=True)
    ask = Ask(
        load=as_the_feed_sees_it(start.load),
        scratch=scratch,
        cancel=opening.cancel,
        supervisor=supervisor,
        memory=memory or (start.receipt and start.receipt.memory),
        goes_on=start.receipt is not None and start.starts_over is None,
        accumulates=start.decision.by_watermark or isinstance(start.decision.write, Append),
        since=start.since_as_stored(),
        parent_rows=ports.parent
        and (
            lambda columns: _parent_rows(ports, columns, opening.attempt, scratch, opening.cancel)
        ),
    )
    return FeedIntake(ports.feed, start, ask)


def _parent_rows(
    ports: Ports, columns: Sequence[str], attempt: str, scratch: Path, cancel: Cancel
) -> Iterator[pa.RecordBatch]:
    assert ports.parent is not None
    parent, target = ports.parent
    with target.open(Opening(parent.lands_in, attempt, scratch, cancel)) as table:
        if table.receipt is None or table.schema is None:
            return
        names = {c.source: c.name for c in table.receipt.columns if not c.mask}
        for column in (column for column in columns if column not in names):
            raise LoadbookError(
                f"The parent {parent.name!r} has no unmasked column {column!r}. "
                + suggest(column, names)
            )
        wanted = [*(names[column] for column in columns), LOADED_AT]
        ended = ended_by(table.schema)
        for batch in table.scan([*wanted, *ended], Scope()):
            live = batch.filter(batch.column(ended[0]).is_null()) if ended else batch
            yield live.select(wanted).rename_columns([*columns, LOADED_AT])
