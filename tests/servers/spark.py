"""A standalone Spark cluster on loopback: a master and two workers."""

import importlib.util
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.servers.process import HOST, server_folder, serving
from tests.servers.programs import Missing, find

QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# Two names for loopback, since Spark speculates only on another host.
WORKER_HOSTS = (HOST, "localhost")
WORKERS = len(WORKER_HOSTS)


@dataclass(frozen=True)
class SparkCluster:
    master: str
    folder: Path  # with the logs of the master, the workers and their executors

    @property
    def conf(self):
        """For a session with an executor of one core on each worker."""
        return {
            "spark.driver.host": HOST,
            "spark.ui.enabled": "false",
            "spark.cores.max": str(WORKERS),
            "spark.executor.cores": "1",
            "spark.executor.memory": "512m",
            "spark.executor.extraJavaOptions": QUICK_JVM,
            "spark.driver.extraJavaOptions": QUICK_JVM,
        }

    def executors(self):
        """This cluster's executor processes, found as the children of its workers."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                is_executor = any("CoarseGrainedExecutorBackend" in w for w in process.cmdline())
                if is_executor and Path(process.cwd()).is_relative_to(self.folder):
                    found.append(process)
        return found


def java_environment():
    java = Path(find("spark", "java")).resolve()
    return {"JAVA_HOME": str(java.parents[1]), "SPARK_LOCAL_IP": HOST}


@contextmanager
def spark_server(**variables):
    """The workers, and so their executors, get `variables`."""
    if (pyspark := importlib.util.find_spec("pyspark")) is None:
        raise Missing("pyspark is not installed: see docs/contributing.md")
    home = Path(pyspark.origin).parent
    os.environ.update(java_environment(), PYSPARK_PYTHON=sys.executable)  # for a driver too
    env = variables | {
        "SPARK_HOME": str(home),
        "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
        "SPARK_DAEMON_MEMORY": "256m",
    }
    with server_folder("spark") as folder, ExitStack() as running:

        def start(name, role, host, *words):
            (own := folder / name).mkdir()
            command = [home / "bin" / "spark-class", f"org.apache.spark.deploy.{role}"]
            server = serving(
                lambda port: [*command, "--host", host, "--port", port, "--webui-port", 0, *words],
                lambda port: socket.create_connection((HOST, port)).close(),
                own,
                env=env | {"SPARK_LOCAL_DIRS": str(own / "local")},
                stop_signal=signal.SIGTERM,  # so that a worker ends its executors
            )
            return running.enter_context(server)

        def start_worker(host):
            work = folder / (name := f"worker-{host}") / "work"
            start(name, "worker.Worker", host, "-c", 1, "-m", "1g", "-d", work, master)

        master = f"spark://{HOST}:{start('master', 'master.Master', HOST)}"
        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(start_worker, WORKER_HOSTS))
        yield SparkCluster(master, folder.resolve())
