"""Where a project and its loadbook are, as Airflow's side sees them. Needs no other package."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadbook.airflow.outline import FORMAT, Outline, from_json
from loadbook.errors import LoadbookError

REFUSED = 2  # the exit status of a command that has said what is wrong


@dataclass(frozen=True)
class Home:
    project: str
    env: str | None
    python: str | None  # by default, Airflow's own

    def start(self, command: str, *more: str, **manner: Any) -> "subprocess.Popen[bytes]":
        """A command of `python -m loadbook.airflow`."""
        python = self.python or sys.executable
        words = [python, "-P", "-m", "loadbook.airflow", command, f"--format={FORMAT}", *more]
        words += [f"--project={self.project}", *([f"--env={self.env}"] if self.env else [])]
        # Airflow's packages must not stand in for those of the other environment.
        its_own = ("PYTHONPATH", "PYTHONHOME") if self.python else ()
        variables = {name: value for name, value in os.environ.items() if name not in its_own}
        try:
            return subprocess.Popen(words, env=variables, **manner)
        except OSError as error:
            raise LoadbookError(
                f"Cannot start {python}: {error.strerror}. As python=, give dags() the "
                "bin/python of the virtual environment where loadbook is installed."
            ) from None

    def outline(self, exported: str | None) -> Outline:
        """Loadbook's own environment reads the specs: only it has their plug-ins and modules."""
        if self.python:
            return self._outline_from_afar(exported)
        try:
            from loadbook.airflow.outlining import read_outline
        except ModuleNotFoundError as error:
            raise LoadbookError(
                f"Loadbook is not installed in full beside Airflow ({error.name} is missing). "
                "Install it, or give dags() the python= of an environment that has it."
            ) from None
        return read_outline(Path(self.project), self.env, Path(exported) if exported else None)

    def _outline_from_afar(self, exported: str | None) -> Outline:
        more = [f"--specs={exported}"] if exported else []
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with self.start("outline", *more, **pipes) as reader:
            answer, said = reader.communicate()
        if reader.returncode == 0:
            return from_json(json.loads(answer))
        why = said.decode(errors="replace").strip()
        if reader.returncode != REFUSED:
            why = f"{self.python} could not read the specs. Is loadbook installed there?\n{why}"
        raise LoadbookError(why)
