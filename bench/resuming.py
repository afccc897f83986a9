"""What a retry costs when a first load from PostgreSQL fails at 95%, and what many files cost.

python -m bench.resuming [--rows 2000000] [--files 10000]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from bench.lab import Lab
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Receipt
from loadbook.model.target import Change, Opening
from loadbook.sources.sql import split
from loadbook.sources.sql.resuming import SqlResumption
from loadbook.targets.delta.storage import LocalLake
from loadbook.targets.delta.table import LakeTable
from tests.scale.rig import SLICES, Rig
from tests.targets.places import DeltaPlace


@contextmanager
def proving() -> Iterator[list[float]]:
    """Gives the seconds that each proof takes."""
    seconds, prove = [], SqlResumption.is_unchanged

    def timed(*arguments):
        began = time.monotonic()
        answer = prove(*arguments)
        seconds.append(time.monotonic() - began)
        return answer

    with patch.object(SqlResumption, "is_unchanged", timed):
        yield seconds


def retry(folder: Path, rows: int) -> None:
    """The wide table is cut by blocks into 20 slices, as one of 20,000,000 rows would be."""
    split.MOST_SLICE_ROWS = rows // SLICES - 1
    with Lab(rows, 0) as lab:
        source = lab.wide
        ((size,),) = source.query("SELECT pg_relation_size('w1.wide')")
        for name in ("warm-up", "whole", "retry"):
            place = DeltaPlace({"type": "delta", "path": "lake"}, folder / name / "lake")
            rig = Rig(folder / name, source.connection, place)
            rig.load(table="w1.wide", pattern="full_reload")
            if name == "retry":
                rig.run(fail_after=SLICES - 1)
            with proving() as proofs:
                job = rig.run()
            assert place.delta_table("big").count() == job.counts.inserted == rows
            print(f"{name}: {len(rig.read)} slices read, {job.seconds:.2f} s")
            if proofs:
                print(f"  of which {len(proofs)} proofs: {sum(proofs):.2f} s")
        stored = sum(path.stat().st_size for path in rig.files())
        in_memory = pq.read_table(rig.files()[0])
        print(
            f"Bytes a row: {size / rows:.0f} in PostgreSQL, {stored / rows:.0f} in Parquet, "
            f"{in_memory.nbytes / len(in_memory):.0f} in memory"
        )


def many_files(folder: Path, count: int) -> None:
    """Links to one small file of 16 columns: only the log's size matters."""
    lake, rows = LocalLake("lake", folder), pa.record_batch({f"c{n}": [n] for n in range(16)})
    opening = Opening("many", "0" * 32, folder, Cancel())
    table = LakeTable(lake, "many", opening)
    (one,) = table.staging(rows.schema).write([rows])
    files = [replace(one, path=f"{number}-{one.path}") for number in range(count)]
    for file in files:
        (folder / "many" / file.path).symlink_to(one.path)
    receipt = Receipt(1, "bench", "dev", "many", "default", "2026-01-01", 1, opening.attempt, "")
    began, memory = time.monotonic(), psutil.Process().memory_info().rss
    table.commit(Change(rows.schema, files), receipt, lambda: None)
    committed = time.monotonic()
    assert LakeTable(lake, "many", opening).count() == count
    size = next((folder / "many/_delta_log").glob("*.json")).stat().st_size
    print(
        f"{count:,} files: commit {committed - began:.2f} s and {size / 1e6:.1f} MB, opening "
        f"{time.monotonic() - committed:.2f} s, "
        f"{(psutil.Process().memory_info().rss - memory) / 1e6:.0f} MB more memory"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--files", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        many_files(Path(folder), arguments.files)
        retry(Path(folder), arguments.rows)


if __name__ == "__main__":
    main()
