"""Plain values that remember where each part was written.

Every scalar is text or None, as typed: the models convert. YAML aliases share their values, so
nothing here is changed once it has been read."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from loadbook.spec.problems import Origin

Trail = tuple[str | int, ...]  # the keys and positions that lead to a value


class Fields(dict[str, Any]):
    def __init__(self) -> None:
        self.at: dict[str, Origin] = {}

    def put(self, name: str, value: object, origin: Origin) -> None:
        self[name], self.at[name] = value, origin

    def without(self, names: Collection[str]) -> "Fields":
        return self.only([name for name in self if name not in names])

    def only(self, names: Collection[str]) -> "Fields":
        kept = Fields()
        for name in names:
            if name in self:
                kept.put(name, self[name], self.at[name])
        return kept


class Items(list[Any]):
    def __init__(self) -> None:
        self.at: list[Origin] = []

    def put(self, value: object, origin: Origin) -> None:
        self.append(value)
        self.at.append(origin)


def placed(value: object, origin: Origin) -> Any:
    """A plain value as a tree that was all written in one place."""
    if isinstance(value, dict):
        fields = Fields()
        for name, inner in value.items():
            fields.put(name, placed(inner, origin), origin)
        return fields
    if isinstance(value, list | tuple):
        items = Items()
        for inner in value:
            items.put(placed(inner, origin), origin)
        return items
    return value


def merged(base: Fields, over: Fields) -> Fields:
    """Mappings merge by key, at any depth. Anything else in `over` replaces what `base` says."""
    result = Fields()
    result.update(base)
    result.at.update(base.at)
    for name, value in over.items():
        if isinstance(value, Fields) and isinstance(base.get(name), Fields):
            result[name] = _merged_same_type(base[name], value)
        else:
            result.put(name, value, over.at[name])
    return result


def _merged_same_type(base: Fields, over: Fields) -> Fields:
    """A PostgreSQL host means nothing to the SQLite file that takes its place."""
    if over.get("type", base.get("type")) != base.get("type", over.get("type")):
        return over
    return merged(base, over)


def locate(value: object, trail: Sequence[str | int], origin: Origin) -> Origin:
    """Where the trail ends, or the last place on it that exists. A list is entered by position,
    or by naming one of its items."""
    for step in trail:
        if (isinstance(value, Fields) and isinstance(step, str) and step in value) or (
            isinstance(value, Items) and isinstance(step, int) and step < len(value)
        ):
            origin, value = value.at[step], value[step]
        elif isinstance(value, Items) and step in value:
            return value.at[value.index(step)]
    return origin


def walk(value: object, trail: Trail = ()) -> Iterator[tuple[Trail, Any, Origin]]:
    """Everything inside a value, parents first."""
    if isinstance(value, Fields):
        for name, inner in value.items():
            yield (*trail, name), inner, value.at[name]
            if not isinstance(inner, str):
                yield from walk(inner, (*trail, name))
    elif isinstance(value, Items):
        for position, inner in enumerate(value):
            yield (*trail, position), inner, value.at[position]
            yield from walk(inner, (*trail, position))
