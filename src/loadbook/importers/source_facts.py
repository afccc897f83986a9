"""Ask each source for what control tables rarely hold: keys, and how columns are spelt."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import pyarrow as pa

from loadbook.errors import LoadbookError, PassingError
from loadbook.importers.draft import Draft, stated
from loadbook.importers.old_load import INCREMENTAL, OldLoad
from loadbook.model.feed import Feed
from loadbook.model.source import Description, Source
from loadbook.sources import open_source
from loadbook.spec.connections import connection_from
from loadbook.spec.jobs import Load


@dataclass
class SourceCatalogs:
    """Asks each source about its tables, and gives up on one that does not answer."""

    draft: Draft
    stack: ExitStack
    sources: dict[str, Source | str] = field(default_factory=dict)  # or why it cannot be asked
    answered: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def describe(self, one: OldLoad) -> Description | str:
        draft = self.draft
        if draft.request.offline:
            return "--offline was given."
        try:
            if one.source not in self.sources:
                self.sources[one.source] = self._open(one.source)
            source = self.sources[one.source]
            if isinstance(source, str):
                return source
            spec = stated(source=one.source, schema=one.schema, table=one.table)
            found = source.describe(Load(name="any", stage="any", target="any", **spec))
        except (LoadbookError, ValueError) as error:
            why = draft.workspace.secrets.redact(str(error))
            # A wrong password, tried for every table, would lock the account.
            never_answered = one.source in self.failed - self.answered
            if never_answered or isinstance(error, PassingError):
                self.sources[one.source] = why
            self.failed.add(one.source)
            return why
        self.answered.add(one.source)
        return found

    def _open(self, name: str) -> Source | str:
        draft = self.draft
        made = draft.connections.get(name)
        connection = connection_from(made) if made else draft.before.connections[name]
        source = open_source(connection, draft.workspace.access(name))
        self.stack.enter_context(closing(source))
        return f"{name} is not a database." if isinstance(source, Feed) else source


def settle_keys(one: OldLoad, catalogs: SourceCatalogs) -> None:
    if one.pattern == INCREMENTAL and not one.watermark:
        one.pattern = "full_reload"
        one.notes.append(
            (
                "It is incremental but names no watermark column, so it is reloaded whole.",
                f"Give it a `watermark` and `pattern: {INCREMENTAL}`.",
            )
        )
    needs_keys = one.pattern not in ("full_reload", "append") and not one.keys
    names_columns = one.watermark or one.partition or one.drop or one.rename or one.cast
    if not (needs_keys or names_columns or one.keys or one.columns):
        return
    found = catalogs.describe(one)
    if isinstance(found, Description):
        _respell(one, found)
    if not needs_keys:
        return
    if isinstance(found, Description):
        loaded = set(one.columns or (column.name for column in found.columns)) - set(one.drop)
        one.keys = list(found.primary_key) if loaded.issuperset(found.primary_key) else []
    why = found if isinstance(found, str) else "The source has no primary key that is loaded."
    if not one.keys and one.pattern == INCREMENTAL:
        what = f"No keys are known, so a changed row is added beside its old version. {why}"
        one.notes.append((what, "Unless rows are only ever inserted, add `keys` before it runs."))
    elif not one.keys:
        what = f"{one.pattern} needs keys, and none are known. {why}"
        one.pattern, one.watermark = "full_reload", ""
        one.hold_back(what.rstrip("."), "Add `keys` and that `pattern`")


def _respell(one: OldLoad, table: Description) -> None:
    real = {column.name.casefold(): column.name for column in table.columns}
    real |= {column.name: column.name for column in table.columns}

    def spelt(name: str) -> str:
        return real.get(name) or real.get(name.casefold(), name)

    one.watermark = spelt(one.watermark)
    one.is_by_time = any(
        column.name == one.watermark and pa.types.is_temporal(column.type)
        for column in table.columns
    )
    one.keys, one.columns, one.drop = ([*map(spelt, n)] for n in (one.keys, one.columns, one.drop))
    one.rename, one.cast = ({spelt(k): v for k, v in d.items()} for d in (one.rename, one.cast))
    if one.partition:
        one.partition["column"] = spelt(one.partition["column"])
    named = [one.watermark, one.partition.get("column"), *one.keys, *one.columns]
    if absent := [n for n in (*named, *one.drop, *one.rename, *one.cast) if n and n not in real]:
        one.notes.append((f"The source has no column {', '.join(absent)}.", "Correct the spec."))
    if set(one.columns) == {column.name for column in table.columns}:
        one.columns = []
        what = "It listed every column, so it lists none, and new columns will be loaded too."
        one.notes.append((what, "To keep them out, set `on_drift: ignore`."))
