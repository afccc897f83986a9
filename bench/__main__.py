"""Time loadbook, dlt and the floor as whole processes, and check the rows that landed."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from pathlib import Path

import psutil

from bench import Failed, report
from bench.changes import CHANGE_JOBS, follow
from bench.contest import FLOOR, contest
from bench.jobs import JOBS
from bench.lab import Lab
from bench.scale import SHAPES, scale
from bench.tools import PATTERNS, Dlt, Loadbook
from tests.servers import Missing

EVERY_JOB = [*JOBS, *CHANGE_JOBS]
TOOLS = ("loadbook", "dlt", FLOOR)


def parse(arguments):
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "jobs",
        nargs="*",
        help=f"default: all of {', '.join(EVERY_JOB)}. "
        f"With --scale: {', '.join([*SHAPES, *PATTERNS])}",
    )
    add("--scale", action="store_true", help="loadbook alone, once, at this size and ten times it")
    add("--tools", default=",".join(TOOLS), help="default: %(default)s")
    add("--rounds", type=positive, default=3, help="default: %(default)s")
    add("--rows", type=positive, default=2_000_000, help="of the wide table; default: %(default)s")
    add("--tables", type=positive, default=200, help="small tables; default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures there")
    add("--postgres", metavar="URL", help="a running database that holds workloads.sql, any size")
    add("--larger", metavar="NAME", help="for --scale: a database beside it, of ten times the rows")
    add("--loadbook", type=Path, metavar="FOLDER", help="an environment that has loadbook already")
    add("--dlt", type=Path, metavar="FOLDER", help="an environment that has dlt already")
    options = parser.parse_args(arguments)
    options.tools = options.tools.split(",")
    jobs = [*SHAPES, *PATTERNS] if options.scale else EVERY_JOB
    for given, known in ((options.jobs, jobs), (options.tools, TOOLS)):
        for name in given:
            if name not in known:
                parser.error(f"{name!r} is not one of {', '.join(known)}")
    if options.larger and not (options.scale and options.postgres):
        parser.error("--larger needs --scale and --postgres")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent} for --json")
    return options


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def tell(title, what, cost):
    print(f"{title}: {what}: {report.shown(cost)}", file=sys.stderr, flush=True)


def compared(lab, options):
    names = options.jobs or EVERY_JOB
    makers = {"loadbook": lambda: Loadbook(options.loadbook), FLOOR: lambda: None}
    if any(JOBS[name].dlt for name in names if name in JOBS):
        makers["dlt"] = lambda: Dlt(options.dlt)
    tools = {name: makers[name]() for name in options.tools if name in makers}
    results, followed, failures = {}, {}, {}
    for name in names:
        try:
            if name in JOBS:
                results[name] = contest(lab, JOBS[name], tools, options.rounds, tell)
            elif "loadbook" in tools:
                job = CHANGE_JOBS[name]
                costs = follow(lab, job, tools["loadbook"], options.rounds, tell)
                followed[name] = job, job.changes(lab), costs
        except (Failed, Missing) as error:  # the other jobs' figures are still worth having
            failures[name] = str(error)
    tables = [(report.contest_table, results), (report.change_table, followed)]
    print("\n\n".join(table(found.values()) for table, found in tables if found))
    jobs = {
        name: {tool: list(map(asdict, costs)) for tool, costs in result.costs.items()}
        for name, result in results.items()
    }
    for name, (*_, costs) in followed.items():
        jobs[name] = {"loadbook": list(map(asdict, costs))}
    return tools, {"rounds": options.rounds, "jobs": jobs, "failures": failures}


def scaled(lab, options):
    def chosen(known):
        return [name for name in known if name in options.jobs] or list(known)

    tool = Loadbook(options.loadbook)
    costs, failures = scale(lab, tool, chosen(SHAPES), chosen(PATTERNS), tell)
    print(report.scale_table(costs, {"rows": lab.rows, "tables": lab.tables}))
    steps = {", ".join(step): list(map(asdict, pair)) for step, pair in costs.items()}
    return {"loadbook": tool}, {"scale": steps, "failures": failures}


def main(arguments=None):
    options = parse(arguments)
    try:
        with Lab(options.rows, options.tables, options.postgres, options.larger) as lab:
            tools, figures = (scaled if options.scale else compared)(lab, options)
    except (Failed, Missing) as error:
        return str(error)
    except KeyboardInterrupt:
        return "Stopped."
    versions = {name: tool.version for name, tool in tools.items() if tool}
    versions["Python"] = platform.python_version()
    machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB"
    print(f"\n{', '.join(map(' '.join, versions.items()))}; {machine}.")
    if options.json:
        facts = {"versions": versions, "machine": machine, "rows": lab.rows, "tables": lab.tables}
        options.json.write_text(json.dumps(facts | figures, indent=2) + "\n")
    return "\n".join(f"{name}: {error}" for name, error in figures["failures"].items()) or 0


if __name__ == "__main__":
    sys.exit(main())
