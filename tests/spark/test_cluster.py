"""Loads on a real standalone cluster, through a session that is active as a notebook's would be."""

import base64
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from loadbook import LoadbookError, Project
from loadbook.model.cancel import Cancel
from tests.servers.databases import PASSWORD
from tests.servers.process import HOST, _free_port
from tests.servers.spark import QUICK_JVM
from tests.servers.stores import SECRET_KEY
from tests.spark.rig import CHANGES, CUT, MASK_KEY_VALUE, ROWS, until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]

KEYED = {"table": "gated", "keys": ["id"], "target_partitions": ["half"], **CUT}
BY_TIME = {"watermark": "at", **KEYED}
PATTERNS = {
    "reloaded": {"table": "gated", "mask": {"mail": "hash"}, **CUT},
    "appended": {"table": "gated", "pattern": "append", **CUT},
    "marked": {"pattern": "incremental_by_watermark", "deletes": "soft", **BY_TIME},
    "merged": {"pattern": "snapshot_merge", **KEYED},
    "versioned": {"pattern": "scd2_merge", **KEYED},
    "followed": {"pattern": "cdc_merge", **KEYED, "table": "items"},
}
THRIFTY = {  # compiling a plan costs more than these tests' rows do
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
}
# Without a file of its own, a driver that Python starts prints only warnings.
AT_INFO = """
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %p %c{1}: %m%n%ex
"""
EVERY_SLICE_GATED = """
    CREATE VIEW held AS SELECT * FROM items WHERE CASE WHEN id % 1000 = 500
        THEN pg_advisory_xact_lock_shared(10) IS NOT NULL ELSE true END
"""
ONE = {"one": {"table": "items", **CUT}}


@pytest.fixture(scope="module")
def session(spark):
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway
    from pyspark.sql import SparkSession

    (events := spark.folder / "events").mkdir()
    logged = {"spark.eventLog.enabled": "true", "spark.eventLog.compress": "false"}
    logged |= {"spark.eventLog.dir": events.as_uri(), "spark.master": spark.master}
    # With that quantile, only where a test sets a threshold.
    logged |= {"spark.speculation": "true", "spark.speculation.quantile": "1"} | THRIFTY
    logged |= {  # the same driver serves Spark Connect clients too
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": HOST,
        "spark.connect.grpc.binding.port": str(_free_port()),
    }
    (logging := spark.folder / "log4j2.properties").write_text(AT_INFO)
    logged["spark.driver.extraJavaOptions"] = f"{QUICK_JVM} -Dlog4j2.configurationFile={logging}"
    conf, on_ctrl_c = SparkConf().setAll((spark.conf | logged).items()), signal.getsignal(2)
    with (spark.folder / "driver.log").open("wb") as log:
        gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
    context = SparkContext(conf=conf, gateway=gateway)
    signal.signal(signal.SIGINT, on_ctrl_c)
    context.pythonExec = sys.executable
    yield (started := SparkSession(context))
    started.stop()
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = None


@contextmanager
def held_at_the_gate(rig, **options):
    """Gives the run's future once a task is in mid-read. The gate opens as the block ends."""
    with ThreadPoolExecutor(1) as pool, closing(rig.source.connect()) as holder:
        holder.execute("SELECT pg_advisory_lock(9)")
        running = pool.submit(rig.run, **options)
        until(lambda: rig.at_the_gate() or running.done())
        assert not running.done(), running.result()
        yield running


def failed_tasks(spark):
    lines = (spark.folder / "driver.log").read_text().splitlines()
    return sum("Lost task" in line and "TaskKilled" not in line for line in lines)


def check_same(rig, local, far):
    assert {name: job.error for name, job in (far | local).items() if job.error} == {}
    assert {name: job.counts for name, job in far.items()} == {
        name: job.counts for name, job in local.items()
    }
    for name in far:
        assert len(rig.rows("far", name)) > ROWS / 2
        assert rig.rows("far", name) == rig.rows("dev", name), name
        assert rig.strays(name) == set(), name


def test_every_pattern_gives_the_local_table_though_executors_are_killed(rig, spark, session):
    rig.write(PATTERNS, source={"max_parallel": 18})
    check_same(rig, rig.run("dev"), rig.run())
    assert rig.said(f"read 2 slices, at most 2 at once, on {spark.master}") == len(PATTERNS)

    rig.source.execute(CHANGES)
    local = rig.run("dev", 2)
    with held_at_the_gate(rig, day=2, workers=len(PATTERNS)) as running:
        killed = spark.executors()
        assert killed
        for executor in killed:
            executor.kill()
    check_same(rig, local, running.result())
    assert rig.said("Spark is to rewrite") == 4
    assert "ExecutorLostFailure" in (spark.folder / "driver.log").read_text()
    assert session.range(2).count() == 2  # it was only lent


