"""A home-made control table, read by a column mapping."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loadbook.errors import LoadbookError, suggest
from loadbook.importers.draft import Draft, DraftJob, Fields, off_or_none, slug, stated
from loadbook.importers.ends import Sources, landings, named_target, plain_lake
from loadbook.importers.loads import add_batches, add_loads, leave_unread, unbracketed
from loadbook.importers.mapping import Mapping, Part, read_mapping
from loadbook.importers.old_load import INCREMENTAL, OldLoad
from loadbook.importers.places import SERVERS, kind_of, secret_for, secret_named, server
from loadbook.importers.rows import Row, folded
from loadbook.importers.tables import ControlTables
from loadbook.spec.patterns import PATTERN_NEEDS
from loadbook.spec.project import Batch

_PATTERNS = {
    **dict.fromkeys(("f", "full", "fullload", "overwrite", "truncate", "snapshot"), "full_reload"),
    **dict.fromkeys(("i", "inc", "incr", "incremental", "incrementalload"), INCREMENTAL),
    **dict.fromkeys(("delta", "deltaload", "watermark"), INCREMENTAL),
    **dict.fromkeys(("merge", "upsert"), "snapshot_merge"),
    "scd2": "scd2_merge",
    **{folded(name): name for name in PATTERN_NEEDS if name != "cdc_merge"},
}
# For sources that no URL in a secret can name: a stand-in keeps their rows from being lost.
_UNPLACED = {"rest": ("base_url", "https://example.invalid"), "files": ("path", "incoming")}
_SCHEDULES = {"nightly": "@daily"} | {
    word: f"@{word}" for word in ("hourly", "daily", "weekly", "monthly", "yearly")
}


def carry(tables: ControlTables, draft: Draft) -> None:
    _Mapped(tables, draft, read_mapping(draft.request.mapping)).carry()


@dataclass
class _Mapped:
    tables: ControlTables
    draft: Draft
    mapping: Mapping
    batches: dict[str, Fields] = field(default_factory=dict)
    unplaced: dict[str, str] = field(default_factory=dict)  # by source, the field that it lacks

    def carry(self) -> None:
        draft, columns = self.draft, self.mapping.loads
        for word, pattern in self.mapping.patterns.items():
            if pattern not in PATTERN_NEEDS:
                hint = suggest(pattern, PATTERN_NEEDS)
                raise LoadbookError(f"`patterns` gives {word} the unknown {pattern!r}. {hint}")
        rows = self._rows(columns)
        if columns.id:
            rows.sort(key=lambda row: _in_order(row.key(columns.id)))
        part = self.mapping.sources
        origins = {row.key(part.id): row for row in self._rows(part)} if part else {}
        sources = Sources(draft)
        pairs = [
            (row, one)
            for number, row in enumerate(rows, start=1)
            if (one := self._load(row, row.key(columns.id) or str(number), origins, sources))
        ]
        sources.check_options()
        self._place(pairs)
        notebooks = self._transforms({one.id: one for _, one in pairs})
        add_loads(draft, [one for _, one in pairs])
        self._notebooks(notebooks)
        in_use = {tag for _, one in pairs if one.enabled for tag in one.tags}
        for name, batch in self.batches.items():
            if "schedule" in batch and name not in in_use:  # or every `--due` would be refused
                batch["enabled"] = False
                what = f"The batch {name} has no enabled load, so it is disabled."
                draft.leave(what, "Enable it together with its loads.")
        add_batches(draft, self.batches, {})

    def _rows(self, part: Part) -> list[Row]:
        is_ready = self.draft.request.mapping is None
        if is_ready and not self.tables.find(part.shape()):
            if part is self.mapping.transforms:
                return []
            raise LoadbookError(
                f"{self.tables.label} has no table {part.origin!r}, which the ready mapping "
                f"reads. {suggest(part.origin, self.tables.names)} Give your own with --mapping."
            )
        rows = self.tables.rows(part.shape())
        leave_unread(self.draft, part.origin, rows, part.columns)
        return rows

    def _load(
        self, row: Row, key: str, origins: dict[str, Row], sources: Sources
    ) -> OldLoad | None:
        columns, part = self.mapping.loads, self.mapping.sources
        table, comment = unbracketed(row.text(columns.table)), f"{columns.id or 'row'} {key}"
        origin = origins.get(row.key(columns.source))
        if not table or (part and origin is None):
            why = "names no table" if not table else "names a source that is not in the tables"
            self.draft.leave(
                f"Left out, since it {why}.", "Add it by hand if it is needed.", comment
            )
            return None
        name = origin.text(part.name) if part and origin else row.text(columns.source)
        source = sources.connection(name, partial(self._connection, name, origin))
        if source is None:
            self.draft.leave(
                f"Left out, since the tables do not say where {name or 'the source'} is.",
                f"Add it by hand, or import afresh with the connection {slug(name or 'source')} in "
                "the project or with --source.",
                f"{table} ({comment})",
            )
            return None
        one = OldLoad(
            id=key,
            comment=comment,
            source=source,
            schema=unbracketed(row.text(columns.source_schema)),
            table=table,
            name=row.text(columns.name),
            keys=_names(row.text(columns.keys)),
            watermark=unbracketed(row.text(columns.watermark)),
            mark=row.text(columns.watermark_value),
            enabled=row.flag(columns.enabled)
            and (not (part and origin) or origin.flag(part.enabled)),
            more=stated(owner=row.text(columns.owner), description=row.text(columns.description)),
        )
        if column := unbracketed(row.text(columns.partition_column)):
            count = row.number(columns.partition_count) or 0
            one.partition = stated(column=column, count=min(count, 1024) if count > 0 else None)
        if lacking := self.unplaced.get(name):
            todo = f"Give the connection {source} its `{lacking}`, and any `auth`"
            one.hold_back(f"the tables do not say where {name} is", todo)
        self._pattern(one, row.text(columns.pattern))
        self._frequency(one, row.text(columns.frequency))
        _apply_rules(one, row, columns.rules)
        return one

    def _connection(self, name: str, row: Row | None, kind: str | None) -> Fields | None:
        part = self.mapping.sources
        if not (part and row):
            return None
        kind, own = kind or kind_of(row.text(part.type)), slug(name)
        if kind in _UNPLACED:
            self.unplaced[name], stand_in = _UNPLACED[kind]
            return {"type": kind, self.unplaced[name]: stand_in}
        secret = secret_named(row.text(part.secret))
        if kind in SERVERS and row.text(part.host) and row.text(part.database):
            user = row.text(part.user)
            password = secret or (user and secret_for(own, "password"))
            return server(kind, row.text(part.host), row.text(part.database), user, password)
        secret = secret or secret_for(own, "url")
        native = f" A connection of `type: {kind}` reads faster: change it to one." if kind else ""
        self.draft.leave(
            f"The tables do not say where {name} is, so its connection takes a URL from a secret.",
            f"Set {secret['secret']} to its SQLAlchemy URL.{native}",
        )
        return {"type": "sqlalchemy", "url": secret}

    def _pattern(self, one: OldLoad, word: str) -> None:
        own = {folded(name): pattern for name, pattern in self.mapping.patterns.items()}
        implied = INCREMENTAL if one.watermark else "full_reload"
        one.pattern = own.get(folded(word)) or _PATTERNS.get(folded(word), implied)
        if folded(word) in {"merge", "upsert"} - own.keys():  # neither ever deleted a row
            if one.watermark:
                one.pattern = INCREMENTAL
            else:
                one.more["deletes"] = "ignore"
        elif word and folded(word) not in own | _PATTERNS:
            what = f"The load type {word!r} is not known here, so it is {one.pattern}."
            one.notes.append((what, "Check its `pattern`."))

    def _frequency(self, one: OldLoad, text: str) -> None:
        if not text:
            return
        schedule = _as_cron(text)
        name = slug(text.replace("*", " x "))
        one.tags = [name]
        self.batches[name] = {"select": [f"tag:{name}"], "schedule": schedule}
        try:
            Batch(name=name, stages=(), schedule=schedule)
        except ValueError:
            del self.batches[name]["schedule"]
            self.draft.leave(
                f"The frequency {text!r} is no schedule, so the batch {name} runs only when named.",
                "Give it a `schedule` if it should have one.",
            )
        if schedule != text and "schedule" in self.batches[name]:
            self.draft.leave(
                "Frequencies tell no time of day, so batches start on the hour or at midnight.",
                "Check each `schedule`, and give it a `timezone`.",
            )

    def _place(self, pairs: list[tuple[Row, OldLoad]]) -> None:
        draft, columns = self.draft, self.mapping.loads
        target = named_target(draft, [one.source for _, one in pairs])
        paths = [path for row, _ in pairs if (path := row.text(columns.target_path))]
        places = landings(draft, target, paths)
        typed = dict.fromkeys(row.key(columns.stage) for row, _ in pairs)
        if all(word.isdecimal() for word in filter(None, typed)):
            typed = dict.fromkeys(sorted(typed, key=_in_order))
        elif len(typed) > 1:
            draft.leave("Stages run in the order of their first rows.", "Check `stages`.")
        stages = {
            word: draft.add_stage(f"stage_{word}" if word.isdecimal() else slug(word or "extract"))
            for word in typed
        }
        for row, one in pairs:
            one.stage = stages[row.key(columns.stage)]
            if place := places.get(row.text(columns.target_path)):
                one.target, one.target_table = place
                continue
            one.target = target = target or plain_lake(draft)
            if table := row.text(columns.target_table):
                parts = (row.text(columns.target_schema), *table.split("."))
                one.target_table = ".".join(map(unbracketed, filter(None, parts)))

    def _transforms(self, loads: dict[str, OldLoad]) -> list[tuple[OldLoad, str]]:
        """Puts the rules on the loads, and gives each notebook with its load."""
        part, notebooks = self.mapping.transforms, []
        if part is None:
            return []
        for row in self._rows(part):
            one = loads.get(row.key(part.load))
            if one is None:
                what = f"{row.place} is left out, since it belongs to no imported load."
                self.draft.leave(what, "Add its rules and notebook by hand if they are needed.")
            elif row.flag(part.enabled):
                _apply_rules(one, row, part.rules)
                notebooks += [(one, path)] if (path := row.text(part.notebook)) else []
        return notebooks

    def _notebooks(self, notebooks: list[tuple[OldLoad, str]]) -> None:
        draft, stage = self.draft, None
        remote = draft.chosen(draft.request.notebooks, "--notebooks", ["databricks", "fabric"])
        names = draft.job_names([[f"transform {one.name}"] for one, _ in notebooks])
        for (one, path), name in zip(notebooks, names, strict=True):
            files = (f for f in (path, f"{path}.ipynb") if f.endswith(".ipynb"))
            local = next((f for f in files if (draft.workspace.folder / f).is_file()), None)
            if not (local or remote):
                draft.leave(
                    f"The notebook {path} is no file of this project, and no service is named.",
                    "Add it as a `notebook` task, or import with --notebooks CONNECTION.",
                    one.name,
                )
                continue
            stage = stage or draft.add_stage("transform")
            fields = stated(
                notebook=local or path,
                connection=None if local else remote,
                stage=stage,
                depends_on=[one.name],
                tags=one.tags,
                enabled=off_or_none(one.enabled),
            )
            draft.jobs[name] = DraftJob(name, f"{stage}-notebooks", "tasks", fields, one.comment)
            draft.leave(
                "The notebook is passed no parameters, and its table's column rules are now "
                "applied by the load.",
                "Give the task the `parameters` that it needs, and take those rules out of it.",
                name,
            )


def _as_cron(frequency: str) -> str:
    """The text itself if cron cannot say it: `*/45` would start at 0 and 45 minutes past."""
    every = re.fullmatch(r"(?:every)?(\d{1,4})(?:(m|mins?|minutes?)|h|hours?)", folded(frequency))
    if not every or re.search(r"\d[.,]\d", frequency):
        return _SCHEDULES.get(folded(frequency), frequency)
    minutes = int(every[1]) * (1 if every[2] else 60)
    if 0 < minutes < 60 and 60 % minutes == 0:
        return f"*/{minutes} * * * *"
    if minutes and minutes % 60 == 0 and 24 * 60 % minutes == 0:
        return f"0 */{minutes // 60} * * *"
    return frequency


def _apply_rules(one: OldLoad, row: Row, column: str | None) -> None:
    try:
        rules: Any = row.json(column) or {}
        renames = {old: new.strip() for old, new in (rules.pop("column_renames", 0) or {}).items()}
        casts = {name: kind.strip() for name, kind in (rules.pop("type_casts", 0) or {}).items()}
        drop = rules.pop("drop_columns", None) or []
        drop = _names(drop) if isinstance(drop, str) else [name.strip() for name in drop]
    except (ValueError, AttributeError, TypeError):
        # Loading without them could let through a column that was meant to be dropped.
        one.hold_back(f"its {column} cannot be read", "Add its `rename`, `drop` and `cast`")
        return
    # Rules that ran after the renames use the new names, and ours use the source's.
    source_of = {new: old for old, new in renames.items() if new not in renames}
    one.drop += [source_of.get(name, name) for name in drop]
    one.rename |= {old: new for old, new in renames.items() if old != new and old not in one.drop}
    for name, kind in casts.items():
        one.add_cast(source_of.get(name, name), kind)
    if others := [name for name, rule in rules.items() if rule]:
        what = f"These rules of {column} are not carried: {', '.join(others)}."
        one.notes.append((what, "See `only`, `mask` and `expect`, or apply them in a task."))


def _names(text: str) -> list[str]:
    return [name for part in re.split("[,;|]", text) if (name := part.strip(" []\"'"))]


def _in_order(key: str) -> tuple[int, str]:
    return (len(key) if key.isdecimal() else 0), key
