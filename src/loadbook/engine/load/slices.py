"""Read one slice: shape its batches, stage or spool them, and note what was seen."""

import re
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.spool import spool
from loadbook.engine.load.boundary import Boundary
from loadbook.engine.load.glance import Witness
from loadbook.engine.load.intake import READERS, Intake
from loadbook.engine.load.watermarks import Cursor, Mark
from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Counts
from loadbook.model.feed import Feed
from loadbook.model.rows import true_count
from loadbook.model.source import Bound, Chunk, Source, streaming
from loadbook.model.spread import Crew, Hire
from loadbook.model.target import REASON, Opening, Staging, Table
from loadbook.shaping.shape import Shaped, Shaper


@dataclass
class Seen:
    """What one slice held."""

    counts: Counts = field(default_factory=Counts)
    flagged: int = 0
    future: int = 0
    unreadable: int = 0  # rows whose keys are not known
    mark: Mark | None = None
    changed: Counter[tuple[str, str]] = field(default_factory=Counter)
    boundary: Boundary = field(default_factory=Boundary)
    first_reason: str | None = None
    staged: list[Any] = field(default_factory=list)
    spooled: list[Path] = field(default_factory=list)
    rejects: list[Path] = field(default_factory=list)
    present: list[Path] = field(default_factory=list)  # keys that the source has, though not loaded


@dataclass(frozen=True)
class SliceWork:
    """A plain value: all that reading a slice needs, besides its source."""

    shaper: Shaper
    cursor: Cursor | None
    tracks_watermark: bool
    cap: Bound | None
    clock: Bound | None
    scratch: Path
    staging: Staging | None  # None: the rows must be compared first, so they are spooled

    def read(
        self,
        source: Source | Feed,
        piece: Any,
        number: int,
        cancel: Cancel,
        progress: Callable[[Counts], None],
    ) -> Seen:
        seen = Seen()
        with (
            spool(self.scratch, "rows", number) as rows,
            spool(self.scratch, "rejects", number) as rejects,
            spool(self.scratch, "rejected-keys", number) as present,
        ):

            def shaped_rows() -> Generator[tuple[Shaped, pa.Array | None]]:
                for chunk in chunks_of(self.shaper, source, piece, cancel):
                    shaped = self.shaper.shape(chunk)
                    progress(shaped.counts)
                    stamps = self._observe(chunk, shaped, seen)
                    if shaped.rejects is not None:
                        rejects.add(shaped.rejects)
                    if shaped.rejected_keys is not None:
                        present.add(shaped.rejected_keys)
                    yield shaped, stamps

            with closing(shaped_rows()) as batches:
                if self.staging:
                    seen.staged = self.staging.write(shaped.rows for shaped, _ in batches)
                else:
                    for shaped, stamps in batches:
                        rows.add(shaped.rows, stamps, shaped.flagged)
        seen.spooled, seen.rejects, seen.present = rows.files, rejects.files, present.files
        return seen

    def read_keys(
        self, source: Source | Feed, piece: Any, number: int, cancel: Cancel
    ) -> list[Path] | None:
        """None if some row's key cannot be told."""
        with spool(self.scratch, f"keys-{uuid.uuid4().hex}", number) as keys:
            for chunk in chunks_of(self.shaper, source, piece, cancel):
                if chunk.unreadable:
                    return None
                keys.add(self.shaper.keys(chunk))
        return keys.files

    def _observe(self, chunk: Chunk, shaped: Shaped, seen: Seen) -> pa.Array | None:
        """Gives the watermark of each row kept."""
        seen.counts += shaped.counts
        seen.changed += shaped.changed
        seen.unreadable += len(chunk.unreadable)
        seen.flagged += true_count(shaped.flagged)
        if shaped.rejects is not None:
            seen.first_reason = seen.first_reason or shaped.rejects.column(REASON)[0].as_py()
            check_rejects(self.shaper, seen.counts.rejected, seen.first_reason)
        cursor = self.cursor
        if cursor is None:
            return None
        values = cursor.values(chunk.rows)
        stamps = values if shaped.kept is None else values.filter(shaped.kept)
        if not self.tracks_watermark:
            return stamps
        if mark := cursor.highest(chunk.rows, values, self.cap):
            seen.mark = cursor.advanced(seen.mark, [mark])
        if self.clock is not None:
            seen.future += true_count(pc.greater(values, cursor.scalar(self.clock)))
        since = cursor.since(seen.mark.value) if seen.mark else None
        rows = shaped.rows.select([rule.name for rule in self.shaper.layout.rules])
        if shaped.flagged is not None:
            rows = rows.append_column("flagged", shaped.flagged)
        seen.boundary.add(
            rows.append_column("stamp", stamps), None if since is None else cursor.scalar(since)
        )
        return stamps


