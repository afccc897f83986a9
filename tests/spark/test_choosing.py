"""What stays on the driver, and what is said when Spark cannot be had. No JVM is started."""

import socket
import sqlite3
import sys
from contextlib import closing
from unittest.mock import Mock

import pytest

from loadbook import LoadbookError, Project
from loadbook.engine.spark import faults, sessions
from loadbook.errors import PassingError
from loadbook.spec.spark import Spark
from tests.spark.rig import CUT, ROWS

SMALL = """
name: small
connections:
  shop: {type: sqlite, path: shop.db}
  lake: {type: delta, path: lake}
loads:
  one: {source: shop, target: lake, table: t}
"""


@pytest.fixture
def small(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)")

    def project(more=""):
        (tmp_path / "loadbook.yaml").write_text(SMALL + more)
        return Project.open(tmp_path)

    return project


@pytest.fixture
def dead_master(monkeypatch):
    """A port of our own, on which nothing listens."""
    monkeypatch.setattr("loadbook.engine.spark.sessions.check_installed", lambda _: None)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"spark://127.0.0.1:{held.getsockname()[1]}"


def test_a_file_source_stays_on_the_driver_and_the_log_says_so(small, dead_master):
    project = small(f"spark: {{master: '{dead_master}'}}")
    assert project.run(engine="spark").succeeded
    assert "Read on the driver: executors read only database servers" in repr(project.log())


def test_only_a_load_that_needs_spark_meets_a_dead_master(rig, dead_master):
    loads = {"tiny": {"table": "items"}, "cut": {"table": "items", **CUT}}
    loads["to_server"] = loads["cut"] | {"target": "db", "target_table": "copied"}
    rig.source.execute("ANALYZE")
    rig.write(loads, spark={"master": dead_master, "min_rows": 5000}, source={"max_parallel": 6})
    jobs = rig.run()
    assert (jobs["tiny"].error, jobs["to_server"].error) == (None, None)
    assert rig.said("under 5,000 rows") == rig.said("the target is postgres") == 1
    assert "does not answer (Connection refused)" in jobs["cut"].error
    assert rig.run(engine="local")["cut"].error is None


def test_a_load_that_may_have_only_the_snapshots_connection_reads_on_that(rig, dead_master):
    loads = {"one": {"table": "items", **CUT}}
    rig.write(loads, spark={"master": dead_master}, source={"max_parallel": 1})
    assert rig.run()["one"].counts.inserted == ROWS
    assert rig.said("Read on the driver: the `max_parallel` of 'db' leaves no connection")


def test_a_dead_session_is_replaced_though_another_batch_still_holds_it(monkeypatch, tmp_path):
    monkeypatch.setattr(sessions, "_start", lambda *_: Mock())
    monkeypatch.setattr(sessions, "is_alive", lambda session: session is not first)
    own = sessions.OwnSession()
    first = own.take(Spark(), tmp_path)
    second = own.take(Spark(), tmp_path)
    assert second is not first
    own.give_back()
    assert (first.stop.call_count, second.stop.call_count) == (1, 0)
    own.give_back()
    assert second.stop.call_count == 1


def test_missing_pyspark_names_the_extra(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(LoadbookError, match=r'pip install "path/to/loadbook\[spark\]"'):
        small("engine: spark").run()


def test_missing_java_is_named(small, monkeypatch, tmp_path):
    pytest.importorskip("pyspark")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(LoadbookError, match="no `java` in JAVA_HOME"):
        small().run(engine="spark")


def test_a_mistyped_engine_gets_the_nearest(small):
    with pytest.raises(LoadbookError, match="Did you mean 'spark'"):
        small().run(engine="sprak")


@pytest.mark.parametrize(
    ("spark", "message"),
    [
        ("{master: 'host:7077'}", "Write spark://HOST:7077"),
        ("{master: 'sc://host/;token=hunter2'}", "SPARK_REMOTE"),
        ("{conf: {executor.memory: 1g}}", "start with `spark.`"),
        ("{conf: {spark.authenticate.secret: hunter2}}", "spark-defaults.conf"),
    ],
)
def test_a_bad_setting_is_a_problem_that_quotes_no_secret(small, spark, message):
    (problem,) = small(f"spark: {spark}").validate().problems
    assert message in problem.message
    assert "hunter2" not in problem.message


def test_a_lost_task_may_be_retried_and_shows_no_java_frames():
    error = faults.of_job(
        Exception(
            "An error occurred while calling o9.collectToPython.\n: org.apache.spark."
            "SparkException: Task 0 failed 4 times\n\tat org.apache.spark.Task.run(Task.scala:1)"
        )
    )
    assert isinstance(error, PassingError)
    assert str(error).startswith("Spark could not finish a task: Task 0 failed 4 times. Nothing")
