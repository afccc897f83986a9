"""A few of each kind of difference, as text that fits on a screen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import pyarrow as pa

from loadbook.compare.in_duckdb.workspace import listed
from loadbook.engine.verification.differences import KINDS, Differences
from loadbook.model.verification import Sample, Values
from loadbook.shaping.convert import shown

SAMPLES = 5  # of each kind
_LONGEST_VALUE = 200
_LONGEST_LEAD = 36


def samples(found: Differences) -> Iterator[Sample]:
    """Those that no run would set right come first."""
    space, names = found.space, found.sides.compared
    fields = [*map(space.schema.field, names)]
    flags = [("pending", pa.bool_()), ("copies", pa.int64()), ("is_held", pa.bool_())]
    schema, every = pa.schema([*fields, *fields, *flags]), space.aliases(names)
    identity = found.identity[: len(found.sides.keys) or 1]
    order = listed(["f.pending", *(f"coalesce(i.{one}, h.{one})" for one in identity)])
    for kind in KINDS:
        query = f"""
            SELECT {listed(every, "i")}, {listed(every, "h")}, f.pending, f.copies,
                f.number IS NOT NULL
            FROM (FROM found WHERE kind = '{kind}') f
            LEFT JOIN (SELECT i.* FROM incoming i SEMI JOIN found f ON i.id = f.id) i
                ON f.id = i.id
            LEFT JOIN held_rows h ON f.number = h.number
            ORDER BY {order} LIMIT {SAMPLES}
        """
        for batch in space.stream(query, schema) if found.count(f"kind = '{kind}'") else ():
            texts = [shown(column).to_pylist() for column in batch.columns[:-3]]
            facts = [column.to_pylist() for column in batch.columns[-3:]]
            for *values, pending, copies, is_held in zip(*texts, *facts, strict=True):
                in_source = dict(zip(names, values[: len(names)], strict=True))
                in_target = dict(zip(names, values[len(names) :], strict=True))
                row = in_target if is_held else in_source
                sample = Sample(
                    kind, _by_source_name(found, row, found.sides.keys or names), pending
                )
                yield _with_values(found, sample, in_source, in_target, copies)


def _with_values(
    found: Differences, sample: Sample, in_source: Values, in_target: Values, copies: int
) -> Sample:
    if sample.kind != "changed":
        return sample
    names = [name for name in in_source if in_source[name] != in_target[name]]
    parts = {name: _where_they_part(in_source[name], in_target[name]) for name in names}
    source, target = (
        _by_source_name(found, {name: parts[name][side] for name in names}, names)
        for side in (0, 1)
    )
    return replace(sample, source=source, target=target, copies=copies)


def _by_source_name(found: Differences, row: Values, names: Sequence[str]) -> Values:
    sources = {rule.name: rule.source for rule in found.sides.course.layout.rules}
    return {sources[name]: _cut(row[name]) for name in names}


def _where_they_part(one: str | None, other: str | None) -> tuple[str | None, str | None]:
    """Long texts with the same beginning would look alike once they are cut."""
    pairs = enumerate(zip_longest(one or "", other or ""))
    shared = next((at for at, (a, b) in pairs if a != b), 0)
    if one is None or other is None or shared <= _LONGEST_LEAD:
        return one, other
    start = shared - _LONGEST_LEAD // 2
    return f"...{one[start:]}", f"...{other[start:]}"


def _cut(text: str | None) -> str | None:
    return f"{text[:_LONGEST_VALUE]}..." if text and len(text) > _LONGEST_VALUE else text
