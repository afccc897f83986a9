"""Specs as plain JSON values, for the catalog."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from loadbook.spec.connections import Connection, connection_from
from loadbook.spec.jobs import Load
from loadbook.spec.project import Batch, Settings, Specs, Stage
from loadbook.spec.values import Spec


def every_field(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json")


def stated_fields(spec: Spec) -> dict[str, Any]:
    """Only what a file would have to say."""
    fields = spec.model_dump(mode="json", exclude_defaults=True)
    return {"type": spec.type, **fields} if isinstance(spec, Connection) else fields


def to_document(specs: Specs) -> dict[str, Any]:
    """Every field, defaults too, with named things in the order of their names."""
    return _document(specs, every_field)


def from_document(document: Mapping[str, Any]) -> Specs:
    return Specs(
        connections={name: connection_from(one) for name, one in document["connections"].items()},
        stages=tuple(Stage.model_validate(one) for one in document["stages"]),
        batches={name: Batch.model_validate(one) for name, one in document["batches"].items()},
        jobs={name: Load.model_validate(one) for name, one in document["jobs"].items()},
        settings=Settings.model_validate(document["settings"]),
    )


def digest(specs: Specs) -> str:
    """Defaults are left out, so that a release which adds a field keeps every stored digest."""
    text = json.dumps(_document(specs, stated_fields), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _document(specs: Specs, dump: Callable[[Spec], dict[str, Any]]) -> dict[str, Any]:
    def by_name(named: Mapping[str, Spec]) -> dict[str, Any]:
        return {name: dump(named[name]) for name in sorted(named)}

    return {
        "connections": by_name(specs.connections),
        "stages": [dump(stage) for stage in specs.stages],
        "batches": by_name(specs.batches),
        "jobs": by_name(specs.jobs),
        "settings": dump(specs.settings),
    }
