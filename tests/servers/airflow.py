"""Real Airflow, in an environment of its own, with nothing of loadbook's but its source."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import loadbook
from tests.servers.process import server_folder
from tests.servers.programs import find

SOURCE = Path(loadbook.__file__).parents[1]
PROBE = Path(__file__).parents[1] / "airflow" / "probe.py"


class Airflow:
    """Airflow takes seconds to start, so one process of its Python answers every `ask`."""

    def __init__(self, program, home):
        self.program, self.home = program, home
        self._probe = None
        self._log = home / "probe.log"
        self.output = ""  # of the latest `ask`

    @property
    def variables(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AIRFLOW")}
        return inherited | {
            "PYTHONPATH": str(SOURCE),  # as `pip install --no-deps loadbook` would leave it
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
            "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
            "OTEL_SDK_DISABLED": "true",
        }

    def clear(self):
        shutil.rmtree(self.home / "dags", ignore_errors=True)
        (self.home / "dags").mkdir()
        return self

    def tell(self, function, *arguments, **variables):
        """Have the probe call one of its functions."""
        if self._probe is None:
            with self._log.open("a") as log:
                self._probe = subprocess.Popen(
                    [self.program.with_name("python"), "-P", PROBE],
                    env=self.variables,
                    cwd=self.home,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                )
        self._log.write_text("")
        order = json.dumps([function, arguments, variables], default=str)
        print(order, file=self._probe.stdin, flush=True)

    def ask(self, function, *arguments, **variables):
        self.tell(function, *arguments, **variables)
        answer = self._probe.stdout.readline()
        self.output = self._log.read_text()
        if not answer:
            self.kill()
            raise RuntimeError(f"Airflow's process ended:\n{self.output}")
        return json.loads(answer)

    def command(self, *words, **variables):
        """Whether `airflow WORDS...` succeeded."""
        return self.ask("command", *words, **variables)

    def kill(self):
        if self._probe:
            with self._probe as probe:
                probe.kill()
            self._probe = None

    def python(self, script, *words, **variables):
        """In a fresh process. What the script prints last, as JSON."""
        done = self._run(self.program.with_name("python"), "-P", script, *words, **variables)
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout.splitlines()[-1])

    def deploy(self, project, more="", *, name="loads", python=sys.executable):
        apart = f", python={python!r}" if python else ""
        call = f"loadbook.airflow.dags({str(project)!r}{apart}{more and ', '}{more})"
        file = self.home / "dags" / f"{name}.py"
        file.write_text(f"import loadbook\n\nglobals().update({call})\n")
        return file

    def query(self, sql, *values):
        with self._database() as db:
            return db.execute(sql, values).fetchall()

    def states(self):
        """Of the latest DAG run's tasks, but for the gates between stages."""
        latest = "SELECT run_id FROM dag_run ORDER BY id DESC LIMIT 1"
        rows = self.query(f"SELECT task_id, state FROM task_instance WHERE run_id = ({latest})")
        return {task: state for task, state in rows if not task.startswith("loadbook.before.")}

    def _database(self):
        return closing(sqlite3.connect(self.home / "airflow.db", timeout=60))

    def _run(self, *words, **variables):
        return subprocess.run(
            [str(word) for word in words],
            env=self.variables | variables,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )


@contextmanager
def airflow_server():
    """No server runs: `airflow dags test` needs only the database."""
    program = Path(find("airflow", "airflow"))
    with server_folder("airflow") as folder:
        airflow = Airflow(program, folder)
        try:
            if not airflow.command("db", "migrate"):
                raise RuntimeError(f"Airflow's database could not be made:\n{airflow.output}")
            yield airflow
        finally:
            airflow.kill()
