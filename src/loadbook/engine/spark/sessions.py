"""Find the active Spark session, or start one. Only one that was started here is ever stopped."""

import importlib.util
import logging
import os
import shutil
import sys
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from loadbook.engine.spark.knocking import knock, unless_turned_away
from loadbook.errors import LoadbookError, import_extra
from loadbook.importing import IMPORTING, allow_pandas
from loadbook.spec.spark import Spark

_CONNECT_TRIES = 5
_DEFAULTS = {
    "spark.app.name": "loadbook",
    "spark.ui.showConsoleProgress": "false",
    # The driver remembers every job for its UI, and a big load has thousands.
    "spark.ui.retainedJobs": "100",
    "spark.ui.retainedStages": "100",
    "spark.sql.ui.retainedExecutions": "100",
}
# Under the 20 s after which Spark tries a silent master again, with no word in its log.
_STANDALONE = {"spark.rpc.lookupTimeout": "15s"}
_ON_THIS_MACHINE = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def is_connect(session: Any) -> bool:
    """A Spark Connect session has no context, and no JVM on this side."""
    return ".connect." in type(session).__module__


def is_alive(session: Any) -> bool:
    try:
        return is_connect(session) or not session.sparkContext._jsc.sc().isStopped()
    except Exception:  # its JVM is gone
        return False


def active_session() -> Any:
    for name in ("pyspark.sql.connect.session", "pyspark.sql.session"):
        if module := sys.modules.get(name):
            with suppress(Exception):  # there is none, which each version tells in its own way
                return module.SparkSession.getActiveSession() or module.SparkSession.active()
    return None


def check_master(session: Any, master: str | None) -> None:
    if master and not is_connect(session) and session.sparkContext.master != master:
        raise LoadbookError(
            f"`spark.master` is {master}, but this process already has a Spark session on "
            f"{session.sparkContext.master}. Remove `master` to use that session, or stop it."
        )


def check_installed(master: str | None) -> None:
    if importlib.util.find_spec("pyspark") is None:
        import_extra("pyspark", extra="spark")
    if _connect_url(master) or _is_submitted():
        return
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(home, "bin")) if home else None):
        where = f"in JAVA_HOME ({home})" if home else "on PATH"
        raise LoadbookError(
            f"Spark needs Java, and there is no `java` {where}. Install Java 17 or 21 and set "
            "JAVA_HOME, or run with `--engine local`."
        )


class OwnSession:
    """A process can have one Spark context, so batches that run side by side share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._session: Any = None
        self._users = 0

    def is_ours(self, session: Any) -> bool:
        return self._lock.locked() or session is self._session  # or one is on its way

    def take(self, spec: Spark, log: Path) -> Any:
        with self._lock:
            if self._session is None or not is_alive(self._session):
                self._stop()
                self._session = _start(spec, log)
            check_master(self._session, spec.master)
            self._users += 1
            return self._session

    def give_back(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stop()

    def _stop(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            with suppress(Exception):  # its JVM may be gone
                session.stop()


OWN = OwnSession()


def _connect_url(master: str | None) -> str | None:
    url = master or os.environ.get("SPARK_REMOTE", "")
    return url if url.startswith("sc://") else None


def _is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ  # by spark-submit, which has chosen the master


def _start(spec: Spark, log: Path) -> Any:
    url = _connect_url(spec.master)
    knock(url or spec.master or "")
    if url:
        allow_pandas()
    with IMPORTING:
        from pyspark import SparkConf, SparkContext
        from pyspark.java_gateway import launch_gateway
        from pyspark.sql import SparkSession

    if url:
        return _connect(SparkSession.builder.remote(url), spec.conf)
    logging.getLogger().addFilter(_is_not_py4js)
    properties = {} if _is_submitted() else dict(_DEFAULTS)
    if master := spec.master or (None if _is_submitted() else "local[*,2]"):
        properties |= _ON_THIS_MACHINE if master.startswith("local") else {}
        properties |= _STANDALONE if master.startswith("spark://") else {}
        properties["spark.master"] = master
    jvm = getattr(SparkContext._gateway, "proc", None)
    if jvm and jvm.poll() is not None:  # it has died, and pyspark would go on calling it
        SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
        SparkSession._instantiatedSession = SparkSession._activeSession = None
    conf = SparkConf().setAll(list((properties | spec.conf).items()))
    watched: AbstractContextManager[None] = nullcontext()
    if SparkContext._gateway is None:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as output:
            # Apart from our output and our signals. It ends when this process does.
            apart = {"stdout": output, "stderr": output, "start_new_session": True}
            gateway = launch_gateway(conf, apart)  # type: ignore[no-untyped-call]
        SparkContext._ensure_initialized(gateway=gateway)
        if gateway.proc:
            watched = unless_turned_away(master or "", gateway.proc, log)
    with watched:
        context = SparkContext(conf=conf)
    if listener := getattr(context, "_accumulatorServer", None):
        listener.handle_error = lambda *_: None  # it would print a traceback if the JVM died
    context.pythonExec = (
        context.getConf().get("spark.pyspark.python")
        or os.environ.get("PYSPARK_PYTHON")
        or sys.executable
    )
    return SparkSession(context)


def _is_not_py4js(record: logging.LogRecord) -> bool:
    """It logs a traceback to the root logger when its JVM dies, and then raises the same."""
    return Path(record.pathname).parent.name != "py4j"


def _connect(builder: Any, conf: dict[str, str]) -> Any:
    try:
        from pyspark.sql.connect.client.retries import DefaultPolicy

        session = builder.create()
    except ImportError as error:
        raise LoadbookError(
            f"Spark Connect needs more packages ({error}). Install them with: "
            'pip install "pyspark[connect]"'
        ) from None
    # By default, the client tries for ten minutes.
    session.client.set_retry_policies([DefaultPolicy(max_retries=_CONNECT_TRIES)])
    _ = session.version  # its first request
    for name, value in conf.items():
        session.conf.set(name, value)
    return session
