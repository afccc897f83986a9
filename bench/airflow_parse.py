"""How long Airflow takes to parse a big project: `python -m bench.airflow_parse [--jobs N]`.

Each round is a new process, in which Airflow has read a DAG of one empty task, and so made its own
imports. What is timed is Airflow reading and checking the DAG file, with loadbook's imports."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from tests.servers.airflow import Airflow
from tests.servers.programs import find

STAGES = ("raw", "clean", "detail", "marts")
PROJECT = f"""\
name: big
connections:
  shop: {{type: sqlite, path: shop.db}}
  lake: {{type: delta, path: lake}}
stages: [{", ".join(STAGES)}]
batches:
  nightly: {{schedule: "0 3 * * *"}}
"""
EMPTY_DAG = """\
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

with DAG("empty", schedule="0 3 * * *"):
    EmptyOperator(task_id="empty")
"""
ROUND = """\
import json, site, sys, time
from airflow.dag_processing.dagbag import DagBag

empty, file, *packages = sys.argv[1:]
for folder in packages:
    site.addsitedir(folder)
DagBag(empty)
began = time.perf_counter()
[dag] = DagBag(file).dags.values()
print(json.dumps([time.perf_counter() - began, len(dag.tasks)]))
"""


def write_project(folder: Path, jobs: int) -> None:
    """Every load past the first stage depends on one of the stage before."""
    (folder / "jobs").mkdir(parents=True)
    (folder / "loadbook.yaml").write_text(PROJECT)
    each = jobs // len(STAGES)
    for place, stage in enumerate(STAGES):
        lines = [f"defaults: {{source: shop, target: lake, stage: {stage}}}", "loads:"]
        for number in range(each):
            needs = f", depends_on: [{STAGES[place - 1]}_{number}]" if place else ""
            lines.append(
                f"  {stage}_{number}: {{table: t{number}, pattern: incremental_by_watermark, "
                f"keys: [id], watermark: updated, owner: team{number % 7}{needs}}}"
            )
        (folder / "jobs" / f"{stage}.yaml").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    packages = next(path for path in sys.path if path.endswith("site-packages"))
    ways = {"one environment": (None, [packages]), "two environments": (sys.executable, [])}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_project(folder / "big", given.jobs)
        (script := folder / "round.py").write_text(ROUND)
        airflow = Airflow(Path(find("airflow", "airflow")), folder)
        (folder / "dags").mkdir()
        (empty := folder / "empty.py").write_text(EMPTY_DAG)
        for way, (python, more) in ways.items():
            file = airflow.deploy(folder / "big", python=python)
            rounds = [airflow.python(script, empty, file, *more) for _ in range(given.rounds)]
            seconds = [took for took, _ in rounds]
            print(
                f"{way}: {rounds[0][1]:,} tasks in {statistics.median(seconds):.2f} s "
                f"({min(seconds):.2f} to {max(seconds):.2f})"
            )


if __name__ == "__main__":
    main()
