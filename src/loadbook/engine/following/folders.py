"""The private folders in which passes over a log lie until their call ends."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from loadbook.control import calls
from loadbook.control.calls import Call
from loadbook.control.database import Database
from loadbook.errors import LoadbookError
from loadbook.sources.changes import log_name


class Folders:
    """Each is named for its call, so that a later call can tell which were left by a kill."""

    def __init__(self, database: Database, call: Call, scratch: Path) -> None:
        self._database = database
        self._call = call
        self._scratch = scratch
        # Another environment may share the folder, and keep its calls in another database.
        self._prefix = log_name(call.scope.project, call.scope.environment, "changes")

    def new(self) -> Path:
        self.remove(own=False)  # a killed pass may be what fills the disk
        self._scratch.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{self._prefix}-{self._call.id}-", dir=self._scratch))

    def remove(self, *, own: bool = True) -> None:
        for folder in list(self._scratch.glob(f"{self._prefix}-*")):
            call = folder.name.split("-")[1]
            if own if call == self._call.id else self._is_gone(call):
                shutil.rmtree(folder, ignore_errors=True)

    def _is_gone(self, call: str) -> bool:
        with suppress(LoadbookError), self._database.write() as db:
            return calls.holder(self._database, db, call) is None
        return False