@dataclass(frozen=True)
class Readers:
    """Threads of this process, or machines that each of its threads waits for."""

    read: Callable[[Any, int, Cancel], Seen]  # a slice and its number
    most: Callable[[], int]  # at once. It may grow, and is asked before each slice


@contextmanager
def readers_for(
    work: SliceWork,
    intake: Intake,
    table: Table,
    slices: int,
    progress: Callable[[Counts], None],
) -> Iterator[Readers]:
    source, described = intake.source, work.shaper.table
    opening: Opening | None = getattr(intake, "opening", None)  # a feed is always read here
    placing: AbstractContextManager[Hire | None] = nullcontext()
    if opening and opening.spread and isinstance(source, Witness):
        staging = partial(table.staging, work.shaper.layout.schema)
        placing = opening.spread.reading(slices, described.estimated_rows, staging, opening)
    here = partial(work.read, source, progress=progress)
    with placing as hire:
        if hire is None:
            yield Readers(here, lambda: READERS)
            return
        assert isinstance(source, Witness)
        source.request = None  # it will not see the rows
        crew: Crew | None = None

        def most() -> int:
            nonlocal crew
            crew = crew or hire()
            return crew.width if crew else 1  # the first free connection is for the crew

        def read(piece: Any, number: int, cancel: Cancel) -> Seen:
            if crew is None:
                return here(piece, number, cancel)
            errand = partial(work.read, source.source, piece, number, progress=_unheard)
            seen = crew.do(errand, cancel)
            progress(seen.counts)  # only now, so that a task's failed tries are not counted
            return seen

        yield Readers(read, most)


def _unheard(counts: Counts) -> None:
    pass


def chunks_of(shaper: Shaper, source: Source | Feed, piece: Any, cancel: Cancel) -> Iterator[Chunk]:
    """A server's error may quote a masked value. A feed words its errors itself."""
    try:
        yield from _chunks(source, piece, cancel)
    except LoadbookError as error:
        if shaper.load.mask and not isinstance(source, Feed):
            load, table = shaper.load, shaper.table
            names = {load.source, table.table, f"{table.schema}.{table.table}"}
            names |= {column.name for column in table.columns}
            error.args = (_without_quotes(str(error), names),)
            raise error from None
        raise


def _without_quotes(message: str, names: set[str]) -> str:
    """Hide from the first quoted text that is no name to the last quote: values hold quotes too."""
    for quoted in re.finditer(r"""(?<!\w)(["'])(.*?)\1""", message, re.DOTALL):
        if quoted[2] not in names:
            end = max(message.rfind(mark) for mark in "\"'") + 1
            return f"{message[: quoted.start()]}***{message[end:]}"
    return message


def check_rejects(shaper: Shaper, rejected: int, first_reason: str | None) -> None:
    load = shaper.load
    if rejected > load.expect.max_rejected:
        raise LoadbookError(
            f"{first_reason}. Rows rejected so far: {rejected:,}; allowed: "
            f"{load.expect.max_rejected:,}. Nothing was written. Correct the source, or let such "
            f"rows land in {load.rejects_land_in} with `expect: {{max_rejected: N}}`."
        )


def _chunks(source: Source | Feed, piece: Any, cancel: Cancel) -> Iterator[Chunk]:
    with streaming(source.read(piece, cancel)) as chunks:
        for chunk in chunks:
            cancel.check()
            yield chunk
