"""Decide the target's columns from the source's, the spec's rules and what the target has."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.receipt import LoadedColumn
from loadbook.model.rows import INSTANT
from loadbook.model.source import Column, Description
from loadbook.model.target import (
    CHANGED_AT,
    CURRENT,
    DELETED_AT,
    LOADED_AT,
    ORDER,
    RUN,
    SEQUENCE,
    VALID_FROM,
    VALID_TO,
)
from loadbook.model.writes import Append, History, Replace, Upsert, Write
from loadbook.shaping.columns import kept_columns
from loadbook.shaping.names import target_names
from loadbook.shaping.rules import ColumnRule, Surroundings, rule_for
from loadbook.shaping.types import type_name, widest
from loadbook.spec.jobs import Load

_OUR_TYPES = {
    RUN: pa.int64(),
    LOADED_AT: INSTANT,
    VALID_FROM: INSTANT,
    VALID_TO: INSTANT,
    CURRENT: pa.bool_(),
    DELETED_AT: INSTANT,
    CHANGED_AT: INSTANT,
    SEQUENCE: pa.int64(),
    ORDER: pa.string(),
}
_UNDECIDED = "null"  # only nulls have been seen. It is stored as text until a value comes
_START_AFRESH = "give the load a new `target_table`, or drop this one so that it is loaded afresh"
_ONCE_VANISHED = {
    Replace: "the table is replaced, so every row holds null there",
    Upsert: "every row written from now on holds null there, so an updated row loses its value",
    History: "new rows and versions hold null there, and earlier versions keep their values",
    Append: "new rows hold null there, and earlier rows keep their values",
}


@dataclass(frozen=True)
class Carried:
    """A held column, and what it must become before rows are merged into the table."""

    origin: str
    field: pa.Field
    rule: ColumnRule | None = None  # for its held values
    column: LoadedColumn | None = None


@dataclass(frozen=True)
class Layout:
    schema: pa.Schema  # the table's, after this load
    rules: tuple[ColumnRule, ...]
    columns: tuple[LoadedColumn, ...]  # for the receipt
    new: tuple[str, ...] = ()  # source columns that held rows have no values for
    drift: tuple[str, ...] = ()
    rewrite: tuple[Carried, ...] = ()  # empty: held rows can stay as they are

    @property
    def sources(self) -> list[str]:
        return [rule.source for rule in self.rules]

    def rule(self, source: str) -> ColumnRule | None:
        return next((rule for rule in self.rules if rule.source == source), None)

    def names(self, sources: tuple[str, ...]) -> tuple[str, ...]:
        by_source = {rule.source: rule.name for rule in self.rules}
        return tuple(by_source[source] for source in sources)


def lay_out(
    load: Load,
    table: Description,
    write: Write,
    around: Surroundings,
    held: pa.Schema | None = None,
    loaded: tuple[LoadedColumn, ...] = (),
) -> Layout:
    """`held` is the target's schema, and `loaded` what its receipt says of those columns."""
    return _Drafter(load, table, write, around, pa.schema(held or []), loaded).layout()


