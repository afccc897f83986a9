"""Run a server until standard input gives a byte or ends, then stop it and remove its folder.

The pipe ends however its owner does, so even `kill -9` of a test run leaves no server behind.
"""

import json
import select
import shutil
import subprocess
import sys

from_owner = sys.stdin.fileno()
order = json.loads(sys.argv[1])
server = subprocess.Popen(order["command"], stdin=subprocess.DEVNULL, **order["account"])
while not select.select([from_owner], [], [], 0.1)[0]:
    if server.poll() is not None:
        sys.exit("The server ended by itself.")
server.send_signal(order["stop_signal"])
try:
    server.wait(20)
except subprocess.TimeoutExpired:
    server.kill()
    server.wait()
shutil.rmtree(order["folder"], ignore_errors=True)
