"""The driver's time and memory on a standalone Spark cluster, at two sizes, into Delta on MinIO."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from bench import Failed, sources, targets
from bench.__main__ import positive
from bench.contest import check_landed
from bench.jobs import MERGE
from bench.lab import Lab, run_script
from bench.measuring import SAMPLE_SECONDS
from bench.tools import PATTERNS, Loadbook
from tests.servers import Missing
from tests.servers.spark import spark_server


def driver_cost(command, folder):
    """Seconds, then the peak resident MB of loadbook's process and of its JVM."""
    peaks, began = {"python": 0, "java": 0}, time.monotonic()
    with (
        tempfile.TemporaryFile("w+") as said,
        psutil.Popen(command, cwd=folder, stdout=said, stderr=said) as driver,
    ):
        while driver.poll() is None:
            with suppress(psutil.Error):
                peaks["python"] = max(peaks["python"], driver.memory_info().rss)
                for child in (one for one in driver.children() if one.name() == "java"):
                    peaks["java"] = max(peaks["java"], child.memory_info().rss)
            time.sleep(SAMPLE_SECONDS / 4)
        if driver.returncode:
            said.seek(0)
            raise Failed(f"loadbook failed:\n{said.read()[-3000:]}")
    return time.monotonic() - began, peaks["python"] / 2**20, peaks["java"] / 2**20


def costs_at(rows, changed, lab, cluster, pattern):
    """`changed` is 1% of the largest size, so that one merge is the same at every size."""
    tool = Loadbook(Path(sys.prefix))  # which has pyspark
    with (
        sources.changeable(lab, rows) as source,
        targets.Minio(lab) as target,
        lab.database() as control,
    ):
        lab.create(control)
        target.connection["endpoint"] = target.bucket.endpoint  # past the relay that counts

        def run(day):
            command = [*tool.command(source, target, pattern, day), "--engine", "spark"]
            more = {"spark": {"master": cluster.master, "conf": cluster.conf}}
            with (target.folder / "loadbook.yaml").open("a") as project:
                yaml.safe_dump(more | {"control": control.connection}, project)
            cost = driver_cost(command, target.folder)
            log = subprocess.check_output([tool.program, "log", "--json"], cwd=target.folder)
            return *cost, "Spark is to" in json.dumps(json.loads(log)[-1])

        yield "First load", run(1)
        for day, count in enumerate(sorted({rows // 100, min(changed, rows)}), 2):
            run_script(source.origin, "change.sql", every=rows // count)
            yield f"{count:,} changed", run(day)
        check_landed("The target", tool, pattern, source, target, source.checksum())


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m bench.spark", description=__doc__)
    sizes = [2_000_000, 20_000_000]
    parser.add_argument("--rows", type=positive, nargs="+", default=sizes, help=f"default: {sizes}")
    merges = sorted(PATTERNS.keys() - {"append"})
    parser.add_argument("--pattern", choices=merges, default=MERGE, help="default: %(default)s")
    parser.add_argument("--postgres", metavar="URL", help="a running database with workloads.sql")
    parser.add_argument("--larger", metavar="NAME", help="one beside it with a larger wide table")
    options = parser.parse_args(arguments)
    print("| Rows | Step | Seconds | Python, MB | JVM, MB | Used Spark |\n" + "| --- " * 6 + "|")
    try:
        with Lab(options.rows[0], 0, options.postgres, options.larger) as lab:
            cluster = lab.enter_context(spark_server())
            changed = max(options.rows) // 100
            for rows in options.rows:
                for step, (*cost, used) in costs_at(rows, changed, lab, cluster, options.pattern):
                    figures = " | ".join(f"{figure:.0f}" for figure in cost)
                    print(f"| {rows:,} | {step} | {figures} | {'yes' if used else 'no'} |")
    except (Failed, Missing) as error:
        return str(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())
