"""One call's Spark session, started when first needed, and the jobs that run in it.

Jobs use only the DataFrame API, which classic and Spark Connect sessions both have."""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Self, TypeVar

from loadbook.engine.spark import faults, sessions
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.spec.spark import Spark
from loadbook.spec.values import format_duration

Result = TypeVar("Result")

_LOOK_SECONDS = 0.25
_ENDING_SECONDS = 10  # a server that has gone away would keep a cancel or a stop waiting
_START_SECONDS = 120  # at least, however short `wait` is


class Cluster:
    """Any thread may use it. Make it in the caller's thread, where a notebook's session is."""

    def __init__(self, spec: Spark | None, folder: Path) -> None:
        self.spec = spec or Spark()
        self._log = folder / ".loadbook" / "spark.log"
        self._lock = threading.Lock()
        self._starting: Future[Any] | None = None
        self._deadline = 0.0  # for that start
        self._refusal: str | None = None  # so that each further load does not sit out `wait`
        self._lent = sessions.active_session()
        if (
            self._lent is None
            or sessions.OWN.is_ours(self._lent)
            or not sessions.is_alive(self._lent)
        ):
            self._lent = None
            sessions.check_installed(self.spec.master)
        else:
            sessions.check_master(self._lent, self.spec.master)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._starting:
            self._starting.add_done_callback(_give_back)

    def name(self, cancel: Cancel) -> str:
        session = self._session(cancel)
        if sessions.is_connect(session):
            return "a Spark Connect session"
        return f"{session.sparkContext.master}, application {session.sparkContext.applicationId}"

    def run(
        self, task: Callable[[int], bytes], copies: int, description: str, cancel: Cancel
    ) -> list[bytes]:
        """One answer for each copy, however often Spark had to run it."""
        session, tag = self._session(cancel), f"loadbook-{uuid.uuid4().hex}"
        job = apart(lambda: _collect(session, task, copies, tag, description))
        try:
            self._watch(session, job, cancel)
            return job.result()
        except LoadbookError:
            raise
        except Exception as error:
            if not sessions.is_alive(session):
                raise faults.of_ending(None if session is self._lent else self._log) from None
            raise faults.of_job(error) from None
        finally:
            if not job.done():
                wait([apart(lambda: _cancel(session, tag, job))], _ENDING_SECONDS)

    def _watch(self, session: Any, job: Future[list[bytes]], cancel: Cancel) -> None:
        served_at = time.monotonic()
        while not wait([job], _LOOK_SECONDS).done:
            cancel.check()
            if _has_executors(session):
                served_at, self._refusal = time.monotonic(), None
            elif self._refusal or time.monotonic() - served_at > self.spec.wait.total_seconds():
                self._refusal = (
                    f"Spark at {session.sparkContext.master} offered no executor for "
                    f"{format_duration(self.spec.wait)}. Check that it has live workers with free "
                    "cores and `spark.executor.memory` to spare, and that they can reach this "
                    "machine (`spark.driver.host`). If they are slow to start, raise `spark.wait`."
                )
                raise LoadbookError(self._refusal)

    def _session(self, cancel: Cancel) -> Any:
        if self._lent is not None:
            return self._lent
        with self._lock:
            if self._starting and self._starting.done() and _is_worth_another(self._starting):
                self.__exit__()
                self._starting = None
            if self._starting is None:
                self._starting = apart(lambda: sessions.OWN.take(self.spec, self._log))
                self._deadline = time.monotonic() + max(
                    self.spec.wait.total_seconds(), _START_SECONDS
                )
            starting = self._starting
        while not wait([starting], _LOOK_SECONDS).done:
            cancel.check()
            if time.monotonic() > self._deadline:
                raise PassingError(
                    f"The Spark session has not started in time. See {self._log}, and raise "
                    "`spark.wait` if the cluster is only slow."
                )
        try:
            return starting.result()
        except LoadbookError:
            raise
        except Exception as error:
            raise faults.of_start(error, self._log) from None


def _give_back(started: Future[Any]) -> None:
    if not started.exception():
        wait([apart(sessions.OWN.give_back)], _ENDING_SECONDS)


def _is_worth_another(started: Future[Any]) -> bool:
    """A start that failed for good is not tried again for each further load."""
    if error := started.exception():
        return isinstance(error, PassingError)
    return not sessions.is_alive(started.result())


def apart(work: Callable[[], Result]) -> Future[Result]:
    """In a thread that cannot hold up the end of the process, as a pool's would."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="spark", daemon=True).start()
    return future


def _collect(
    session: Any, task: Callable[[int], bytes], copies: int, tag: str, description: str
) -> list[bytes]:
    from pyspark.sql.types import BinaryType

    udf: Any
    if sessions.is_connect(session):
        from pyspark.sql.connect.functions import udf

        session.addTag(tag)
    else:
        from pyspark.sql.functions import udf

        session.sparkContext.setJobGroup(tag, description, interruptOnCancel=True)
    call = udf(task, BinaryType(), useArrow=False).asNondeterministic()
    answers = session.range(0, copies, 1, copies).select(call("id")).collect()
    return [bytes(answer[0]) for answer in answers]


def _cancel(session: Any, tag: str, job: Future[list[bytes]]) -> None:
    while not job.done():  # Spark ignores a cancel that overtakes its job
        if sessions.is_connect(session):
            session.interruptTag(tag)
        else:
            session.sparkContext.cancelJobGroup(tag)
        wait([job], _LOOK_SECONDS)


def _has_executors(session: Any) -> bool:
    """True where the session does not tell."""
    try:
        context = session.sparkContext._jsc.sc()
        # The driver is listed too.
        return bool(context.isLocal() or len(context.statusTracker().getExecutorInfos()) > 1)
    except Exception:
        return True
