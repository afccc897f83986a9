"""What runs on an executor.

A fault comes back as an answer, never as an exception: Spark would log it, and try again."""

import hashlib
import importlib.metadata
import os
import pickle
import socket
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from loadbook.engine.spark.parcels import Depot, Packer, Unpacker
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access, Secrets
from loadbook.model.cancel import Cancel
from loadbook.sources import open_source
from loadbook.spec.connections import Connection
from loadbook.spec.values import Secret
from loadbook.targets.delta.staging import LakeStaging

LOOK_SECONDS = 1.0  # between a task's looks at whether the driver still waits for it
_GIVEN_UP = "The driver no longer waits for this task."


@dataclass(frozen=True)
class Done:
    """All that comes back through Spark. The result itself lies in the depot."""

    host: str
    result: str
    digest: str  # so that the driver unpickles only what the task wrote
    parcels: list[str]
    staged: list[str]


@dataclass(frozen=True)
class Sent:
    """A secret store that holds what one load needs."""

    values: Mapping[str, str] = field(repr=False)

    def __call__(self, name: str) -> str:
        return self.values[name]


@dataclass(frozen=True)
class Errand:
    secrets: Secrets
    depot: Callable[[Secrets], Depot]
    target: str  # the connection's name
    work: bytes


def task_for(errand: Errand) -> Callable[[int], bytes]:
    """Spark ships a nested function's code, so this one runs even where loadbook is missing.
    It must name nothing of this module."""
    order, wanted, module = pickle.dumps(errand), _version(), __name__

    def loadbook(_: int) -> bytes:
        import importlib.metadata
        import pickle
        import socket
        import sys

        try:
            if (found := importlib.metadata.version("loadbook")) == wanted:
                answer: bytes = importlib.import_module(module).serve(order)
                return answer
            lack = f"has loadbook {found}"
        except ImportError as error:
            is_absent = error.name == "loadbook"
            lack = "has no loadbook" if is_absent else f"cannot import loadbook ({error})"
        return pickle.dumps(
            f"The Spark executor on {socket.gethostname()} {lack} in {sys.executable}, and the "
            f"driver has {wanted}. Install the same version and extras on every worker, or name "
            "another interpreter as `spark.pyspark.python` under `spark.conf`."
        )

    return loadbook


@cache
def _version() -> str:
    return importlib.metadata.version("loadbook")


def serve(order: bytes) -> bytes:
    """A pickled Done or error."""
    errand: Errand = pickle.loads(order)
    depot = None
    try:
        depot = errand.depot(errand.secrets)
        return pickle.dumps(_run(errand, depot))
    except BaseException as error:  # a Rust panic is not an Exception
        return pickle.dumps(_told((depot and depot.lake.explain(error)) or error, errand.secrets))


def _run(errand: Errand, depot: Depot) -> Done:
    with blaming(f"cannot use the target {errand.target!r}", depot):
        if not depot.is_open():
            raise LoadbookError(
                f"It does not see the driver's files in {depot.lake.uri(depot.folder)}. Put the "
                "lake in an object store, or on a disk that every worker mounts at that path."
            )
    # Spark clears its own folders away, even after a killed task.
    spark_folder = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=spark_folder)))
        mine = stack.enter_context(_one_try(depot))
        cancel = stack.enter_context(_while_wanted(depot))
        work = Unpacker(errand.work, mine, scratch, _own(errand.secrets, mine, stack)).load()
        packer, name = Packer(mine, scratch), mine.new_name()
        result = packer.pack(work(cancel))
        depot.lake.write(name, result)
    digest = hashlib.sha256(result).hexdigest()
    return Done(socket.gethostname(), name, digest, packer.sent, packer.staged)


@contextmanager
def _one_try(depot: Depot) -> Iterator[Depot]:
    """Names of its own, by which it finds its files even if it ends half way."""
    mine = replace(depot, prefix=f"{depot.prefix}-{uuid.uuid4().hex[:12]}")
    try:
        yield mine
    finally:
        if not depot.is_open():  # the driver may have swept up already
            mine.sweep()
            raise PassingError(_GIVEN_UP)


def _own(secrets: Secrets, depot: Depot, stack: ExitStack) -> dict[str, Callable[..., Any]]:
    """What takes the place of the driver's objects: see `SparkCrew._stand_in`."""

    def source(name: str, connection: Connection, folder: Path) -> object:
        with blaming(f"cannot use the source {name!r}"):
            opened = open_source(connection, Access(name, folder, secrets))
        return stack.enter_context(closing(opened))

    def masking(around: Any, key: Secret, digest: str) -> object:
        with blaming("cannot mask"):
            around = replace(around, mask_key=secrets.reveal(key).encode())
            if around.mask_key_digest != digest:
                raise LoadbookError(f"Its {key.secret} is not the driver's. Make them the same.")
        return around

    return {
        "lake": lambda: depot.lake,
        "staging": lambda partitions: LakeStaging(
            depot.lake, depot.folder, partitions, depot.prefix
        ),
        "source": source,
        "masking": masking,
    }


@contextmanager
def blaming(what: str, depot: Depot | None = None) -> Iterator[None]:
    """For what has just worked on the driver, so that the fault lies with this machine."""
    try:
        yield
    except Exception as error:
        fault = (depot and depot.lake.explain(error)) or error
        if not isinstance(fault, LoadbookError):
            raise
        kind = PassingError if isinstance(fault, PassingError) else LoadbookError
        raise kind(
            f"The Spark executor on {socket.gethostname()} {what}, though the driver can. {fault}"
        ) from None


@contextmanager
def _while_wanted(depot: Depot) -> Iterator[Cancel]:
    """Spark only kills a task, which would leave its query running at the source."""
    cancel, ended = Cancel(), threading.Event()

    def watch() -> None:
        while not ended.wait(LOOK_SECONDS):
            with suppress(OSError):
                if not depot.is_open():
                    cancel.fire(_GIVEN_UP)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield cancel
    finally:
        ended.set()


def _told(error: BaseException, secrets: Secrets) -> Exception:
    """A plain error of the same kind, which holds no secret and surely pickles."""
    for kind in (PassingError, LoadbookError, FileNotFoundError):
        if isinstance(error, kind):
            return kind(secrets.redact(str(error)))
    what = traceback.format_exception_only(error)[0].strip()
    told = RuntimeError(secrets.redact(f"on the Spark executor on {socket.gethostname()}: {what}"))
    told.add_note(secrets.redact("".join(traceback.format_exception(error))))
    return told
