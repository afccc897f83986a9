"""Find the key ranges whose counts or sums differ, so that only those need be read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.compare.in_duckdb.workspace import Workspace, in_workspace
from loadbook.compare.matching import MOST_KEYS_IN_SCOPE
from loadbook.compare.spool import alias
from loadbook.compare.sums import ENGINES, Sums, Totals, can_sum, totals
from loadbook.engine.load.course import Course, set_course, since_after
from loadbook.engine.verification.sides import Check, Focus, check_columns
from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.source import Column
from loadbook.model.target import Scope, ended_by
from loadbook.model.threads import side_by_side
from loadbook.model.writes import Append
from loadbook.shaping.shape import Shaper
from loadbook.sources.sql.narrowed import Narrowed, equal_to, in_ranges
from loadbook.sources.sql.source import SqlSource
from loadbook.sources.sql.window import window

ROWS_PER_RANGE = 1000
_MOST_RANGES = 20_000


class Unsuited(Exception):
    """Says why a load cannot be checked by sums."""


@runtime_checkable
class _Sums(Protocol):
    """Of a target with an engine of its own."""

    def summed(self, sums: Sums) -> Totals: ...


@dataclass(frozen=True)
class Shortlist:
    check: Check  # with a source that gives only the ranges that differ
    focus: Focus
    note: str


def shortlist(check: Check) -> Shortlist:
    source, engine = check.ports.source, check.ports.source_connection.type
    if not isinstance(source, SqlSource) or engine not in ENGINES:
        raise Unsuited("only PostgreSQL, MySQL, SQLite and DuckDB sources are summed")
    course = set_course(check.start, source.describe(check.load))
    check_columns(check.start, course)
    spans = {column.name: _span(check, source, course, column) for column in _keys(check, course)}
    key, dialect = max(spans, key=spans.__getitem__), source.dialect  # the one that cuts finest
    columns = list(_summed(course))
    source_sums = Sums(key, _width(check, course, spans[key]), columns)
    texts = {one.name: one for one in course.table.columns if (one.name, pa.string()) in columns}

    def named(name: str) -> str:
        """Text as a load would be sent it."""
        quoted = dialect.quote(name)
        return dialect.select(quoted, texts[name], True) if name in texts else quoted

    query = source_sums.query(
        engine, dialect.relation(course.table), named, _filters(source, engine, course)
    )
    stored = {rule.source: rule.name for rule in course.layout.rules}
    renamed = [(stored[name], kind) for name, kind in columns]
    target_sums = Sums(stored[key], source_sums.width, renamed, ended_by(course.layout.schema))
    summed: dict[bool, Totals] = {}

    def add_up(is_source: bool, cancel: Cancel) -> None:
        summed[is_source] = (
            _of_source(source, query, course, cancel)
            if is_source
            else _of_target(check, target_sums)
        )

    side_by_side([True, False], add_up, 1, check.opening.cancel)
    in_source, in_target = summed[True], summed[False]
    if engine == "sqlite" and None in in_source:  # no range would find those rows
        raise Unsuited(f"not every {key} is an integer")

    every = in_source.keys() | in_target.keys()
    odd = {number for number in every if in_source.get(number) != in_target.get(number)}
    numbers = sorted(number for number in odd if number is not None)
    ranges = _joined([source_sums.keys_of(number) for number in numbers])
    narrowed = Narrowed(source, course.table, in_ranges(dialect, key, ranges, nulls=None in odd))
    return Shortlist(
        replace(check, ports=replace(check.ports, source=narrowed)),
        _focus(course.layout.schema.field(target_sums.key), source_sums.width, numbers, ranges),
        _note(source_sums, len(odd), len(every)),
    )


def _keys(check: Check, course: Course) -> list[Column]:
    load = course.load
    if check.table.receipt is None or course.layout.new:
        raise Unsuited("the target does not have all of its columns yet")
    if not load.keys or isinstance(course.write, Append):
        raise Unsuited("the load does not hold one row for each key")
    if course.uses_flag or set(load.dedupe_keys or load.keys) != set(load.keys):
        raise Unsuited("`deleted_flag` and `dedupe_keys` cannot be applied inside the source")
    known = {column.name: column for column in course.table.columns}
    integers = (known[name] for name in load.keys if pa.types.is_integer(known[name].type))
    if keys := [column for column in integers if _arrives_as_it_is(course, column)]:
        return keys
    raise Unsuited("none of its keys is an integer that is loaded as it is")


def _arrives_as_it_is(course: Course, column: Column) -> bool:
    rule = course.layout.rule(column.name)
    if rule is None or rule.mask or column.name in course.load.cast:
        return False
    widened = pa.types.is_integer(column.type) and pa.types.is_integer(rule.stored)
    return bool(widened or rule.stored == column.type)


def _summed(course: Course) -> Iterator[tuple[str, pa.DataType | None]]:
    for column in course.table.columns:
        rule = course.layout.rule(column.name)
        if rule and rule.mask != "null":
            alike = can_sum(column.type) and _arrives_as_it_is(course, column)
            yield column.name, column.type if alike else None


def _span(check: Check, source: SqlSource, course: Course, key: Column) -> int:
    dialect, ends = source.dialect, []
    for highest in (False, True):
        query = dialect.extreme(
            key, dialect.relation(course.table), dialect.ordinary(key), highest=highest
        )
        rows = source.rows(query, course.table, check.opening.cancel)
        if not rows or rows[0][0] is None:
            raise Unsuited("the source has no rows")
        ends.append(int(rows[0][0]))
    return ends[1] - ends[0]


def _width(check: Check, course: Course, span: int) -> int:
    held = check.table.receipt.live_rows if check.table.receipt else 0
    count = min(max(held, course.table.estimated_rows or 0) // ROWS_PER_RANGE, _MOST_RANGES)
    return min(span // max(count, 1) + 1, 2**62)


def _filters(source: SqlSource, engine: str, course: Course) -> list[str]:
    """`start_at` and `only`, as far as SQL can say them. What it cannot only costs reading."""
    load, dialect, tests = course.load, source.dialect, []
    known = {column.name: column for column in course.table.columns}
    if course.cursor and course.by_watermark:
        start = since_after(load, course.cursor, None)
        tests.append(window(dialect, [known[name] for name in load.watermark], start, ()))
    for rule, wanted in Shaper(load, course.table, course.layout, course.around, {}).filters:
        column = known[rule.source]
        if wanted.type == column.type and not wanted.null_count:
            each = [equal_to(dialect, engine, column, value) for value in wanted.to_pylist()]
            tests.append(None if None in each else " OR ".join(map(str, each)))
    return [test for test in tests if test]


def _of_source(source: SqlSource, query: str, course: Course, cancel: Cancel) -> Totals:
    try:
        return totals(source.rows(query, course.table, cancel))
    except (PassingError, Interrupted):
        raise
    except LoadbookError:  # its text may quote a value, and the full check will meet a real fault
        raise Unsuited("the source could not sum its columns") from None


def _of_target(check: Check, sums: Sums) -> Totals:
    table, opening, schema = check.table, check.opening, check.table.schema
    if isinstance(table, _Sums):
        return table.summed(sums)
    names = [*(name for name, _ in sums.columns), *sums.unless]

    def work(space: Workspace) -> Totals:
        query = sums.query("duckdb", "scanned", lambda name: alias(schema, name))
        with space.feeding(names, table.scan(names, Scope())):
            return totals(space.db.execute(query).fetchall())

    return in_workspace(schema, (), opening.scratch, opening.cancel, work)


def _joined(ranges: Sequence[range]) -> list[range]:
    joined: list[range] = []
    for one in ranges:
        if joined and joined[-1].stop == one.start:
            joined[-1] = range(joined[-1].start, one.stop)
        else:
            joined.append(one)
    return joined


def _focus(key: pa.Field, width: int, numbers: Sequence[int], ranges: Sequence[range]) -> Focus:
    wanted, scope = pa.array(numbers, pa.int64()), Scope()
    if sum(one.stop - one.start for one in ranges) <= MOST_KEYS_IN_SCOPE:
        limit = 1 << (key.type.bit_width - 1)
        keys = [value for one in ranges for value in one if -limit <= value < limit]
        scope = Scope(keys=pa.table({key.name: pa.array(keys, key.type)}))
    return Focus(scope, lambda held: pc.is_in(pc.divide(held[key.name], width), wanted))


def _note(sums: Sums, odd: int, every: int) -> str:
    unsummed = [name for name, kind in sums.columns if kind is None]
    blind = f", and any change but to or from null in {', '.join(unsummed)}" if unsummed else ""
    return (
        f"Quick check: {odd:,} of {every:,} ranges of {sums.key} differed in their sums, and only "
        "those were read. In the others it can miss changes to fractions of a second and to the "
        f"last digits of long numbers{blind}."
    )
