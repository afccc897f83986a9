"""Stage rows as Parquet outside the file, then move them in with one transaction."""

import glob
import string
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from loadbook.compare.sums import Sums, Totals, totals
from loadbook.model.access import Access
from loadbook.model.receipt import Receipt
from loadbook.model.target import Capabilities, Change, Opening, Scope
from loadbook.spec.connections import DuckdbConnection
from loadbook.targets import relational as sql
from loadbook.targets.duckdb.file import CATALOG, VECTOR_ROWS, DuckdbFile
from loadbook.targets.relational import DatabaseTable, Held, Stamp, TableName, literal, quote

Session = duckdb.DuckDBPyConnection

TYPES = sql.Types(
    {
        pa.bool_(): "BOOLEAN",
        pa.int8(): "TINYINT",
        pa.int16(): "SMALLINT",
        pa.int32(): "INTEGER",
        pa.int64(): "BIGINT",
        pa.float32(): "FLOAT",
        pa.float64(): "DOUBLE",
        pa.string(): "VARCHAR",
        pa.binary(): "BLOB",
        pa.date32(): "DATE",
        pa.timestamp("us"): "TIMESTAMP",
        pa.timestamp("us", "UTC"): "TIMESTAMP WITH TIME ZONE",
    },
    decimal="DECIMAL",
)
# DuckDB gives a table no lasting id, so the mark of ours is a comment.
_MARK = "loadbook "
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # as DuckDB compares names


class DuckdbTarget:
    capabilities = Capabilities()

    def __init__(self, connection: DuckdbConnection, access: Access) -> None:
        self._file = DuckdbFile(access.name, access.path(connection.path))

    def address(self, table: str) -> str:
        return f"{self._file.path.as_posix()}#{_folded(_parse(table))}"

    def peek(self, table: str) -> None:
        """To read the receipt costs as much as to open the table."""

    @contextmanager
    def open(self, opening: Opening) -> Iterator["DuckdbTable"]:
        try:
            yield DuckdbTable(self._file, opening)
        finally:
            for staged in opening.scratch.glob(f"staged-{opening.attempt}-*.parquet"):
                staged.unlink(missing_ok=True)

    def close(self) -> None:
        """Nothing stays open between visits."""


@dataclass(frozen=True)
class StagedFile:
    path: Path
    columns: tuple[str, ...]
    rows: int
    bytes: int  # in memory


@dataclass(frozen=True)
class DuckdbStaging:
    file: DuckdbFile
    folder: Path
    attempt: str
    schema: pa.Schema

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[StagedFile]:
        path = self.folder / f"staged-{self.attempt}-{uuid.uuid4().hex}.parquet"
        writer, count, size = None, 0, 0
        try:
            for batch in batches:
                if not batch.num_rows:
                    continue
                rows = sql.numbered(batch.select(self.schema.names).cast(self.schema))
                with self.file.explained():
                    writer = writer or pq.ParquetWriter(
                        path, rows.schema, use_dictionary=False, write_statistics=False
                    )
                    writer.write_batch(rows)
                count, size = count + rows.num_rows, size + rows.nbytes
        finally:
            if writer:
                with self.file.explained():
                    writer.close()
        return [StagedFile(path, tuple(self.schema.names), count, size)] if writer else []


