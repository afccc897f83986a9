"""Read and write through deltalake's own engine: slower, but it knows every table feature.

Loadbook makes no table that needs this. Someone else may have turned the features on."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, write_deltalake

from loadbook.errors import LoadbookError
from loadbook.model.rows import fitted
from loadbook.model.target import PLACE, Change

# deltalake's clean-up would list the whole log after every commit, and knows no `retention`.
KEEP_LOGS = PostCommitHookProperties(cleanup_expired_logs=False)
_ADD = -1


def is_needed(handle: DeltaTable) -> bool:
    settings = handle.metadata().configuration
    return (
        "deletionVectors" in (handle.protocol().reader_features or ())
        or settings.get("delta.columnMapping.mode", "none") != "none"
        or settings.get("delta.enableChangeDataFeed", "").lower() == "true"
        or any(name.startswith("delta.constraints.") for name in settings)
        or any("delta.invariants" in field.metadata for field in handle.schema().fields)
    )


def broken_rule(error: Exception) -> LoadbookError | None:
    """deltalake raises for these what it raises for a rival's commit, or quotes the rows."""
    text = str(error).partition("Preview of invalid data")[0]
    if "failed validation check" in text:
        checks = ", ".join(re.findall(r"(?m)^- (.*)", text)) or "a constraint"
        return LoadbookError(
            f"Some rows break a rule of the table: {checks}. No rows were changed. Mend them in "
            "the source, or drop the rule."
        )
    if "table is append-only" in text:
        return LoadbookError(
            "The table has delta.appendOnly set, and this would change or remove rows. Unset "
            "it, or use the pattern `append`."
        )
    if found := re.search(r"Unsupported table features required: \[(.*)\]", text):
        return LoadbookError(
            f"The table has features that deltalake cannot write: {found[1]}. Drop them with the "
            "tool that turned them on, or give the load a new `target_table`."
        )
    return None


def scan(handle: DeltaTable, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for batch in pa.RecordBatchReader.from_stream(handle.scan(schema.names)):
        yield fitted(batch, schema.append(pa.field(PLACE, pa.int64())))


def commit(
    handle: DeltaTable,
    change: Change,
    added: Iterable[pa.RecordBatch],
    properties: CommitProperties,
) -> None:
    if change.ends:
        _merge(handle, change, added, properties)
        return
    rows = pa.RecordBatchReader.from_batches(change.schema, added)
    if change.replace:
        retyped = pa.schema(handle.schema().to_arrow()).remove_metadata() != change.schema
        write_deltalake(
            handle,
            rows,
            mode="overwrite",
            schema_mode="overwrite" if retyped else None,
            commit_properties=properties,
            post_commithook_properties=KEEP_LOGS,
        )
    else:
        write_deltalake(
            handle,
            rows,
            mode="append",
            commit_properties=properties,
            post_commithook_properties=KEEP_LOGS,
        )


def _merge(
    handle: DeltaTable,
    change: Change,
    added: Iterable[pa.RecordBatch],
    properties: CommitProperties,
) -> None:
    """One MERGE whose source rows each say what they are: an end, by its number, or an addition."""
    schema = change.schema.append(pa.field(PLACE, pa.int64()))

    def tagged(batches: Iterable[pa.RecordBatch], tag: int) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            tags = pa.repeat(pa.scalar(tag, pa.int64()), batch.num_rows)
            yield fitted(batch, change.schema).append_column(PLACE, tags)

    keys = change.ends[0].keys
    ended = (
        tagged(_distinct(pq.read_table(end.file, partitioning=None), keys), number)
        for number, end in enumerate(change.ends)
    )
    rows = pa.RecordBatchReader.from_batches(schema, itertools.chain(*ended, tagged(added, _ADD)))
    same_key = " AND ".join(f"t.{_quoted(key)} = s.{_quoted(key)}" for key in keys)
    merge = handle.merge(
        rows,
        f"{same_key} AND s.{PLACE} <> {_ADD}",
        source_alias="s",
        target_alias="t",
        commit_properties=properties,
        post_commithook_properties=KEEP_LOGS,
    )
    for number, end in enumerate(change.ends):
        meant = f"s.{PLACE} = {number}"
        if end.open_while_null:
            meant += f" AND t.{end.open_while_null} IS NULL"
        if end.closing:
            merge.when_matched_update({name: _literal(v) for name, v in end.closing.items()}, meant)
        else:
            merge.when_matched_delete(meant)
    columns = {_quoted(name): f"s.{_quoted(name)}" for name in change.schema.names}
    merge.when_not_matched_insert(columns, f"s.{PLACE} = {_ADD}").execute()


def _distinct(rows: pa.Table, keys: Sequence[str]) -> Iterable[pa.RecordBatch]:
    plain = rows.select(keys).rename_columns([f"k{number}" for number in range(len(keys))])
    batches: list[pa.RecordBatch] = (
        plain.group_by(plain.column_names).aggregate([]).rename_columns(list(keys)).to_batches()
    )
    return batches


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _literal(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else f"'{value}'"
