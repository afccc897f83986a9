"""What changed between two versions of the specs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from loadbook.spec.documents import every_field
from loadbook.spec.project import Settings, Specs
from loadbook.spec.values import Spec

Kind = Literal["connection", "stage", "batch", "job", "alert", "settings"]
_OPEN_FIELDS = frozenset({"mask", "only", "parameters", "params"})  # where a null says something


@dataclass(frozen=True)
class Difference:
    kind: Kind
    name: str
    change: Literal["added", "removed", "changed", "renamed"]
    fields: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # old and new, as JSON

    def shown(self) -> list[tuple[str, str, str]]:
        """Each changed field, down to the part that changed, with its old and new value."""
        return [part for name, pair in self.fields.items() for part in _parts(name, *pair)]

    def __str__(self) -> str:
        details = "; ".join(f"{name}: {old} -> {new}" for name, old, new in self.shown())
        return f"{self.change} {self.kind} {self.name}" + (f" ({details})" if details else "")


def diff(old: Specs | None, new: Specs) -> list[Difference]:
    old = old or Specs(connections={}, stages=(), batches={}, jobs={}, settings=Settings())
    renames = {
        job.name: job.renamed_from
        for job in new.jobs.values()
        if job.renamed_from and job.renamed_from in old.jobs and job.name not in old.jobs
    }
    return [
        *_compare("settings", {"project": old.settings}, {"project": new.settings}, {}),
        *_compare("connection", old.connections, new.connections, {}),
        *_compare_stages(old, new),
        *_compare("batch", old.batches, new.batches, {}),
        *_compare("job", old.jobs, new.jobs, renames),
        *_compare("alert", old.alerts, new.alerts, {}),
    ]


def _compare(
    kind: Kind, old: Mapping[str, Spec], new: Mapping[str, Spec], renames: Mapping[str, str]
) -> Iterator[Difference]:
    for name in sorted(new):
        before = old.get(renames.get(name, name))
        if before is None:
            yield Difference(kind, name, "added")
        elif fields := _changed_fields(before, new[name]):
            yield Difference(kind, name, "renamed" if name in renames else "changed", fields)
    for name in sorted(old.keys() - new.keys() - set(renames.values())):
        yield Difference(kind, name, "removed")


def _compare_stages(old: Specs, new: Specs) -> Iterator[Difference]:
    before, after = ({stage.name: stage for stage in specs.stages} for specs in (old, new))
    yield from _compare("stage", before, after, {})
    # A stage that only shifts because another came or went has not moved.
    was, now = [name for name in before if name in after], [n for n in after if n in before]
    for name, other in zip(now, was, strict=True):
        if name != other:
            places = (list(before).index(name) + 1, list(after).index(name) + 1)
            yield Difference("stage", name, "changed", {"position": places})


def _changed_fields(old: Spec, new: Spec) -> dict[str, tuple[Any, Any]]:
    if old == new and not getattr(new, "parameters", None):  # among which 1 is not true
        return {}
    before, after = every_field(old), every_field(new)
    pairs = {name: (before.get(name), after.get(name)) for name in {**before, **after}}
    return {name: pair for name, pair in pairs.items() if not _same(*pair)}


def _same(old: object, new: object) -> bool:
    return json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)


def _parts(name: str, old: object, new: object) -> Iterator[tuple[str, str, str]]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in (key for key in new if not _same(old[key], new[key])):
            yield from _parts(f"{name}.{key}", old[key], new[key])
    else:
        yield name, as_written(name, old), as_written(name, new)


def as_written(name: str, value: object) -> str:
    """A field's value as JSON, without the parts that were never given."""
    is_users = not _OPEN_FIELDS.isdisjoint(name.split("."))
    if isinstance(value, dict) and not is_users:
        given = ((key, part) for key, part in value.items() if part not in (None, [], {}))
        pairs = (f"{as_written(name, k)}: {as_written(f'{name}.{k}', v)}" for k, v in given)
        return f"{{{', '.join(pairs)}}}"
    return json.dumps(value, ensure_ascii=False)
