"""One attempt at one load: receipt, slices, shaping, staging, one commit."""

from loadbook.engine.load.attempt import reset_load, run_load
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.preview import Preview, preview

__all__ = ["Ports", "Preview", "preview", "reset_load", "run_load"]
