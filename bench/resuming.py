"""What a retry costs when a first load from PostgreSQL fails at 95%, and what many files cost.

python -m bench.resuming [--rows 2000000] [--files 10000] [--postgres URL]
"""

import argparse
import subprocess
import sys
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
from loadbook.engine.load.slices import SliceWork
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Receipt
from loadbook.model.target import Change, Opening
from loadbook.sources.sql import split
from loadbook.targets.delta.storage import LocalLake
from loadbook.targets.delta.table import LakeTable
from tests.scale.rig import SLICES, Rig, scanning
from tests.targets.places import DeltaPlace


def retry(folder: Path, lab: Lab) -> None:
    """The wide table is cut by blocks into 20 slices, as one of 20,000,000 rows would be."""
    source, rows = lab.wide, lab.rows
    split.MOST_SLICE_ROWS = rows // SLICES - 1
    ((size,),) = source.query("SELECT pg_relation_size('w1.wide')")
    for name in ("warm-up", "whole", "retry, still server", "retry, busy server"):
        place = DeltaPlace({"type": "delta", "path": "lake"}, folder / name / "lake")
        rig = Rig(folder / name, source.connection, place)
        rig.load(table="w1.wide", pattern="full_reload")
        if name.startswith("retry"):
            rig.run(fail_after=SLICES - 1)
        if "busy" in name:
            source.query("SELECT txid_current()")  # counts as a write, and changes nothing
        with timing_reads() as reads, scanning() as scans:
            job = rig.run()
        assert place.delta_table("big").count() == job.counts.inserted == rows
        print(
            f"{name}: {job.seconds:.2f} s. Slices read: {len(reads)} in {sum(reads):.2f} s. "
            f"Scans for proof: {len(scans)} in {sum(scans):.2f} s. "
            f"The rest: {job.seconds - sum(reads) - sum(scans):.2f} s"
        )
    stored = sum(path.stat().st_size for path in rig.files())
    in_memory = pq.read_table(rig.files()[0])
    print(
        f"Bytes a row: {size / rows:.0f} in PostgreSQL, {stored / rows:.0f} in Parquet, "
        f"{in_memory.nbytes / len(in_memory):.0f} in memory"
    )


def start_up(folder: Path, lab: Lab) -> None:
    """The whole command on a table of a few rows, which every database has."""
    place = DeltaPlace({"type": "delta", "path": "lake"}, folder / "lake")
    Rig(folder, lab.wide.connection, place).load(table="pg_catalog.pg_am", pattern="full_reload")
    command = [sys.executable, "-m", "loadbook", "run", "--date"]
    for date in ("2026-01-01", "2026-01-02"):  # the first also makes the control database
        began = time.monotonic()
        subprocess.run([*command, date], cwd=folder, check=True, capture_output=True)
    print(f"A command that loads a tiny table: {time.monotonic() - began:.2f} s")


@contextmanager
def timing_reads() -> Iterator[list[float]]:
    seconds, read = [], SliceWork.read

    def timed(*arguments, **options):
        began = time.monotonic()
        seen = read(*arguments, **options)
        seconds.append(time.monotonic() - began)
        return seen

    with patch.object(SliceWork, "read", timed):
        yield seconds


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
    parser.add_argument("--postgres", help="URL of a database that already has the wide table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Lab(arguments.rows, 0, arguments.postgres) as lab:
        many_files(Path(folder), arguments.files)
        retry(Path(folder), lab)
        start_up(Path(folder) / "tiny", lab)


if __name__ == "__main__":
    main()
