"""The command line: it parses, calls the Python API and renders."""

import gc
import io
import os
import sys

from loadbook.importing import hide_pandas


def tune_process() -> None:
    """For a process that is loadbook's own, before its imports."""
    gc.set_threshold(20_000)  # imports make many objects, and no garbage
    hide_pandas()
    # Arrow's allocator would hand freed pages back at once, and fetch them again for each batch.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # a scheduler may have closed it
            setattr(sys, name, io.StringIO())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may be beyond the terminal's encoding
            stream.reconfigure(errors="backslashreplace")


def main() -> None:
    tune_process()
    from loadbook.cli.app import execute

    status = execute(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # its reader has left; Python would complain of that on the way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # spares the way out a search for garbage
    sys.exit(status)
