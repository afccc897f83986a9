"""Start a server in a folder of its own, wait until it answers, and always stop it."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
START_SECONDS = 120
PORT_TRIES = 3


def unprivileged():
    """Popen arguments for a server that refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def server_folder(name, account=None):
    folder = Path(tempfile.mkdtemp(prefix=f"loadbook-{name}-"))
    try:
        if account:
            os.chown(folder, account["user"], account["group"])
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def prepare(command, folder, account=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **(account or {}))
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


@contextmanager
def serving(command_for, probe, folder, *, env=None, account=None, stop_signal=signal.SIGKILL):
    """Yield the port of a running `command_for(port)`, once `probe(port)` no longer raises."""
    log = folder / "server.log"
    # Another process may take the port between our choosing it and the server's binding it.
    for _ in range(PORT_TRIES):
        port = _free_port()
        order = {
            "command": [str(word) for word in command_for(port)],
            "account": account or {},
            "stop_signal": int(stop_signal),
            "folder": str(folder),
        }
        with _guarded(order, log, env or {}) as guard:
            if _answers(guard, probe, port, log):
                yield port
                return
    raise RuntimeError(f"{order['command'][0]} did not start:\n{log.read_text()}")


@contextmanager
def _guarded(order, log, env):
    with log.open("ab") as output:
        guard = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("guard.py"), json.dumps(order)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=order["folder"],
            env=os.environ | env,
            start_new_session=True,  # a test that signals its process group spares the server
        )
    try:
        yield guard
    finally:
        with suppress(BrokenPipeError):
            guard.communicate(b".")
        guard.wait()


def _answers(guard, probe, port, log):
    deadline = time.monotonic() + START_SECONDS
    while guard.poll() is None:
        try:
            probe(port)
        except Exception as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"The server never answered:\n{log.read_text()}") from error
            time.sleep(0.1)
        else:
            return True
    return False


def _free_port():
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return listener.getsockname()[1]
