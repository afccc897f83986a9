"""A database's ChangeLog, and copies of its tables kept in dictionaries by following it."""

import json
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from loadbook.model.cancel import Cancel
from loadbook.model.changes import Emptied
from loadbook.model.nameless import NamelessFile
from loadbook.model.source import Request
from loadbook.shaping.convert import convert
from loadbook.sources.changes import open_log
from loadbook.spec.connections import connection_from
from tests.sources.harness import Harness, load_of


class Logged:
    def __init__(self, database, folder, name=None):
        self.database = database
        self.execute, self.query = database.execute, database.query
        self.name = name or f"loadbook_{database.database}"
        self.folder = folder
        self.harness = Harness(database.connection, database.execute, folder)
        self.source = self.harness.source()
        connection = connection_from(database.connection)
        log = open_log(connection, self.harness.access, self.source, self.name)
        self.log = self.harness.opened.enter_context(closing(log))

    def close(self):
        self.harness.opened.close()

    @contextmanager
    def transaction(self):
        """Gives a function that runs a statement. Commits at the end of the block."""
        with closing(self.database.connect(autocommit=False)) as session:
            yield session.cursor().execute
            session.commit()

    def follow(self, table, keys=("id",), **asked):
        copy = Copy(self, table, keys, **asked)
        copy.snapshot()
        return copy

    def inspect(self, table, keys=("id",), **fields):
        return self.log.inspect([Copy(self, table, keys, **fields).load])

    def read(self, *copies, cancel=None):
        since = min((copy.position for copy in copies), key=lambda position: position.at)
        file = self.harness.opened.enter_context(closing(NamelessFile(self.folder)))
        return self.log.read([copy.load for copy in copies], since, file, cancel or Cancel())


class Copy:
    """It is strict: to delete a row that it lacks is a sign of a gap or an overlap."""

    def __init__(self, logged, table, keys, as_text=(), readers=1, **fields):
        self.logged, self.keys = logged, tuple(keys)
        self.load = load_of(table, pattern="cdc_merge", keys=self.keys, **fields)
        self._asked = {"as_text": frozenset(as_text), "readers": readers}
        self.rows, self.position = {}, None
        self.applied = []  # by the last catch_up

    def snapshot(self, meanwhile=lambda: None):
        table, request = self._described()
        with self.logged.log.snapshot(self.load, table, request, Cancel()) as taken:
            meanwhile()
            self.rows = self._read(taken.reading, table, request)
        self.slices = len(taken.reading.slices)
        self._keep(taken.position)

    def catch_up(self, stretch=None):
        """Returns how many changes there were."""
        stretch = stretch or self.logged.read(self)
        assert stretch.covers(self.load, self.position)
        table, request = self._described()
        tail = stretch.tail(self.load, table, request, self.position, Cancel())
        self.applied = list(tail.changes)
        assert not (tail.quiet and self.applied)
        assert tail.position.at >= self.position.at
        for changes in self.applied:
            if isinstance(changes, Emptied):
                self.rows.clear()
            else:
                self._apply(changes, table, request)
        self._keep(tail.position)
        return sum(len(one.chunk.rows) for one in self.applied if not isinstance(one, Emptied))

    def assert_equal(self):
        table, request = self._described()
        with self.logged.source.plan(self.load, table, request, Cancel()) as reading:
            expected = self._read(reading, table, request)
        names = request.columns
        assert {key: {n: row.get(n) for n in names} for key, row in self.rows.items()} == expected

    def values(self, name):
        return {key[0]: row.get(name) for key, row in self.rows.items()}

    def _keep(self, position):
        """As a receipt would."""
        self.position = replace(position, facts=json.loads(json.dumps(position.facts)))

    def _described(self):
        table = self.logged.source.describe(self.load)
        names = tuple(c.name for c in table.columns if c.name not in self.load.drop)
        return table, Request(names, **self._asked)

    def _read(self, reading, table, request):
        chunks = [c for piece in reading.slices for c in self.logged.source.read(piece, Cancel())]
        rows = [row for chunk in chunks for row in _plain(chunk.rows, table, request)]
        return {self._key(row): row for row in rows}

    def _key(self, row):
        return tuple(row[key] for key in self.keys)

    def _apply(self, changes, table, request):
        assert tuple(changes.chunk.rows.schema.names) == request.columns
        rows = _plain(changes.chunk.rows, table, request)
        deleted = changes.deleted.to_pylist() if changes.deleted else [False] * len(rows)
        former = _plain(changes.former, table, request) if changes.former else rows
        unsent = {name: flags.to_pylist() for name, flags in changes.unsent.items()}
        for place, row in enumerate(rows):
            if deleted[place]:
                del self.rows[self._key(row)]
                continue
            was = self._key(former[place])
            moved = was != self._key(row) and any(part is not None for part in was)
            before = self.rows.pop(was) if moved else self.rows.get(self._key(row))
            kept = {name: before[name] for name, flags in unsent.items() if flags[place]}
            self.rows[self._key(row)] = row | kept


def _plain(batch, table, request):
    batch.validate(full=True)
    kinds = {c.name: pa.string() if c.name in request.as_text else c.type for c in table.columns}
    columns = []
    for name in batch.schema.names:
        assert batch[name].type in (kinds[name], pa.string())
        converted = convert(batch[name], kinds[name])
        assert converted.misfits is None
        columns.append(_comparable(converted.values))
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _comparable(values):
    """Times as numbers, which Python has for any year, and floats as text, so NaN equals NaN."""
    if pa.types.is_list(values.type):
        return [_comparable(one.values) if one.is_valid else None for one in values]
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if pa.types.is_date(values.type) else pa.int64())
    elif pa.types.is_floating(values.type):
        values = values.cast(pa.string())
    return values.to_pylist()
