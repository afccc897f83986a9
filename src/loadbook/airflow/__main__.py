"""`python -m loadbook.airflow`: what Airflow asks of loadbook's own environment."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from loadbook.airflow.home import REFUSED
from loadbook.airflow.outline import FORMAT
from loadbook.errors import LoadbookError


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadbook.airflow")
    parser.add_argument(
        "command",
        choices=("pools", "outline", "step"),
        help="pools prints a file for `airflow pools import`; the others are for Airflow",
    )
    parser.add_argument("--project", type=Path, default=Path(), metavar="DIR")
    parser.add_argument("--env", metavar="NAME")
    parser.add_argument("--specs", type=Path, metavar="DIR", help="what `loadbook export` wrote")
    parser.add_argument("--format", type=int, default=FORMAT, help=argparse.SUPPRESS)
    parser.add_argument("--line", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    try:
        _carry_out(given)
    except LoadbookError as error:
        print(error, file=sys.stderr)
        return REFUSED
    return 0


def _carry_out(given: argparse.Namespace) -> None:
    if given.format != FORMAT:
        raise LoadbookError(
            f"The loadbook beside Airflow is another release than that of {sys.executable}. "
            "Install the same one in both."
        )
    if given.command == "step":
        if given.line is None:
            raise LoadbookError("Only an Airflow task starts a step. Use `loadbook run -s JOB`.")
        from loadbook.cli import tune_process

        tune_process()
        from loadbook.airflow.serving import serve

        serve(given.project, given.env, given.line)
        return
    from loadbook.airflow.outlining import read_outline, read_pools

    read = read_pools if given.command == "pools" else read_outline
    with redirect_stdout(sys.stderr):  # a plug-in may print
        found = read(given.project.absolute(), given.env, given.specs)
    print(json.dumps(found, default=vars))


if __name__ == "__main__":
    sys.exit(main())
