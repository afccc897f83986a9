"""Sessions that loadbook starts for itself, from the command line. No cluster is needed."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from tests.servers.process import HOST
from tests.servers.spark import QUICK_JVM
from tests.spark.rig import CUT, ROWS, until

pytestmark = pytest.mark.slow

CONF = {"spark.driver.extraJavaOptions": QUICK_JVM, "spark.ui.enabled": "false"}


@pytest.fixture(autouse=True)
def with_java(java, monkeypatch, tmp_path):
    for name, value in (java | {"SPARK_LOCAL_DIRS": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)


def kill_the_jvm_in(folder):
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "java" and process.cwd() == str(folder.resolve()):
                process.kill()


def test_without_a_master_a_local_session_loads_and_is_replaced_if_it_dies(rig):
    load = {"table": "gated", "pattern": "append", "retries": 1, **CUT}
    rig.write({"one": load}, spark={"conf": CONF})
    with ThreadPoolExecutor(1) as pool, closing(rig.source.connect()) as holder:
        holder.execute("SELECT pg_advisory_lock(9)")
        running = pool.submit(rig.run_command)
        until(lambda: rig.at_the_gate() or running.done())
        kill_the_jvm_in(rig.folder)
    (job,) = json.loads(running.result().stdout)["jobs"]
    assert (job["error"], job["attempt"]) == (None, 2)
    assert "Traceback" not in running.result().stderr
    assert len(rig.rows("far", "one")) == ROWS


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_port_that_is_not_a_masters_fails_every_load_after_one_try(rig, is_silent):
    loads = {name: {"table": "items", **CUT} for name in ("one", "two")}
    with socket.create_server((HOST, 0)) as silent:
        port = silent.getsockname()[1] if is_silent else rig.source.port
        rig.write(loads, spark={"master": f"spark://{HOST}:{port}", "conf": CONF})
        done = rig.run_command()
    errors = [job["error"] for job in json.loads(done.stdout)["jobs"]]
    assert ["does not answer as a Spark master" in error for error in errors] == [True, True]
    assert "Traceback" not in done.stderr