@dataclass
class _Drafter:
    load: Load
    table: Description
    write: Write
    around: Surroundings
    held: pa.Schema
    loaded: tuple[LoadedColumn, ...]
    rules: list[ColumnRule] = field(default_factory=list)
    columns: list[LoadedColumn] = field(default_factory=list)
    carried: dict[str, Carried] = field(default_factory=dict)
    new: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)

    def layout(self) -> Layout:
        kept = kept_columns(self.load, self.table)
        before = self._loaded_before(kept)
        old_names = {source: column.name for source, column in before.items()}
        names = target_names(kept, self.load.rename, old_names, self.around.capabilities)
        for column in self.table.columns:
            if column.name in names:
                self._place(column, names[column.name], before.get(column.name))
        self._carry_the_rest({column.name: column for column in before.values()})

        carried = [self.carried[name] for name in self.held.names if name in self.carried]
        fields = {item.field.name: item.field for item in carried}
        for rule in self.rules:
            fields.setdefault(rule.name, pa.field(rule.name, rule.stored))
        for name in self._our_columns():
            fields.setdefault(name, pa.field(name, _OUR_TYPES[name]))
        must_rewrite = not isinstance(self.write, Replace) and (
            [item.field for item in carried] != list(self.held)
            or any(item.rule for item in carried)
            or (CURRENT in fields and CURRENT not in self.held.names)
        )
        return Layout(
            pa.schema(fields.values()),
            tuple(self.rules),
            tuple(self.columns),
            tuple(self.new),
            tuple(self.drift),
            tuple(carried) if must_rewrite else (),
        )

    def _loaded_before(self, kept: list[str]) -> dict[str, LoadedColumn]:
        """By source column. One that has vanished passes to a column that takes its very name."""
        before = {column.source: column for column in self.loaded if column.name in self.held.names}
        for source in (source for source in kept if source not in before):
            for old in [old for old in before.values() if old.source not in kept]:
                renamed_to_it = self.load.rename.get(source, "").casefold() == old.name.casefold()
                if renamed_to_it or old.source.casefold() == source.casefold():
                    before[source] = before.pop(old.source)
                    break
        return before

    def _place(self, column: Column, name: str, old: LoadedColumn | None) -> None:
        rule = rule_for(column, name, self.load, self.around)
        now = self._described(column, rule)
        if (old is None or old.gone) and self.loaded:
            unasked = not (self.load.columns or column.name in self._relied_on())
            if unasked and self.load.on_drift == "ignore" and old is None:
                self.drift.append(f"The new column {column.name!r} is ignored.")
                return
            if unasked:
                self._drifted(f"The column {column.name!r} is new", f"it is added as {now.type}")
            if old is None and column.name in self._identifying():
                raise LoadbookError(
                    f"The rows in the target were loaded without {column.name!r}, so they cannot "
                    f"be matched by it. Undo the change, {_START_AFRESH}."
                )
            self.new.append(column.name)
            now = replace(now, complete=isinstance(self.write, Replace))
        origin = old.name if old else name
        if origin in self.held.names and origin not in self.carried:
            rule, now = self._continue(rule, now, old or now, origin)
        self.rules.append(rule)
        self.columns.append(now)

    def _described(self, column: Column, rule: ColumnRule) -> LoadedColumn:
        mask = rule.mask
        if mask == "hash":
            mask += f":{self.around.mask_key_digest}{_spelling(rule.steps[-1])}"
        undecided = column.type == pa.null() and column.name not in self.load.cast and not mask
        localised = rule.steps[-1] != column.type and "timestamp_ltz" in type_name(rule.steps[-1])
        return LoadedColumn(
            source=column.name,
            name=rule.name,
            type=_UNDECIDED if undecided else type_name(rule.stored),
            cast=self.load.cast.get(column.name),
            mask=mask,
            zone=self.around.zone if localised else None,
        )

    def _continue(
        self, rule: ColumnRule, now: LoadedColumn, old: LoadedColumn, origin: str
    ) -> tuple[ColumnRule, LoadedColumn]:
        """Fit a column to the one that the target has for it."""
        held = self.held.field(origin).type
        complete = now.complete and old.complete
        if now.type == _UNDECIDED:
            rule, mend = replace(rule, steps=(held,), stored=held), None
            now = replace(now, type=old.type, zone=old.zone)
        elif old.type == _UNDECIDED:
            mend = None if rule.stored == held else rule
        elif self._has_become_mixed(rule, now, old, held):
            change = f"The column {rule.source!r} changed from {type_name(held)} to mixed types"
            self._drifted(change, "it is stored as string")
            mend, same_values = _mended(rule, now, old, held)
            complete = complete and same_values
        elif (now.cast, now.mask, now.zone) == (old.cast, old.mask, old.zone):
            rule = replace(rule, stored=self._type_after_drift(rule, now, old, held))
            mend = None if rule.stored == held else replace(rule, steps=(), mask=None)
        else:
            mend, same_values = _mended(rule, now, old, held)
            if not same_values and rule.source in self._identifying():
                raise LoadbookError(
                    f"The type, cast, mask or time zone of {rule.source!r} has changed, so the "
                    "rows in the target can no longer be matched by it. Undo the change, "
                    f"{_START_AFRESH}."
                )
            complete = complete and same_values
        now = replace(now, complete=complete or isinstance(self.write, Replace))
        so_far = replace(now, gone=old.gone) if rule.source not in self.new or old.gone else None
        self.carried[origin] = Carried(origin, pa.field(rule.name, rule.stored), mend, so_far)
        return rule, now

    def _has_become_mixed(
        self, rule: ColumnRule, now: LoadedColumn, old: LoadedColumn, held: pa.DataType
    ) -> bool:
        """JSON declares no types, so values of a second kind make text in any run, as in the first.

        Not where rows are ordered by the column, or matched by values that would be respelled."""
        load = self.load
        matched = isinstance(self.write, History) or rule.source in self._identifying()
        return (
            load.on_drift == "evolve"
            and not (now.cast or now.mask or old.cast or old.mask)
            and any(c.name == rule.source and c.source_type == "json" for c in self.table.columns)
            and rule.stored == pa.string() != held
            and rule.source not in (*load.watermark, load.deleted_flag)
            and (pa.types.is_integer(held) or held == pa.bool_() or not matched)
        )

    def _type_after_drift(
        self, rule: ColumnRule, now: LoadedColumn, old: LoadedColumn, held: pa.DataType
    ) -> pa.DataType:
        if rule.stored == held:
            return held
        change = f"The column {rule.source!r} changed from {type_name(held)} to {now.type}"
        if self.load.on_drift == "ignore":
            stored = held
        elif isinstance(self.write, Replace):
            stored = rule.stored if self.load.on_drift == "evolve" else held
        else:
            stored = widest(held, rule.stored)
        if stored is None:
            raise LoadbookError(
                f"{change}, and neither type holds the other's values. Nothing was written. "
                f"Choose one with `cast: {{{rule.source}: string}}` or another type, or set "
                "`on_drift: ignore` to keep the old type and reject rows that do not fit it."
            )
        if now.type != old.type or stored != held:
            self._drifted(change, f"it is stored as {type_name(stored)}")
        return stored

    def _carry_the_rest(self, loaded: dict[str, LoadedColumn]) -> None:
        """Held columns that this load does not fill."""
        if CURRENT in self.held.names and not isinstance(self.write, History):
            raise LoadbookError(
                f"The target holds the history of its rows, which {self.load.pattern} would "
                f"destroy. Keep scd2_merge, {_START_AFRESH}."
            )
        in_source = {column.name for column in self.table.columns}
        for held in (held for held in self.held if held.name not in self.carried):
            old = loaded.get(held.name)
            if held.name == DELETED_AT and isinstance(self.write, Replace | History):
                continue
            # Rows that can be read again lose a dropped column. Those that cannot, keep it.
            if old and old.source in in_source and isinstance(self.write, Replace | Upsert):
                continue
            if held.name.casefold() in (rule.name.casefold() for rule in self.rules):
                raise LoadbookError(
                    f"The target already has another column named {held.name!r}. Give the "
                    "source's column a different name with `rename`."
                )
            if old and old.source not in in_source and not old.gone:
                outcome = _ONCE_VANISHED[type(self.write)]
                self._drifted(f"The column {old.source!r} has vanished", outcome)
            gone = replace(old, gone=True, complete=False) if old else None
            carried = Carried(held.name, held, None, gone)
            if old and not old.mask and old.source in self.load.mask:  # dropped, and masked too
                column = Column(old.source, held.type, old.type)
                rule = rule_for(column, held.name, self.load, self.around)
                gone = replace(self._described(column, rule), gone=True, complete=False)
                carried = Carried(held.name, held.with_type(rule.stored), rule, gone)
            self.carried[held.name] = carried
            self.columns += [gone] if gone else []

    def _drifted(self, change: str, outcome: str) -> None:
        if self.load.on_drift == "fail":
            raise LoadbookError(
                f"{change}, and `on_drift` is fail. Nothing was written. To accept the change, "
                "run once with `on_drift: evolve`; to leave a new column out, add it to `drop`."
            )
        self.drift.append(f"{change}: {outcome}.")

    def _relied_on(self) -> tuple[str, ...]:
        load = self.load
        return (*load.keys, *load.dedupe_keys, *load.watermark, *load.target_partitions)

    def _identifying(self) -> tuple[str, ...]:
        """The columns by which rows read are matched with rows held."""
        if isinstance(self.write, Replace):
            return ()
        return self.load.watermark if isinstance(self.write, Append) else self.load.keys

    def _our_columns(self) -> list[str]:
        load, history = self.load, isinstance(self.write, History)
        wanted = {
            **dict.fromkeys((VALID_FROM, VALID_TO, CURRENT), history),
            DELETED_AT: self.write == Upsert("soft"),
            CHANGED_AT: history and load.follows_log,
            SEQUENCE: history and load.takes_changes,
            ORDER: load.change_table is not None,
        }
        return [name for name in _OUR_TYPES if wanted.get(name, True)]


