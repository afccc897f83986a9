"""Keep rejected rows, as text beside their reason, in a table of their own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.compare.in_duckdb.keyless import add_missing
from loadbook.compare.in_duckdb.repeats import settle_repeats
from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace
from loadbook.compare.matching import Matching
from loadbook.engine.load.course import check_owner
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.upkeep import keep_up
from loadbook.engine.load.writing import scan_as
from loadbook.model.attempt import Unsupervised
from loadbook.model.receipt import Receipt
from loadbook.model.rows import fitted
from loadbook.model.target import LOADED_AT, RUN, Change, Opening, Scope


@contextmanager
def keeping_rejects(
    ports: Ports,
    opening: Opening,
    schema: pa.Schema,
    files: Sequence[Path],
    receipt: Receipt,
    recheck: Callable[[], None],
) -> Iterator[None]:
    """Comes before the data's commit, so that none is lost. A row that is rejected again, by a
    retry or a later run, is not added again.

    The data is committed inside the block: on closing, a table in a database clears away all that
    the attempt has staged there."""
    with ports.target.open(opening) as table:
        has_rows = table.receipt is None and table.count() > 0
        check_owner(opening.table, table.receipt, has_rows, receipt.project, receipt.environment)
        held = table.schema or pa.schema([])
        spelled = {name.casefold(): name for name in held.names}
        schema = pa.schema(f.with_name(spelled.get(f.name.casefold(), f.name)) for f in schema)
        whole = pa.schema([*held, *(field for field in schema if field.name not in held.names)])
        matching = Matching(tuple(name for name in schema.names if name not in (RUN, LOADED_AT)))

        def stage_new(space: Workspace) -> list[Any]:
            settle_repeats(space, matching, keep_versions=False)
            known = scan_as(table, whole, matching.compared, Scope())
            add_missing(space, matching.compared, matching.compared, known)
            rows = (fitted(batch, whole) for batch in space.rows_to_add({}))
            return table.staging(whole).write(rows) if space.count("adds") else []

        staged = in_workspace(schema, files, opening.scratch, opening.cancel, stage_new)
        if staged:
            sequence = table.receipt.sequence + 1 if table.receipt else 1
            table.commit(Change(whole, staged), replace(receipt, sequence=sequence), recheck)
            keep_up(table, ports, Unsupervised())
        yield
