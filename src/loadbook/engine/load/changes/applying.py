"""What the two kinds of changes share: from a spool of them to the one change of the target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.compare.changes.series import Series
from loadbook.compare.matching import Difference, Presence
from loadbook.compare.spool import spool
from loadbook.engine.load.changes.spooling import Spooler
from loadbook.engine.load.loading import Loading
from loadbook.engine.load.planned import Planned
from loadbook.engine.load.reading import Read
from loadbook.engine.load.watermarks import Mark
from loadbook.importing import IMPORTING
from loadbook.model.counts import Counts
from loadbook.model.target import Change
from loadbook.model.writes import History, Upsert


@dataclass
class Applying(Loading):
    series: Series = field(default_factory=Series)
    _deletes: int = 0
    _new_tombstones: Sequence[Path] = ()

    def _summed_up(self, spooler: Spooler, mark: Mark | None = None) -> Read:
        seen, self._deletes = spooler.seen, spooler.deletes
        self._reader.report(self.delivery.reading, [seen], seen.counts.rejected, seen.first_reason)
        return Read([seen], False, self.delivery.reading.complete, seen.counts, mark)

    def _presence(self, read: Read) -> Presence | None:
        return None

    def _plan(self, read: Read, presence: Presence | None) -> Planned:
        if self.course.layout.rewrite:
            self._rewrite_held_rows()
        change, found = Change(self.course.layout.schema), Difference(Counts(), 0)
        if self.series.files or self.series.truncations:
            change, found = self._compare(read)
        # The spool has more departures than were read: those of old keys, and of filtered rows.
        settled = found.counts.written + found.counts.unchanged + self._deletes
        counts = replace(found.counts, flagged=self._deletes, duplicate=read.kept - settled)
        return Planned(change, counts, found.live_change)

    def _compare(self, read: Read) -> tuple[Change, Difference]:
        from loadbook.engine.load.writing import Writer

        course, series, opening = self.course, self.series, self.opening
        write, schema = course.write, course.layout.schema
        assert isinstance(write, Upsert | History)
        writer = Writer(course, self.table, read, self.now, opening.scratch, opening.cancel)
        plain = not (series.ordered_by_value or series.moves or series.unsent or series.truncations)
        if plain and (write == Upsert("hard") or (write == Upsert("ignore") and not read.flagged)):
            return writer.change(None, None)[:2]  # each key's last row is all that matters
        with IMPORTING:
            from loadbook.compare.changes.effect import Effect
            from loadbook.compare.changes.events import Events
            from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace

        def work(space: Workspace) -> tuple[Difference, list[Any], int]:
            events = Events(space, writer.matching(None), series, writer.scan)
            effect = Effect(events, write)
            found = effect.difference(self._tombstones)
            if series.ordered_by_value:
                with spool(opening.scratch, "new-tombstones", 0) as buried:
                    for batch in events.tombstones():
                        buried.put_back(batch)
                self._new_tombstones = buried.files
            staged = self.table.staging(schema).write(effect.rows_to_add()) if found.added else []
            return found, staged, effect.unfilled

        files = series.files or [series.no_rows(schema, opening.scratch)]
        found, staged, unfilled = in_workspace(schema, files, opening.scratch, opening.cancel, work)
        if unfilled:
            self.supervisor.note(
                "warning",
                f"Large values that a change left out, and that no earlier row has: {unfilled:,}. "
                "They are null. Give the source's table REPLICA IDENTITY FULL.",
            )
        return Change(schema, staged, ends=found.ends), found

    def _tombstones(self, keys: pa.Table | None) -> Sequence[Path]:
        """A log needs none: it never goes back."""
        return ()
