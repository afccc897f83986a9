"""Decide each column's type, and how each file spells it, from surveys and memory. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from loadbook.errors import LoadbookError
from loadbook.model.source import Column
from loadbook.shaping.types import cast_type, widest
from loadbook.sources.files.numbers import COMMA
from loadbook.sources.files.spelling import CHOICES, Doubt, Sighting, Spelling, is_number
from loadbook.sources.files.survey import Survey
from loadbook.sources.inference import (
    TEXT,
    UNKNOWN,
    Evidence,
    choose,
    type_from_text,
    type_to_text,
    widen,
)
from loadbook.spec.formats import Format
from loadbook.spec.jobs import Load

WORDS = {
    ".": "with a decimal point",
    ",": "with a decimal comma",
    "day_first": "day first",
    "month_first": "month first",
    "year_first": "year first",
}
_QUESTIONS = {
    "decimal": ("has a decimal mark or a thousands mark", "{decimal: point}` or `comma"),
    "dates": (
        "has the day, the month or the year first",
        "{dates: day_first}`, `month_first` or `year_first",
    ),
}


@dataclass(frozen=True)
class Remembered:
    type: pa.DataType = UNKNOWN
    choices: frozenset[str] = frozenset()  # how files have spelt it


def from_memory(memory: Iterable[Sequence[Any]]) -> dict[str, Remembered]:
    return {
        name: Remembered(type_from_text(kind), frozenset(choices))
        for name, kind, *choices in memory
    }


def to_memory(columns: Mapping[str, Remembered]) -> list[list[str]]:
    return [[name, type_to_text(one.type), *sorted(one.choices)] for name, one in columns.items()]


def settled_types(load: Load, before: Mapping[str, Remembered]) -> dict[str, pa.DataType]:
    """Those that no value can turn into text. A column that is not loaded is not looked at."""
    types = {name: one.type for name, one in before.items()}
    types |= {name: cast_type(cast, UNKNOWN) for name, cast in load.cast.items()}
    return types | {name: pa.string() for name in load.drop if not _decides(load, name)}


def is_left_out(load: Load, name: str) -> bool:
    unwanted = name in load.drop or bool(load.columns and name not in load.columns)
    return unwanted and not _decides(load, name)


def _decides(load: Load, name: str) -> bool:
    return name in (*load.watermark, *load.only, load.deleted_flag)


class Ambiguous(LoadbookError):
    """A value has two readings, and nothing that was seen tells which."""


@dataclass(frozen=True)
class Decided:
    column: Column
    remembered: Remembered
    spellings: Mapping[int, Spelling] = field(default_factory=dict)  # by the survey's position
    is_new: bool = False  # its type has only these files to go by


class Decider:
    def __init__(
        self, load: Load, surveys: Sequence[Survey], before: Mapping[str, Remembered]
    ) -> None:
        self._load, self._surveys, self._before = load, surveys, before
        self._given = load.format or Format()
        self._settled = settled_types(load, before)
        self._by_file = [self._proven(survey.seen.items()) for survey in surveys]
        self._anywhere = frozenset[str]().union(
            *self._by_file, *(one.choices for one in before.values())
        )

    def decide(self, name: str) -> Decided:
        before, load = self._before.get(name, Remembered()), self._load
        seen = {n: one.seen[name] for n, one in enumerate(self._surveys) if name in one.seen}
        declared = [
            column
            for survey in self._surveys
            for own, column in survey.sheet.facts.declared.items()
            if survey.names[own] == name
        ]
        siblings = self._proven((name, one) for one in seen.values())
        spellings = {
            n: Spelling(*(self._choose(s, name, one, n, siblings) for s in Spelling._fields))
            for n, one in seen.items()
        }
        found = Evidence()
        for n, one in seen.items():
            mixed = len(one.proven & CHOICES["dates"]) > 1 and not spellings[n].dates
            found |= TEXT if mixed else one.evidence(spellings[n].decimal or _any_mark(one))
        kind = self._type(name, found, [column.type for column in declared])
        choices = before.choices
        if setting := "decimal" if is_number(kind) else "dates" * pa.types.is_temporal(kind):
            choices = self._choices(name, setting, seen, spellings)
        if declared:
            column = replace(declared[0], name=name, type=kind)
        else:
            rule = " or ".join(WORDS[one] for one in sorted(choices - {"."}))
            column = Column(name, kind, "text", rule=f"read {rule}" if rule else None)
        is_forced = name in load.cast or is_left_out(load, name)
        remembered = Remembered(UNKNOWN if is_forced else kind, choices)
        return Decided(column, remembered, spellings, before.type == UNKNOWN and not is_forced)

    def _type(self, name: str, found: Evidence, declared: Sequence[pa.DataType]) -> pa.DataType:
        if is_left_out(self._load, name):
            return pa.string()
        cast = self._load.cast.get(name)
        known = UNKNOWN if cast else self._settled.get(name, UNKNOWN)
        kind = known
        for one in (one for one in declared if one != UNKNOWN):
            wider = one if kind == UNKNOWN else widest(kind, one)
            if wider is None and {kind, one} == {pa.int64(), pa.float64()} and known != pa.int64():
                wider = pa.float64()  # whole numbers that it cannot hold are rejected
            kind = wider or (pa.string() if known == UNKNOWN else kind)
        kind = choose(found, kind) if known == UNKNOWN else widen(found, kind)
        if not cast:
            return kind
        wanted = cast_type(cast, kind)
        return kind if pa.types.is_temporal(wanted) and pa.types.is_temporal(kind) else wanted

    def _proven(self, columns: Iterable[tuple[str, Sighting]]) -> frozenset[str]:
        """A column of text proves nothing: its 1.5 may be a version."""
        typed = (
            seen.proven
            for name, seen in columns
            if not seen.is_text or self._settled.get(name, UNKNOWN) != UNKNOWN
        )
        return frozenset[str]().union(*typed)

    def _choose(
        self, setting: str, name: str, seen: Sighting, file: int, siblings: frozenset[str]
    ) -> str | None:
        """None if nothing tells, or if what tells disagrees."""
        if given := getattr(self._given, setting):
            return str(given)
        options = CHOICES[setting]
        own, usual = seen.proven & options, seen.usual & options
        before = self._before.get(name, Remembered()).choices & options
        nearest = own or self._by_file[file] & options or usual
        if len(before) == 1:
            if before <= nearest or not nearest:
                return min(before)
            # One slip of the pen must not turn the rest of the column round.
            return None if setting in seen.doubts else min(nearest)
        pool = nearest or before or siblings & options or self._anywhere & options
        if len(pool) > 1 and not own:
            pool = usual
        return min(pool) if len(pool) == 1 else None

    def _choices(
        self,
        name: str,
        setting: str,
        seen: Mapping[int, Sighting],
        spellings: dict[int, Spelling],
    ) -> frozenset[str]:
        """The spellings that the column has had. Raises if a value's reading is open."""
        before = self._before.get(name, Remembered()).choices
        choices = set() if getattr(self._given, setting) else set(before)
        for n, one in seen.items():
            chosen = getattr(spellings[n], setting)
            if chosen is None and setting in one.doubts:
                raise self._ambiguous(name, setting, one.doubts[setting], before)
            if chosen is None and setting == "decimal" and COMMA in one.proven:
                spellings[n] = spellings[n]._replace(decimal=COMMA)
            elif chosen and (setting in one.doubts or chosen in one.proven):
                choices.add(chosen)
        return frozenset(choices)

    def _ambiguous(
        self, name: str, setting: str, doubt: Doubt, before: frozenset[str]
    ) -> Ambiguous:
        question, answers = _QUESTIONS[setting]
        value = "a value" if name in self._load.mask else repr(doubt.value)
        why = "no other value tells"
        if earlier := " and ".join(WORDS[one] for one in sorted(before & CHOICES[setting])):
            why = f"earlier files, which were read {earlier}, do not settle it for this one"
        return Ambiguous(
            f"{doubt.where}: {name!r} holds {value}, and it is not clear whether that {question}: "
            f"{why}. Nothing was written. Set `format: {answers}`, or keep the text with "
            f"`cast: {{{name}: string}}`."
        )


def _any_mark(seen: Sighting) -> str | None:
    """With a comma, 1.5 still has its one reading, so a column with both marks can be numbers."""
    return COMMA if COMMA in seen.proven else None