def _spelling(kind: pa.DataType) -> str:
    """A hash is of a value's text, which these types write differently: 1.0 or 1.00."""
    if pa.types.is_decimal(kind):
        return f":{kind.scale}" if kind.scale else ""
    return f":{type_name(kind)}" if pa.types.is_temporal(kind) or pa.types.is_floating(kind) else ""


def _mended(
    rule: ColumnRule, now: LoadedColumn, old: LoadedColumn, held: pa.DataType
) -> tuple[ColumnRule | None, bool]:
    """The rule that brings held values under a changed spec, and whether they then surely equal
    what a fresh read gives."""
    if old.mask:  # the values behind it are not there to be converted
        stays = held == rule.stored and rule.mask != "null"
        return (None if stays else replace(rule, mask="null")), False
    respelled = rule.steps[-1] == pa.string() and not (
        held == pa.string() or pa.types.is_integer(held)
    )
    rezoned = old.zone is not None and old.zone != now.zone
    # What an earlier cast has cut off, such as a leading zero or a time of day, does not come back.
    exact = all(pa.types.is_integer(t) or pa.types.is_decimal(t) for t in (held, rule.steps[-1]))
    cut = old.cast not in (None, "string", now.cast) and held != rule.steps[-1] and not exact
    untouched = held == rule.stored and not rule.mask
    return (None if untouched else rule), not (respelled or rezoned or cut or rule.mask == "null")
