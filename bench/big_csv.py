"""Load one large CSV file into Delta, beside a bare pyarrow stream of it into Parquet.

    python bench/big_csv.py [--gigabytes 2] [--rounds 3] [--quotes]

The two take turns, each in a fresh process. Everything is removed afterwards."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

BARE = """
import pyarrow.csv, pyarrow.parquet
reader = pyarrow.csv.open_csv("incoming/orders.csv")
with pyarrow.parquet.ParquetWriter("bare.parquet", reader.schema) as writer:
    for batch in reader:
        writer.write_batch(batch)
"""
COUNT = """
import deltalake, pyarrow, pyarrow.parquet
files = pyarrow.table(deltalake.DeltaTable("lake/orders").get_add_actions())
rows = pyarrow.parquet.read_metadata("bare.parquet").num_rows
assert sum(files["num_records"].to_pylist()) == rows
"""
PROJECT = """
name: bench
connections:
  drop: {type: files, path: incoming}
  lake: {type: delta, path: lake}
loads:
  orders: {files: "*.csv", pattern: append}
"""
DISTINCT_ROWS = 200_003


def write_csv(path: Path, size: int, *, quotes: bool) -> int:
    chance = random.Random(1)
    words = [
        "".join(chance.choices("aeioubcdfglmnprst", k=chance.randint(3, 9))) for _ in range(5000)
    ]

    def rest() -> str:
        moment = datetime(2024, 1, 1) + timedelta(seconds=chance.randrange(60_000_000))
        note = " ".join(chance.choices(words, k=5))
        cells = (
            chance.randrange(1_000_000),
            moment.date(),
            moment,
            chance.choice(("open", "paid", "sent", "void")),
            chance.randint(1, 99),
            f"{chance.randrange(1_000_000) / 100:.2f}",
            chance.choice(("true", "false")),
            f"{chance.choice(words)}@example.com",
            f'"{note}, ok"' if quotes else note,
        )
        return ",".join(map(str, cells))

    rests = [rest() for _ in range(DISTINCT_ROWS)]
    rows = 0
    with path.open("w") as file:
        file.write("id,customer,day,updated,status,quantity,amount,gift,email,note\n")
        while file.tell() < size:
            chance.shuffle(rests)
            file.writelines(f"{number},{one}\n" for number, one in enumerate(rests, start=rows + 1))
            rows += len(rests)
    return rows


def measure(arguments: list[str], folder: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak resident MB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{arguments} failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quotes", action="store_true", help="a quoted value in every row")
    options = parser.parse_args()
    commands = {"pyarrow": ["-c", BARE], "loadbook": ["-m", "loadbook", "run"]}
    results: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "incoming").mkdir()
        (folder / "loadbook.yaml").write_text(PROJECT)
        size = int(options.gigabytes * 2**30)
        print(f"{write_csv(folder / 'incoming/orders.csv', size, quotes=options.quotes):,} rows")
        for _ in range(options.rounds):
            for state in ("lake", ".loadbook"):
                shutil.rmtree(folder / state, ignore_errors=True)
            for tool, command in commands.items():
                results[tool].append(measure(command, folder))
                print("{:9} {:6.1f} s {:6.1f} s CPU {:5.0f} MB".format(tool, *results[tool][-1]))
            measure(["-c", COUNT], folder)
        again = measure([*commands["loadbook"], "--again"], folder)
    bare, ours = ([*map(statistics.median, zip(*runs, strict=True))] for runs in results.values())
    print(
        f"Medians: {ours[0] / bare[0]:.2f} times the time, {ours[1] / bare[1]:.2f} times the CPU."
    )
    print(f"A run that finds the file unchanged: {again[0]:.1f} s.")


if __name__ == "__main__":
    main()
