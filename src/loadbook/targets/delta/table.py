"""One Delta table, read and committed through one handle so that a rival's commit refuses ours."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from loadbook.errors import CommitRefused, LoadbookError
from loadbook.model.receipt import Receipt
from loadbook.model.rows import ZONELESS, fitted
from loadbook.model.target import Change, Opening, Scope
from loadbook.targets.delta import library
from loadbook.targets.delta.files import HeldFile, HeldFiles, check_removable
from loadbook.targets.delta.kept import LakeShelf
from loadbook.targets.delta.library import KEEP_LOGS
from loadbook.targets.delta.log import ATTEMPT_KEY, Commit, commit_path, read_commit
from loadbook.targets.delta.receipts import APPLICATION, Receipts
from loadbook.targets.delta.rewriting import Rewritten, rewrite
from loadbook.targets.delta.staging import DataFile, LakeStaging
from loadbook.targets.delta.storage import Lake

_PARTITION_TYPES = (pa.string(), pa.date32(), pa.bool_())
_RIVAL = "Something else committed to the table first. Nothing of this try was committed."


class LakeTable:
    def __init__(self, lake: Lake, folder: str, opening: Opening) -> None:
        self._lake = lake
        self._folder = folder
        self._newest: Commit | None = None  # of the handle's version
        self._opening = opening
        self._receipts = Receipts(lake, folder)
        self._uncommitted: list[str] = []  # prefixes of staged files
        self._spared: set[str] = set()  # of those, the files put on the shelf
        self._version: int | None = None
        self.receipt = self._receipts.read(self._handle, self._newest) if self._handle else None
        self._opened_at = self._handle.version() if self._handle else 0

    @cached_property
    def _handle(self) -> DeltaTable | None:
        handle = self._load(self._version)
        self._newest = read_commit(self._lake, self._folder, handle.version()) if handle else None
        return handle

    @cached_property
    def _files(self) -> HeldFiles:
        assert self._handle is not None
        return HeldFiles.of(self._handle, self._lake, self._folder, self.schema)

    @cached_property
    def schema(self) -> pa.Schema | None:
        if self._handle is None:
            return None
        fields = pa.schema(self._handle.schema().to_arrow())
        return pa.schema((field.name, _plain(field.type)) for field in fields)

    def count(self) -> int:
        if self._handle is None or self.schema is None:
            return 0
        sizes = [file.fact("num_records").as_py() for file in self._files.files]
        if None in sizes or library.is_needed(self._handle):
            return sum(batch.num_rows for batch in self.scan(self.schema.names[:1], Scope()))
        return int(sum(sizes))

    def foreign_types(self) -> dict[str, str]:
        fields = self._handle.schema().fields if self._handle else ()
        made = {"delta.generationExpression", "delta.identity.start"}
        return {field.name: "GENERATED" for field in fields if made & field.metadata.keys()}

    def required(self) -> set[str]:
        fields = self._handle.schema().fields if self._handle else ()
        return {field.name for field in fields if not field.nullable}

    def scan(self, columns: Sequence[str], scope: Scope) -> Iterator[pa.RecordBatch]:
        if self._handle is None or self.schema is None:
            return iter(())
        if library.is_needed(self._handle):
            return library.scan(self._handle, pa.schema(map(self.schema.field, columns)))
        return self._files.scan(columns, scope, self._opening.cancel)

    def staging(self, schema: pa.Schema) -> LakeStaging:
        prefix = f"{_prefix_of(self._opening.attempt)}{uuid.uuid4().hex[:6]}"
        self._uncommitted.append(prefix)
        return LakeStaging(self._lake, self._folder, self._partitions(schema), prefix)

    def commit(self, change: Change, receipt: Receipt, recheck: Callable[[], None]) -> None:
        through_library = self._handle is not None and library.is_needed(self._handle)
        through_library = through_library and bool(change.staged or change.ends or change.replace)
        rewritten = Rewritten() if through_library else self._rewrite(change)
        any_may_go = self._handle and (change.replace or (through_library and change.ends))
        check_removable(self._files.files if any_may_go else rewritten.removed)
        files = [*change.staged, *rewritten.added]
        self._make_room(change, recheck)

        def write(handle: DeltaTable | None, properties: CommitProperties) -> None:
            if handle and through_library:
                library.commit(handle, change, self._read_back(files, change.schema), properties)
            else:
                self._write(change, files, rewritten, properties)

        self._commit(receipt, recheck, write, files, names_staged=not through_library)

    def _commit(
        self,
        receipt: Receipt,
        recheck: Callable[[], None],
        write: Callable[[DeltaTable | None, CommitProperties], None],
        files: Sequence[DataFile] = (),
        *,
        names_staged: bool = True,
    ) -> None:
        handle = self._handle
        version = 0 if handle is None else handle.version() + 1
        number, properties = self._receipts.prepare(receipt, version, self._opening.attempt)
        try:
            self._check_unchanged(files)
            previous = handle.transaction_version(APPLICATION) if handle else None
            recheck()
        except BaseException:
            self._receipts.forget(number)
            raise
        staged = self._uncommitted
        if names_staged:  # from here they are removed only on proof that they are not committed
            self._uncommitted = []
        try:
            write(handle, properties)
        except (DeltaError, OSError) as error:
            won = self._receipts.won(version, number)
            if won is False or (won is None and self._lake.options() is None):
                self._uncommitted = staged
                self._receipts.forget(number)
            if won is False or (won is None and isinstance(error, CommitFailedError)):
                raise self._refusal(error) from None
            if not won:
                if broken := library.broken_rule(error):
                    raise broken from None
                raise
        self._move_to(version)
        if previous and self._receipts.is_in_log(self.receipt):
            with suppress(OSError):
                self._receipts.forget(previous)
        self.receipt = receipt

    def shelf(self) -> LakeShelf:
        """Made anew each time: kept here, it would form a cycle that holds the handle's memory."""
        return LakeShelf(self._lake, self._folder, self._live, self._spared)

    def sweep(self, attempt: str) -> None:
        with suppress(OSError):
            kept = self.shelf().noted_paths()
            # Asked after the notes are read: a later holder may have committed their files.
            if self._handle is not None and self._is_surely_latest():
                self._delete([_prefix_of(attempt)], self._live() | kept)

    def discard(self) -> None:
        if self._uncommitted:
            self._delete(self._uncommitted, self._spared)

    def _live(self) -> set[str]:
        files = self._files.files if self._handle else ()
        return {f"{self._folder}/{file.path}" for file in files}

    def _delete(self, prefixes: Sequence[str], but: set[str]) -> None:
        with suppress(OSError):  # what stays is unseen by readers, and goes with a VACUUM
            for path in self._lake.list(self._folder, recursive=True):
                *folders, name = path.removeprefix(f"{self._folder}/").split("/")
                ours = all("=" in folder for folder in folders)  # not a table's inside this one
                if ours and name.startswith(tuple(prefixes)) and path not in but:
                    self._lake.delete(path)

    def _load(self, version: int | None) -> DeltaTable | None:
        if self._lake.options() is None and self._lake.size(f"{self._folder}/_delta_log") is None:
            return None  # deltalake gives no error of its own kind for a missing local folder
        try:
            return DeltaTable(self._lake.uri(self._folder), version, self._lake.options())
        except TableNotFoundError:
            return None

    def _move_to(self, version: int) -> None:
        """Exactly to our own commit: the latest version may be a rival's, unseen."""
        self._version = version
        for name in ("_handle", "_files", "schema"):
            self.__dict__.pop(name, None)

    def _partitions(self, schema: pa.Schema) -> tuple[str, ...]:
        """A table keeps the partitions that it was made with: no commit can change them safely."""
        wanted = self._opening.partitions
        held = tuple(self._handle.metadata().partition_columns) if self._handle else wanted
        if (wanted and wanted != held) or not set(held) <= set(schema.names):
            raise LoadbookError(
                f"The table is partitioned by {', '.join(held) or 'nothing'}, which cannot be "
                "changed in place. Keep those columns in `target_partitions` and in the load, or "
                "give it a new `target_table`."
            )
        for field in map(schema.field, held):
            if not (pa.types.is_integer(field.type) or field.type in _PARTITION_TYPES):
                raise LoadbookError(
                    f"`target_partitions` names {field.name!r}, of type {field.type}. Choose a "
                    "text, integer, date or boolean column with few distinct values."
                )
        return held

    def _rewrite(self, change: Change) -> Rewritten:
        if self._handle is None or change.replace or not (change.staged or change.ends):
            return Rewritten()
        return rewrite(self._files, change, self.staging(change.schema), self._opening)

    def check_additions(self, new: "list[pa.Field]") -> None:
        settings = self._handle.metadata().configuration if self._handle and new else {}
        if settings.get("delta.columnMapping.mode", "none") != "none":
            listed = ", ".join(f"{field.name} ({field.type})" for field in new)
            raise LoadbookError(
                "The table has column mapping, and deltalake cannot add columns to such a table. "
                f"Add these with the tool that made it, such as Spark: {listed}."
            )

    def _make_room(self, change: Change, recheck: Callable[[], None]) -> None:
        """A write transaction neither adds columns nor raises the protocol, and says nothing."""
        if self._handle is None or self.schema is None:
            return
        once = CommitProperties({ATTEMPT_KEY: self._opening.attempt}, max_commit_retries=0)
        features = self._handle.protocol().reader_features or ()
        new = [field for field in change.schema if field.name not in self.schema.names]
        self.check_additions(new)
        try:
            if any(_is_zoneless(f.type) for f in change.schema) and "timestampNtz" not in features:
                recheck()
                version = self._handle.version()
                self._handle.alter.add_feature(
                    TableFeatures.TimestampWithoutTimezone,
                    True,
                    commit_properties=once,
                    post_commithook_properties=KEEP_LOGS,
                )
                self._move_to(version + 1)
            if new and not change.replace:
                recheck()
                version = self._handle.version()
                fields = Schema.from_arrow(pa.schema(new)).fields
                self._handle.alter.add_columns(
                    fields, commit_properties=once, post_commithook_properties=KEEP_LOGS
                )
                self._move_to(version + 1)
        except CommitFailedError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> LoadbookError:
        return library.broken_rule(error) or self._lake.explain(error) or CommitRefused(_RIVAL)

    def _check_unchanged(self, files: Sequence[DataFile]) -> None:
        if self._handle is not None and not self._is_surely_latest():
            latest = self._load(None)
            if latest is None or latest.metadata().id != self._handle.metadata().id:
                raise CommitRefused("The table was dropped or replaced during the load.")
            if latest.version() != self._handle.version():
                raise CommitRefused(_RIVAL)
        if any(self._lake.size(f"{self._folder}/{file.path}") != file.size for file in files):
            raise CommitRefused("Something, such as a VACUUM, removed files before their commit.")

    def _is_surely_latest(self) -> bool:
        """For two requests, however long the log is."""
        ours, lake = self._newest, self._lake
        return (
            ours is not None
            and lake.size(commit_path(self._folder, ours.version + 1)) is None
            and read_commit(lake, self._folder, ours.version) == ours
        )

    def _write(
        self,
        change: Change,
        files: Sequence[DataFile],
        rewritten: Rewritten,
        properties: CommitProperties,
    ) -> None:
        now = int(time.time() * 1000)
        adds = [
            AddAction(f.path, f.size, dict(f.partition), now, rewritten.changes(f), f.statistics)
            for f in files
        ]
        schema = Schema.from_arrow(change.schema)
        if self._handle is None:
            create_table_with_add_actions(
                self._lake.uri(self._folder),
                schema,
                adds,
                partition_by=list(self._partitions(change.schema)) or None,
                storage_options=self._lake.options(),
                commit_properties=properties,
            )
            return
        if change.replace and change.schema == self.schema:
            schema = self._handle.schema()  # with the comments that people have added
        self._handle.create_write_transaction(
            [*adds, *(_removal(file, now, rewritten.changes(file)) for file in rewritten.removed)],
            "overwrite" if change.replace else "append",
            schema,
            self._handle.metadata().partition_columns,
            commit_properties=properties,
            post_commithook_properties=KEEP_LOGS,
        )

    def _read_back(self, files: Sequence[DataFile], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for file in files:
            with self._lake.open_input(f"{self._folder}/{file.path}") as source:
                for batch in pq.ParquetFile(source).iter_batches():
                    for name, value in file.partition:
                        constant = pa.repeat(pa.scalar(value, pa.string()), batch.num_rows)
                        batch = batch.append_column(name, constant)
                    yield fitted(batch, schema)


def _prefix_of(attempt: str) -> str:
    return f"part-{attempt[:16]}-"


def _removal(file: HeldFile, now: int, changes_data: bool) -> RemoveAction:
    return RemoveAction(file.path, changes_data, now, file.size, file.partition_text())


def _plain(kind: pa.DataType) -> pa.DataType:
    return pa.list_(_plain(kind.value_type)) if pa.types.is_list(kind) else kind


def _is_zoneless(kind: pa.DataType) -> bool:
    return _is_zoneless(kind.value_type) if pa.types.is_list(kind) else bool(kind == ZONELESS)