def test_the_source_sees_no_more_connections_than_max_parallel(rig, session):
    """Three loads fill the driver's pool, and then a big one starts tasks."""
    rig.source.execute(EVERY_SLICE_GATED)
    loads = {f"small{n}": {"table": "gated", "stage": "first"} for n in range(3)}
    loads["big"] = {"table": "held", "stage": "second", "partition": {"column": "id", "count": 4}}
    rig.write(loads, source={"max_parallel": 3}, stages=["first", "second"])
    with ThreadPoolExecutor(1) as pool, closing(rig.source.connect()) as holder:
        holder.execute("SELECT pg_advisory_lock(9), pg_advisory_lock(10)")
        running = pool.submit(rig.run, workers=3)
        until(lambda: rig.at_the_gate() == 3)
        holder.execute("SELECT pg_advisory_unlock(9)")
        until(lambda: rig.said("Spark is to read") and rig.at_the_gate() == 2)
        assert rig.readers() == ["active", "active", "idle in transaction"]
    assert running.result()["big"].counts.inserted == ROWS
    assert rig.said("read 4 slices, at most 2 at once")


def test_a_task_that_spark_speculates_on_lands_once(rig, session):
    conf, patience = (
        session.sparkContext._jsc.sc().conf(),
        "spark.speculation.task.duration.threshold",
    )
    rig.write({"one": PATTERNS["appended"]})
    conf.set(patience, "1s")
    try:
        with held_at_the_gate(rig) as running:
            until(lambda: rig.at_the_gate() >= 2)  # only one slice has the gated row
    finally:
        conf.remove(patience)
    assert running.result()["one"].counts == rig.run("dev")["one"].counts
    assert rig.rows("far", "one") == rig.rows("dev", "one")


def test_a_rejected_row_fails_as_it_does_locally_or_is_kept(rig, spark, session):
    rig.source.execute("UPDATE items SET code = 'x7' WHERE id = 3000")
    cast = ONE["one"] | {"cast": {"code": "int"}, "retries": 2}
    rig.write(
        {"strict": cast, "lenient": cast | {"expect": {"max_rejected": 1}}},
        source={"max_parallel": 6},
    )
    failures = failed_tasks(spark)
    local, far = rig.run("dev"), rig.run()
    assert "'x7'" in far["strict"].error
    assert (far["strict"].error, far["strict"].attempt) == (local["strict"].error, 1)
    assert failed_tasks(spark) == failures
    assert rig.files("strict") == set()
    assert far["lenient"].counts == local["lenient"].counts
    assert rig.rows("far", "lenient_rejects") == rig.rows("dev", "lenient_rejects") != []


def test_a_stop_ends_the_job_and_its_query_and_leaves_nothing(rig, session):
    rig.write({"one": {"table": "gated", **CUT}})
    with held_at_the_gate(rig, stop=(stop := Cancel())) as running:
        stop.fire("Enough.")
        assert running.result()["one"].status == "cancelled"
        until(lambda: not rig.at_the_gate())
        until(lambda: not session.sparkContext.statusTracker().getActiveJobsIds())
    assert not [name for name in rig.files("one") if not name.endswith(".parquet")]
    assert rig.run()["one"].counts.inserted == ROWS
    assert rig.strays("one") == set()


def test_a_timeout_cancels_a_job_that_waits_for_a_core(rig, session):
    def hold(_):
        import time

        time.sleep(600)

    context = session.sparkContext

    def fill_the_cluster():
        context.setJobGroup("filler", "", interruptOnCancel=True)
        context.parallelize(range(2), 2).foreach(hold)

    rig.write({"one": ONE["one"] | {"timeout": "4s"}})
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fill_the_cluster)
        try:
            until(context.statusTracker().getActiveJobsIds)
            assert "4s" in rig.run()["one"].error
            until(lambda: len(context.statusTracker().getActiveJobsIds()) == 1)
        finally:
            context.cancelJobGroup("filler")


