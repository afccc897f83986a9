"""Remember, in a table beside the target, the order of changes that left no row to show it.

Otherwise a change that comes late would bring a deleted key back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.changes.series import TOMBSTONES
from loadbook.compare.spool import Pile, spool
from loadbook.importing import IMPORTING
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Receipt
from loadbook.model.target import ORDER, Change, Scope, Table

_KEY = "_lb_key"
_SERIES = "_lb_series"  # a target that was dropped and loaded again starts another
_STORED = pa.schema(
    [(_KEY, pa.string()), (ORDER, pa.string()), ("_lb_deleted", pa.bool_()), (_SERIES, pa.string())]
)


@dataclass(frozen=True)
class Tombstones:
    table: Table
    series: str
    scratch: Path

    def of(self, keys: pa.Table | None) -> Sequence[Path]:
        if self.table.receipt is None:
            return ()
        scope = Scope(keys=keys.rename_columns([_KEY])) if keys is not None else Scope()
        with spool(self.scratch, "tombstones", 0) as found:
            for batch in self.table.scan(_STORED.names, scope):
                ours = batch.filter(pc.equal(batch[_SERIES], self.series))
                if ours.num_rows:
                    found.put_back(pa.record_batch(ours.columns[: len(TOMBSTONES)], TOMBSTONES))
        return found.files

    def add(self, files: Sequence[Path], receipt: Receipt, recheck: Callable[[], None]) -> None:
        """Before the rows' own commit, so that none is lost."""
        staged = self._staged(Pile.of(files, TOMBSTONES).read(None))
        held = self.table.receipt
        receipt = replace(receipt, sequence=held.sequence + 1 if held else 1)
        self.table.commit(Change(_STORED, staged), receipt, recheck)

    def prune(self, cancel: Cancel, recheck: Callable[[], None]) -> int:
        """Keep only what can still bar a change: each key's last. Tells how many went."""
        with IMPORTING:
            from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace

        held, files, before = self.table.receipt, self.of(None), self.table.count()
        assert held is not None

        def work(space: Workspace) -> tuple[int, list[Any]]:
            space.view("buried", files, TOMBSTONES)
            space.run("""
                CREATE TABLE graves AS SELECT key, max({'seq': seq, 'flagged': flagged}) AS last
                FROM buried GROUP BY key
            """)
            if not (needless := before - space.count("graves")):
                return 0, []
            kept = space.stream("SELECT key, last.seq, last.flagged FROM graves", TOMBSTONES)
            return needless, self._staged(kept)

        needless, staged = in_workspace(TOMBSTONES, (), self.scratch, cancel, work)
        if needless:
            receipt = replace(held, sequence=held.sequence + 1)
            self.table.commit(Change(_STORED, staged, replace=True), receipt, recheck)
        return needless

    def _staged(self, batches: Iterable[pa.RecordBatch]) -> list[Any]:
        return self.table.staging(_STORED).write(
            pa.record_batch([*batch.columns, pa.repeat(self.series, batch.num_rows)], _STORED)
            for batch in batches
        )
