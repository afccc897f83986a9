"""Remember, in a table beside the target, the order of changes that left no row to show it.

Otherwise a change that comes late would bring a deleted key back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.changes.series import TOMBSTONES
from loadbook.compare.spool import Pile, spool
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
        rows = (
            pa.record_batch([*batch.columns, pa.repeat(self.series, batch.num_rows)], _STORED)
            for batch in Pile.of(files, TOMBSTONES).read(None)
        )
        held = self.table.receipt
        receipt = replace(receipt, sequence=held.sequence + 1 if held else 1)
        self.table.commit(
            Change(_STORED, self.table.staging(_STORED).write(rows)), receipt, recheck
        )
