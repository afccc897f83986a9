"""Who is at work: the user, the git commit, and the process, which others may find dead."""

import getpass
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

_START_TOLERANCE_SECONDS = 1.5  # Linux reports its boot time in whole seconds


@dataclass(frozen=True)
class Process:
    host: str
    pid_space: str  # processes that share it mean the same process by the same pid
    pid: int
    process_started: float

    @classmethod
    def this(cls) -> "Process":
        return cls(socket.gethostname(), _pid_space(), os.getpid(), _started(psutil.Process()))

    def is_seen_dead(self) -> bool:
        """False where this host cannot tell: the heartbeat then decides."""
        if self.pid_space != _pid_space():
            return False
        if not psutil.pid_exists(self.pid):
            return True
        try:
            found = psutil.Process(self.pid)
            reused = abs(_started(found) - self.process_started) > _START_TOLERANCE_SECONDS
            return reused or found.status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
        except psutil.ZombieProcess:
            return True
        except psutil.Error:  # it has just ended, or is another user's and hidden
            return not psutil.pid_exists(self.pid)


def _pid_space() -> str:
    """A host name is not enough: containers may share one and still number their own pids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _started(process: psutil.Process) -> float:
    """Linux derives the time from the boot time, which moves when the clock is set."""
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def git_commit(folder: Path) -> str | None:
    """The checked-out commit, with `-dirty` if tracked files in the folder differ from it."""

    def git(*arguments: str) -> "subprocess.CompletedProcess[bytes]":
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=10)

    try:
        head = git("rev-parse", "--verify", "HEAD")
        if head.returncode:
            return None
        dirty = git("status", "--porcelain", "--untracked-files=no", "--", ".").stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return head.stdout.decode().strip() + ("-dirty" if dirty else "")
