"""What a Python task or a notebook may ask of the run that it is part of."""

from __future__ import annotations

import operator
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loadbook.errors import LoadbookError, suggest
from loadbook.model.counts import Counts
from loadbook.tasks import END
from loadbook.tasks.line import Order, ask

if TYPE_CHECKING:
    import pyarrow as pa

    from loadbook.spec.base_connection import Connection
    from loadbook.spec.values import Secret
    from loadbook.tasks.session import Session

COUNTS = ("written", *(one.name for one in fields(Counts)))


@cache
def current_task() -> RunningTask:
    """The task that this process runs for."""
    return RunningTask(ask("order"))


class _AskedSecrets:
    def reveal(self, value: str | Secret) -> str:
        return value if isinstance(value, str) else str(ask("secret", value.secret))

    def replace(self, secret: Secret, value: str) -> bool:
        return False

    def redact(self, text: str) -> str:
        return str(ask("redact", text))


class RunningTask:
    """Where a method takes a `connection`, the default is the task's own."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.parameters: Mapping[str, object] = order.parameters
        self.facts: Mapping[str, Any] = order.facts  # all that `{from: ...}` can name
        self.folder: Path = order.folder
        self.ending = threading.Event()  # set when the task is stopped or times out
        self._sessions: list[Session] = []
        self._writes: Counter[tuple[str, str]] = Counter()
        threading.Thread(target=self._end_queries_when_told, daemon=True).start()

    def secret(self, name: str) -> str:
        """A value from the project's store. It is struck from all that loadbook keeps."""
        return str(ask("secret", name))

    def connection(self, name: str | None = None) -> Connection:
        """A connection's fields in this environment, for a library of your own choice."""
        found: Connection = ask("connection", name)[1]
        return found

    @contextmanager
    def connect(self, connection: str | None = None) -> Iterator[Any]:
        """The driver's own DB-API connection, in a transaction that commits if the block ends
        well. Its query is cancelled if the task is ended."""
        with self.session(connection) as session:
            if session.begin:
                session.execute([session.begin])
            yield session.raw
            session.raw.commit()

    def read(
        self, table: str, connection: str | None = None, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """A load's live rows, by the load's name; or any table of a lake or a database."""
        from loadbook.engine.tasking.tables import read_table

        name, spec, table = ask("readable", table, connection)
        rows = read_table(spec, self._access(name), table, columns, self.order.scratch)
        self.count(read=len(rows))
        return rows

    def write(
        self,
        table: str,
        rows: object,
        connection: str | None = None,
        *,
        pattern: str = "full_reload",
        keys: Sequence[str] = (),
    ) -> Counts:
        """Load an Arrow table, a data frame or a list of dicts into a target, in one commit."""
        from loadbook.engine.tasking.tables import Write, write_table

        name, spec, attempt = ask("writable", table, connection)
        self._writes[name, table] += 1
        number = self._writes[name, table]
        write = Write(self.facts["job"], table, pattern, keys, number, ask("settings"))
        counts = write_table(spec, self._access(name), write, rows, attempt, self.order.scratch)
        self.count(**{**asdict(counts), "read": 0})
        return counts

    def count(self, **rows: int) -> None:
        """Add to the attempt's row counts: read, written, inserted, updated, deleted..."""
        for name, number in rows.items():
            if name not in COUNTS:
                raise LoadbookError(f"{name!r} is not a count of rows. {suggest(name, COUNTS)}")
            if not is_count(number):
                raise LoadbookError(f"`{name}` must be a whole number of rows, not {number!r}.")
        plain = {name: operator.index(number) for name, number in rows.items()}
        if (written := plain.pop("written", None)) is not None:
            plain.setdefault("inserted", max(written - plain.get("updated", 0), 0))
        ask("count", Counts(**plain))

    def warn(self, message: str) -> None:
        """Show a line with the run, and keep it with the attempt."""
        ask("note", "warning", str(message))

    @contextmanager
    def session(self, connection: str | None = None) -> Iterator[Session]:
        from loadbook.engine.tasking.drivers import open_session

        name, spec = ask("connection", connection)
        session = open_session(spec, self._access(name))
        self._sessions.append(session)
        try:
            yield session
        finally:
            self._sessions.remove(session)
            with suppress(Exception), closing(session.raw):  # it may be broken, or closed
                session.raw.rollback()

    def _access(self, name: str) -> Any:
        from loadbook.model.access import Access

        return Access(name, self.folder, _AskedSecrets())

    def _end_queries_when_told(self) -> None:
        while self.order.scratch.exists() and not (self.order.scratch / END).exists():
            time.sleep(0.1)
        while True:  # a cancel that comes between two statements is forgotten
            for session in self._sessions.copy():
                with suppress(Exception):
                    session.interrupt()
            self.ending.set()
            time.sleep(0.2)


def is_count(number: Any) -> bool:
    whole = hasattr(type(number), "__index__") and not isinstance(number, bool)
    try:
        return whole and 0 <= operator.index(number) < 2**62
    except TypeError:  # an array
        return False
