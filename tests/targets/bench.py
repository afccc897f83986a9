"""Drive a target through its protocol, as the engine does."""

import uuid
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Receipt
from loadbook.model.target import PLACE, Change, Ends, Opening, Scope
from loadbook.secrets import open_secrets
from loadbook.spec.connections import connection_from
from loadbook.spec.project import SecretStore
from loadbook.targets import open_target


def access_in(folder):
    return Access("out", folder, open_secrets(SecretStore(), folder))


def target_for(fields, folder):
    return open_target(connection_from(fields), access_in(folder))


def next_receipt(table, job="job"):
    sequence = table.receipt.sequence + 1 if table.receipt else 1
    return Receipt(sequence, "p", "dev", job, "b", "2031-01-01", 1, uuid.uuid4().hex, "2031-01-01")


def commit(table, change, recheck=lambda: None):
    receipt = next_receipt(table)
    table.commit(change, receipt, recheck)
    return receipt


def adding(table, rows, **more):
    return Change(rows.schema, table.staging(rows.schema).write(rows.to_batches()), **more)


def scan(table, columns=None, scope=None):
    columns = table.schema.names if columns is None else columns
    fields = [*(table.schema.field(name) for name in columns), pa.field(PLACE, pa.int64())]
    return pa.Table.from_batches(table.scan(columns, scope or Scope()), pa.schema(fields))


def numbers(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


class Bench:
    def __init__(self, place, folder):
        self.place, self.folder = place, folder
        self.target = target_for(place.connection, folder)

    @contextmanager
    def open(self, name="t", cancel=None, attempt=None):
        attempt = attempt or uuid.uuid4().hex
        scratch = self.folder / "scratch [a]=*" / attempt
        scratch.mkdir(parents=True)
        with self.target.open(Opening(name, attempt, scratch, cancel or Cancel())) as table:
            yield table

    def add(self, rows, name="t", **more):
        with self.open(name) as table:
            return commit(table, adding(table, rows, **more))

    def receipt(self, name="t"):
        with self.open(name) as table:
            return table.receipt

    def ids(self, name="t"):
        return sorted(self.place.read(name)["id"].to_pylist())

    def ends(self, table, keys, meant=lambda row: True, **more):
        """Ends for the held rows that have one of these keys."""
        found = scan(table, scope=Scope(keys=keys))
        wanted = keys.to_pylist()
        mask = [
            {name: row[name] for name in keys.column_names} in wanted and meant(row)
            for row in found.to_pylist()
        ]
        rows = found.filter(pa.array(mask, pa.bool_())).select([*keys.column_names, PLACE])
        file = self.folder / f"{uuid.uuid4().hex}.parquet"
        pq.write_table(rows.sort_by(PLACE), file)
        return Ends(file, rows.num_rows, tuple(keys.column_names), **more)