class DuckdbTable(DatabaseTable):
    stages_locally = StagedFile  # so that a failed load's files can be kept for the next

    def __init__(self, file: DuckdbFile, opening: Opening) -> None:
        self._file = file
        self._opening = opening
        self._name = _parse(opening.table)
        self._held, self._rows = Held(), 0
        with file.explained():
            exists = file.path.exists()
        if exists:
            with self._visit() as session:
                self._held, self._rows = self._look(session)

    @property
    def schema(self) -> pa.Schema | None:
        return None if self._held.columns is None else TYPES.schema(self._held.columns)

    @property
    def receipt(self) -> Receipt | None:
        now, stamp = self._held.identity, self._held.stamp
        commented_by_user = now and not now.startswith(_MARK)
        replaced = (
            stamp is not None
            and stamp.identity.startswith(_MARK)
            and now != stamp.identity
            and not commented_by_user
        )
        return self._held.receipt(replaced=replaced, rows=self._rows)

    def count(self) -> int:
        return self._rows

    def foreign_types(self) -> dict[str, str]:
        held = self._held.columns or {}
        return {column: kind for column, kind in held.items() if TYPES.to_arrow(kind) is None}

    def required(self) -> set[str]:
        with self._visit() as session:
            described = session.execute(f"DESCRIBE {self._name.sql}").fetchall()
        return {row[0] for row in described if row[2] == "NO"}

    def scan(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        held = self.schema
        if held is None:
            return
        schema = pa.schema(held.field(column) for column in columns)
        # Copied out first: a slow consumer must not keep others from the file.
        copy = self._opening.scratch / f"scan-{uuid.uuid4().hex}.arrows"
        try:
            with self._visit() as session:
                found = session.sql(self._query(session, schema, scope)).to_arrow_reader(
                    VECTOR_ROWS
                )
                packed = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
                with pa.ipc.new_stream(str(copy), found.schema, options=packed) as writer:
                    for batch in found:
                        writer.write_batch(batch)
            with pa.OSFile(str(copy)) as source:
                for batch in pa.ipc.open_stream(source):
                    self._opening.cancel.check()
                    yield sql.scanned(batch, schema)
        finally:
            copy.unlink(missing_ok=True)

    def summed(self, sums: Sums) -> Totals:
        with self._visit() as session:
            return totals(session.execute(sums.query("duckdb", self._name.sql, quote)).fetchall())

    def staging(self, schema: pa.Schema) -> DuckdbStaging:
        return DuckdbStaging(self._file, self._opening.scratch, self._opening.attempt, schema)

    def commit(self, change: Change, receipt: Receipt, recheck: Callable[[], None]) -> None:
        row_bytes = max((staged.bytes // staged.rows for staged in change.staged), default=0)
        scratch, cancel = self._opening.scratch, self._opening.cancel
        with self._file.visit(scratch, cancel, write=True, row_bytes=row_bytes) as session:
            session.begin()
            if self._look(session) != (self._held, self._rows):
                raise sql.changed_meanwhile(self._name)
            session.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(self._name.schema)}")
            session.execute(sql.create_receipts(self._name))
            self._shape(session, change)
            self._move_rows(session, change)
            after, rows = self._look(session)
            identity = after.identity
            if not identity:
                identity = _MARK + uuid.uuid4().hex
                session.execute(f"COMMENT ON TABLE {self._name.sql} IS {literal(identity)}")
            stamp = Stamp(receipt.to_json(), identity, rows)
            session.execute(sql.write_stamp(_folded(self._name), receipt.sequence, stamp))
            recheck()
            cancel.check()
            session.commit()
            self._held, self._rows = Held(after.columns, identity, stamp), rows

    def sweep(self, attempt: str) -> None:
        """What an attempt stages lies in its scratch folder, and goes with that."""

    def _visit(self) -> AbstractContextManager[Session]:
        return self._file.visit(self._opening.scratch, self._opening.cancel)

    def _look(self, session: Session) -> tuple[Held, int]:
        name = self._name
        stamp = None
        if _catalog(session, "1", "tables", name.beside(sql.RECEIPTS)):
            rows = session.execute(sql.select_stamp(_folded(name))).fetchall()
            stamp = Stamp(*rows[0]) if rows else None
        comments = _catalog(session, "comment", "tables", name)
        if not comments:
            if _catalog(session, "1", "views", name, called="view_name"):
                raise sql.not_a_table(name)
            return Held(stamp=stamp), 0
        columns = {row[0]: row[1] for row in session.execute(f"DESCRIBE {name.sql}").fetchall()}
        [(count,)] = session.execute(f"SELECT count(*) FROM {name.sql}").fetchall()
        return Held(columns, comments[0][0] or "", stamp), count

    def _query(self, session: Session, schema: pa.Schema, scope: Scope) -> str:
        tests = ["true"]
        if scope.keys is not None:
            names = scope.keys.column_names
            session.register("_lb_keys", scope.keys.rename_columns(_places(names)))
            tests.append(f"EXISTS (FROM _lb_keys AS given WHERE {_same(names)})")
        if scope.since is not None:
            column, bound = quote(scope.since[0]), scope.since[1]
            session.register("_lb_since", pa.table({"c0": pa.repeat(bound, 1)}))
            session.execute("SET VARIABLE since = (SELECT c0 FROM _lb_since)")
            tests.append(f"({column} IS NULL OR {column} >= getvariable('since'))")
        listed = [f"CAST({quote(name)} AS {kind})" for name, kind in TYPES.columns(schema).items()]
        return (
            f"SELECT {', '.join(listed) or 'true'} FROM {self._name.sql} AS held "
            f"WHERE {' AND '.join(tests)}"
        )

    def _shape(self, session: Session, change: Change) -> None:
        """Give the table the change's columns. DuckDB wants that done before any row is touched."""
        name, held, wanted = self._name, self._held.columns, TYPES.columns(change.schema)
        if held is None:
            session.execute(sql.create_table(name, wanted))
        elif change.replace and list(held.items()) != list(wanted.items())[: len(held)]:
            self._make_again(session, wanted)
        else:
            for column, kind in held.items():
                if change.staged and TYPES.to_arrow(kind) is None:
                    raise sql.foreign_column(name, column, kind)
            for column, kind in wanted.items():
                if column not in held:
                    session.execute(f"ALTER TABLE {name.sql} ADD COLUMN {quote(column)} {kind}")
            if change.replace:
                session.execute(f"DELETE FROM {name.sql}")

    def _make_again(self, session: Session, wanted: Mapping[str, str]) -> None:
        """Views find a table by its name, and so survive. Indexes must be made anew."""
        name = self._name
        kept = {column.translate(_FOLD) for column in wanted}
        lost = {column.translate(_FOLD) for column in self._held.columns or ()} - kept
        indexes = [row[0] for row in _catalog(session, "sql", "indexes", name)]
        session.execute(f"DROP TABLE {name.sql}")
        session.execute(sql.create_table(name, wanted))
        if self._held.identity:
            session.execute(f"COMMENT ON TABLE {name.sql} IS {literal(self._held.identity)}")
        for index in indexes:
            if index and lost.isdisjoint(_names_in(index)):
                session.execute(index)

    def _move_rows(self, session: Session, change: Change) -> None:
        for ends in change.ends:
            keys = ", ".join(f"{quote(key)} AS c{at}" for at, key in enumerate(ends.keys))
            given = f"(SELECT DISTINCT {keys} FROM {_parquet([ends.file])})"
            self._opening.cancel.check()  # DuckDB forgets an interrupt between two statements
            session.execute(sql.end_rows(self._name, ends, given, _same(ends.keys)))
        alike: dict[tuple[str, ...], list[Path]] = {}
        for staged in change.staged:
            alike.setdefault(staged.columns, []).append(staged.path)
        for columns, paths in alike.items():
            listed = ", ".join(map(quote, columns))
            self._opening.cancel.check()
            session.execute(f"INSERT INTO {self._name.sql} ({listed}) FROM {_parquet(paths)}")


def _parse(table: str) -> TableName:
    return TableName.parse(table, default_schema="main")


def _folded(name: TableName) -> TableName:
    return TableName(name.schema.translate(_FOLD), name.table.translate(_FOLD))


def _catalog(
    session: Session, column: str, listing: str, name: TableName, called: str = "table_name"
) -> list[tuple[str | None]]:
    rows = session.execute(
        f"SELECT schema_name, {called}, {column} FROM duckdb_{listing}() "
        f"WHERE database_name = '{CATALOG}' AND lower({called}) = lower({literal(name.table)})"
    ).fetchall()
    return [(row[2],) for row in rows if _folded(TableName(*row[:2])) == _folded(name)]


def _places(names: Sequence[str]) -> list[str]:
    return [f"c{place}" for place in range(len(names))]


def _same(keys: Sequence[str]) -> str:
    return sql.matching(keys, "IS NOT DISTINCT FROM")


def _names_in(index: str) -> set[str]:
    """The words in the brackets of a CREATE INDEX statement."""
    text = index.encode()
    starts = [start for start, _ in duckdb.tokenize(index)]
    words = [text[a:b].decode().strip() for a, b in zip(starts, [*starts[1:], None], strict=True)]
    return {
        (word[1:-1].replace('""', '"') if word.startswith('"') else word).translate(_FOLD)
        for word in words[words.index("(") :]
    }


def _parquet(paths: Iterable[Path]) -> str:
    listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{listed}], hive_partitioning = false)"
