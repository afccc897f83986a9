"""A source from another package, whose faults are told as that package's and not as ours."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import EntryPoint
from typing import Any, TypeVar

from loadbook.errors import blaming_plugin
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.source import Chunk, Column, Description, Reading, Request, Source, streaming
from loadbook.spec.base_connection import Connection
from loadbook.spec.jobs import Load

Value = TypeVar("Value")


class PluginSource:
    def __init__(self, entry: EntryPoint, connection: Connection, access: Access) -> None:
        self._entry, self._access = entry, access
        with self._guard("open"):
            self._source: Source = entry.load()(connection, access)

    def discover(self, schema: str | None = None) -> list[Description]:
        with self._guard("list the tables of"):
            return [_described(one) for one in self._source.discover(schema)]

    def describe(self, load: Load) -> Description:
        with self._guard(f"describe {load.table!r} in"):
            return _described(self._source.describe(load))

    @contextmanager
    def plan(
        self, load: Load, table: Description, request: Request, cancel: Cancel
    ) -> Iterator[Reading]:
        with ExitStack() as stack:
            with self._guard("plan a read of"):
                planned = self._source.plan(load, table, request, cancel)
                reading = planned.__enter__()

            @stack.push
            def end(kind: Any, error: Any, trace: Any) -> None:
                with self._guard("end a read of"):  # it sees our errors, and cannot swallow them
                    planned.__exit__(kind, error, trace)

            with self._guard("plan a read of"):
                _a(Reading, reading)
            yield reading

    def read(self, piece: Any, cancel: Cancel) -> Iterator[Chunk]:
        with self._guard("read from"), streaming(self._source.read(piece, cancel)) as chunks:
            for chunk in chunks:
                yield _a(Chunk, chunk)

    def close(self) -> None:
        with self._guard("close"):
            self._source.close()

    def _guard(self, doing: str) -> AbstractContextManager[None]:
        what = f"{doing} connection {self._access.name!r}"
        return blaming_plugin(self._entry.value, what, self._access.secrets.redact)


def _a(kind: type[Value], given: object) -> Value:
    if not isinstance(given, kind):
        raise TypeError(f"it gave a {type(given).__name__} in place of a {kind.__name__}")
    return given


def _described(given: object) -> Description:
    table = _a(Description, given)
    for column in table.columns:
        _a(Column, column)
    return table
