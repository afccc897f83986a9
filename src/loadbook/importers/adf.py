"""The control table that Data Factory's Copy Data tool makes for a metadata-driven copy."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loadbook.errors import LoadbookError, suggest
from loadbook.importers.draft import Draft, Fields, slug
from loadbook.importers.ends import Sources, named_target, plain_lake
from loadbook.importers.loads import add_batches, add_loads, leave_unread, unbracketed
from loadbook.importers.old_load import INCREMENTAL, OldLoad
from loadbook.importers.places import SERVERS, secret_for, secret_named, server
from loadbook.importers.rows import Row, Shape, folded
from loadbook.importers.tables import ControlTables
from loadbook.spec.connections import TARGET_TYPES

_MAIN = Shape.of(
    "MainControlTable",
    "Id? SourceObjectSettings SourceConnectionSettingsName? CopySourceSettings? "
    "SinkObjectSettings? SinkConnectionSettingsName? CopySinkSettings? CopyActivitySettings? "
    "TopLevelPipelineName? TriggerName? DataLoadingBehaviorSettings TaskId? CopyEnabled?",
)
_CONNECTIONS = Shape.of("ConnectionControlTable", "Id? Name ConnectionSettings")
_FILE_KEYS = "fileName folderPath container fileSystem"
# The keys of each JSON column that are carried, or that only tune Data Factory.
_KEYS = {
    "SourceObjectSettings": f"schema table {_FILE_KEYS}",
    "SinkObjectSettings": f"schema table {_FILE_KEYS}",
    "CopySourceSettings": "sqlReaderQuery oracleReaderQuery query isolationLevel partitionOption "
    "partitionColumnName partitionLowerBound partitionUpperBound partitionNames queryTimeout",
    "CopySinkSettings": "preCopyScript tableOption writeBehavior upsertSettings writeBatchSize "
    "sqlWriterUseTableLock disableMetricsCollection writeBatchTimeout",
    "CopyActivitySettings": "translator",
    "DataLoadingBehaviorSettings": "dataLoadingBehavior watermarkColumnName watermarkColumnType "
    "watermarkColumnStartValue",
}
_NAME = r'(?:\[[^\]]+\]|"[^"]+"|\w+)'
_PLAIN_QUERY = re.compile(
    rf"select\s+(\*|{_NAME}(?:\s*,\s*{_NAME})*)\s+from\s+(?:({_NAME})\.)?({_NAME})\s*;?",
    re.IGNORECASE,
)
_EMPTIES = re.compile(
    rf"(truncate\s+table|delete\s+from)\s+({_NAME}\.)*{_NAME}\s*;?", re.IGNORECASE
)
_BY_HAND = ("sandbox", "manual")


def carry(tables: ControlTables, draft: Draft) -> None:
    _Copies(tables, draft).carry()


@dataclass
class _Copies:
    tables: ControlTables
    draft: Draft
    batches: dict[str, Fields] = field(default_factory=dict)

    def carry(self) -> None:
        draft = self.draft
        name = self._main_table()
        rows = sorted(self.tables.rows(_MAIN, name), key=lambda row: row.number("Id") or 0)
        leave_unread(draft, name, rows, _MAIN.columns)
        sources = Sources(draft)
        pairs = [
            (row, one)
            for number, row in enumerate(rows, start=1)
            if (one := self._load(row, row.key("Id") or str(number), sources))
        ]
        sources.check_options()
        priorities = sorted({row.number("TaskId") or 0 for row, _ in pairs}, reverse=True)
        stages = {
            n: draft.add_stage(f"priority_{n}" if len(priorities) > 1 else "copy")
            for n in priorities
        }
        owners = {row.text("TopLevelPipelineName") for row, _ in pairs}
        target = None
        for row, one in pairs:
            one.stage = stages[row.number("TaskId") or 0]
            sink = draft.existing(row.text("SinkConnectionSettingsName"))
            if draft.request.target or not sink or draft.type_of(sink) not in TARGET_TYPES:
                target = target or named_target(draft, [each.source for _, each in pairs])
                sink = target = target or self._lake()
            one.target = sink
            if len(owners) > 1 and (owner := row.text("TopLevelPipelineName")):
                one.tags.append(slug(owner))
        add_loads(draft, [one for _, one in pairs])
        # A priority orders the copies, and is no reason to hold one back.
        add_batches(draft, self.batches, {"on_failure": "continue"} if len(stages) > 1 else {})

    def _main_table(self) -> str:
        """Users choose its name, so its columns tell which it is."""
        tables, named = self.tables, self.draft.request.table
        if named:
            if (found := tables.find(Shape(named, _MAIN.columns, _MAIN.required))) is None:
                hint = suggest(named, tables.names)
                raise LoadbookError(f"{tables.label} has no table {named!r}. {hint}")
            return found
        names = self._having(_MAIN) or (tables.names if len(tables.names) == 1 else [])
        if len(names) != 1:
            some = "several tables" if names else "no table"
            raise LoadbookError(
                f"{tables.label} has {some} with {' and '.join(_MAIN.required)}. Name the main "
                f"control table with --table. {suggest('', names or tables.names)}"
            )
        return names[0]

    def _having(self, shape: Shape) -> list[str]:
        tables = self.tables
        found = [name for name in tables.names if tables.has_columns(name, shape)]
        return found or [name for name in tables.names if folded(shape.name) in folded(name)]

    def _lake(self) -> str:
        lake = plain_lake(self.draft)
        self.draft.leave(
            f"The table does not say what the sink is, so loads land as Delta tables in {lake}.",
            "Point that connection at your lake, or import with --target.",
        )
        return lake

    def _load(self, row: Row, key: str, sources: Sources) -> OldLoad | None:
        comment, parts = f"Id {key}", {}
        for column in _KEYS:
            try:
                parts[column] = Row(row.json(column) or {}, row.place)
            except (ValueError, AttributeError, TypeError):
                what = f"Left out, since its {column} is not a JSON object."
                self.draft.leave(what, "Correct it, or add the load by hand.", comment)
                return None
        reads, name = parts["SourceObjectSettings"], row.text("SourceConnectionSettingsName")
        source = sources.connection(name, partial(self._connection, name)) or self._only_source(
            name
        )
        one = OldLoad(key, comment, source, reads.text("schema"), reads.text("table"))
        one.enabled = row.flag("CopyEnabled")
        if is_file := reads.text("fileName") or reads.text("folderPath"):
            path = (reads.text("folderPath").strip("/"), reads.text("fileName") or "*")
            one.table = "/".join(filter(None, path))
        _carry_read(one, parts["CopySourceSettings"])
        if not one.table or bool(is_file) != (self.draft.type_of(source) == "files"):
            what = f"Left out, since it names nothing that the connection {source} can read."
            self.draft.leave(what, "Add it by hand: files need a `files` connection.", comment)
            return None
        try:
            _carry_pattern(one, parts["DataLoadingBehaviorSettings"], parts["CopySinkSettings"])
            _carry_sink(one, parts["SinkObjectSettings"], parts["CopySinkSettings"])
            _carry_columns(one, parts["CopyActivitySettings"].json("translator") or {})
        except (ValueError, AttributeError, TypeError, KeyError):
            one.hold_back("its keys or column mappings cannot be read", "Add them")
        self._triggers(one, row)
        for column, part in parts.items():
            known = {folded(word) for word in _KEYS[column].split()}
            if other := [t for t in part.titles if folded(t) not in known and part.text(t)]:
                what = f"These keys of {column} are not read: {', '.join(other)}."
                one.notes.append((what, "Check whether they change what is loaded."))
        return one

    def _connection(self, name: str, kind: str | None) -> Fields | None:
        if kind is None:
            return None
        rows = (r for t in self._having(_CONNECTIONS) for r in self.tables.rows(_CONNECTIONS, t))
        row = next((row for row in rows if folded(row.text("Name")) == folded(name)), None)
        try:
            settings = Row((row and row.json("ConnectionSettings")) or {}, "")
        except (ValueError, AttributeError, TypeError):
            settings = Row({}, "")

        def setting(pattern: str) -> str:
            titles = (title for title in settings.titles if re.search(pattern, folded(title)))
            return settings.text(next(titles, None))

        host, user = setting("(server|host)(name)?$"), setting("user(name|id)?$")
        database = setting("(database|db|service)(name)?$")
        if not (host and database):
            raise LoadbookError(
                f"The tables do not give the server and database of {name or 'the source'}. Give "
                f"them too: --source {name and name + '='}{kind}://USER@HOST/DATABASE."
            )
        password = secret_named(setting("secretname$")) or secret_for(slug(name), "password")
        return server(kind, host, database, user, user and password)

    def _only_source(self, name: str) -> str:
        draft = self.draft
        databases = [
            known
            for known, one in draft.before.connections.items()
            if one.type in (*SERVERS, "sqlite", "duckdb", "sqlalchemy")
            and known not in (draft.request.origin, draft.request.target)
        ]
        if name or len(databases) != 1:
            raise LoadbookError(
                f"The control table does not say what kind of database {name or 'its source'} is. "
                f"Give --source with a connection, a type ({', '.join(SERVERS)}) or a URL such as "
                "sqlserver://USER@HOST/DATABASE; for one source of several, as NAME=VALUE."
            )
        return databases[0]

    def _triggers(self, one: OldLoad, row: Row) -> None:
        words = (word.strip(" \t\n[]\"'") for word in row.text("TriggerName").split(","))
        for trigger in (slug(word) for word in words if word and word.casefold() not in _BY_HAND):
            one.tags.append(trigger)
            self.batches[trigger] = {"select": [f"tag:{trigger}"]}
            self.draft.leave(
                "Each trigger is now a batch, but its times are not in the table.",
                "Give each batch a `schedule`, and turn the trigger off.",
            )


def _carry_read(one: OldLoad, settings: Row) -> None:
    if folded(settings.text("partitionOption")) == "dynamicrange":
        column = unbracketed(settings.text("partitionColumnName"))
        one.partition = {"column": column} if column else {}
    queries = map(settings.text, ("sqlReaderQuery", "oracleReaderQuery", "query"))
    if not (query := next(filter(None, queries), "")):
        return
    if plain := _PLAIN_QUERY.fullmatch(query):
        one.columns = [unbracketed(name) for name in re.findall(_NAME, plain[1])]
        one.schema, one.table = unbracketed(plain[2] or one.schema), unbracketed(plain[3])
    else:
        one.hold_back("it reads by a query, and a spec holds no SQL", "Make that a view, name it")


def _carry_pattern(one: OldLoad, behaviour: Row, sink: Row) -> None:
    if folded(behaviour.text("dataLoadingBehavior")) == "deltaload":
        one.pattern = INCREMENTAL
        one.watermark = unbracketed(behaviour.text("watermarkColumnName"))
        one.mark = behaviour.text("watermarkColumnStartValue")
    if sink.key("writeBehavior") == "upsert":
        keys = (sink.json("upsertSettings") or {}).get("keys") or []
        one.keys = [unbracketed(key) for key in ([keys] if isinstance(keys, str) else keys)]
        if one.pattern != INCREMENTAL and not _EMPTIES.fullmatch(sink.text("preCopyScript")):
            one.pattern, one.more["deletes"] = "snapshot_merge", "ignore"


def _carry_sink(one: OldLoad, place: Row, sink: Row) -> None:
    script = sink.text("preCopyScript")
    if script and not (one.pattern == "full_reload" and _EMPTIES.fullmatch(script)):
        todo = "If it is still needed, run it as a `sql` task that the load depends on."
        one.notes.append(("Its preCopyScript is not carried.", todo))
    if place.text("table"):
        one.target_table = ".".join(filter(None, map(place.text, ("schema", "table"))))
        if one.pattern == "full_reload" and not script:
            what = "It copied every row without emptying the table, and now replaces the table."
            one.notes.append((what, "To keep adding, set `pattern: append`."))
    elif any(map(place.text, _FILE_KEYS.split())):
        what = "It wrote files, and now writes a table, so there is nothing to adopt."
        one.notes.append((what, "Point the readers of those files at the table."))


def _carry_columns(one: OldLoad, translator: Any) -> None:
    pairs = [(pair["source"], pair["sink"]) for pair in translator.get("mappings") or ()]
    if pairs:
        one.columns = list(dict.fromkeys(source["name"] for source, _ in pairs))
    if len(one.columns) < len(pairs):
        one.notes.append(("It maps a column twice, and now loads it once.", "Copy it in a view."))
    for source, sink in pairs:
        if sink.get("name", source["name"]) != source["name"]:
            one.rename[source["name"]] = sink["name"]
        if source.get("type") and sink.get("type") and source["type"] != sink["type"]:
            size = f"({sink['precision']},{sink.get('scale', 0)})" if "precision" in sink else ""
            one.add_cast(source["name"], sink["type"] + size * (sink["type"] == "Decimal"))
