import subprocess
import sys
from dataclasses import replace

import psutil

from loadbook.control import identity
from loadbook.control.identity import Process
from tests.control.world import until


def test_a_process_is_alive_until_killed_even_if_nobody_collects_it():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        found = psutil.Process(child.pid)
        process = replace(Process.this(), pid=child.pid, process_started=identity._started(found))
        assert not process.is_seen_dead()
        child.kill()
        until(lambda: found.status() == psutil.STATUS_ZOMBIE)
        assert process.is_seen_dead()
    assert process.is_seen_dead()


def test_a_reused_pid_is_not_the_old_process():
    this = Process.this()
    assert not this.is_seen_dead()
    assert replace(this, process_started=this.process_started - 60).is_seen_dead()


def test_a_container_with_the_same_host_name_is_not_judged_by_our_pids():
    ours = replace(Process.this(), process_started=-60)
    assert ours.is_seen_dead()
    assert not replace(ours, pid_space="another namespace").is_seen_dead()
