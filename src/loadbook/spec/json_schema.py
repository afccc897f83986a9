"""A JSON Schema of loadbook.yaml and of the YAML files under jobs/, for editors."""

from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from loadbook.spec.alerts import Alert
from loadbook.spec.connections import every_connection_type
from loadbook.spec.files import Title
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_GROUP, PATTERN_NEEDS, SOURCE_GROUP, plugin_names
from loadbook.spec.project import Batch, Settings, Stage
from loadbook.spec.reading.connections import CONTROL_TYPES
from loadbook.spec.reading.job_tables import JobTable
from loadbook.spec.stores import STORE_TYPES, store_model
from loadbook.spec.tasks import Task
from loadbook.spec.values import SCALAR, format_duration

Schema = dict[str, Any]


class _AsTyped(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> Schema:
        return {**super().str_schema(schema), **SCALAR}

    def encode_default(self, dft: Any) -> Any:
        """An editor inserts a default as it stands, and specs do not take ISO durations."""
        return format_duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> Schema:
    """Defaults and environments can supply any field, so few are required: `validate` knows."""
    models: list[type[BaseModel]] = [Load, Task, Batch, Alert, Stage, Settings, Title, JobTable]
    models += [*every_connection_type().values(), *map(store_model, STORE_TYPES)]
    _, generated = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsTyped
    )
    definitions = generated["$defs"]
    for name, definition in definitions.items():
        if name not in ("Secret", "Stage", "JobTable"):
            _allow_leaving_out(definition)
    for name in ("Load", "Task", "Batch", "Alert"):
        del definitions[name]["properties"]["name"]
    patterns = [*PATTERN_NEEDS, *sorted(plugin_names(PATTERN_GROUP)), None]
    definitions["Load"]["properties"]["pattern"]["anyOf"] = [{"enum": patterns}]
    for_tasks = {
        name: definitions["Task"]["properties"][name] for name in ("connection", "parameters")
    }
    definitions["Defaults"] = {
        **definitions["Load"],
        "description": "The fields of a load or a task.",
        "properties": {**definitions["Load"]["properties"], **for_tasks},
    }
    definitions["Connection"] = _connection()
    shared = {**_overridable(), **definitions.pop("Settings")["properties"]}
    protected = {"type": "boolean", "description": "Only `apply` publishes specs here."}
    definitions["Environment"] = _section({"protected": protected, **shared})
    environments = _named("Environment", "Overrides, merged by key. The default is dev.")
    title = definitions.pop("Title")["properties"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "loadbook.yaml, or a job file",
        **_section({**title, **shared, "environments": environments}),
        "$defs": definitions,
    }


def _allow_leaving_out(definition: Schema) -> None:
    definition.pop("required", None)
    definition["type"] = ["object", "null"]
    for name, field in definition["properties"].items():
        field.pop("discriminator", None)
        notes = {key: field.pop(key) for key in ("description", "default") if key in field}
        forms = field.get("anyOf", [field])
        for form in forms:
            if "oneOf" in form:  # without its `type`, an override may fit several
                form["anyOf"] = form.pop("oneOf")
                form.pop("discriminator", None)
        null = [] if {"type": "null"} in forms else [{"type": "null"}]
        definition["properties"][name] = {**notes, "anyOf": [*forms, *null]}


def _connection() -> Schema:
    kinds = [*every_connection_type(), *sorted(plugin_names(SOURCE_GROUP))]
    return {
        "type": ["object", "null"],
        "properties": {
            "type": {"enum": kinds},
            "password": {"anyOf": [_ref("Secret"), {"type": "null"}]},
        },
        "allOf": [
            {
                "if": {"properties": {"type": {"const": kind}}, "required": ["type"]},
                "then": _ref(model.__name__),
            }
            for kind, model in every_connection_type().items()
        ],
    }


def _overridable() -> Schema:
    return {
        "control": {
            "description": "Where the catalog and the runs are kept: a sqlite or postgres "
            "connection. Default: SQLite at .loadbook/control.db.",
            **_ref("Connection"),
            "properties": {"type": {"enum": list(CONTROL_TYPES)}},
        },
        "secrets": {
            "description": "Where secrets' values come from.",
            "anyOf": [_ref(store_model(kind).__name__) for kind in STORE_TYPES],
        },
        "connections": _named("Connection", "Sources, targets and services, by name."),
        "stages": {
            "description": "In running order. Numbered stages need no list.",
            "type": ["array", "string", "null"],
            "items": {"anyOf": [SCALAR, _ref("Stage")]},
        },
        "batches": _named("Batch", "What runs together. Default: one batch with every stage."),
        "job_tables": {
            "description": "Database tables whose rows are jobs.",
            "type": ["array", "null"],
            "items": _ref("JobTable"),
        },
        "defaults": {
            "description": "Fields for the jobs that do not give them.",
            **_ref("Defaults"),
        },
        "loads": _named("Load", "Loads, by name."),
        "tasks": _named("Task", "Tasks, by name."),
        "alerts": _named("Alert", "Who is told of what, by the rule's name."),
    }


def _section(properties: Schema) -> Schema:
    return {
        "type": ["object", "null"],
        "properties": properties,
        "patternProperties": {"^(x-|_)": {"description": "Ignored: a place for YAML anchors."}},
        "additionalProperties": False,
    }


def _named(definition: str, description: str) -> Schema:
    return {
        "description": description,
        "type": ["object", "null"],
        "additionalProperties": _ref(definition),
    }


def _ref(definition: str) -> Schema:
    return {"$ref": f"#/$defs/{definition}"}