def test_an_executor_that_is_not_fit_is_named_before_any_work(rig, session, monkeypatch):
    def error_with(script, **project):
        python = rig.folder / f"python{len(list(rig.folder.iterdir()))}"
        python.write_text(f'#!/bin/sh\n{script} "$@"\n')
        python.chmod(0o755)
        monkeypatch.setattr(session.sparkContext, "pythonExec", str(python) if script else "/no/py")
        rig.write(ONE, source={"max_parallel": 2}, **project)
        job = rig.run()["one"]
        assert job.counts.read == 0
        assert "\n" not in job.error
        return job.error

    (older := rig.folder / "older" / "loadbook-0.0.1.dist-info").mkdir(parents=True)
    (older / "METADATA").write_text("Name: loadbook\nVersion: 0.0.1\n")
    (bare := rig.folder / "bare").mkdir()
    (bare / "adbc_driver_manager.py").write_text("raise ModuleNotFoundError(name=__name__)")
    ours = f"exec {sys.executable}"
    assert "cannot start Python as /no/py" in error_with("")
    assert "has no loadbook in" in error_with(f"{ours} -S")
    assert "has loadbook 0.0.1 in" in error_with(f"PYTHONPATH=$PYTHONPATH:{older.parent} {ours}")
    assert "needs the 'postgres' extra" in error_with(f"PYTHONPATH=$PYTHONPATH:{bare} {ours}")

    monkeypatch.setenv("HOME", str(rig.folder))
    unshared = error_with(f"HOME={bare} {ours}", lake={"type": "delta", "path": "~/lake"})
    assert "cannot use the target 'lake', though the driver can. It does not see" in unshared
    assert not (bare / "lake").exists()


def test_executors_may_look_secrets_up_for_themselves(rig, session):
    rig.write(ONE, spark={"send_secrets": False})
    error = rig.run()["one"].error
    assert "cannot use the source 'db', though the driver can" in error
    assert "password authentication failed" in error


def test_another_master_than_the_active_sessions_is_refused(rig, session):
    rig.write(ONE, spark={"master": "local[1]"})
    with pytest.raises(LoadbookError, match="already has a Spark session on spark://"):
        rig.run()


def test_a_cluster_without_a_free_executor_fails_the_job_in_one_json_document(rig, spark, session):
    rig.write(ONE, spark={"master": spark.master, "conf": spark.conf, "wait": "2s"})
    done = rig.run_command()
    assert done.returncode == 1
    assert "offered no executor for 2s" in json.loads(done.stdout)["jobs"][0]["error"]
    assert "org.apache" not in done.stderr


def test_a_spark_connect_session_loads_though_a_killed_clients_task_lives_on(rig, session):
    port = session.sparkContext.getConf().get("spark.connect.grpc.binding.port")
    rig.write({"masked": PATTERNS["reloaded"]}, spark={"master": f"sc://{HOST}:{port}"})
    with closing(rig.source.connect()) as holder:
        holder.execute("SELECT pg_advisory_lock(9)")
        with rig.doomed_command(rig.at_the_gate):
            pass
    until(lambda: not session.sparkContext.statusTracker().getActiveJobsIds())
    done = rig.run_command()
    assert json.loads(done.stdout)["jobs"][0]["error"] is None
    assert rig.strays("masked") == set()
    assert "on a Spark Connect session" in repr(Project.open(rig.folder, env="far").log())
    rig.run("dev")
    assert rig.rows("far", "masked") == rig.rows("dev", "masked")


def test_a_failed_load_goes_on_from_its_kept_slices(rig, session):
    cut = {"partition": {"column": "id", "count": 16}, "cast": {"code": "int"}}
    rig.write({"one": {"table": "items", "pattern": "full_reload", **cut}})
    rig.source.execute(f"UPDATE items SET code = 'x' WHERE id = {ROWS}")
    assert rig.run()["one"].status == "failed"
    kept = rig.files("one")
    rig.source.execute(f"UPDATE items SET code = '0' WHERE id IN (1, {ROWS})")
    assert rig.run()["one"].counts.inserted == ROWS
    assert rig.said("each proved unchanged. Kept but read again: 1 changed")
    assert len(rig.files("one")) == 16
    assert len(rig.files("one") & kept) == len(kept) - 1 > 8
    rig.run("dev")
    assert rig.rows("far", "one") == rig.rows("dev", "one")


def test_no_secret_is_in_anything_that_spark_keeps(rig, spark, session):
    """Last, so that it searches what the other tests left too."""
    rig.write({"masked": PATTERNS["reloaded"]})
    session.sparkContext.setLogLevel("DEBUG")
    try:
        assert rig.run()["masked"].status == "succeeded"
    finally:
        session.sparkContext.setLogLevel("INFO")
    session.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    files = [file for file in spark.folder.rglob("*") if file.is_file()]
    kept = b"".join(file.read_bytes() for file in files)
    kept += repr((session.sparkContext.getConf().getAll(), session.conf.getAll)).encode()
    assert b'"spark.job.description":"loadbook: read masked"' in kept
    assert b"Finished task" in b"".join(f.read_bytes() for f in files if f.name == "stderr")
    of_driver = (spark.folder / "driver.log").read_bytes()
    assert b"INFO DAGScheduler: Got job" in of_driver
    assert b"DEBUG DAGScheduler" in of_driver
    for secret in map(str.encode, (PASSWORD, SECRET_KEY, MASK_KEY_VALUE)):
        encoded = [base64.b64encode(secret[shift:])[:16] for shift in range(3)]
        for form in (secret, secret.hex().encode(), *encoded):
            assert form not in kept
