"""Turn one batch from the source into rows for the target, and rows set aside."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.errors import LoadbookError
from loadbook.model.counts import Counts
from loadbook.model.rows import numbered, true_count
from loadbook.model.source import Chunk, Description
from loadbook.model.target import FILE, LOADED_AT, RAW, REASON, RUN
from loadbook.shaping.convert import NULLED, Converted, either, shown
from loadbook.shaping.layout import Layout
from loadbook.shaping.rules import ColumnRule, Surroundings, rule_for
from loadbook.shaping.types import type_name
from loadbook.spec.jobs import Load

_LIVE = r"^(|0+(\.0*)?|0x0+|0000-00-00.*|false|f|no|n)$"
_DELETED = r"^([+-]?\d.*|true|t|yes|y|x|d|deleted)$"
_SHOWN_LENGTH = 80
_PADDED = re.compile(r"(n?char|character|bpchar)\b(?! varying)", re.IGNORECASE)


@dataclass(frozen=True)
class Shaped:
    rows: pa.RecordBatch  # in the layout's schema
    kept: pa.Array | None  # which of the batch's rows those are. None: all
    flagged: pa.Array | None  # which of `rows` the source marks as deleted
    rejects: pa.RecordBatch | None  # as text, beside the reason
    rejected_keys: pa.RecordBatch | None
    counts: Counts
    changed: Counter[tuple[str, str]]  # values per source column and rule
    passed: pa.Array | None = None  # which of the batch's rows `only` lets through. None: all


@dataclass(frozen=True)
class Shaper:
    """A plain value: the same rules wherever a slice is read."""

    load: Load
    table: Description
    layout: Layout
    around: Surroundings
    stamps: Mapping[str, object]  # values of the added columns
    uses_flag: bool = False

    @cached_property
    def rejects_schema(self) -> pa.Schema:
        names = [*(rule.name for rule in self.layout.rules), REASON]
        text = [(name, pa.string()) for name in (*names, *([RAW] if FILE in names else []))]
        return pa.schema([*text, *map(self.layout.schema.field, (RUN, LOADED_AT))])

    @cached_property
    def key_schema(self) -> pa.Schema:
        return pa.schema(map(self.layout.schema.field, self.layout.names(self.load.keys)))

    @cached_property
    def filters(self) -> list[tuple[ColumnRule, pa.Array]]:
        """`only`, with its values in each column's own type."""
        filters = []
        for column in (column for column in self.table.columns if column.name in self.load.only):
            rule = rule_for(column, column.name, self.load, self.around)
            typed = pa.array(self.load.only[column.name], pa.string())
            wanted = rule.clear(typed, self.around)
            if true_count(wanted.misfits):
                raise LoadbookError(
                    f"`only` compares {column.name!r} with "
                    f"{typed.filter(wanted.misfits)[0].as_py()!r}, which is not a valid "
                    f"{type_name(rule.steps[-1])}. Correct the value."
                )
            filters.append((rule, wanted.values))
        return filters

    def check(self) -> None:
        """Raise now what the first batch would."""
        _ = self.filters

    def shape(
        self,
        chunk: Chunk,
        deleted: pa.Array | None = None,
        unsent: Mapping[str, pa.Array] | None = None,
    ) -> Shaped:
        """Of changes, `deleted` rows have only their keys, and `unsent` values are not null."""
        batch, passed = self._filter(chunk.rows, deleted)
        unsent = unsent or {}
        if passed is not None:
            deleted = None if deleted is None else deleted.filter(passed)
            unsent = {name: mask.filter(passed) for name, mask in unsent.items()}
        changed = Counter({(name, NULLED): count for name, count in chunk.nulled.items()})
        results: dict[str, Converted] = {}  # of the columns that a rule may have changed
        columns: dict[str, pa.Array] = {}
        for rule in self.layout.rules:
            values = batch.column(rule.source)
            if not rule.leaves_alone(values.type, self.around):
                results[rule.source] = result = rule.apply(values, self.around)
                changed.update({(rule.source, what): n for what, n in result.changed.items()})
                values = result.values
            columns[rule.name] = values
        rows = self._stamped(columns, self.layout.schema)
        flagged = either(self._flagged(batch), deleted)

        reasons = self._reasons(batch, results, flagged, unsent)
        rejects = rejected_keys = None
        kept = passed
        if reasons is not None:
            good, bad = reasons.is_null(), reasons.is_valid()
            reasons = reasons.filter(bad)
            if chunk.locate:
                positions = numbered(chunk.rows.num_rows)
                positions = (positions if passed is None else positions.filter(passed)).filter(bad)
                places = pa.array(chunk.locate(positions.to_pylist()), pa.string())
                reasons = pc.binary_join_element_wise(places, reasons, ": ")
            rejects = self._rejects(batch.filter(bad), reasons)
            rejected_keys = rows.filter(bad).select(self.key_schema.names)
            rows = rows.filter(good)
            flagged = None if flagged is None else flagged.filter(good)
            kept = good if passed is None else pc.replace_with_mask(passed, passed, good)
        if chunk.unreadable:
            unreadable = self._unreadable(chunk.unreadable)
            rejects = unreadable if rejects is None else pa.concat_batches([rejects, unreadable])
        counts = Counts(
            read=chunk.rows.num_rows + len(chunk.unreadable),
            filtered=chunk.rows.num_rows - batch.num_rows,
            rejected=0 if rejects is None else rejects.num_rows,
        )
        return Shaped(rows, kept, flagged, rejects, rejected_keys, counts, +changed, passed)

    def keys(self, chunk: Chunk) -> pa.RecordBatch:
        """The keys that a scan for deletes finds in the source, as the target spells them."""
        batch, _ = self._filter(chunk.rows)
        return self.as_stored(batch.select(self.load.keys))

    def as_stored(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Some source columns, with the names and values that they have in the target."""
        rules = {rule.source: rule for rule in self.layout.rules}
        if missing := [name for name in rows.column_names if name not in rules]:
            raise LoadbookError(f"Finding deletes needs the column {missing[0]!r}. Keep it.")
        return pa.record_batch(
            {
                rules[name].name: rules[name].apply(rows[name], self.around).values
                for name in rows.column_names
            }
        )

    def _filter(
        self, batch: pa.RecordBatch, exempt: pa.Array | None = None
    ) -> tuple[pa.RecordBatch, pa.Array | None]:
        passed = None
        for rule, wanted in self.filters:
            result = rule.clear(batch.column(rule.source), self.around)
            matches = pc.is_in(self._unpadded(rule, result.values), self._unpadded(rule, wanted))
            if result.misfits is not None:
                matches = pc.and_not(matches, result.misfits)
            passed = matches if passed is None else pc.and_(passed, matches)
        if passed is not None:
            passed = either(passed, exempt)
        return (batch if passed is None else batch.filter(passed)), passed

    def _unpadded(self, rule: ColumnRule, values: pa.Array) -> pa.Array:
        """As in SQL, the spaces that fill a char(n) do not count in a comparison."""
        declared = next(c.source_type for c in self.table.columns if c.name == rule.source)
        padded = values.type == pa.string() and _PADDED.match(declared)
        return pc.utf8_rtrim(values, " ") if padded else values

    def _stamped(self, columns: dict[str, pa.Array], schema: pa.Schema) -> pa.RecordBatch:
        length = len(next(iter(columns.values())))
        arrays = []
        for field in schema:
            name, kind = field.name, field.type
            if name in self.stamps:
                arrays.append(pa.repeat(pa.scalar(self.stamps[name], kind), length))
            elif (values := columns.get(name)) is None:
                arrays.append(pa.nulls(length, kind))
            else:
                arrays.append(values if values.type == kind else values.cast(kind))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _flagged(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Any number but zero or any date marks a delete too. Null where a value says neither."""
        if not self.uses_flag:
            return None
        flags = shown(batch.column(self.load.deleted_flag), self._is_text(self.load.deleted_flag))
        text = pc.utf8_lower(pc.utf8_trim_whitespace(flags)).fill_null("")
        deleted = pc.if_else(pc.match_substring_regex(text, _DELETED), True, None)
        return pc.if_else(pc.match_substring_regex(text, _LIVE), False, deleted)

    def _is_text(self, source: str | None) -> bool:
        """Such a column comes as bytes where some of its values are not valid UTF-8."""
        return any(c.name == source and c.type == pa.string() for c in self.table.columns)

    def _reasons(
        self,
        batch: pa.RecordBatch,
        results: dict[str, Converted],
        flagged: pa.Array | None,
        unsent: Mapping[str, pa.Array],
    ) -> pa.Array | None:
        """Why each row is rejected, or null. None if no row is."""
        reasons = [
            self._misfit_reasons(rule, batch.column(rule.source), misfits)
            for rule in self.layout.rules
            if rule.source in results and true_count(misfits := results[rule.source].misfits)
        ]
        if flagged is not None and flagged.null_count:
            unclear = (
                f"The `deleted_flag` {self.load.deleted_flag!r} holds a word that says neither yes "
                "nor no (give it a view with a boolean column, or use `only`)"
            )
            reasons.append(pc.if_else(flagged.is_null(), unclear, pa.scalar(None, pa.string())))
        for name in (*self.load.keys, *self.load.expect.not_null):
            judged_as_read = name not in results or self.load.mask.get(name) == "null"
            values = batch.column(name) if judged_as_read else results[name].values
            if not values.null_count:
                continue
            missing = values.is_null()
            if name in self.load.keys:
                reason = f"The key {name!r} is null"
            else:
                reason = f"{name!r} is null, against `expect.not_null`"
                excused = either(flagged, unsent.get(name))
                missing = missing if excused is None else pc.and_not(missing, excused)
            if true_count(missing):
                reasons.append(pc.if_else(missing, reason, pa.scalar(None, pa.string())))
        return pc.coalesce(*reasons) if reasons else None

    def _misfit_reasons(self, rule: ColumnRule, values: pa.Array, misfits: pa.Array) -> pa.Array:
        kind = type_name(rule.steps[-1] if rule.mask else rule.stored)
        keeper = "binary" if values.type == pa.binary() else "string"
        reasons = [
            f"{rule.source!r} holds {'a masked value' if rule.mask else _brief(text)}, which is "
            f"not a valid {kind} (`cast: {{{rule.source}: {keeper}}}` keeps such values)"
            for text in shown(values.filter(misfits)).to_pylist()
        ]
        return pc.replace_with_mask(pa.nulls(len(values), pa.string()), misfits, pa.array(reasons))

    def _rejects(self, batch: pa.RecordBatch, reasons: pa.Array) -> pa.RecordBatch:
        columns = {
            rule.name: rule.as_text(batch[rule.source], self.around, self._is_text(rule.source))
            for rule in self.layout.rules
        }
        return self._stamped(columns | {REASON: reasons}, self.rejects_schema)

    def _unreadable(self, rows: Sequence[tuple[str, str]]) -> pa.RecordBatch:
        reasons, text = (pa.array(part, pa.string()) for part in zip(*rows, strict=True))
        columns = {REASON: reasons}
        # The row's text would give away what a rule keeps out of the target.
        if not (self.load.mask or self.load.drop or self.load.columns):
            columns[RAW] = pc.replace_substring(text, "\x00", "\ufffd")
        return self._stamped(columns, self.rejects_schema)


def _brief(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")
