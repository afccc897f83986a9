"""A part of the binary log that has been read, and each table's way through it."""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.changes import Changes, Emptied, Gap, Tail
from loadbook.model.receipt import Position
from loadbook.model.source import Description, Request
from loadbook.sources.changes.columns import check_columns, check_described, digests
from loadbook.sources.changes.mysql.client import Client
from loadbook.sources.changes.mysql.decoding import Decoder, batches, moved
from loadbook.sources.changes.mysql.images import Images
from loadbook.sources.changes.mysql.places import place_of
from loadbook.sources.changes.mysql.spool import DELETE, UPDATE, Spool
from loadbook.sources.changes.mysql.statements import Name
from loadbook.sources.changes.mysql.tables import Cascade, stored_columns
from loadbook.spec.jobs import Load


@dataclass(frozen=True)
class Followed:
    name: Name
    spool: Spool
    parents: Sequence[tuple[Cascade, Spool]]


def facts_of(table: Description) -> dict[str, dict[str, int]]:
    """By these, a change of columns is seen even if it was kept out of the log."""
    return {"columns": digests({c.name: c.source_type for c in table.columns})}


@contextmanager
def _undecodable_as_gap() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, struct.error, zlib.error) as error:
        # The error's own words may hold a value.
        raise Gap(f"a row in the log could not be decoded ({type(error).__name__})") from None


def _sets_off(cascade: Cascade, images: Images) -> bool:
    deletes = (DELETE, UPDATE) if cascade.versioned else (DELETE,)
    if cascade.on_delete and any(pc.equal(images.kinds, kind).true_count for kind in deletes):
        return True
    columns = [name for name in images.layout if name.casefold() in cascade.columns]
    return cascade.on_update and bool(moved(images, columns).true_count)


@dataclass(frozen=True)
class BinlogStretch:
    end: Position
    start: int
    tables: Mapping[tuple[str | None, str], Followed | str]  # or why it cannot be followed
    maps: Sequence[bytes]
    begun: Mapping[str, int]
    client: Client

    def covers(self, load: Load, after: Position) -> bool:
        reached = after.log != self.end.log or after.at >= self.start
        return reached and (load.source_schema, load.reads) in self.tables

    def tail(
        self, load: Load, table: Description, request: Request, after: Position, cancel: Cancel
    ) -> Tail:
        followed = self.tables[load.source_schema, load.reads]
        if isinstance(followed, str):
            raise LoadbookError(followed)
        self._check_position(after, cancel)
        broken_at, why = followed.spool.broken
        if broken_at > after.at:
            raise Gap(why)
        facts = facts_of(table)
        quiet = followed.spool.latest <= after.at
        stored = {}
        if not quiet or facts != after.facts:
            with self.client.session(cancel) as session:
                stored = stored_columns(session, followed.name)
            check_described(table, stored)
            plain = {name for name, column in stored.items() if column.defaults_to_null}
            check_columns((after.facts or facts)["columns"], facts["columns"], plain)
        for cascade, spool in followed.parents:
            with _undecodable_as_gap():
                self._check_cascade(cascade, spool, after.at, cancel)
        position = replace(self.end if self.end.at > after.at else after, facts=facts)
        if quiet:
            return Tail(iter(()), position, quiet=True)
        known = {column.name: column for column in table.columns}
        decoder = Decoder(
            [known[name] for name in request.columns],
            load.keys or table.primary_key,
            stored,
            request.as_text,
            partial(self.client.evaluate, cancel=cancel),
        )
        return Tail(self._changes(decoder, followed.spool, after.at, cancel), position)

    def _check_position(self, after: Position, cancel: Cancel) -> None:
        place = place_of(after, self.end.log)
        if place and after.at <= self.end.at and self.begun.get(place.file) == place.begun:
            if after.at >= self.start:
                return
        elif why := self.client.lost(after, cancel):
            raise Gap(why)
        elif after.at >= self.end.at:  # its snapshot is newer than this read
            return
        raise Gap(f"the binary log was not read from as early as {after.text}")

    def _check_cascade(self, cascade: Cascade, spool: Spool, after: int, cancel: Cancel) -> None:
        if spool.broken[0] > after or any(
            _sets_off(cascade, images)
            for images in self._batches(spool, after, cancel)
            if isinstance(images, Images)
        ):
            raise Gap(
                f"a change to {cascade.parent[1]!r} may have cascaded through the foreign key "
                f"{cascade.key!r}, and InnoDB does not log cascades"
            )

    def _batches(self, spool: Spool, after: int, cancel: Cancel) -> Iterator[Images | Emptied]:
        records = (record for record in spool.records() if record[1] > after)
        for batch in batches(records, self.maps):
            cancel.check()
            yield batch

    def _changes(
        self, decoder: Decoder, spool: Spool, after: int, cancel: Cancel
    ) -> Iterator[Changes | Emptied]:
        with _undecodable_as_gap():
            for batch in self._batches(spool, after, cancel):
                yield decoder.changes(batch) if isinstance(batch, Images) else batch
