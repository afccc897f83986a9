"""Find out soon that a master URL is wrong. Spark itself would try for minutes."""

import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loadbook.errors import LoadbookError, Unreachable

_SECONDS = 5
_LOOK_SECONDS = 0.25
_CONNECT_PORT = 15002


def knock(master: str) -> None:
    if not (addresses := _addresses(master)):
        return
    cause = ""
    for address in addresses:
        host, _, port = address.rpartition(":")
        host, port = (host, port) if port.isdigit() else (address, str(_CONNECT_PORT))
        try:
            socket.create_connection((host.strip("[]"), int(port)), _SECONDS).close()
        except (OSError, OverflowError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        else:
            return
    raise Unreachable(
        f"The Spark master at {','.join(addresses)} does not answer ({cause}). Check "
        "`spark.master` and the network, or run with `--engine local`."
    )


@contextmanager
def unless_turned_away(master: str, jvm: "subprocess.Popen[bytes]", log: Path) -> Iterator[None]:
    """End a JVM that has only just been started, once every address has refused it.

    Its log tells that. A question of our own would be an error in a real master's log."""
    addresses, ended, refused = _addresses(master), threading.Event(), threading.Event()

    def watch() -> None:
        while addresses and not ended.wait(_LOOK_SECONDS):
            said = log.read_text(errors="replace") if log.is_file() else ""
            if all(f"Failed to connect to master {address}" in said for address in addresses):
                refused.set()
                jvm.kill()
                return

    threading.Thread(target=watch, name="spark", daemon=True).start()
    try:
        yield
    except Exception:
        if not refused.is_set():
            raise
    finally:
        ended.set()
    if refused.is_set():
        jvm.wait()
        raise LoadbookError(
            f"What listens at {','.join(addresses)} does not answer as a Spark master. Give "
            "`spark.master` the URL at the top of the master's web page, usually with port 7077. "
            f"If that is it, check Spark's version and authentication: see {log}."
        )


def _addresses(master: str) -> list[str]:
    scheme, _, rest = master.partition("://")
    return rest.partition("/")[0].split(",") if scheme in ("spark", "sc") else []
