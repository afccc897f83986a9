"""Counts and sums for each range of an integer key, spelt for each engine that can make them.

Every value becomes a small integer, so that all engines add alike and none overflows. It is
weighted by its row's key, so that a value which moves to another row shows."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

_PRIME = 99_999_989
_NULL = 77_777_731  # what stands for a null, and for a value that cannot be summed
_WEIGHTS = 61
_DIGITS = 15  # that a float holds. Decimals are scaled as floats, which is how SQLite keeps them
_FLOAT_STEPS = 1 << 20  # to the unit. A power of two, so that multiplying rounds nothing
_TEXTS_PER_DIGEST = 50  # a function of PostgreSQL takes at most 100 arguments
SQLITE_DIGEST = "loadbook_digest"

Totals = dict[int | None, tuple[int, ...]]  # by range: the count of rows, then each sum


@dataclass(frozen=True)
class _Spelling:
    seconds: str
    whole: str  # a timestamp without its fraction, which `seconds` could round up
    digest: str  # the first seven hex digits of a text's MD5, as a number
    integer: str = "BIGINT"
    key: str = "{}"  # null where it is no integer
    divide: str = "/"
    text: str = "CAST({} AS TEXT)"
    joined: str = "concat_ws('|', {})"
    between: str = ", "
    real: str = "CAST({} AS DOUBLE)"
    truncate: str = "trunc({})"


ENGINES = {
    "duckdb": _Spelling(
        seconds="CASE WHEN isfinite({0}) THEN floor(epoch({0})) END",
        whole="date_trunc('second', {})",
        digest="'0x' || left(md5({}), 7)",
        divide="//",
    ),
    "postgres": _Spelling(
        seconds="CASE WHEN isfinite({0}) THEN floor(date_part('epoch', {0})) END",
        whole="date_trunc('second', {})",
        digest="CAST('x' || left(md5(convert_to({}, 'UTF8')), 7) AS bit(28))",
        real="CAST({} AS float8)",
    ),
    "sqlite": _Spelling(
        seconds="strftime('%s', {})",
        whole="replace({}, '.999', '.000')",  # it rounds to milliseconds, so only these can carry
        digest=f"{SQLITE_DIGEST}({{}})",
        key="CASE WHEN typeof({0}) = 'integer' THEN {0} END",
        joined="CAST({} AS BLOB)",
        between=" || '|' || ",
        real="{}",
        truncate="{}",
    ),
    "mysql": _Spelling(
        seconds="timestampdiff(SECOND, '1970-01-01', {})",
        whole="({0} - INTERVAL microsecond({0}) MICROSECOND)",
        digest="conv(left(md5({}), 7), 16, 10)",
        integer="SIGNED",
        divide="DIV",
        text="CONVERT({} USING utf8mb4)",
        truncate="truncate({}, 0)",
    ),
}


def digest(text: bytes) -> int:
    """What SQLite is given as SQLITE_DIGEST."""
    return int(hashlib.md5(text, usedforsecurity=False).hexdigest()[:7], 16)


def can_sum(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_integer, types.is_decimal, types.is_floating, types.is_temporal)
    return kind in (pa.bool_(), pa.string()) or any(test(kind) for test in tests)


@dataclass(frozen=True)
class Sums:
    key: str
    width: int  # range N holds the keys that give N when divided by it, towards zero
    columns: Sequence[tuple[str, pa.DataType | None]]  # with no type, only nulls are told apart
    unless: Sequence[str] = ()  # rows with a value in one of these are left out

    def query(
        self, engine: str, relation: str, named: Callable[[str], str], where: Sequence[str] = ()
    ) -> str:
        spelling = ENGINES[engine]
        key = f"CAST({spelling.key.format(named(self.key))} AS {spelling.integer})"
        weight = f"({key} % {_WEIGHTS} + {_WEIGHTS + 1})"
        values = self._integers(spelling, named)
        sums = "".join(f", sum(coalesce({one} % {_PRIME}, {_NULL}) * {weight})" for one in values)
        tests = [*where, *(f"{named(name)} IS NULL" for name in self.unless)]
        among = f" WHERE {' AND '.join(f'({test})' for test in tests)}" if tests else ""
        number = f"{key} {spelling.divide} {self.width}"
        return f"SELECT {number}, count(*){sums} FROM {relation}{among} GROUP BY 1"

    def _integers(self, spelling: _Spelling, named: Callable[[str], str]) -> Iterator[str]:
        """A row's texts share a digest, which costs little more than one of them alone."""
        texts = []
        for name, kind in self.columns:
            if kind == pa.string():
                texts.append(f"coalesce({spelling.text.format(named(name))}, '<null>')")
            else:
                yield f"CAST({_as_number(spelling, named(name), kind)} AS {spelling.integer})"
        for start in range(0, len(texts), _TEXTS_PER_DIGEST):
            some = spelling.between.join(texts[start : start + _TEXTS_PER_DIGEST])
            number = spelling.digest.format(spelling.joined.format(some))
            yield f"CAST({number} AS {spelling.integer})"

    def keys_of(self, number: int) -> range:
        low, high = number * self.width, number * self.width
        reach = self.width - 1
        low, high = low - reach * (number <= 0), high + reach * (number >= 0)
        return range(max(low, -(2**63)), min(high, 2**63 - 1) + 1)


def totals(rows: Iterable[Sequence[Any]]) -> Totals:
    return {
        None if number is None else int(number): tuple(int(one or 0) for one in sums)
        for number, *sums in rows
    }


def _as_number(spelling: _Spelling, column: str, kind: pa.DataType | None) -> str:
    if kind is None:
        return f"CASE WHEN {column} IS NOT NULL THEN 1 END"
    if kind == pa.bool_():
        return f"CASE WHEN {column} THEN 1 WHEN NOT {column} THEN 0 END"
    if pa.types.is_timestamp(kind):
        return spelling.seconds.format(spelling.whole.format(column))
    if pa.types.is_temporal(kind):
        return spelling.seconds.format(column)
    if pa.types.is_floating(kind):
        steps = spelling.truncate.format(f"{spelling.real.format(column)} * {_FLOAT_STEPS}")
        return f"CASE WHEN abs({column}) < 1e12 THEN {steps} END"
    if pa.types.is_decimal(kind):
        scale = min(kind.scale, _DIGITS // 2)
        units = f"round({spelling.real.format(column)} * {10**scale})"
        return f"CASE WHEN abs({column}) < {10 ** (_DIGITS - scale)} THEN {units} END"
    return column
