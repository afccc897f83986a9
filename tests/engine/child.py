"""A real run in a process of its own, which halts at a chosen step of job `b` and says so.

Arguments: the folder, the control database as JSON, and the step."""

import json
import os
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

from loadbook.engine import executors
from loadbook.engine.connections import Connections
from loadbook.engine.run import BatchBusy
from tests.control.world import World

folder, address, step = Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]


def halt(cancel):
    print("halted", flush=True)
    if step == "deaf":
        threading.Event().wait(120)
    cancel.sleep(120)


def freeze(database):
    """Between the last look at the lease and the commit, and outside any control transaction."""
    with database._turn:
        print("halted", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        sys.stdin.readline()


class Halting(World):
    @property
    def executor(self):
        connections = Connections(self.control.catalog.current().specs, folder, self.secrets)
        real = executors.local(self.enter_context(connections))

        def work(load, attempt, supervisor, cancel):
            if load.name != "b" or step == "start":
                return real.work(load, attempt, supervisor, cancel)
            if step == "deaf":
                halt(cancel)
            check_lease = supervisor.check_lease

            def just_before_the_commit():
                check_lease()
                if step == "staged":
                    halt(cancel)
                if step == "frozen":
                    supervisor.check_lease = check_lease
                    freeze(self.control.database)

            supervisor.check_lease = just_before_the_commit
            outcome = real.work(load, attempt, supervisor, cancel)
            if step == "committed":
                halt(cancel)
            return outcome

        return replace(real, work=work)


with Halting(folder, None) as world:
    world.address = address
    if step == "start":
        print("halted", flush=True)
        sys.stdin.readline()
    try:
        print(world.run(workers=1).status)
    except BatchBusy:
        print("busy")
