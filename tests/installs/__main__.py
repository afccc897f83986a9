"""Try every way of installing: python -m tests.installs [WAY ...] [--python NEWEST]"""

import argparse
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.installs.clean import ROOT, Environment, call, uv, wheel

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
EXTRAS = PROJECT["project"]["optional-dependencies"]
IMPORTS = {
    "airflow": "loadbook.airflow.operator",
    "azure": "loadbook.storage.cloud, obstore",
    "mysql": "loadbook.sources.sql.mysql, loadbook.sources.changes.mysql.log",
    "notebook": "loadbook.tasks.notebooks, papermill, ipykernel",
    "oracle": "loadbook.sources.sql.oracle, oracledb",
    "postgres": "loadbook.sources.sql.postgres, loadbook.sources.changes.postgres.log, psycopg",
    "s3": "loadbook.storage.cloud, obstore",
    "spark": "loadbook.engine.spark.cluster, pyspark.sql",
    "sqlserver": "loadbook.sources.sql.sqlserver, mssql_python",
}
# They take loadbook through each of its dependencies, with real servers.
TESTS = ("cli/test_stories.py", "control", "delta", "files", "sources", "spec", "targets")


def from_git(folder, _python):
    Environment.holding(folder, f"loadbook @ git+{ROOT.as_uri()}").try_out()


def from_a_wheel(folder, _python):
    Environment.holding(folder, wheel(folder / "dist")).try_out()


def each_extra(folder, _python):
    built = wheel(folder / "dist")
    for extra in EXTRAS:
        alone = Environment.holding(folder / extra, f"{built}[{extra}]")
        home = f"import os; os.environ['AIRFLOW_HOME'] = {str(alone.folder)!r}"
        alone.python("-c", f"{home}; import {IMPORTS[extra]}")
        call(alone.program("loadbook"), "demo", cwd=alone.folder)


def lowest(folder, _python):
    """Every direct dependency at exactly the lower bound that pyproject.toml claims."""
    bounds = folder / "lowest.txt"
    flags = [word for extra in _tested_extras() for word in ("--extra", extra)]
    flags += ["--resolution", "lowest-direct", "--no-deps", "--python", sys.executable]
    uv("pip", "compile", ROOT / "pyproject.toml", *flags, "--output-file", bounds)
    _with_tests(folder, sys.executable, "--constraint", bounds)


def newest(folder, python):
    """The newest version of every package, on the Python that is named."""
    _with_tests(folder, python)


WAYS = {
    "wheel": from_a_wheel,
    "git": from_git,
    "extras": each_extra,
    "lowest": lowest,
    "newest": newest,
}


def _tested_extras():
    return sorted(EXTRAS.keys() - {"airflow", "spark"})


def _with_tests(folder, python, *more):
    package = f"{wheel(folder / 'dist')}[{','.join(_tested_extras())}]"
    tools = ("pytest", "hypothesis", "jsonschema", "sqlglot", "time-machine", "trustme")
    tools += ("xlsxwriter", "aiosmtpd", "chdb")
    environment = Environment.holding(folder, package, *tools, *more, python=python)
    environment.try_out()
    paths = (f"tests/{path}" for path in TESTS)
    said = call(environment.program("pytest"), "-q", "-p", "no:cacheprovider", *paths, cwd=ROOT)
    print(" ", environment.python("--version").strip(), said.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=", ".join(WAYS))
    parser.add_argument("--python", default=sys.executable, help="for `newest`")
    args = parser.parse_args()
    if unknown := set(args.ways) - WAYS.keys():
        parser.error(f"No such way: {', '.join(unknown)}")
    for way in args.ways or WAYS:
        print(way, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            WAYS[way](Path(folder), args.python)
    print("Every one works.")


if __name__ == "__main__":
    main()
