"""A change log in memory, for a source that has none."""

from contextlib import contextmanager

import pyarrow as pa

from loadbook.model.changes import Backlog, Changes, Gap, Snapshot, Tail
from loadbook.model.receipt import Position
from loadbook.model.source import Chunk


def place(number):
    return Position("memory", number, str(number))


class MemoryLog:
    """It gives what a test has put in `told`, or else how the table differs from what it was."""

    def __init__(self):
        self.source = None
        self.told = None
        self.states = [{}]  # the table's rows at each position, by key
        self.snapshots = 0
        self.reported = []

    @contextmanager
    def snapshot(self, load, table, request, cancel):
        self.snapshots += 1
        position = self._now(load, table, request, cancel)
        with self.source.plan(load, table, request, cancel) as reading:
            yield Snapshot(reading, position)

    def tail(self, load, table, request, after, supervisor, cancel):
        if self.told is not None:
            self.states.append({})
            return Tail(_raising(self.told), place(len(self.states) - 1), quiet=not self.told)
        position = self._now(load, table, request, cancel)
        old, new = self.states[after.at], self.states[position.at]
        if any(_has_default(old[key], new[key]) for key in old.keys() & new.keys()):
            raise Gap("a column was added with a default")
        gone = [old[key] for key in old.keys() - new.keys()]
        put = [row for key, row in new.items() if key not in old or not _same(old[key], row)]
        changes = [
            Changes(Chunk(_with_columns(row, request.columns)), pa.array([deleted]))
            for rows, deleted in ((gone, True), (put, False))
            for row in rows
        ]
        return Tail(iter(changes), position, quiet=not changes)

    def reached(self, load, stored, through):
        self.reported.append((stored.at, through.at))

    def _now(self, load, table, request, cancel):
        rows = []
        if self.told is None:
            with self.source.plan(load, table, request, cancel) as reading:
                chunks = [one for part in reading.slices for one in self.source.read(part, cancel)]
            rows = [chunk.rows.slice(n, 1) for chunk in chunks for n in range(len(chunk.rows))]
        self.states.append({repr(row.select(load.keys).to_pylist()): row for row in rows})
        return place(len(self.states) - 1)


def _raising(told):
    for changes in told:
        if isinstance(changes, Exception):
            raise changes
        yield changes


def _same(old, new):
    [before], [after] = old.to_pylist(), new.to_pylist()
    return all(before.get(name) == value for name, value in after.items())


def _has_default(old, new):
    return any(new[name][0].is_valid for name in new.schema.names if name not in old.schema.names)


def _with_columns(row, names):
    return pa.record_batch({n: row[n] if n in row.schema.names else pa.nulls(1) for n in names})


class MemoryChangeLog:
    """The same as a connection's ChangeLog, which forgets what has been acknowledged."""

    def __init__(self, on_read):
        self.log, self.on_read, self.acknowledged = MemoryLog(), on_read, 0
        self.snapshot = self.log.snapshot

    def opened(self, connection, access, source, name):
        self.log.source = source
        return self

    @property
    def end(self):
        return place(len(self.log.states) - 1)

    def read(self, loads, since, folder, cancel):
        return self

    def covers(self, load, after):
        return True

    def tail(self, load, table, request, after, cancel):
        if after.at < self.acknowledged:
            raise Gap("that part of the log was let go")
        tail = self.log.tail(load, table, request, after, None, cancel)

        def changes():
            yield from tail.changes
            self.on_read()

        return Tail(changes(), tail.position, tail.quiet)

    def acknowledge(self, position):
        self.acknowledged = max(self.acknowledged, position.at)

    def backlog(self, since):
        return Backlog(self.end)

    def close(self):
        pass
